/*
 * Logs each put and get at UCX's level "data". The interface gets other
 * operations for that as it opens, so that tracing costs nothing when off.
 */

#ifndef UCT_ZE_TRACE_H
#define UCT_ZE_TRACE_H

#include "ze_tl.h"

/* If that level is on, it wraps `ops` and the interface's internal ones. */
void uct_ze_trace_install(uct_ze_iface_t *iface, uct_iface_ops_t *ops);

#endif
