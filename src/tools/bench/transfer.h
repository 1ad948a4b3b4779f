/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* One transfer, as the initiator makes it. Failures are fatal. */

#ifndef BENCH_TRANSFER_H
#define BENCH_TRANSFER_H

#include "ends.h"

/* What is known to be lacking for that transfer. It must not be posted then. */
bench_lack_t bench_foresee_lack(const bench_machine_t *machine,
                                bench_path_t path, bench_op_t op,
                                const bench_row_t *row);

/* Posts every block: region by region, or in one scatter list for each peer. */
void bench_post_all(bench_ends_t *ends, bench_op_t op,
                    const bench_plan_t *plan);

/* Flushes each peer's endpoint once. */
void bench_finish(bench_ends_t *ends, const bench_plan_t *plan);

/*
 * Moves the first block or scatter list, and names the transport that UCP chose
 * for it. Returns what that transport lacks for the row.
 */
bench_lack_t bench_name_transport(bench_ends_t *ends, bench_op_t op,
                                  const bench_plan_t *plan, char *name,
                                  size_t size);

#endif
