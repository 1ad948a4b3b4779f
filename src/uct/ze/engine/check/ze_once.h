/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Checks a way of copying once on each GPU, before it carries user data. The
 * check runs on the caller's thread. Any thread may call these functions while
 * the base is open.
 */

#ifndef UCT_ZE_ONCE_H
#define UCT_ZE_ONCE_H

#include "ze_tester.h"

typedef enum {
    UCT_ZE_ONCE_REGIONS,
    UCT_ZE_ONCE_CPU,
    UCT_ZE_ONCE_LAST
} uct_ze_once_kind_t;

typedef struct {
    uct_ze_once_kind_t kind;
    const char *name; /* of the way, in the plural */
    size_t host_size;
    size_t scratch_size;

    /*
     * Gets a tester with those buffers, which uses regular lists on the copy
     * engine. Only UCT_ZE_ERR_CORRUPT rules the way out for good.
     */
    uct_ze_error_t (*test)(uct_ze_tester_t *tester);
} uct_ze_once_t;

/* Whether the check has been made, whatever its result */
int uct_ze_once_is_decided(const uct_ze_once_t *once,
                           const uct_ze_device_t *device);

/* Makes the check if it is due. If the GPU is full or busy, says no for now. */
int uct_ze_once_passes(const uct_ze_once_t *once,
                       const uct_ze_device_t *device);

/* Returns whether it could release all. No other thread may be here. */
int uct_ze_once_cleanup(void);

#endif
