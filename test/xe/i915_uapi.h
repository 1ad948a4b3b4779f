/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The part of the i915 interface that the emulation answers. Names with INTEL
 * are those of Intel's out-of-tree driver, whose header no distribution has.
 * Declarations only, for any thread.
 */

#ifndef XE_I915_UAPI_H
#define XE_I915_UAPI_H

#include <stdint.h>

/* The number byte of an ioctl request */
enum {
    I915_IOCTL_GETPARAM              = 0x46,
    I915_IOCTL_GEM_CREATE            = 0x5b,
    I915_IOCTL_GEM_SET_DOMAIN        = 0x5f,
    I915_IOCTL_GEM_MMAP_OFFSET       = 0x64,
    I915_IOCTL_GEM_EXECBUFFER2       = 0x69,
    I915_IOCTL_GEM_WAIT              = 0x6c,
    I915_IOCTL_GEM_CONTEXT_CREATE    = 0x6d,
    I915_IOCTL_GEM_CONTEXT_DESTROY   = 0x6e,
    I915_IOCTL_REG_READ              = 0x71,
    I915_IOCTL_GET_RESET_STATS       = 0x72,
    I915_IOCTL_GEM_USERPTR           = 0x73,
    I915_IOCTL_GEM_CONTEXT_GETPARAM  = 0x74,
    I915_IOCTL_GEM_CONTEXT_SETPARAM  = 0x75,
    I915_IOCTL_QUERY                 = 0x79,
    I915_IOCTL_GEM_VM_CREATE         = 0x7a,
    I915_IOCTL_GEM_VM_DESTROY        = 0x7b,
    I915_IOCTL_GEM_CREATE_EXT        = 0x7c,
    I915_IOCTL_INTEL_GET_RESET_STATS = 0x92,
    I915_IOCTL_INTEL_VM_PREFETCH     = 0x99,
    I915_IOCTL_INTEL_WAIT_USER_FENCE = 0x9a,
    I915_IOCTL_INTEL_VM_ADVISE       = 0x9b,
    I915_IOCTL_INTEL_VM_UNBIND       = 0x9c,
    I915_IOCTL_INTEL_VM_BIND         = 0x9d
};

/* Set in each of Intel's own parameters, topics and extensions */
#define I915_INTEL 0x10000

typedef struct i915_extension {
    const struct i915_extension *next;
    uint32_t name;
    uint32_t unused[5];
} i915_extension_t;

/* An engine or a region of memory */
typedef struct {
    uint16_t kind;
    uint16_t instance;
} i915_part_t;

enum {
    I915_PARAM_PCI_ID            = 4,
    I915_PARAM_REVISION          = 32,
    I915_PARAM_SCHEDULER         = 41,
    I915_PARAM_CLOCK_HZ          = 51,
    I915_PARAM_INTEL_BINDS       = I915_INTEL | 6,
    I915_PARAM_INTEL_PAGE_FAULTS = I915_INTEL | 7
};

typedef struct {
    int32_t name;
    int32_t *value;
} i915_getparam_args_t;

enum {
    I915_QUERY_TOPOLOGY       = 1,
    I915_QUERY_ENGINES        = 2,
    I915_QUERY_REGIONS        = 4,
    I915_QUERY_HWCONFIG       = 5,
    I915_QUERY_INTEL_DISTANCE = I915_INTEL | 5,
    I915_QUERY_INTEL_HWCONFIG = I915_INTEL | 6,
    I915_QUERY_INTEL_TOPOLOGY = I915_INTEL | 8
};

typedef struct {
    uint64_t topic;
    int32_t size; /* or the item's negative errno */
    uint32_t flags;
    void *answer;
} i915_query_item_t;

typedef struct {
    uint32_t count;
    uint32_t flags;
    i915_query_item_t *items;
} i915_query_args_t;

typedef struct {
    i915_part_t engine;
    uint32_t unused[13];
} i915_engine_info_t;

enum {
    I915_REGION_SYSTEM,
    I915_REGION_VRAM
};

typedef struct {
    i915_part_t region;
    uint64_t size;
    uint64_t free;
    uint64_t cpu_visible_size;
    uint64_t cpu_visible_free;
    uint64_t unused[6];
} i915_region_info_t;

/* Masks of the slices, of each one's cores and of each core's units follow. */
typedef struct {
    uint16_t flags;
    uint16_t slices;
    uint16_t cores_per_slice;
    uint16_t eus_per_core;
    uint16_t cores_offset;
    uint16_t cores_stride;
    uint16_t eus_offset;
    uint16_t eus_stride;
} i915_topology_info_t;

typedef struct {
    i915_part_t engine;
    i915_part_t region;
    int32_t distance;
    uint32_t unused[3];
} i915_distance_info_t;

