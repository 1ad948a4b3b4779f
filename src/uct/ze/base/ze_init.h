/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Starts Level Zero. It uses nothing of UCX, so any module may call it at any
 * time, from any thread.
 */

#ifndef UCT_ZE_INIT_H
#define UCT_ZE_INIT_H

#include <level_zero/ze_api.h>

#define UCT_ZE_MAX_DRIVERS 8

/* Returns how many drivers there are that may have a GPU. */
uint32_t uct_ze_init_drivers(ze_driver_handle_t handles[UCT_ZE_MAX_DRIVERS]);

/* Where that found none: whether one has started, and now only gives errors */
int uct_ze_init_hides_drivers(void);

/*
 * These two start nothing. The first tells whether anyone in the process has.
 */
int uct_ze_init_has_begun(void);

/* Whether Linux shows an Intel GPU, or the user has named a driver */
int uct_ze_init_may_find_gpu(void);

/* Likewise, but where that says no, it asks the loader. */
int uct_ze_init_is_needed(void);

#endif
