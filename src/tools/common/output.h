/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Keeps standard output for a tool's report. UCX logs there as it is loaded and
 * unloaded, so outside of main() that goes to standard error.
 */

#ifndef ZE_TOOL_OUTPUT_H
#define ZE_TOOL_OUTPUT_H

/* main() calls this before it prints anything. */
void ze_tool_output_open(void);

#endif
