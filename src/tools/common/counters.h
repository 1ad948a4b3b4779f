/* Reads the plugin's counters, which it publishes in UCX's virtual files. */

#ifndef ZE_TOOL_COUNTERS_H
#define ZE_TOOL_COUNTERS_H

#include <ucs/sys/compiler_def.h>

BEGIN_C_DECLS

/*
 * `owner` is ze_copy or ze_ipc, whose counters are summed over this process's
 * workers, or ze_ipc_cache. A counter that does not exist reads as 0.
 */
unsigned long ze_tool_counter(const char *owner, const char *name);

END_C_DECLS

#endif
