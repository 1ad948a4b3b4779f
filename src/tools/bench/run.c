/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Times and checks every row of one path. All of its processes run this. */

#include "busy.h"
#include "fail.h"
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

/* Into which --interleave cuts each measurement */
#define BENCH_TURNS 10

typedef struct {
    double times[BENCH_MAX_REPEATS];
    double postings[BENCH_MAX_REPEATS];
    unsigned count;
    ze_tool_traffic_t traffic;
} bench_samples_t;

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
        row.strides[0] = row.strides[1] = 0;
    } else if (path == BENCH_STAGING) {
        if (row.work == BENCH_LARGE) {
            row.block_size = MIN(row.block_size, BENCH_STAGING_BYTES);
        }
        row.blocks = MIN(row.blocks, BENCH_STAGING_BYTES / row.block_size);
        row.blocks = MAX(1, row.blocks / row.regions) * row.regions;
    }
    return row;
}

/* UCP named the transport for one block; the counters speak for them all. */
static bool bench_kept_to_path(const bench_samples_t *samples,
                               bench_path_t path, bench_result_t *result)
{
    const bench_row_t *row = &result->row;
    size_t total           = samples->count * row->blocks * row->block_size;
    bool must_relay =
            (row->remote == BENCH_HOST) ||
            ((path == BENCH_RELAYED) && (row->remote == BENCH_DEVICE));

    if (path == BENCH_CPU) {
        return samples->traffic.cpu_bytes == total;
    }

    /* Whether a peer's ze-host memory can be imported depends on the driver. */
    if (must_relay || (row->remote == BENCH_ZE_HOST)) {
        result->is_relayed = samples->traffic.relayed_bytes == total;
    }
    return result->is_relayed ||
           (!must_relay && (samples->traffic.bytes == total));
}

static void bench_summarize(bench_samples_t *samples, const bench_plan_t *plan,
                            bench_result_t *result)
{
    double *times  = samples->times;
    unsigned count = samples->count;

    qsort(times, count, sizeof(times[0]), bench_compare_times);
    qsort(samples->postings, count, sizeof(times[0]), bench_compare_times);
    result->row          = plan->row;
    result->repeats      = count;
    result->min          = times[0];
    result->quartiles[0] = times[count / 4];
    result->median       = times[count / 2];
    result->quartiles[1] = times[3 * count / 4];
    result->max          = times[count - 1];
    result->posting      = samples->postings[count / 2];
    result->gathered     = samples->traffic.launches > 0;
}

/* Whose counters tell of the row. Others' transports have none. */
static const char *bench_counting_transport(const bench_result_t *result)
{
    return (strcmp(result->transport, "cpu") == 0) ? "ze_copy" :
                                                     result->transport;
}

/* Adds one turn's share of the repeats. */
static void bench_time(bench_ends_t *ends, bench_op_t op,
                       const bench_plan_t *plan, const bench_result_t *result,
                       double seconds, unsigned turns, bench_samples_t *samples)
{
    const char *transport    = bench_counting_transport(result);
    ze_tool_traffic_t before = ze_tool_traffic(transport);
    double end               = ze_tool_now() + (seconds / turns);
    unsigned least = samples->count + howmany(BENCH_MIN_REPEATS, turns);
    unsigned most  = samples->count + (BENCH_MAX_REPEATS / turns);

    while ((samples->count < least) ||
           ((samples->count < most) && (ze_tool_now() < end))) {
        double start;

        if (plan->row.is_busy) {
            bench_busy_stagger();
        }
        start = ze_tool_now();
        bench_post_all(ends, op, plan);
        samples->postings[samples->count] = ze_tool_now() - start;
        bench_finish(ends, plan);
        samples->times[samples->count++] = ze_tool_now() - start;
    }

    ze_tool_traffic_add(&samples->traffic, transport, &before);
}

/* The second barrier tells each target that all the others have come. */
static void bench_meet(const bench_ends_t *ends)
{
    bench_ends_barrier(ends);
    bench_ends_barrier(ends);
}

/* Targets sleep too, and all are awake again before the clock starts. */
static void bench_yield_turn(const bench_ends_t *ends, bench_turns_t *turns)
{
    if (ends->rank == 0) {
        bench_turns_pass(turns, ends->path);
    }
    bench_meet(ends);
    bench_turns_await(turns, ends->path);
    bench_meet(ends);
}

/* Lets the other paths have their turns, so that all stay at the same row. */
static void bench_sit_out(bench_t *bench, const bench_ends_t *ends)
{
    for (unsigned turn = 0; bench->options.interleave && (turn < BENCH_TURNS);
         ++turn) {
        bench_yield_turn(ends, &bench->turns);
    }
}

