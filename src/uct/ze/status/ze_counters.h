/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What an engine counts. One call counts an event for that engine, in UCX's
 * virtual file system, and for the process, on its status page. Only the thread
 * that has the engine may count.
 */

#ifndef UCT_ZE_COUNTERS_H
#define UCT_ZE_COUNTERS_H

#include "ze_status.h"

typedef enum {
    UCT_ZE_COUNT_BYTES,         /* copied directly, without error */
    UCT_ZE_COUNT_RELAYED_BYTES, /* through a relay, without error */
    UCT_ZE_COUNT_CPU_BYTES,     /* of the first, those that no batch carried */
    UCT_ZE_COUNT_SEGMENTS,      /* after neighbours were joined */
    UCT_ZE_COUNT_REGION_SEGMENTS, /* of those, moved by region copies */
    UCT_ZE_COUNT_BATCHES,         /* each with one event or fence */
    UCT_ZE_COUNT_LAUNCHES,        /* batches that the gather kernel ran */

    /* Batches fit for the kernel of which copy engines ran some, as it was */
    UCT_ZE_COUNT_KERNEL_NOT_READY, /* still being built or checked */
    UCT_ZE_COUNT_KERNEL_HELD_UP,   /* behind the application's work */

    UCT_ZE_COUNT_COPY_RING_HELD_UP, /* long waits for a copy engine */
    UCT_ZE_COUNT_LAST
} uct_ze_count_t;

typedef struct {
    unsigned long of[UCT_ZE_COUNT_LAST];
} uct_ze_counters_t;

#define UCT_ZE_NOT_ON_PAGE UCT_ZE_STATUS_LAST

static const struct {
    const char *file;
    uct_ze_status_counter_t on_page;
} uct_ze_counts[UCT_ZE_COUNT_LAST] = {
        [UCT_ZE_COUNT_BYTES]         = {"bytes", UCT_ZE_NOT_ON_PAGE},
        [UCT_ZE_COUNT_RELAYED_BYTES] = {"relayed_bytes", UCT_ZE_STATUS_RELAYED},
        [UCT_ZE_COUNT_CPU_BYTES]     = {"cpu_bytes", UCT_ZE_NOT_ON_PAGE},
        [UCT_ZE_COUNT_SEGMENTS]      = {"segments", UCT_ZE_NOT_ON_PAGE},
        [UCT_ZE_COUNT_REGION_SEGMENTS]   = {"region_segments",
                                            UCT_ZE_NOT_ON_PAGE},
        [UCT_ZE_COUNT_BATCHES]           = {"batches", UCT_ZE_NOT_ON_PAGE},
        [UCT_ZE_COUNT_LAUNCHES]          = {"kernel_launches",
                                            UCT_ZE_STATUS_KERNEL_LAUNCHES},
        [UCT_ZE_COUNT_KERNEL_NOT_READY]  = {"kernel_not_ready",
                                            UCT_ZE_STATUS_KERNEL_NOT_READY},
        [UCT_ZE_COUNT_KERNEL_HELD_UP]    = {"kernel_held_up",
                                            UCT_ZE_STATUS_KERNEL_HELD_UP},
        [UCT_ZE_COUNT_COPY_RING_HELD_UP] = {"copy_ring_held_up",
                                            UCT_ZE_STATUS_COPY_RING_HELD_UP}};

static inline void uct_ze_count(uct_ze_counters_t *counters,
                                uct_ze_count_t event, unsigned long change)
{
    counters->of[event] += change;
    if (uct_ze_counts[event].on_page != UCT_ZE_NOT_ON_PAGE) {
        uct_ze_status_add(uct_ze_counts[event].on_page, change);
    }
}

/* The page tells a direct copy's bytes apart by what it was made for. */
static inline void uct_ze_count_bytes(uct_ze_counters_t *counters,
                                      uct_ze_status_counter_t path,
                                      size_t bytes)
{
    uct_ze_count(counters, UCT_ZE_COUNT_BYTES, bytes);
    uct_ze_status_add(path, bytes);
}

static inline void uct_ze_counters_publish(void *folder,
                                           uct_ze_counters_t *counters)
{
    for (uct_ze_count_t event = 0; event < UCT_ZE_COUNT_LAST; ++event) {
        uct_ze_status_publish(folder, uct_ze_counts[event].file,
                              &counters->of[event]);
    }
}

#endif
