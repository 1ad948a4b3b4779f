/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Reads the plugin's counters, which it publishes in UCX's virtual files. */

#ifndef ZE_TOOL_COUNTERS_H
#define ZE_TOOL_COUNTERS_H

#include <ucs/sys/compiler_def.h>

BEGIN_C_DECLS

/* What a transport has carried, and how */
typedef struct {
    unsigned long bytes;
    unsigned long relayed_bytes;
    unsigned long cpu_bytes;
    unsigned long launches;
} ze_tool_traffic_t;

/*
 * `owner` is ze_copy or ze_ipc, whose counters are summed over this process's
 * workers, or ze_ipc_cache. A counter that does not exist reads as 0.
 */
unsigned long ze_tool_counter(const char *owner, const char *name);

ze_tool_traffic_t ze_tool_traffic(const char *transport);

/* Adds what has been carried since `before`. */
void ze_tool_traffic_add(ze_tool_traffic_t *sum, const char *transport,
                         const ze_tool_traffic_t *before);

END_C_DECLS

#endif
