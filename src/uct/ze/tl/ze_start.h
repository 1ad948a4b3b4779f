/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Starts the plugin's use of GPUs when the application starts Level Zero, and
 * no sooner. Until then the process opens no GPU, may still set the driver's
 * variables or fork, and keeps UCX's memory type cache. Any thread may call
 * these functions.
 */

#ifndef UCT_ZE_START_H
#define UCT_ZE_START_H

#include <uct/ze/base/ze_base.h>

/* It only moves forward. */
typedef enum {
    UCT_ZE_START_UNDECIDED,
    UCT_ZE_START_WAITS, /* for the application's first call */
    UCT_ZE_START_DUE,   /* a thread has made that, or has asked for the start */
    UCT_ZE_START_DONE
} uct_ze_start_state_t;

extern _Atomic uct_ze_start_state_t uct_ze_start_state;

/* Waits for the application, or starts at once where we might miss that. */
void uct_ze_start_prepare(void);

/* For whoever needs a GPU now. The caller holds none of the plugin's locks. */
void uct_ze_start(void);

/*
 * Likewise, for a thread that may be ahead of the one that started Level Zero
 */
static inline void uct_ze_start_if_due(void)
{
    if (ucs_unlikely(uct_ze_base_is_waiting) &&
        (uct_ze_start_state == UCT_ZE_START_DUE)) {
        uct_ze_start();
    }
}

/* Waits for a start that is under way, and returns 0 if none has begun. */
int uct_ze_start_is_over(void);

#endif