typedef struct {
    uint64_t address;
    uint64_t value;
} i915_register_args_t;

typedef struct {
    uint64_t size;
    uint32_t handle;
    uint32_t flags;
} i915_create_args_t;

typedef struct {
    i915_create_args_t plain;
    const i915_extension_t *extensions;
} i915_create_ext_args_t;

enum {
    I915_CREATE_REGIONS       = 0,
    I915_CREATE_INTEL_SETTING = I915_INTEL | 1
};

typedef struct {
    i915_extension_t extension;
    uint32_t unused;
    uint32_t count;
    const i915_part_t *regions;
} i915_create_regions_t;

#define I915_SETTING_INTEL_REGIONS UINT64_C(0x1000000010001)

typedef struct {
    i915_extension_t extension;
    uint32_t unused;
    uint32_t count;
    uint64_t name;
    const i915_part_t *regions;
} i915_create_setting_t;

typedef struct {
    void *memory;
    uint64_t size;
    uint32_t flags;
    uint32_t handle;
} i915_userptr_args_t;

typedef struct {
    uint32_t handle;
    uint64_t offset;
    uint64_t unused[2];
} i915_mmap_offset_args_t;

/* The page whose writes flush the CPU's across PCI has this mmap offset. */
#define I915_INTEL_BARRIER_OFFSET 0x50000

typedef struct {
    uint32_t unused[3];
} i915_set_domain_args_t;

typedef struct {
    const i915_extension_t *extensions;
    uint32_t flags;
    uint32_t vm;
} i915_vm_args_t;

#define I915_BIND_READ_ONLY (UINT64_C(1) << 62)

typedef struct {
    uint32_t vm;
    uint32_t handle;
    uint64_t gpu_address;
    uint64_t offset;
    uint64_t length;
    uint64_t flags;
    const i915_extension_t *extensions;
} i915_bind_args_t;

enum {
    I915_EXEC_INTEL_FENCE = I915_INTEL | 1,
    I915_BIND_INTEL_FENCE = I915_INTEL | 3
};

typedef struct {
    i915_extension_t extension;
    union {
        uint64_t *cpu_address; /* in a bind */
        uint64_t gpu_address;  /* in an exec */
    };
    uint64_t value;
} i915_fence_t;

typedef struct {
    uint64_t unused[3];
} i915_prefetch_args_t;

typedef struct {
    uint64_t unused[5];
} i915_advise_args_t;

enum {
    I915_CONTEXT_ADDRESS_SPACE_SIZE = 3,
    I915_CONTEXT_VM                 = 9
};

typedef struct {
    uint32_t context;
    uint32_t size;
    uint64_t name;
    uint64_t value;
} i915_context_param_args_t;

typedef struct {
    i915_extension_t extension;
    i915_context_param_args_t param;
} i915_context_setting_t;

typedef struct {
    uint32_t context;
    uint32_t flags;
    const i915_extension_t *settings;
} i915_context_create_args_t;

typedef struct {
    uint32_t context;
    uint32_t unused;
} i915_context_destroy_args_t;

typedef struct {
    uint32_t handle;
    uint64_t unused1[2];
    uint64_t gpu_address;
    uint64_t unused2[3];
} i915_exec_object_t;

#define I915_EXEC_BATCH_FIRST    (1u << 18)
#define I915_EXEC_HAS_EXTENSIONS (1u << 21)

typedef struct {
    const i915_exec_object_t *objects;
    uint32_t count;
    uint32_t batch_offset;
    uint32_t unused1[4];
    const i915_extension_t *extensions;
    uint64_t flags;
    uint32_t context;
    uint32_t unused2[3];
} i915_exec_args_t;

typedef struct {
    uint32_t handle;
    uint32_t flags;
    int64_t timeout_ns; /* negative for none */
} i915_wait_args_t;

/* With this bit, the comparisons are numbered as xe's. */
#define I915_WAIT_INTEL_COMPARISON 0x100u
#define I915_WAIT_INTEL_NO_CONTEXT 0x8000u

typedef struct {
    const i915_extension_t *extensions;
    const uint64_t *fence;
    uint32_t context;
    uint16_t comparison;
    uint16_t flags;
    uint64_t value;
    uint64_t mask;
    int64_t timeout_ns;
} i915_wait_fence_args_t;

typedef struct {
    uint32_t context;
    uint32_t flags;
    uint32_t resets;
    uint32_t batches_running; /* at a reset */
    uint32_t batches_waiting;
    uint32_t status;
} i915_reset_stats_args_t;

typedef struct {
    i915_reset_stats_args_t plain;
    uint64_t page_fault[2];
} i915_intel_reset_stats_args_t;

#endif
