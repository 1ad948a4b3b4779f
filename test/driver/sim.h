/*
 * A Level Zero driver in software, loaded by the real loader. It is as
 * unforgiving as a GPU: device addresses fault on the CPU, work finishes later
 * and in no order across queues, addresses, descriptors and ids come back as
 * they do in Intel's driver, and misuse is an error.
 *
 * This header has the objects that its parts share. Threads may do what Level
 * Zero allows them. Each sim_zeName function implements zeName.
 */

#ifndef SIM_H
#define SIM_H

#include "functions.h"

#include <stdatomic.h>
#include <stdbool.h>

#define SIM_MAX_GPUS  8
#define SIM_MAX_TILES 4

#define SIM_GROUP_COMPUTE  0
#define SIM_GROUP_COPY     1
#define SIM_MAX_GROUP_SIZE 256
#define SIM_MAX_ALLOC_SIZE (4UL << 30)

#define SIM_MIN(_a, _b)         (((_a) < (_b)) ? (_a) : (_b))
#define SIM_ALIGN_UP(_n, _unit) (((_n) + (_unit) - 1) / (_unit) * (_unit))

typedef struct _ze_device_handle_t {
    struct _ze_device_handle_t *root; /* itself, unless it is a tile */
    struct _ze_device_handle_t *tiles;
    unsigned card; /* its number when no mask hides any */
    unsigned tile; /* from 1; 0 for a root device */
    atomic_size_t used;
    atomic_bool lost;
} sim_device_t;

typedef enum {
    SIM_FAULT_NONE,
    SIM_FAULT_KERNEL_BUILD,
    SIM_FAULT_KERNEL_WRONG,
    SIM_FAULT_IMPORT,
    SIM_FAULT_PEER_ACCESS,
    SIM_FAULT_COMPRESSED,
    SIM_FAULT_LAST
} sim_fault_t;

typedef enum {
    SIM_HANDLE_OPAQUE_B,
    SIM_HANDLE_OPAQUE_A,
    SIM_HANDLE_RAW_2,
    SIM_HANDLE_RAW_1,
    SIM_HANDLE_RAW_0,
    SIM_HANDLE_FUTURE,
    SIM_HANDLE_LAST
} sim_handle_layout_t;

/* Fixed once the driver is initialized; docs/testing.md lists the variables. */
typedef struct {
    sim_device_t *devices[SIM_MAX_GPUS]; /* the visible ones */
    unsigned num_devices;
    unsigned num_tiles;
    size_t memory_size;
    bool pools; /* whether it pools and reuses device memory */
    sim_handle_layout_t handle_layout;
    sim_fault_t fault;
    size_t fatal_copy_size;
    size_t ignored_copy_size;
} sim_config_t;

extern sim_config_t sim_config;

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

#endif
