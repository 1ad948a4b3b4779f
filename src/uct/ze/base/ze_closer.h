/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Closes imports on a thread of its own. Intel's driver has a close wait for
 * any launch of the application that could reach the memory indirectly, as
 * SYCL's kernels can. Any thread may call these functions.
 */

#ifndef UCT_ZE_CLOSER_H
#define UCT_ZE_CLOSER_H

#include "ze_base.h"

/* Waits a moment for the close, unless an earlier one is still held up. */
void uct_ze_closer_close(const uct_ze_device_t *device, uintptr_t address);

/* Likewise for any release that may wait so, in a process that did not fork */
void uct_ze_closer_run(void (*release)(void *), void *arg);

/*
 * Does not wait, so that a long run of closes needs few starts of the thread.
 */
void uct_ze_closer_close_soon(const uct_ze_device_t *device, uintptr_t address);

/* Waits for all closes. It must come before the base closes. */
void uct_ze_closer_drain(void);

#endif
