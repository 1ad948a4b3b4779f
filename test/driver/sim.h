/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * A Level Zero driver in software, loaded by the real loader. It is as
 * unforgiving as a GPU: device addresses fault on the CPU, work finishes later
 * and in no order across engines, addresses, descriptors and ids come back as
 * they do in Intel's driver, and misuse is an error.
 *
 * This header has the objects that its parts share. Threads may do what Level
 * Zero allows them. Each sim_zeName function implements zeName.
 */

#ifndef SIM_H
#define SIM_H

#include "control.h"
#include "functions.h"

#include <stdatomic.h>
#include <string.h>

#define SIM_MAX_GPUS    8
#define SIM_MAX_TILES   4
#define SIM_MAX_DEVICES (SIM_MAX_GPUS * (1 + SIM_MAX_TILES))
#define SIM_FIRST_BUS   0xe0

#define SIM_MAX_GROUP_SIZE 256
#define SIM_MAX_ALLOC_SIZE (4UL << 30)
#define SIM_DEVICE_PAGE    (64UL << 10)
#define SIM_HOST_PAGE      (4UL << 10)

#define SIM_MIN(_a, _b)         (((_a) < (_b)) ? (_a) : (_b))
#define SIM_MAX(_a, _b)         (((_a) > (_b)) ? (_a) : (_b))
#define SIM_ALIGN_UP(_n, _unit) (((_n) + (_unit) - 1) / (_unit) * (_unit))

/* Empties a structure of properties, but for its type and its extensions. */
#define SIM_CLEAR(_props) \
    memset((char *)(_props) + sizeof(ze_base_properties_t), 0, \
           sizeof(*(_props)) - sizeof(ze_base_properties_t))

typedef _Atomic uint64_t sim_count_t;

typedef struct {
    sim_count_t bytes;
    sim_count_t commands;
    sim_count_t newest_id; /* that a kernel with indirect access has seen */
    struct sim_ring *ring; /* the back end's own */
} sim_engine_t;

typedef struct _ze_device_handle_t {
    struct _ze_device_handle_t *root; /* itself, unless it is a tile */
    struct _ze_device_handle_t *children[SIM_MAX_TILES];
    unsigned num_children;
    unsigned index;   /* for sim_device_at */
    unsigned card;    /* its number when no mask hides any */
    unsigned tiles;   /* a bit for each tile that it has */
    atomic_bool lost; /* only a root device's counts */
    atomic_bool hangs;

    /* As in sim_device_stats_t */
    sim_count_t resident_peer_bytes, queues, lists, allocations, imports;
    sim_engine_t engines[SIM_MAX_GROUPS][SIM_MAX_QUEUES];
} sim_device_t;

typedef struct _ze_context_handle_t {
    unsigned first_card; /* of its devices */
} sim_context_t;

typedef enum {
    SIM_MACHINE_PLAIN,
    SIM_MACHINE_ARC,
    SIM_MACHINE_PVC,
    SIM_MACHINE_LAST
} sim_machine_t;

typedef enum {
    SIM_COMPOSITE,
    SIM_FLAT,
    SIM_COMBINED,
    SIM_HIERARCHY_LAST
} sim_hierarchy_t;

typedef enum {
    SIM_INFO_EXTENSION,
    SIM_INFO_SYSMAN,
    SIM_INFO_NONE,
    SIM_INFO_DENIED,
    SIM_INFO_LAST
} sim_memory_info_t;

/* By the card that accesses, and the card that owns */
typedef bool sim_pairs_t[SIM_MAX_GPUS][SIM_MAX_GPUS];

/* Where the pairs of ZE_SIM_CORRUPT go wrong */
typedef enum {
    SIM_CORRUPT_ALL,
    SIM_CORRUPT_READ,
    SIM_CORRUPT_WRITE,
    SIM_CORRUPT_IMMEDIATE,
    SIM_CORRUPT_LIST,
    SIM_CORRUPT_KERNEL,
    SIM_CORRUPT_LAST
} sim_corrupt_only_t;

typedef enum {
    SIM_FAULT_NONE,
    SIM_FAULT_KERNEL_BUILD,
    SIM_FAULT_KERNEL_WRONG,
    SIM_FAULT_IMPORT,
    SIM_FAULT_PEER_ACCESS,
    SIM_FAULT_COMPRESSED,
    SIM_FAULT_INTEGRATED,
    SIM_FAULT_REGION_WRONG,
    SIM_FAULT_VIEW_WRONG,
    SIM_FAULT_NO_DOUBLES,
    SIM_FAULT_LAST
} sim_fault_t;

