/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* How an engine works, as its interface's settings say. */

#ifndef UCT_ZE_CONFIG_H
#define UCT_ZE_CONFIG_H

#include <abi/abi.h>

typedef struct {
    uct_iface_config_t super;
    unsigned long max_poll;
    unsigned long max_cmd_lists;
    unsigned long batch_size;
    unsigned long first_batch_size;
    size_t bulk_thresh;
    size_t split_size;
    double copy_timeout;
    double bandwidth;
    double latency;
    double overhead;

    /* Only ze_copy has settings for these. */
    ucs_ternary_auto_value_t cpu_copies;
    size_t cpu_max_to_gpu;
    size_t cpu_max_from_gpu;
    size_t cpu_max_gpu_to_gpu;

    /* Only ze_ipc has a setting for this. */
    unsigned long max_batches;

    ucs_ternary_auto_value_t gather;
    unsigned long gather_min_count;
    size_t gather_max_size;
    unsigned long gather_share;
    double gather_wait;
    int regions;
} uct_ze_config_t;

#endif
