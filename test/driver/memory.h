/*
 * The objects behind allocations. One lock guards them all; whoever calls a
 * function here holds it, for writing if the function changes anything.
 */

#ifndef SIM_MEMORY_H
#define SIM_MEMORY_H

#include "backend.h"
#include "ranges.h"

#include <pthread.h>

typedef struct sim_object {
    sim_backing_t backing;
    ze_memory_type_t type;
    sim_device_t *device;
    uint64_t id;
    size_t size; /* as it was asked for */
    bool is_imported;
    struct _ze_physical_mem_handle_t *physical; /* if it is a mapping of one */
    bool is_held;            /* freed, and kept for the next allocation */
    sim_ranges_t pieces;     /* has a range only in a pool */
    struct sim_object *next; /* pool, or held object */
    int export_fd;           /* the driver's own, or -1 */
    unsigned export_count;
} sim_object_t;

extern pthread_rwlock_t sim_memory_lock;

/* Neither touches the backing itself. */
sim_object_t *sim_object_create(ze_memory_type_t type, sim_device_t *device,
                                const sim_backing_t *backing);
void sim_object_destroy(sim_object_t *object);
sim_object_t *sim_object_find(uintptr_t address);

/* The allocation around the address. A pool's free parts have none. */
bool sim_object_range(const sim_object_t *object, uintptr_t address,
                      sim_range_t *range);

/* Counts one more use of the object's descriptor, and returns it or -1. */
int sim_object_export(sim_object_t *object);
void sim_object_unexport(sim_object_t *object, unsigned count);
sim_object_t *sim_object_find_exported(int fd);

/* These two take the lock themselves. */
ze_result_t sim_memory_import(ze_memory_type_t type, sim_device_t *device,
                              int fd, size_t size_hint, void **address_p);

/* Whether a GPU may touch all of the range, which may be ordinary memory */
bool sim_memory_is_valid(uintptr_t address, size_t length);

static inline bool sim_object_is_pool(const sim_object_t *object)
{
    return object->pieces.whole.end != 0;
}

#endif
