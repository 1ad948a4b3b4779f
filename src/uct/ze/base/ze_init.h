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

int uct_ze_init_finds_gpu(void);

#endif
