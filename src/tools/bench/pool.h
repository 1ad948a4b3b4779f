/*
 * One process's GPU buffer, in Level Zero or CUDA memory, and where the blocks
 * lie in it. Any failure here ends the process.
 */

#ifndef BENCH_POOL_H
#define BENCH_POOL_H

#include "bench.h"

#include <tools/common/gpu.h>

typedef struct {
    bool is_cuda;
    ze_tool_gpu_t gpu;
    char *base;
    size_t size;
} bench_pool_t;

/* Block i goes from slot from[i] to slot to[i]; half the slots stay empty. */
typedef struct {
    bench_row_t row;
    size_t slots;
    size_t *from;
    size_t *to;
} bench_plan_t;

/* Both processes arrive at the same plan. */
void bench_plan_create(bench_plan_t *plan, bench_row_t row);
void bench_plan_destroy(bench_plan_t *plan);
size_t bench_row_span(bench_row_t row);

void bench_pool_create(bench_pool_t *pool, bool is_cuda, unsigned gpu,
                       size_t size);
void bench_pool_destroy(bench_pool_t *pool);

/* A source is filled once. A destination is wiped, and checked with its gaps.
 */
void bench_pool_fill(bench_pool_t *pool);
void bench_pool_wipe(bench_pool_t *pool, const bench_plan_t *plan);
bool bench_pool_check(bench_pool_t *pool, const bench_plan_t *plan);

#endif
