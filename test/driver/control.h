/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What a test may ask of the software driver, on its host back end. All of it
 * concerns the calling process only, and any thread may call it.
 *
 *     sim_get_control_t get;
 *
 *     zeDriverGetExtensionFunctionAddress(driver, SIM_GET_CONTROL,
 *                                         (void **)&get);
 *     get()->lose_device(device);
 *
 * Where start-up failed and left no driver handle, dlsym finds the same name in
 * the library that ZE_ENABLE_ALT_DRIVERS names. Neither way counts as a call.
 */

#ifndef SIM_CONTROL_H
#define SIM_CONTROL_H

#include <level_zero/ze_api.h>

#include <stdbool.h>

#define SIM_GET_CONTROL "zeSimGetControl"

#define SIM_GROUP_COMPUTE 0
#define SIM_GROUP_COPY    1
#define SIM_GROUP_LINK    2 /* only on PVC */
#define SIM_MAX_GROUPS    3
#define SIM_MAX_QUEUES    7

/* Copies, fills and kernel launches that have run; no waits or signals */
typedef struct {
    uint64_t bytes;
    uint64_t commands;
} sim_engine_stats_t;

/* Of the very handle: a root device's figures leave out its sub-devices'. */
typedef struct {
    uint64_t resident_peer_bytes; /* of imports, and of other cards' memory */
    uint64_t queues;              /* with the one in each immediate list */
    uint64_t lists;
    uint64_t allocations; /* device and shared */
    uint64_t imports;
    sim_engine_stats_t engines[SIM_MAX_GROUPS][SIM_MAX_QUEUES];
} sim_device_stats_t;

/*
 * An export is a descriptor that the driver owns, however many handles have it.
 */
#define SIM_OBJECT_KINDS(_) \
    _(contexts) \
    _(queues) \
    _(lists) \
    _(fences) \
    _(event_pools) \
    _(events) \
    _(modules) \
    _(kernels) \
    _(host_allocations) \
    _(device_allocations) \
    _(shared_allocations) \
    _(reservations) \
    _(physical_memories) \
    _(mappings) \
    _(exports) \
    _(imports)

#define SIM_COUNT_FIELD(_kind) uint64_t _kind;

typedef struct {
    struct {
        SIM_OBJECT_KINDS(SIM_COUNT_FIELD)
    } live;

    /* Since the start */
    uint64_t exports;

    /*
     * Of device memory that had never been resident on its own card, which
     * Linux would back with the host's RAM
     */
    uint64_t unbound_exports;
    uint64_t imports;
    uint64_t calls; /* with the loader's own, and those that failed */
} sim_stats_t;

/* A call that fails does nothing else, and writes no output. */
typedef struct {
    uint64_t nth;         /* 1 is the next call; 0 fails none */
    bool is_lasting;      /* all later calls fail too */
    ze_result_t result;   /* 0 stands for out of device memory */
    const char *function; /* if set, only calls of this one count */
    bool spares_releases; /* Destroy, Free, Put, CloseIpc, Evict, Unmap pass */
} sim_failure_t;

typedef struct {
    void (*read)(sim_stats_t *stats);
    void (*read_device)(ze_device_handle_t device, sim_device_stats_t *stats);

    /* Replaces the plan before it. Returns false for an unknown function. */
    bool (*fail)(const sim_failure_t *failure);

    /*
     * The first function that a plan failed, or NULL if n was never reached.
     * A plan that fails none leaves the answer as it was.
     */
    const char *(*failed_function)(void);

    /* Loses the whole card, for good, with the work that it has not done. */
    void (*lose_device)(ze_device_handle_t device);

    /*
     * While a device hangs it takes work and does none, its status stays good,
     * and destroying a busy queue blocks, as does freeing memory that its work
     * names. A root device's tiles hang with it.
     */
    void (*hang_device)(ze_device_handle_t device, bool hangs);
} sim_control_t;

typedef const sim_control_t *(*sim_get_control_t)(void);

#endif
