/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "model.h"

#include <string.h>

#define XE_GIB(count) ((uint64_t)(count) << 30)

/* buildlib/intel.sh names them too, to give each its files in sysfs. */
static const xe_model_t xe_models[] = {
        {.name         = "b580",
         .kernel       = XE_KERNEL_XE,
         .pci_id       = 0xe20b,
         .ip_version   = {20, 1, 0},
         .address_bits = 48,
         .tiles        = 1,
         .vram_size    = XE_GIB(12),
         .slices       = 5,
         .cores        = 20,
         .eus_per_core = 8,
         .l3_banks     = 24,
         .engines      = {[XE_ENGINE_RENDER]  = 1,
                          [XE_ENGINE_COPY]    = 1,
                          [XE_ENGINE_COMPUTE] = 1}},
        {.name         = "lunar-lake",
         .kernel       = XE_KERNEL_XE,
         .pci_id       = 0x64a0,
         .revision     = 4,
         .ip_version   = {20, 4, 4},
         .address_bits = 48,
         .tiles        = 1,
         .slices       = 2,
         .cores        = 8,
         .eus_per_core = 8,
         .l3_banks     = 8,
         .engines      = {[XE_ENGINE_RENDER]  = 1,
                          [XE_ENGINE_COPY]    = 1,
                          [XE_ENGINE_COMPUTE] = 1}},
        {.name         = "a770",
         .kernel       = XE_KERNEL_I915,
         .pci_id       = 0x56a0,
         .revision     = 8,
         .address_bits = 48,
         .tiles        = 1,
         .vram_size    = XE_GIB(16),
         .slices       = 8,
         .cores        = 32,
         .eus_per_core = 16,
         .engines      = {[XE_ENGINE_RENDER]  = 1,
                          [XE_ENGINE_COPY]    = 1,
                          [XE_ENGINE_COMPUTE] = 4}},

        /* With an early revision, the driver would keep the tiles apart. */
        {.name         = "max",
         .kernel       = XE_KERNEL_I915_INTEL,
         .pci_id       = 0x0bd6,
         .revision     = 0x2f,
         .address_bits = 57,
         .tiles        = 2,
         .vram_size    = XE_GIB(64),
         .slices       = 4,
         .cores        = 56,
         .eus_per_core = 8,
         .engines      = {[XE_ENGINE_COPY] = 8, [XE_ENGINE_COMPUTE] = 4}}};

const xe_model_t *xe_model_find(const char *name)
{
    for (size_t i = 0; i < sizeof(xe_models) / sizeof(*xe_models); i++) {
        if (strcmp(xe_models[i].name, name) == 0) {
            return &xe_models[i];
        }
    }
    return NULL;
}

xe_hwconfig_t xe_model_hwconfig(const xe_model_t *model)
{
    return (xe_hwconfig_t){{
            {1, 1, model->slices},
            {2, 1, model->cores},
            {3, 1, model->eus_per_core},
            {10, 1, 12}, /* memory channels */
            {11, 1, 4},  /* memory type: GDDR6 */
            {15, 1, 8},  /* threads in an execution unit */
            {23, 1, model->engines[XE_ENGINE_RENDER]},
            {24, 1, model->engines[XE_ENGINE_COMPUTE]},
            {62, 1, 16},  /* MiB for preempted contexts */
            {64, 1, 256}, /* KiB in an L3 bank */
            {65, 1, 128}  /* KiB of local memory in a core */
    }};
}
