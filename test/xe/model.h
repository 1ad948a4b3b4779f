/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The GPUs that the emulation can pose as, in terms that both kernel interfaces
 * share. Any thread may call these.
 */

#ifndef XE_MODEL_H
#define XE_MODEL_H

#include <stdbool.h>
#include <stdint.h>

#define XE_MAX_TILES   2
#define XE_MAX_ENGINES 32
#define XE_SYSTEM_SIZE (UINT64_C(16) << 30)

typedef enum {
    XE_KERNEL_XE,
    XE_KERNEL_I915,      /* Linux's own, where each exec lists its objects */
    XE_KERNEL_I915_INTEL /* Intel's out-of-tree one, which has binds */
} xe_kernel_t;

/* Both interfaces number them so. */
enum {
    XE_ENGINE_RENDER  = 0,
    XE_ENGINE_COPY    = 1,
    XE_ENGINE_COMPUTE = 4,
    XE_ENGINE_KINDS
};

typedef struct {
    const char *name;
    xe_kernel_t kernel;
    uint16_t pci_id;
    uint8_t revision;
    uint16_t ip_version[3]; /* which only xe tells */
    unsigned address_bits;
    unsigned tiles;

    /* Of each tile */
    uint64_t vram_size; /* 0 for an integrated GPU */
    unsigned slices;
    unsigned cores;
    unsigned eus_per_core;
    unsigned l3_banks;
    unsigned engines[XE_ENGINE_KINDS];
} xe_model_t;

/* The firmware's table of the GPU's parts */
typedef struct {
    struct {
        uint32_t key;
        uint32_t word_count;
        uint32_t value;
    } rows[11];
} xe_hwconfig_t;

/* Returns NULL if there is no such model. */
const xe_model_t *xe_model_find(const char *name);

xe_hwconfig_t xe_model_hwconfig(const xe_model_t *model);

#endif
