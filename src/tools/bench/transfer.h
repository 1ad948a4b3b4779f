/* One transfer, as the initiator makes it. Failures are fatal. */

#ifndef BENCH_TRANSFER_H
#define BENCH_TRANSFER_H

#include "ends.h"

/* Posts every block, region by region. */
void bench_post_all(bench_ends_t *ends, bench_op_t op,
                    const bench_plan_t *plan);

/* Flushes each peer's endpoint once. */
void bench_finish(bench_ends_t *ends, const bench_plan_t *plan);

/* Moves the first block, and names the transport that UCP chose for it. */
void bench_name_transport(bench_ends_t *ends, bench_op_t op,
                          const bench_plan_t *plan, char *name, size_t size);

#endif
