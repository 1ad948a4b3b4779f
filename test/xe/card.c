/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The ioctls that describe the card, all of whose memory is visible to the CPU.
 * The models on xe have one tile.
 */

#include "clock.h"
#include "ioctl.h"
#include "object.h"
#include "report.h"

#include <string.h>
#include <sys/param.h>

#define XE_CARD_VRAM_PAGE 65536

#define XE_FIRST_BITS(count) ((UINT64_C(1) << (count)) - 1)

int xe_ioctl_version(xe_node_t *node, void *arg)
{
    const char *name = (node->model->kernel == XE_KERNEL_XE) ? "xe" : "i915";
    xe_version_args_t *args = arg;

    if (args->name.text != NULL) {
        memcpy(args->name.text, name, MIN(args->name.length, strlen(name)));
    }

    args->numbers[0]         = 1;
    args->numbers[1]         = 1;
    args->numbers[2]         = 0;
    args->name.length        = strlen(name);
    args->date.length        = 0;
    args->description.length = 0;
    return 0;
}

/* The driver asks twice: with no size, to learn it, and then for the data. */
static int xe_card_answer(xe_query_args_t *args, const void *answer,
                          uint32_t size)
{
    if (args->size == 0) {
        args->size = size;
        return 0;
    }
    if (args->size != size) {
        return -EINVAL;
    }

    memcpy(args->answer, answer, size);
    return 0;
}

static int xe_card_answer_cycles(xe_query_args_t *args)
{
    xe_cycles_info_t cycles = {0};

    /* The question comes in the same buffer. */
    if (args->size == sizeof(cycles)) {
        memcpy(&cycles, args->answer, sizeof(cycles));
    }

    cycles.counter_bits = 64;
    cycles.ticks        = xe_clock_ticks();
    cycles.cpu_ns       = xe_clock_ns(cycles.cpu_clock);
    cycles.reading_ns   = 0;
    return xe_card_answer(args, &cycles, sizeof(cycles));
}

static int xe_card_answer_engines(const xe_model_t *model,
                                  xe_query_args_t *args)
{
    struct {
        uint64_t count;
        xe_engine_info_t at[XE_MAX_ENGINES];
    } list = {0};

    for (unsigned kind = 0; kind < XE_ENGINE_KINDS; kind++) {
        for (unsigned i = 0; i < model->engines[kind]; i++) {
            list.at[list.count++] =
                    (xe_engine_info_t){.kind = kind, .instance = i};
        }
    }
    return xe_card_answer(args, &list, XE_LIST_SIZE(list));
}

static int xe_card_answer_regions(const xe_node_t *node, xe_query_args_t *args)
{
    uint64_t vram_size = node->model->vram_size;
    const struct {
        uint64_t count;
        xe_region_info_t at[2];
    } list = {.count = (vram_size > 0) ? 2 : 1,
              .at    = {{.kind      = XE_REGION_SYSTEM,
                         .instance  = XE_REGION_SYSTEM,
                         .page_size = XE_PAGE_SIZE,
                         .size      = XE_SYSTEM_SIZE},
                        {.kind             = XE_REGION_VRAM,
                         .instance         = XE_REGION_VRAM,
                         .page_size        = XE_CARD_VRAM_PAGE,
                         .size             = vram_size,
                         .used             = xe_gem_vram_used(node, 0),
                         .cpu_visible_size = vram_size}}};

    return xe_card_answer(args, &list, XE_LIST_SIZE(list));
}

static int xe_card_answer_config(const xe_model_t *model, xe_query_args_t *args)
{
    bool has_vram           = model->vram_size > 0;
    const uint64_t config[] = {
            5, /* values follow */
            model->pci_id | (model->revision << 16),
            has_vram,                                    /* the flags */
            has_vram ? XE_CARD_VRAM_PAGE : XE_PAGE_SIZE, /* alignment */
            model->address_bits,
            1 /* the top priority of a queue */
    };

    return xe_card_answer(args, config, sizeof(config));
}

static int xe_card_answer_gts(const xe_model_t *model, xe_query_args_t *args)
{
    struct {
        uint64_t count;
        xe_gt_info_t gt;
    } list = {.count = 1,
              .gt    = {.clock_hz     = XE_CLOCK_HZ,
                        .near_regions = 1u << XE_REGION_SYSTEM}};

    if (model->vram_size > 0) {
        list.gt.near_regions = 1u << XE_REGION_VRAM;
        list.gt.far_regions  = 1u << XE_REGION_SYSTEM;
    }
    memcpy(list.gt.ip_version, model->ip_version, sizeof(model->ip_version));
    return xe_card_answer(args, &list, sizeof(list));
}

static int xe_card_answer_topology(const xe_model_t *model,
                                   xe_query_args_t *args)
{
    const xe_topology_info_t masks[] = {
            {0, XE_TOPOLOGY_GEOMETRY_CORES, 8, XE_FIRST_BITS(model->cores)},
            {0, XE_TOPOLOGY_COMPUTE_CORES, 8, XE_FIRST_BITS(model->cores)},
            {0, XE_TOPOLOGY_L3_BANKS, 8, XE_FIRST_BITS(model->l3_banks)},
            {0, XE_TOPOLOGY_SIMD16_EUS, 8, XE_FIRST_BITS(model->eus_per_core)}};

    return xe_card_answer(args, masks, sizeof(masks));
}

int xe_ioctl_device_query(xe_node_t *node, void *arg)
{
    xe_query_args_t *args  = arg;
    xe_hwconfig_t hwconfig = xe_model_hwconfig(node->model);

    switch (args->topic) {
    case XE_QUERY_ENGINES:
        return xe_card_answer_engines(node->model, args);
    case XE_QUERY_MEM_REGIONS:
        return xe_card_answer_regions(node, args);
    case XE_QUERY_CONFIG:
        return xe_card_answer_config(node->model, args);
    case XE_QUERY_GT_LIST:
        return xe_card_answer_gts(node->model, args);
    case XE_QUERY_HWCONFIG:
        return xe_card_answer(args, &hwconfig, sizeof(hwconfig));
    case XE_QUERY_GT_TOPOLOGY:
        return xe_card_answer_topology(node->model, args);
    case XE_QUERY_ENGINE_CYCLES:
        return xe_card_answer_cycles(args);
    case XE_QUERY_UC_FW_VERSION:
        return xe_refuse("DEVICE_QUERY of UC_FW_VERSION");
    case XE_QUERY_OA_UNITS:
        return xe_refuse("DEVICE_QUERY of OA_UNITS");
    case XE_QUERY_PXP_STATUS:
        return xe_refuse("DEVICE_QUERY of PXP_STATUS");
    case XE_QUERY_EU_STALL:
        return xe_refuse("DEVICE_QUERY of EU_STALL");
    default:
        return xe_refuse("DEVICE_QUERY of topic %u", args->topic);
    }
}
