/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The i915 ioctls that describe the card, all of whose memory is visible to the
 * CPU.
 */

#include "clock.h"
#include "i915.h"
#include "report.h"

#include <inttypes.h>
#include <stddef.h>
#include <string.h>

/* It is on, and has priorities and preemption. */
#define I915_CARD_SCHEDULER 7

#define I915_CARD_FAR       100
#define I915_CARD_MAX_MASKS 256

/* Linux's own driver knows none of Intel's parameters and topics. */
static bool i915_card_knows(const xe_node_t *node, uint64_t name)
{
    return !(name & I915_INTEL) ||
           (node->model->kernel == XE_KERNEL_I915_INTEL);
}

/* The driver asks for more, and does without. */
static int i915_card_parameter(const xe_model_t *model, int32_t name)
{
    switch (name) {
    case I915_PARAM_PCI_ID:
        return model->pci_id;
    case I915_PARAM_REVISION:
        return model->revision;
    case I915_PARAM_SCHEDULER:
        return I915_CARD_SCHEDULER;
    case I915_PARAM_CLOCK_HZ:
        return XE_CLOCK_HZ;
    case I915_PARAM_INTEL_BINDS:
    case I915_PARAM_INTEL_PAGE_FAULTS:
        return 1;
    default:
        return -EINVAL;
    }
}

int i915_ioctl_getparam(xe_node_t *node, void *arg)
{
    const i915_getparam_args_t *args = arg;
    int value = i915_card_parameter(node->model, args->name);

    if ((value < 0) || !i915_card_knows(node, args->name)) {
        return -EINVAL;
    }

    *args->value = value;
    return 0;
}

/* The driver reads no register but the clock. */
int i915_ioctl_reg_read(xe_node_t *node, void *arg)
{
    i915_register_args_t *args = arg;

    args->value = xe_clock_ticks();
    return 0;
}

/* The driver asks twice: with no size, to learn it, and then for the data. */
static int i915_card_answer(const i915_query_item_t *item, const void *answer,
                            size_t size)
{
    if (item->size == 0) {
        return (int)size;
    }
    if (item->size < (int)size) {
        return -EINVAL;
    }

    memcpy(item->answer, answer, size);
    return (int)size;
}

/* The instances of each kind count on across the tiles. */
static int i915_card_answer_engines(const xe_model_t *model,
                                    const i915_query_item_t *item)
{
    struct {
        uint32_t count;
        uint32_t unused[3];
        i915_engine_info_t at[XE_MAX_ENGINES];
    } list = {0};

    for (unsigned kind = 0; kind < XE_ENGINE_KINDS; kind++) {
        for (unsigned i = 0; i < model->tiles * model->engines[kind]; i++) {
            list.at[list.count++].engine = (i915_part_t){kind, i};
        }
    }
    return i915_card_answer(item, &list, XE_LIST_SIZE(list));
}

static i915_region_info_t i915_card_region(uint16_t kind, uint16_t instance,
                                           uint64_t size, uint64_t used)
{
    return (i915_region_info_t){.region           = {kind, instance},
                                .size             = size,
                                .free             = size - used,
                                .cpu_visible_size = size,
                                .cpu_visible_free = size - used};
}

static int i915_card_answer_regions(const xe_node_t *node,
                                    const i915_query_item_t *item)
{
    struct {
        uint32_t count;
        uint32_t unused[3];
        i915_region_info_t at[1 + XE_MAX_TILES];
    } list = {
            .count = 1,
            .at = {i915_card_region(I915_REGION_SYSTEM, 0, XE_SYSTEM_SIZE, 0)}};

    for (unsigned tile = 0; tile < node->model->tiles; tile++) {
        list.at[list.count++] =
                i915_card_region(I915_REGION_VRAM, tile, node->model->vram_size,
                                 xe_gem_vram_used(node, tile));
    }
    return i915_card_answer(item, &list, XE_LIST_SIZE(list));
}

/*
 * On these GPUs i915 shows all cores as one slice. None of them is fused off.
 */
static int i915_card_answer_topology(const xe_model_t *model,
                                     const i915_query_item_t *item)
{
    struct {
        i915_topology_info_t head;
        uint8_t masks[I915_CARD_MAX_MASKS];
    } topology  = {.head  = {.slices          = 1,
                             .cores_per_slice = model->cores,
                             .eus_per_core    = model->eus_per_core,
                             .cores_offset    = 1,
                             .cores_stride    = model->cores / 8,
                             .eus_offset      = 1 + (model->cores / 8),
                             .eus_stride      = model->eus_per_core / 8},
                   .masks = {1}};
    size_t size = topology.head.eus_offset +
                  (model->cores * topology.head.eus_stride);

    memset(&topology.masks[1], 0xff, size - 1);
    return i915_card_answer(item, &topology, sizeof(topology.head) + size);
}

/* Only this tells the driver on which tile an engine is. */
static int i915_card_answer_distance(const xe_model_t *model,
                                     const i915_query_item_t *item)
{
    i915_distance_info_t *info = item->answer;
    unsigned tile;

    if ((item->size != sizeof(*info)) ||
        (info->engine.kind >= XE_ENGINE_KINDS) ||
        (model->engines[info->engine.kind] == 0)) {
        return -EINVAL;
    }

    tile           = info->engine.instance / model->engines[info->engine.kind];
    info->distance = (tile == info->region.instance) ? 0 : I915_CARD_FAR;
    return item->size;
}

static int i915_card_answer_item(const xe_node_t *node,
                                 const i915_query_item_t *item)
{
    xe_hwconfig_t hwconfig = xe_model_hwconfig(node->model);

    if (!i915_card_knows(node, item->topic)) {
        return -EINVAL;
    }

    switch (item->topic) {
    case I915_QUERY_TOPOLOGY:
    case I915_QUERY_INTEL_TOPOLOGY:
        return i915_card_answer_topology(node->model, item);
    case I915_QUERY_ENGINES:
        return i915_card_answer_engines(node->model, item);
    case I915_QUERY_REGIONS:
        return i915_card_answer_regions(node, item);
    case I915_QUERY_HWCONFIG:
    case I915_QUERY_INTEL_HWCONFIG:
        return i915_card_answer(item, &hwconfig, sizeof(hwconfig));
    case I915_QUERY_INTEL_DISTANCE:
        return i915_card_answer_distance(node->model, item);
    default:
        return xe_refuse("QUERY of topic 0x%" PRIx64, item->topic);
    }
}

int i915_ioctl_query(xe_node_t *node, void *arg)
{
    const i915_query_args_t *args = arg;

    for (uint32_t i = 0; i < args->count; i++) {
        args->items[i].size = i915_card_answer_item(node, &args->items[i]);
    }
    return 0;
}
