/* The two ends of a path, and one transfer between them. Failures are fatal. */

#ifndef BENCH_TRANSFER_H
#define BENCH_TRANSFER_H

#include "pool.h"

#include <tools/common/link.h>

typedef struct {
    bench_path_t path;
    bool plays[2];         /* the initiator, the target, or both */
    bench_pool_t pools[2]; /* of those it plays */
    ze_tool_link_t link;
    ucp_mem_h memh;
    ze_tool_remote_t remote;
} bench_ends_t;

void bench_ends_open(bench_ends_t *ends, bench_path_t path, unsigned rank,
                     int sock, const long gpus[2], size_t pool_size);
void bench_ends_close(bench_ends_t *ends);
void bench_ends_barrier(const bench_ends_t *ends);

/* Posts every block, then flushes once. */
void bench_transfer(bench_ends_t *ends, bench_op_t op,
                    const bench_plan_t *plan);

/* Moves the first block, and names the transport that UCP chose for it. */
void bench_name_transport(bench_ends_t *ends, bench_op_t op,
                          const bench_plan_t *plan, char *name, size_t size);

#endif
