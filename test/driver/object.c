/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "memory.h"
#include "placement.h"

#include <limits.h>
#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>

pthread_rwlock_t sim_memory_lock = PTHREAD_RWLOCK_INITIALIZER;

static void *sim_objects_by_address;
static TAILQ_HEAD(sim_object_list, sim_object)
        sim_objects_by_id = TAILQ_HEAD_INITIALIZER(sim_objects_by_id);
static uint64_t sim_last_id;

static int sim_compare_addresses(const void *first, const void *second)
{
    const sim_backing_t *a = &((const sim_object_t *)first)->backing;
    const sim_backing_t *b = &((const sim_object_t *)second)->backing;

    return (a->address > b->address + (b->size - 1)) -
           (b->address > a->address + (a->size - 1));
}

sim_object_t *sim_object_create(ze_memory_type_t type, sim_device_t *device,
                                const sim_backing_t *backing)
{
    sim_object_t *object = malloc(sizeof(*object));

    if (object != NULL) {
        *object = (sim_object_t){.backing = *backing,
                                 .type    = type,
                                 .device  = device,
                                 .id      = ++sim_last_id,
                                 .size    = backing->size};
    }
    if ((object == NULL) || (tsearch(object, &sim_objects_by_address,
                                     sim_compare_addresses) == NULL)) {
        free(object);
        return NULL;
    }

    TAILQ_INSERT_TAIL(&sim_objects_by_id, object, by_id);
    return object;
}

/* A pool is never destroyed. */
void sim_object_destroy(sim_object_t *object)
{
    sim_backing_unexport(&object->backing, UINT_MAX);
    sim_object_evict(object, UINT64_MAX);
    if (object->cpu_view != NULL) {
        munmap(object->cpu_view, object->backing.size);
    }
    tdelete(object, &sim_objects_by_address, sim_compare_addresses);
    TAILQ_REMOVE(&sim_objects_by_id, object, by_id);
    free(object);
}

sim_object_t *sim_object_before(const sim_object_t *object)
{
    return (object != NULL) ? TAILQ_PREV(object, sim_object_list, by_id) :
                              TAILQ_LAST(&sim_objects_by_id, sim_object_list);
}

sim_object_t *sim_object_find(uintptr_t address)
{
    return sim_object_find_within(address, 1);
}

sim_object_t *sim_object_find_within(uintptr_t address, size_t size)
{
    sim_object_t key;
    sim_object_t **found;

    key.backing.address = address;
    key.backing.size    = size;
    found               = (sim_object_t **)tfind(&key, &sim_objects_by_address,
                                                 sim_compare_addresses);
    return (found != NULL) ? *found : NULL;
}

bool sim_object_range(const sim_object_t *object, uintptr_t address,
                      sim_range_t *range)
{
    const sim_range_t *piece;

    if (!sim_object_is_pool(object)) {
        *range = (sim_range_t){object->backing.address + object->skipped,
                               object->backing.address + object->size};
        return (address >= range->start) && (address < range->end);
    }

    piece = sim_ranges_find(&object->pieces, address);
    if (piece != NULL) {
        *range = *piece;
    }
    return piece != NULL;
}

static ze_result_t sim_adopt_import(sim_device_t *device,
                                    const sim_import_t *import,
                                    const sim_backing_t *backing)
{
    sim_object_t *object;

    if (import->physical_offset >= backing->size) {
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    }

    pthread_rwlock_wrlock(&sim_memory_lock);
    object = sim_object_create(import->type, device, backing);
    if (object != NULL) {
        object->skipped = import->physical_offset;

        /*
         * A process with compression off ignores a handle's flag. The fault
         * sets that flag without any consequence.
         */
        object->is_compressed =
                import->is_compressed &&
                (backing->parts[0].is_compressed ?
                         sim_config.compresses :
                         (sim_config.fault != SIM_FAULT_COMPRESSED));
    }
    pthread_rwlock_unlock(&sim_memory_lock);
    return (object != NULL) ? ZE_RESULT_SUCCESS :
                              ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
}

ze_result_t sim_memory_import(sim_device_t *device, const sim_import_t *import,
                              void **address_p)
{
    sim_backing_t backing;
    ze_result_t result =
            sim_backing_import(import->type, device, import->fds, import->count,
                               import->size_hint, &backing);

    if (result != ZE_RESULT_SUCCESS) {
        return result;
    }

    result = sim_adopt_import(device, import, &backing);
    if (result != ZE_RESULT_SUCCESS) {
        sim_backing_destroy(import->type, &backing);
        return result;
    }

    sim_count_import(device, 1);
    *address_p = (void *)(backing.address + import->physical_offset);
    return ZE_RESULT_SUCCESS;
}
