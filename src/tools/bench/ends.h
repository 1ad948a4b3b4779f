/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What one process holds of a path: its links, and its buffers for the current
 * row. All processes of a path call these together. Failures are fatal.
 */

#ifndef BENCH_ENDS_H
#define BENCH_ENDS_H

#include "bare.h"
#include "cpu.h"
#include "pool.h"
#include "sgl.h"

#include <tools/common/link.h>

typedef struct {
    bench_path_t path;
    unsigned rank;
    bool plays[2];         /* in this row: the initiator, a target, or both */
    bench_pool_t pools[2]; /* the initiator's and the target's */
    bench_bare_t bare;
    bench_cpu_t cpu;
    unsigned num_links;
    ze_tool_link_t links[BENCH_MAX_PEERS];
    ze_tool_link_t own_link;           /* during a row of own memory */
    ucp_mem_h *memhs[2];               /* by end and region */
    ze_tool_remote_t *remotes;         /* by region, in the initiator */
    bench_sgl_t sgls[BENCH_MAX_PEERS]; /* by link, if the row has them */
} bench_ends_t;

/* That over which the initiator reaches a region */
static inline const ze_tool_link_t *
bench_ends_link(const bench_ends_t *ends, const bench_row_t *row, size_t region)
{
    if (bench_is_own(row)) {
        return &ends->own_link;
    }
    return &ends->links[region % row->peers];
}

void bench_ends_open(bench_ends_t *ends, const bench_t *bench,
                     bench_path_t path, unsigned rank, const int *socks);
void bench_ends_close(bench_ends_t *ends);
void bench_ends_barrier(const bench_ends_t *ends);

/* Allocates and registers a row's buffers, and gives the initiator the keys. */
void bench_ends_begin_row(bench_ends_t *ends, const bench_plan_t *plan);
void bench_ends_end_row(bench_ends_t *ends, const bench_plan_t *plan);

#endif
