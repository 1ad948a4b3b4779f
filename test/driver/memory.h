/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The objects behind allocations. One lock guards them all; whoever calls a
 * function here holds it, for writing if the function changes anything.
 */

#ifndef SIM_MEMORY_H
#define SIM_MEMORY_H

#include "backend.h"
#include "ranges.h"

#include <pthread.h>
#include <sys/queue.h>

typedef struct _ze_physical_mem_handle_t {
    sim_backing_t backing;
    ze_memory_type_t type;
    sim_device_t *device;
    LIST_ENTRY(_ze_physical_mem_handle_t) link;
    int import_fd; /* which it closes in the end, as Intel's does */
    bool is_mapped;
} sim_physical_t;

typedef struct sim_object {
    sim_backing_t backing;
    ze_memory_type_t type;
    sim_device_t *device;
    uint64_t id;
    size_t size;              /* as it was asked for */
    sim_physical_t *physical; /* if it is a mapping of one */
    size_t physical_offset;   /* at which that mapping starts */
    size_t skipped; /* bytes before an import that starts at such an offset */
    bool is_compressed;        /* as it shows the memory; see compression.h */
    bool is_held;              /* freed, and kept for the next allocation */
    sim_ranges_t pieces;       /* has a range only in a pool */
    struct sim_object *next;   /* pool, or held object */
    _Atomic uint64_t resident; /* a bit for each device */
    atomic_bool was_bound_indirectly;
    atomic_bool was_bound;        /* has ever been resident on its own card */
    sim_ranges_t resident_pieces; /* by zeContextMakeMemoryResident */
    char *cpu_view; /* where the CPU sees less than the whole, once mapped */
    TAILQ_ENTRY(sim_object) by_id;
} sim_object_t;

/* What a handle or a descriptor says about the memory to import */
typedef struct {
    ze_memory_type_t type;
    const int *fds;
    unsigned count;
    size_t size_hint;
    size_t physical_offset;
    bool is_compressed;
} sim_import_t;

extern pthread_rwlock_t sim_memory_lock;

/* Neither touches the backing itself. */
sim_object_t *sim_object_create(ze_memory_type_t type, sim_device_t *device,
                                const sim_backing_t *backing);
void sim_object_destroy(sim_object_t *object);
sim_object_t *sim_object_find(uintptr_t address);

/* Returns NULL if that is no handle of physical memory. */
sim_physical_t *sim_physical_find(const void *handle);

/* The one with the next lower id, or for NULL that with the highest */
sim_object_t *sim_object_before(const sim_object_t *object);

/* Any that overlaps the range */
sim_object_t *sim_object_find_within(uintptr_t address, size_t size);

/* Whether the CPU may have memory at an address at which no object is */
bool sim_is_host_address(uintptr_t address);

/* The allocation around the address. A pool's free parts have none. */
bool sim_object_range(const sim_object_t *object, uintptr_t address,
                      sim_range_t *range);

/* Counts one more use of a part's descriptor, and returns it or -1. */
int sim_object_export(sim_object_t *object, unsigned index);

/* These take uses away, and close a descriptor that has none left. */
void sim_export_put(int fd);
void sim_backing_unexport(sim_backing_t *backing, unsigned count);

/* Lets the descriptors outlive the backing. */
void sim_backing_abandon_exports(sim_backing_t *backing);

/* Whether the device's card and the owner's are one of the pairs */
bool sim_object_is_in(const sim_object_t *object, const sim_device_t *device,
                      const sim_pairs_t pairs);

/* The lock for reading is enough for the next three. */
bool sim_object_is_resident(const sim_object_t *object,
                            const sim_device_t *device);
ze_result_t sim_object_make_resident(sim_object_t *object,
                                     sim_device_t *device);
void sim_object_evict(sim_object_t *object, uint64_t devices);

/* Evicts the pool if this was the last piece that had been made resident. */
void sim_pool_evict_piece(sim_object_t *pool, uintptr_t start);

/* The next three take the lock themselves. */
ze_result_t sim_memory_import(sim_device_t *device, const sim_import_t *import,
                              void **address_p);

/* Whether the device may touch the range. Sets the flag for ordinary memory. */
ze_result_t sim_memory_check(sim_device_t *device, uintptr_t address,
                             size_t length, bool *is_ordinary);

/*
 * Makes resident what a command needs that is being submitted. Memory that is
 * gone by now is no error here, and faults when the command runs.
 */
ze_result_t sim_memory_bind(sim_device_t *device, sim_engine_t *engine,
                            const sim_command_t *command);

static inline bool sim_object_is_pool(const sim_object_t *object)
{
    return object->pieces.whole.end != 0;
}

/* 0 outside a pool */
static inline size_t sim_pool_offset(const sim_object_t *object,
                                     uintptr_t address)
{
    return sim_object_is_pool(object) ? address - object->backing.address : 0;
}

static inline bool sim_asks_for_export(const void *extensions)
{
    return sim_find_extension(extensions,
                              ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC) !=
           NULL;
}

#endif
