/*
 * The ioctls that describe the card: an Arc B580 with all of its memory
 * visible to the CPU.
 */

#include "clock.h"
#include "ioctl.h"
#include "report.h"
#include "vm.h"

#include <string.h>
#include <sys/param.h>

#define XE_CARD_PCI_ID       0xe20b
#define XE_CARD_VRAM_SIZE    (UINT64_C(12) << 30)
#define XE_CARD_VRAM_PAGE    65536
#define XE_CARD_SYSTEM_SIZE  (UINT64_C(16) << 30)
#define XE_CARD_CORES        20
#define XE_CARD_EUS_PER_CORE 8
#define XE_CARD_L3_BANKS     24

#define XE_FIRST_BITS(count) ((UINT64_C(1) << (count)) - 1)

static const struct {
    uint64_t count;
    xe_engine_info_t engines[3];
} xe_card_engines = {3,
                     {{.kind = XE_ENGINE_RENDER},
                      {.kind = XE_ENGINE_COPY},
                      {.kind = XE_ENGINE_COMPUTE}}};

typedef struct {
    uint64_t count;
    xe_region_info_t system, vram;
} xe_card_regions_t;

static const xe_card_regions_t xe_card_regions = {
        .count  = 2,
        .system = {.kind      = XE_REGION_SYSTEM,
                   .instance  = XE_REGION_SYSTEM,
                   .page_size = XE_PAGE_SIZE,
                   .size      = XE_CARD_SYSTEM_SIZE},
        .vram   = {.kind             = XE_REGION_VRAM,
                   .instance         = XE_REGION_VRAM,
                   .page_size        = XE_CARD_VRAM_PAGE,
                   .size             = XE_CARD_VRAM_SIZE,
                   .cpu_visible_size = XE_CARD_VRAM_SIZE}};

static const uint64_t xe_card_config[] = {
        5, /* values follow */
        XE_CARD_PCI_ID,
        1,                 /* flags: it has memory of its own */
        XE_CARD_VRAM_PAGE, /* alignment */
        XE_VM_ADDRESS_BITS,
        1 /* the top priority of a queue */
};

static const struct {
    uint64_t count;
    xe_gt_info_t gt;
} xe_card_gts = {.count = 1,
                 .gt    = {.clock_hz     = XE_CLOCK_HZ,
                           .near_regions = 1u << XE_REGION_VRAM,
                           .far_regions  = 1u << XE_REGION_SYSTEM,
                           .ip_version   = {20, 1, 0}}};

/* The firmware's table: a key, a length in words, and the value. */
static const uint32_t xe_card_hwconfig[][3] = {
        {1, 1, 5},                    /* slices */
        {2, 1, XE_CARD_CORES},        /* cores */
        {3, 1, XE_CARD_EUS_PER_CORE}, /* execution units in each */
        {10, 1, 12},                  /* memory channels */
        {11, 1, 4},                   /* memory type: GDDR6 */
        {15, 1, 8},                   /* threads in an execution unit */
        {23, 1, 1},                   /* render engines */
        {24, 1, 1},                   /* compute engines */
        {62, 1, 16},                  /* MiB for preempted contexts */
        {64, 1, 256},                 /* KiB in an L3 bank */
        {65, 1, 128}                  /* KiB of local memory in a core */
};

static const xe_topology_info_t xe_card_topology[] = {
        {0, XE_TOPOLOGY_GEOMETRY_CORES, 8, XE_FIRST_BITS(XE_CARD_CORES)},
        {0, XE_TOPOLOGY_COMPUTE_CORES, 8, XE_FIRST_BITS(XE_CARD_CORES)},
        {0, XE_TOPOLOGY_L3_BANKS, 8, XE_FIRST_BITS(XE_CARD_L3_BANKS)},
        {0, XE_TOPOLOGY_SIMD16_EUS, 8, XE_FIRST_BITS(XE_CARD_EUS_PER_CORE)}};

int xe_ioctl_version(xe_node_t *node, void *arg)
{
    static const char name[] = "xe";
    xe_version_args_t *args  = arg;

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

static int xe_card_answer_regions(const xe_node_t *node, xe_query_args_t *args)
{
    xe_card_regions_t regions = xe_card_regions;

    regions.vram.used = MIN(xe_gem_vram_used(node), XE_CARD_VRAM_SIZE);
    return xe_card_answer(args, &regions, sizeof(regions));
}

int xe_ioctl_device_query(xe_node_t *node, void *arg)
{
    xe_query_args_t *args = arg;

    switch (args->topic) {
    case XE_QUERY_ENGINES:
        return xe_card_answer(args, &xe_card_engines, sizeof(xe_card_engines));
    case XE_QUERY_MEM_REGIONS:
        return xe_card_answer_regions(node, args);
    case XE_QUERY_CONFIG:
        return xe_card_answer(args, xe_card_config, sizeof(xe_card_config));
    case XE_QUERY_GT_LIST:
        return xe_card_answer(args, &xe_card_gts, sizeof(xe_card_gts));
    case XE_QUERY_HWCONFIG:
        return xe_card_answer(args, xe_card_hwconfig, sizeof(xe_card_hwconfig));
    case XE_QUERY_GT_TOPOLOGY:
        return xe_card_answer(args, xe_card_topology, sizeof(xe_card_topology));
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
