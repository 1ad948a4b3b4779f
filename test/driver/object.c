#include "memory.h"

#include <search.h>
#include <stdlib.h>
#include <unistd.h>

pthread_rwlock_t sim_memory_lock = PTHREAD_RWLOCK_INITIALIZER;

static void *sim_objects_by_address;
static void *sim_objects_by_fd;
static uint64_t sim_last_id;

static int sim_compare_addresses(const void *first, const void *second)
{
    const sim_backing_t *a = &((const sim_object_t *)first)->backing;
    const sim_backing_t *b = &((const sim_object_t *)second)->backing;

    return (a->address > b->address + (b->size - 1)) -
           (b->address > a->address + (a->size - 1));
}

static int sim_compare_fds(const void *first, const void *second)
{
    return ((const sim_object_t *)first)->export_fd -
           ((const sim_object_t *)second)->export_fd;
}

sim_object_t *sim_object_create(ze_memory_type_t type, sim_device_t *device,
                                const sim_backing_t *backing)
{
    sim_object_t *object = malloc(sizeof(*object));

    if (object != NULL) {
        *object = (sim_object_t){.backing   = *backing,
                                 .type      = type,
                                 .device    = device,
                                 .id        = ++sim_last_id,
                                 .size      = backing->size,
                                 .export_fd = -1};
    }
    if ((object == NULL) || (tsearch(object, &sim_objects_by_address,
                                     sim_compare_addresses) == NULL)) {
        free(object);
        return NULL;
    }
    return object;
}

void sim_object_destroy(sim_object_t *object)
{
    sim_object_unexport(object, object->export_count);
    tdelete(object, &sim_objects_by_address, sim_compare_addresses);

    free(object->pieces.taken);
    free(object);
}

sim_object_t *sim_object_find(uintptr_t address)
{
    sim_object_t key;
    sim_object_t **found;

    key.backing.address = address;
    key.backing.size    = 1;
    found               = (sim_object_t **)tfind(&key, &sim_objects_by_address,
                                                 sim_compare_addresses);
    return (found != NULL) ? *found : NULL;
}

bool sim_object_range(const sim_object_t *object, uintptr_t address,
                      sim_range_t *range)
{
    const sim_range_t *piece;

    if (!sim_object_is_pool(object)) {
        *range = (sim_range_t){object->backing.address,
                               object->backing.address + object->size};
        return address < range->end;
    }

    piece = sim_ranges_find(&object->pieces, address);
    if (piece != NULL) {
        *range = *piece;
    }
    return piece != NULL;
}

int sim_object_export(sim_object_t *object)
{
    if (object->export_count == 0) {
        object->export_fd = sim_backend_export(object->type, &object->backing);
        if (object->export_fd < 0) {
            return -1;
        }

        /* An entry is there only if the application closed our descriptor. */
        tdelete(object, &sim_objects_by_fd, sim_compare_fds);
        tsearch(object, &sim_objects_by_fd, sim_compare_fds);
    }
    ++object->export_count;
    return object->export_fd;
}

void sim_object_unexport(sim_object_t *object, unsigned count)
{
    if (object->export_count == 0) {
        return;
    }

    object->export_count -= count;
    if (object->export_count == 0) {
        tdelete(object, &sim_objects_by_fd, sim_compare_fds);
        close(object->export_fd);
        object->export_fd = -1;
    }
}

sim_object_t *sim_object_find_exported(int fd)
{
    sim_object_t key = {.export_fd = fd};
    sim_object_t **found =
            (sim_object_t **)tfind(&key, &sim_objects_by_fd, sim_compare_fds);

    return (found != NULL) ? *found : NULL;
}

ze_result_t sim_memory_import(ze_memory_type_t type, sim_device_t *device,
                              int fd, size_t size_hint, void **address_p)
{
    sim_backing_t backing;
    sim_object_t *object;

    if ((sim_config.fault == SIM_FAULT_IMPORT) ||
        (sim_backend_import(type, fd, size_hint, &backing) !=
         ZE_RESULT_SUCCESS)) {
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    }

    pthread_rwlock_wrlock(&sim_memory_lock);
    object = sim_object_create(type, device, &backing);
    if (object != NULL) {
        object->is_imported = true;
        *address_p          = (void *)backing.address;
    } else {
        sim_backend_free(type, &backing);
    }
    pthread_rwlock_unlock(&sim_memory_lock);
    return (object != NULL) ? ZE_RESULT_SUCCESS :
                              ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
}

/* Virtual memory lets a range go on into the next mapping. */
static bool sim_object_holds(const sim_object_t *object, uintptr_t address,
                             size_t length)
{
    sim_range_t range;

    while ((object != NULL) && !object->is_held &&
           sim_object_range(object, address, &range)) {
        if (length <= range.end - address) {
            return true;
        }
        length -= range.end - address;
        address = range.end;
        object  = (object->physical != NULL) ? sim_object_find(address) : NULL;
    }
    return false;
}

bool sim_memory_is_valid(uintptr_t address, size_t length)
{
    const sim_object_t *object;
    bool is_valid;

    pthread_rwlock_rdlock(&sim_memory_lock);
    object   = sim_object_find(address);
    is_valid = (object != NULL) ? sim_object_holds(object, address, length) :
                                  ((address != 0) && (address < INT64_MAX));
    pthread_rwlock_unlock(&sim_memory_lock);
    return is_valid;
}
