/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Child processes that may crash or hang. A process that has started a GPU
 * driver cannot fork, so a tool's own process leaves the driver to them.
 */

#ifndef ZE_TOOL_CHILD_H
#define ZE_TOOL_CHILD_H

#include <sys/types.h>

#define ZE_TOOL_CHILD_HUNG (-1)

/* Seconds on a clock that never jumps */
double ze_tool_now(void);

/* As fork(). The child dies with its parent, and its output goes to stderr. */
pid_t ze_tool_fork(void);

/*
 * Waits until all have ended, one has failed, or the time is up, and kills the
 * rest. Returns 0, the wait status of the one that failed, or
 * ZE_TOOL_CHILD_HUNG. Overwrites the list.
 */
int ze_tool_join(pid_t *pids, unsigned count, double seconds);

#endif