static void bench_measure(bench_t *bench, bench_ends_t *ends, bench_op_t op,
                          const bench_plan_t *plan, bench_result_t *result)
{
    static bench_samples_t samples;
    const bench_options_t *options = &bench->options;
    unsigned turns                 = options->interleave ? BENCH_TURNS : 1;

    memset(&samples, 0, sizeof(samples));
    if (ends->plays[0] && plan->row.is_busy) {
        bench_busy_start(options->gpus[0]);
    }
    for (unsigned turn = 0; turn < turns; ++turn) {
        /* Another path has had the GPU and the caches. */
        if (ends->plays[0] && (turn > 0)) {
            bench_post_all(ends, op, plan);
            bench_finish(ends, plan);
        }
        if (ends->plays[0]) {
            bench_time(ends, op, plan, result, options->seconds, turns,
                       &samples);
        }
        if (options->interleave) {
            bench_yield_turn(ends, &bench->turns);
        }
    }
    if (!ends->plays[0]) {
        return;
    }

    if (plan->row.is_busy) {
        result->busy_rate = bench_busy_stop();
    }
    bench_summarize(&samples, plan, result);
    if (bench_is_plugins(result->transport) &&
        !bench_kept_to_path(&samples, ends->path, result)) {
        snprintf(result->transport, sizeof(result->transport), "mixed");
    }
}

static void bench_warm_up(bench_ends_t *ends, bench_op_t op,
                          const bench_plan_t *plan,
                          const bench_result_t *result)
{
    ze_tool_kernel_wait_t kernel = {.transport =
                                            bench_counting_transport(result)};

    kernel.misses = ze_tool_counter(kernel.transport, "kernel_not_ready");
    do {
        bench_post_all(ends, op, plan);
        bench_finish(ends, plan);
    } while (ze_tool_kernel_is_coming(&kernel));
}

/* Fills the source and warms up, unless it finds that UCX lacks something. */
static void bench_prepare_op(const bench_t *bench, bench_ends_t *ends,
                             bench_op_t op, const bench_plan_t *plan,
                             bench_result_t *result)
{
    bench_lack_t lack =
            bench_foresee_lack(&bench->machine, ends->path, op, &plan->row);
    unsigned source = (op == BENCH_GET);

    if (ends->plays[source] && (lack == BENCH_LACKS_NOTHING)) {
        bench_pool_fill(&ends->pools[source]);
    }

    bench_meet(ends);
    if (!ends->plays[0]) {
        return;
    }

    if (lack == BENCH_LACKS_NOTHING) {
        lack = bench_name_transport(ends, op, plan, result->transport,
                                    sizeof(result->transport));
    }
    if (lack == BENCH_LACKS_NOTHING) {
        bench_warm_up(ends, op, plan, result);
    }
    result->lack = lack;
}

static void bench_run_op(bench_t *bench, bench_ends_t *ends, bench_op_t op,
                         const bench_plan_t *plan, bench_result_t *result)
{
    unsigned destination = (op == BENCH_PUT);

    bench_prepare_op(bench, ends, op, plan, result);
    bench_meet(ends);
    if (result->lack != BENCH_LACKS_NOTHING) {
        bench_sit_out(bench, ends);
        return;
    }

    /* After the warm-up, so that the check sees what the timed runs wrote. */
    if (ends->plays[destination]) {
        bench_pool_wipe(&ends->pools[destination]);
    }

    bench_meet(ends);
    bench_measure(bench, ends, op, plan, result);

    bench_meet(ends);
    if (ends->plays[destination] &&
        !bench_pool_check(&ends->pools[destination], destination)) {
        result->is_wrong = true;
    }

    bench_meet(ends);
    if (ends->plays[0]) {
        result->is_checked = true;
    }
}

static void bench_plan_create(bench_plan_t *plan, bench_row_t row)
{
    size_t count = row.blocks / row.regions;

    plan->row    = row;
    plan->blocks = (ze_tool_blocks_t){
            .block_size = row.block_size,
            .count      = count,
            .slots      = count * bench_plan_slots_per_block(&row)};
    if (!ze_tool_blocks_place(&plan->blocks, row.strides)) {
        bench_fail("no memory for the places of %zu blocks", count);
    }
}

void bench_run(bench_t *bench, bench_path_t path, unsigned rank,
               const int *socks)
{
    static bench_ends_t ends;
    bench_plan_t plan;

    if (bench->options.interleave) {
        bench_turns_await(&bench->turns, path);
    }
    bench_ends_open(&ends, bench, path, rank, socks);
    for (unsigned i = 0; i < bench->num_rows; ++i) {
        if (!(bench->rows[i].paths & (1U << path))) {
            continue;
        }

        bench_plan_create(&plan, bench_adapt_row(bench->rows[i], path));
        bench_ends_begin_row(&ends, &plan);
        for (bench_op_t op = 0; op < BENCH_NUM_OPS; ++op) {
            if (bench->options.ops & (1U << op)) {
                bench_run_op(bench, &ends, op, &plan,
                             &bench->results[path][op][i]);
            }
        }
        bench_ends_end_row(&ends, &plan);
        ze_tool_blocks_cleanup(&plan.blocks);
    }
    bench_ends_close(&ends);
}
