/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The part of Linux's xe interface that the emulation answers. It is declared
 * here because distributions older than Linux 6.8 have no header for it.
 * Declarations only, for any thread.
 */

#ifndef XE_UAPI_H
#define XE_UAPI_H

#include <stdint.h>

/* The type and number bytes of an ioctl request. */
enum {
    XE_IOCTL_TYPE = 'd',

    XE_IOCTL_VERSION            = 0x00,
    XE_IOCTL_GEM_CLOSE          = 0x09,
    XE_IOCTL_PRIME_HANDLE_TO_FD = 0x2d,
    XE_IOCTL_PRIME_FD_TO_HANDLE = 0x2e,
    XE_IOCTL_DEVICE_QUERY       = 0x40,
    XE_IOCTL_GEM_CREATE,
    XE_IOCTL_GEM_MMAP_OFFSET,
    XE_IOCTL_VM_CREATE,
    XE_IOCTL_VM_DESTROY,
    XE_IOCTL_VM_BIND,
    XE_IOCTL_EXEC_QUEUE_CREATE,
    XE_IOCTL_EXEC_QUEUE_DESTROY,
    XE_IOCTL_EXEC_QUEUE_GET_PROPERTY,
    XE_IOCTL_EXEC,
    XE_IOCTL_WAIT_USER_FENCE,
    XE_IOCTL_OBSERVATION,
    XE_IOCTL_MADVISE,
    XE_IOCTL_VM_QUERY_MEM_RANGE_ATTRS,
    XE_IOCTL_EXEC_QUEUE_SET_PROPERTY,
    XE_IOCTL_VM_GET_PROPERTY
};

/* The kernel's structures hold addresses in 64-bit integers. */
_Static_assert(sizeof(void *) == sizeof(uint64_t), "pointers stand for them");

typedef struct {
    int32_t numbers[3];
    struct {
        uint64_t length;
        char *text;
    } name, date, description;
} xe_version_args_t;

typedef struct {
    uint32_t handle;
    uint32_t unused;
} xe_gem_close_args_t;

typedef struct {
    uint32_t handle;
    uint32_t open_flags;
    int32_t fd;
} xe_prime_args_t;

enum {
    XE_QUERY_ENGINES,
    XE_QUERY_MEM_REGIONS,
    XE_QUERY_CONFIG,
    XE_QUERY_GT_LIST,
    XE_QUERY_HWCONFIG,
    XE_QUERY_GT_TOPOLOGY,
    XE_QUERY_ENGINE_CYCLES,
    XE_QUERY_UC_FW_VERSION,
    XE_QUERY_OA_UNITS,
    XE_QUERY_PXP_STATUS,
    XE_QUERY_EU_STALL
};

typedef struct {
    const void *extensions;
    uint32_t topic;
    uint32_t size;
    void *answer;
    uint64_t unused[2];
} xe_query_args_t;

typedef struct {
    uint16_t kind;
    uint16_t instance;
    uint16_t unused[14];
} xe_engine_info_t;

enum {
    XE_REGION_SYSTEM,
    XE_REGION_VRAM
};

typedef struct {
    uint16_t kind;
    uint16_t instance;
    uint32_t page_size;
    uint64_t size;
    uint64_t used;
    uint64_t cpu_visible_size;
    uint64_t unused[7];
} xe_region_info_t;

typedef struct {
    uint16_t kind_and_ids[6];
    uint32_t clock_hz;
    uint64_t near_regions;
    uint64_t far_regions;
    uint16_t ip_version[4];
    uint64_t unused[7];
} xe_gt_info_t;

enum {
    XE_TOPOLOGY_GEOMETRY_CORES = 1,
    XE_TOPOLOGY_COMPUTE_CORES  = 2,
    XE_TOPOLOGY_L3_BANKS       = 3,
    XE_TOPOLOGY_SIMD16_EUS     = 5
};

typedef struct {
    uint16_t gt;
    uint16_t kind;
    uint32_t mask_size;
    uint64_t mask;
} xe_topology_info_t;

typedef struct {
    uint64_t engine;
    int32_t cpu_clock;
    uint32_t counter_bits;
    uint64_t ticks;
    uint64_t cpu_ns;
    uint64_t reading_ns;
} xe_cycles_info_t;

