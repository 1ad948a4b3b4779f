/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The CPU's view of device memory. Like Intel's driver, we refuse only what is
 * compressed, and otherwise succeed even where the view is of no use.
 */

#include "compression.h"
#include "release.h"

#include <sys/mman.h>
#include <unistd.h>

/* Linux gives the CPU no page of what another card owns. */
static bool sim_is_foreign(const sim_object_t *object)
{
    const sim_part_t *part = object->backing.parts;

    return object->backing.is_imported && part->is_on_gpu &&
           (part->card != object->device->card);
}

/* The driver maps only the first tile's part. */
static bool sim_show_first_part(sim_object_t *object, char *view)
{
    int fd = sim_backend_export(object->type, &object->backing, 0);
    bool is_shown =
            (fd >= 0) &&
            (mmap(view, object->backing.parts[0].size, PROT_READ | PROT_WRITE,
                  MAP_SHARED | MAP_FIXED, fd, 0) != MAP_FAILED);

    if (fd >= 0) {
        close(fd);
    }
    return is_shown;
}

/* Returns NULL on failure. A mapping's physical offset is ignored. */
static char *sim_view(sim_object_t *object)
{
    bool is_wrong = sim_config.fault == SIM_FAULT_VIEW_WRONG;
    char *view;

    if (!is_wrong && !sim_is_foreign(object) &&
        (object->backing.num_parts == 1)) {
        return object->backing.bytes - object->physical_offset;
    }
    if (object->cpu_view != NULL) {
        return object->cpu_view;
    }

    view = mmap(NULL, object->backing.size,
                is_wrong ? PROT_READ | PROT_WRITE : PROT_NONE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (view == MAP_FAILED) {
        return NULL;
    }
    if (!is_wrong && !sim_is_foreign(object) &&
        !sim_show_first_part(object, view)) {
        munmap(view, object->backing.size);
        return NULL;
    }

    object->cpu_view = view;
    return view;
}

/* It drops the pointer's offset unless that is into a pool. */
ze_result_t sim_zeIntelMemMapDeviceMemToHost(ze_context_handle_t context,
                                             const void *pointer,
                                             void **address_p, void *extensions)
{
    ze_result_t result = ZE_RESULT_ERROR_INVALID_ARGUMENT;
    sim_object_t *object;
    char *view;

    if ((extensions != NULL) || !sim_backend_is_host ||
        (sim_release() < SIM_RELEASE_26_01)) {
        return ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
    }

    pthread_rwlock_wrlock(&sim_memory_lock);
    object = sim_object_find((uintptr_t)pointer);
    if (object != NULL) {
        view = sim_object_claims_compression(object) ? NULL : sim_view(object);
        result = (view != NULL) ? ZE_RESULT_SUCCESS : SIM_INCOMPATIBLE_RESOURCE;
    }
    if (result == ZE_RESULT_SUCCESS) {
        *address_p = view + sim_pool_offset(object, (uintptr_t)pointer);
    }
    pthread_rwlock_unlock(&sim_memory_lock);
    return result;
}
