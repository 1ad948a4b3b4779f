/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* How a kind of memory plugs into ucx_perftest. */

#ifndef UCT_ZE_ABI_PERFTEST_H
#define UCT_ZE_ABI_PERFTEST_H

#include <tools/perf/lib/libperf_int.h>

static inline uct_md_h uct_ze_abi_perf_md(const ucx_perf_context_t *perf,
                                          int has_assertions)
{
    return perf->uct.md;
}

/* The executable exports its table of allocators, by memory type. */
#define UCX_PERF_LAYOUT_IS_KNOWN   1
#define UCX_PERF_ALLOCATORS_SYMBOL "ucx_perf_mem_type_allocators"

#endif
