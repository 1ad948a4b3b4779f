/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Keeps the base open, and with it what all workers share on each GPU: the
 * probes and the gather kernel. Any thread may call these functions.
 */

#ifndef UCT_ZE_SHARED_H
#define UCT_ZE_SHARED_H

#include <ucs/type/status.h>

ucs_status_t uct_ze_shared_open(void);

/* The last call releases all, unless a GPU has unfinished work of ours. */
void uct_ze_shared_close(void);

#endif
