/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Lets "ze" stand for "ze-device" in ucx_perftest's -m and -a options. */

#ifndef UCX_PERF_ZE_ARGS_H
#define UCX_PERF_ZE_ARGS_H

/* Replaces entries of argv. Must run before ucx_perftest parses them. */
void ucx_perf_ze_expand_args(int argc, char **argv);

#endif
