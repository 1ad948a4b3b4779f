/* Where the blocks of a row lie. Every process arrives at the same plan. */

#ifndef BENCH_PLAN_H
#define BENCH_PLAN_H

#include "bench.h"

/*
 * In each region alike, block i goes from slot from[i] to slot to[i], as a
 * request's blocks do in each layer of a KV cache. Half the slots stay empty.
 */
typedef struct {
    bench_row_t row;
    size_t blocks; /* in each region */
    size_t slots;
    size_t *from;
    size_t *to;
} bench_plan_t;

void bench_plan_create(bench_plan_t *plan, bench_row_t row);
void bench_plan_destroy(bench_plan_t *plan);

static inline size_t bench_plan_region_size(const bench_plan_t *plan)
{
    return plan->slots * plan->row.block_size;
}

#endif
