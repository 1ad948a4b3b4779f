/* Where the blocks of a row lie. Every process arrives at the same plan. */

#ifndef BENCH_PLAN_H
#define BENCH_PLAN_H

#include "bench.h"

/*
 * In each region alike, block i is in slot places[0][i] of the initiator and in
 * slot places[1][i] of the target, as a request's blocks are in each layer of a
 * KV cache. At least half the slots stay empty.
 */
typedef struct {
    bench_row_t row;
    size_t blocks; /* in each region */
    size_t slots;
    size_t *places[2];
} bench_plan_t;

size_t bench_plan_slots_per_block(const bench_row_t *row);

void bench_plan_create(bench_plan_t *plan, bench_row_t row);
void bench_plan_destroy(bench_plan_t *plan);

static inline size_t bench_plan_region_size(const bench_plan_t *plan)
{
    return plan->slots * plan->row.block_size;
}

static inline size_t bench_plan_offset(const bench_plan_t *plan, unsigned end,
                                       size_t block)
{
    return plan->places[end][block] * plan->row.block_size;
}

#endif
