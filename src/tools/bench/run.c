/* Times and checks every row of one path. All of its processes run this. */

#include "busy.h"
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
        row.blocks = row.regions = row.peers = 1;
    } else if (path == BENCH_STAGING) {
        if (row.work == BENCH_LARGE) {
            row.block_size = MIN(row.block_size, BENCH_STAGING_BYTES);
        }
        row.blocks = MIN(row.blocks, BENCH_STAGING_BYTES / row.block_size);
        row.blocks = MAX(1, row.blocks / row.regions) * row.regions;
    }
    return row;
}

static void bench_summarize(double *times, double *postings, unsigned count,
                            bench_result_t *result)
{
    qsort(times, count, sizeof(times[0]), bench_compare_times);
    qsort(postings, count, sizeof(times[0]), bench_compare_times);
    result->repeats      = count;
    result->min          = times[0];
    result->quartiles[0] = times[count / 4];
    result->median       = times[count / 2];
    result->quartiles[1] = times[3 * count / 4];
    result->max          = times[count - 1];
    result->posting      = postings[count / 2];
}

static void bench_time(bench_ends_t *ends, bench_op_t op,
                       const bench_plan_t *plan, double seconds,
                       bench_result_t *result)
{
    static double times[BENCH_MAX_REPEATS], postings[BENCH_MAX_REPEATS];
    unsigned long bytes    = ze_tool_counter("ze_ipc", "bytes");
    unsigned long launches = ze_tool_counter("ze_ipc", "kernel_launches");
    double end             = ze_tool_now() + seconds;
    unsigned count         = 0;

    while ((count < BENCH_MIN_REPEATS) ||
           ((count < BENCH_MAX_REPEATS) && (ze_tool_now() < end))) {
        double start = ze_tool_now();

        bench_post_all(ends, op, plan);
        postings[count] = ze_tool_now() - start;
        bench_finish(ends, plan);
        times[count++] = ze_tool_now() - start;
    }

    bench_summarize(times, postings, count, result);
    result->row      = plan->row;
    result->gathered = ze_tool_counter("ze_ipc", "kernel_launches") > launches;

    /* UCP named it for one block; the counter speaks for all of them. */
    bytes = ze_tool_counter("ze_ipc", "bytes") - bytes;
    if ((strcmp(result->transport, "ze_ipc") == 0) &&
        (bytes != count * plan->row.blocks * plan->row.block_size)) {
        snprintf(result->transport, sizeof(result->transport), "mixed");
    }
}

/* The second barrier tells each target that all the others have come. */
static void bench_meet(const bench_ends_t *ends)
{
    bench_ends_barrier(ends);
    bench_ends_barrier(ends);
}

static void bench_run_op(bench_ends_t *ends, bench_op_t op,
                         const bench_plan_t *plan,
                         const bench_options_t *options, bench_result_t *result)
{
    unsigned sink = (op == BENCH_PUT);

    if (ends->plays[!sink]) {
        bench_pool_fill(&ends->pools[!sink]);
    }

    bench_meet(ends);
    if (ends->plays[0]) {
        bench_name_transport(ends, op, plan, result->transport,
                             sizeof(result->transport));
        bench_post_all(ends, op, plan);
        bench_finish(ends, plan);
    }

    /* After the warm-up, so that the check sees what the timed runs wrote. */
    bench_meet(ends);
    if (ends->plays[sink]) {
        bench_pool_wipe(&ends->pools[sink]);
    }

    bench_meet(ends);
    if (ends->plays[0] && options->busy) {
        bench_busy_start();
        bench_time(ends, op, plan, options->seconds, result);
        result->busy_rate = bench_busy_stop();
    } else if (ends->plays[0]) {
        bench_time(ends, op, plan, options->seconds, result);
    }

    bench_meet(ends);
    if (ends->plays[sink] && !bench_pool_check(&ends->pools[sink])) {
        result->is_wrong = true;
    }

    bench_meet(ends);
    if (ends->plays[0]) {
        result->is_checked = true;
    }
}

void bench_run(bench_t *bench, bench_path_t path, unsigned rank,
               const int *socks)
{
    static bench_ends_t ends;
    bench_plan_t plan;

    bench_ends_open(&ends, bench, path, rank, socks);
    for (unsigned i = 0; i < bench->num_rows; ++i) {
        bench_plan_create(&plan, bench_adapt_row(bench->rows[i], path));
        bench_ends_begin_row(&ends, &plan);
        for (bench_op_t op = 0; op < BENCH_NUM_OPS; ++op) {
            if (bench->options.ops & (1U << op)) {
                bench_run_op(&ends, op, &plan, &bench->options,
                             &bench->results[path][op][i]);
            }
        }
        bench_ends_end_row(&ends, &plan);
        bench_plan_destroy(&plan);
    }
    bench_ends_close(&ends);
}