typedef enum {
    SIM_HANDLE_OPAQUE_C,
    SIM_HANDLE_OPAQUE_B,
    SIM_HANDLE_OPAQUE_A,
    SIM_HANDLE_OPAQUE_0,
    SIM_HANDLE_RAW_2,
    SIM_HANDLE_RAW_1,
    SIM_HANDLE_RAW_0,
    SIM_HANDLE_FUTURE,
    SIM_HANDLE_LAST
} sim_handle_layout_t;

/* Fixed once the driver is initialized; see docs/dev/test-drivers.md. */
typedef struct {
    sim_device_t *devices[SIM_MAX_DEVICES]; /* as zeDeviceGet lists them */
    unsigned num_devices;
    unsigned num_cards; /* with those that a mask hides */
    unsigned num_tiles; /* of each card, at least 1 */
    size_t tile_memory;
    sim_machine_t machine;
    sim_hierarchy_t hierarchy;
    sim_memory_info_t memory_info;
    const char *ledger; /* ZE_SIM_STATE */
    sim_pairs_t no_peer, no_import, corrupt;
    sim_corrupt_only_t corrupt_only;
    bool pools;      /* whether it pools and reuses device memory */
    bool compresses; /* whether any device memory may be compressed */
    sim_handle_layout_t handle_layout;
    sim_fault_t fault;
    size_t fatal_copy_size;
    size_t ignored_copy_size;
} sim_config_t;

#define SIM_LIVE_FIELD(_kind) sim_count_t _kind;

/* As in sim_stats_t */
typedef struct {
    SIM_OBJECT_KINDS(SIM_LIVE_FIELD)
} sim_live_t;

typedef struct {
    sim_count_t exports, unbound_exports, imports, calls;
} sim_since_start_t;

extern sim_config_t sim_config;
extern sim_live_t sim_live;
extern sim_since_start_t sim_totals;

__attribute__((visibility("default"))) const sim_control_t *
zeSimGetControl(void);

void sim_count_import(sim_device_t *device, int change);

/* Leaves the default in *value if the variable is not set. */
bool sim_read_number(const char *name, size_t min, size_t max, size_t *value);

/* Reads the environment. Returns false after saying what is wrong with it. */
bool sim_config_read(void);

/* Says what happened on standard error, and returns the result. */
ze_result_t sim_refuse(ze_result_t result, const char *format, ...)
        __attribute__((format(printf, 2, 3)));

/* Finds a structure in a chain of extensions. */
void *sim_find_extension(const void *chain, ze_structure_type_t type);

/* Level Zero's way to return a list. Returns how many entries to fill. */
uint32_t sim_list_size(uint32_t *count, const void *entries,
                       uint32_t available);

ze_result_t sim_list_devices(uint32_t *count, sim_device_t **entries,
                             sim_device_t *const *devices, uint32_t available);

/* Decides sim_config.compresses, from the rest of it and the environment. */
bool sim_machine_compresses(void);

bool sim_can_access(const sim_device_t *device, const sim_device_t *peer);

/* Makes the devices that sim_config describes. */
void sim_topology_build(void);

sim_device_t *sim_device_at(unsigned index);
void sim_device_uuid(const sim_device_t *device, uint8_t *uuid);

/* 0 for a group that the machine lacks */
uint32_t sim_count_queues(uint32_t group);

/* Whether a number from the environment may index an array of cards */
static inline bool sim_is_card(unsigned long number)
{
    return (number < SIM_MAX_GPUS) && (number < sim_config.num_cards);
}

static inline unsigned sim_all_tiles(void)
{
    return (1U << sim_config.num_tiles) - 1;
}

static inline unsigned sim_count_tiles(const sim_device_t *device)
{
    return __builtin_popcount(device->tiles);
}

static inline unsigned sim_first_tile(const sim_device_t *device)
{
    return __builtin_ctz(device->tiles);
}

static inline bool sim_is_subdevice(const sim_device_t *device)
{
    return (device != device->root) && (sim_config.hierarchy != SIM_FLAT);
}

#endif
