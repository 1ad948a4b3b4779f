/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Logs each put and get at UCX's level "data". The interface gets other
 * operations for that as it opens, so that tracing costs nothing when off.
 */

#ifndef UCT_ZE_TRACE_H
#define UCT_ZE_TRACE_H

#include "ze_tl.h"

/* If that level is on, it wraps `ops`. */
void uct_ze_trace_install(uct_ze_iface_t *iface, uct_iface_ops_t *ops);

/* A scatter list can afford to ask for the log level itself. */
void uct_ze_trace_sgl(uct_ep_h ep, int is_get, void *const *buffers,
                      const size_t *lengths, const uint64_t *remotes,
                      size_t count);

#endif
