/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * How much memory a GPU has, and how much of it is free. It uses nothing of
 * UCX, so any module may call it at any time, from any thread. It is slow, and
 * may start sysman.
 */

#ifndef UCT_ZE_USAGE_H
#define UCT_ZE_USAGE_H

#include <level_zero/ze_api.h>

#define UCT_ZE_USAGE_UNKNOWN UINT64_MAX

/* Either may be UCT_ZE_USAGE_UNKNOWN. Other processes' use counts too. */
typedef struct {
    uint64_t total_bytes;
    uint64_t free_bytes;
} uct_ze_usage_t;

/* Takes a root device or a sub-device. */
uct_ze_usage_t uct_ze_usage_query(ze_driver_handle_t driver,
                                  ze_device_handle_t device);

#endif
