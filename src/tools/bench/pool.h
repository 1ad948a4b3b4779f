/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * One process's GPU buffers for a row, in Level Zero or CUDA memory. Any
 * failure here ends the process.
 */

#ifndef BENCH_POOL_H
#define BENCH_POOL_H

#include "plan.h"

#include <tools/common/gpu.h>

typedef struct {
    bool is_cuda;
    ze_tool_gpu_t gpu;
    ucs_memory_type_t type; /* for the next row, unless it is CUDA's */
    const bench_plan_t *plan;
    char **regions; /* NULL where another process has it */
} bench_pool_t;

void bench_pool_open(bench_pool_t *pool, bool is_cuda, unsigned gpu);
void bench_pool_close(bench_pool_t *pool);

/* Takes the regions whose numbers leave `share` when divided by `shares`. */
void bench_pool_allocate(bench_pool_t *pool, const bench_plan_t *plan,
                         size_t share, size_t shares);
void bench_pool_free(bench_pool_t *pool);

/* Each region in turn, with a pattern of its own */
void bench_pool_fill(bench_pool_t *pool);
void bench_pool_wipe(bench_pool_t *pool);
bool bench_pool_check(bench_pool_t *pool, unsigned end);

#endif
