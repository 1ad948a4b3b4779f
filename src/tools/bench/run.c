/* Times and checks every row of one path. Both of its processes run this. */

#include "transfer.h"

#include <tools/common/child.h>
#include <tools/common/counters.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define BENCH_MIN_REPEATS 5
#define BENCH_MAX_REPEATS 10000

/* Staging is so slow that this much shows its rate. */
#define BENCH_STAGING_BYTES (4UL << 20)

static int bench_compare_times(const void *first, const void *second)
{
    double a = *(const double *)first, b = *(const double *)second;

    return (a > b) - (a < b);
}

static bench_row_t bench_adapt_row(bench_row_t row, bench_path_t path)
{
    if (path == BENCH_BARE) {
        row.block_size *= row.blocks;
        row.blocks = 1;
    } else if (path == BENCH_STAGING) {
        if (row.work == BENCH_LARGE) {
            row.block_size = MIN(row.block_size, BENCH_STAGING_BYTES);
        }
        row.blocks =
                MAX(1, MIN(row.blocks, BENCH_STAGING_BYTES / row.block_size));
    }
    return row;
}

static void bench_time(bench_ends_t *ends, bench_op_t op,
                       const bench_plan_t *plan, double seconds,
                       bench_result_t *result)
{
    static double times[BENCH_MAX_REPEATS];
    unsigned long bytes    = ze_tool_counter("ze_ipc", "bytes");
    unsigned long launches = ze_tool_counter("ze_ipc", "kernel_launches");
    double end             = ze_tool_now() + seconds;
    unsigned count         = 0;

    while ((count < BENCH_MIN_REPEATS) ||
           ((count < BENCH_MAX_REPEATS) && (ze_tool_now() < end))) {
        double start = ze_tool_now();

        bench_transfer(ends, op, plan);
        times[count++] = ze_tool_now() - start;
    }

    qsort(times, count, sizeof(times[0]), bench_compare_times);
    result->row      = plan->row;
    result->repeats  = count;
    result->median   = times[count / 2];
    result->min      = times[0];
    result->max      = times[count - 1];
    result->gathered = ze_tool_counter("ze_ipc", "kernel_launches") > launches;

    /* UCP named it for one block; the counter speaks for all of them. */
    bytes = ze_tool_counter("ze_ipc", "bytes") - bytes;
    if ((strcmp(result->transport, "ze_ipc") == 0) &&
        (bytes != count * plan->row.blocks * plan->row.block_size)) {
        snprintf(result->transport, sizeof(result->transport), "mixed");
    }
}

static void bench_run_row(bench_ends_t *ends, bench_op_t op, bench_row_t row,
                          double seconds, bench_result_t *result)
{
    unsigned sink = (op == BENCH_PUT);
    bench_plan_t plan;

    bench_plan_create(&plan, row);
    bench_ends_barrier(ends);
    if (ends->plays[0]) {
        bench_name_transport(ends, op, &plan, result->transport,
                             sizeof(result->transport));
        bench_transfer(ends, op, &plan);
    }

    /* After the warm-up, so that the check sees what the timed runs wrote. */
    bench_ends_barrier(ends);
    if (ends->plays[sink]) {
        bench_pool_wipe(&ends->pools[sink], &plan);
    }

    bench_ends_barrier(ends);
    if (ends->plays[0]) {
        bench_time(ends, op, &plan, seconds, result);
    }

    bench_ends_barrier(ends);
    if (ends->plays[sink]) {
        result->is_correct = bench_pool_check(&ends->pools[sink], &plan);
        result->is_checked = true;
    }
    bench_plan_destroy(&plan);
}

void bench_run(bench_t *bench, bench_path_t path, unsigned rank, int sock)
{
    size_t pool_size = 0;
    bench_ends_t ends;

    for (unsigned i = 0; i < bench->num_rows; ++i) {
        pool_size = MAX(pool_size,
                        bench_row_span(bench_adapt_row(bench->rows[i], path)));
    }
    bench_ends_open(&ends, path, rank, sock, bench->options.gpus, pool_size);

    for (bench_op_t op = 0; op < BENCH_NUM_OPS; ++op) {
        unsigned source = (op == BENCH_GET);

        if (!(bench->options.ops & (1U << op))) {
            continue;
        }
        if (ends.plays[source]) {
            bench_pool_fill(&ends.pools[source]);
        }
        for (unsigned i = 0; i < bench->num_rows; ++i) {
            bench_run_row(&ends, op, bench_adapt_row(bench->rows[i], path),
                          bench->options.seconds, &bench->results[path][op][i]);
        }
    }
    bench_ends_close(&ends);
}