#define XE_CREATE_DEFER_BACKING 0x1u

typedef struct {
    const void *extensions;
    uint64_t size;
    uint32_t regions;
    uint32_t flags;
    uint32_t private_vm;
    uint32_t handle;
    uint64_t unused[3];
} xe_gem_create_args_t;

#define XE_MMAP_PCI_BARRIER 0x1u

typedef struct {
    const void *extensions;
    uint32_t handle;
    uint32_t flags;
    uint64_t offset;
    uint64_t unused[2];
} xe_mmap_offset_args_t;

#define XE_VM_LONG_RUNNING 0x2u

typedef struct {
    const void *extensions;
    uint32_t flags;
    uint32_t vm;
    uint64_t unused[2];
} xe_vm_create_args_t;

/* For address spaces and for queues. */
typedef struct {
    uint32_t id;
    uint32_t unused[5];
} xe_destroy_args_t;

#define XE_SYNC_USER_FENCE 2u

typedef struct {
    const void *extensions;
    uint32_t kind;
    uint32_t flags;
    union {
        uint64_t *cpu_address; /* in a bind */
        uint64_t gpu_address;  /* in an exec */
    };
    uint64_t value;
    uint64_t unused[2];
} xe_sync_t;

enum {
    XE_BIND_MAP,
    XE_BIND_UNMAP,
    XE_BIND_MAP_USERPTR
};

#define XE_BIND_READ_ONLY  0x01u
#define XE_BIND_IMMEDIATE  0x02u
#define XE_BIND_DUMPABLE   0x08u
#define XE_BIND_DECOMPRESS 0x80u

/* A PAT index that is coherent, and does not compress */
#define XE_PAT_PLAIN 1

typedef struct {
    const void *extensions;
    uint32_t handle;
    uint16_t pat_index; /* selects caching, coherence and compression */
    uint16_t padding;
    union {
        uint64_t offset;
        void *user_memory;
    };
    uint64_t length;
    uint64_t gpu_address;
    uint32_t action;
    uint32_t flags;
    uint64_t unused[4];
} xe_bind_t;

typedef struct {
    const void *extensions;
    uint32_t vm;
    uint32_t unused1[2];
    uint32_t bind_count;
    xe_bind_t bind; /* where there is just one */
    uint32_t unused2;
    uint32_t sync_count;
    const xe_sync_t *syncs;
    uint64_t unused3[2];
} xe_vm_bind_args_t;

enum {
    XE_QUEUE_PRIORITY,
    XE_QUEUE_TIMESLICE
};

typedef struct xe_queue_setting {
    const struct xe_queue_setting *next;
    uint64_t extension;
    uint32_t property;
} xe_queue_setting_t;

typedef struct {
    const xe_queue_setting_t *settings;
    uint16_t batches_per_exec;
    uint16_t engine_count;
    uint32_t vm;
    uint32_t flags;
    uint32_t queue;
    uint64_t unused[3];
} xe_queue_create_args_t;

#define XE_QUEUE_IS_BANNED 0u

typedef struct {
    const void *extensions;
    uint32_t queue;
    uint32_t property;
    uint64_t value;
    uint64_t unused[2];
} xe_queue_property_args_t;

typedef struct {
    const void *extensions;
    uint32_t queue;
    uint32_t sync_count;
    const xe_sync_t *syncs;
    uint64_t batch_address;
    uint16_t batch_count;
    uint16_t unused[11];
} xe_exec_args_t;

enum {
    XE_WAIT_EQUAL,
    XE_WAIT_NOT_EQUAL,
    XE_WAIT_GREATER,
    XE_WAIT_GREATER_OR_EQUAL,
    XE_WAIT_LESS,
    XE_WAIT_LESS_OR_EQUAL
};

typedef struct {
    const void *extensions;
    const uint64_t *fence;
    uint16_t comparison;
    uint16_t flags;
    uint64_t value;
    uint64_t mask;
    int64_t timeout_ns; /* negative for none */
    uint32_t queue;     /* 0 for none */
    uint32_t unused[5];
} xe_wait_args_t;

#endif
