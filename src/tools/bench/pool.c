/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "pool.h"
#include "cuda.h"
#include "fail.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define BENCH_PAGE_SIZE 4096

void bench_pool_open(bench_pool_t *pool, bool is_cuda, unsigned gpu)
{
    pool->is_cuda = is_cuda;
    if (is_cuda) {
        bench_cuda_start();
    } else if (ze_tool_gpu_open(&pool->gpu, gpu) != ZE_RESULT_SUCCESS) {
        bench_fail("cannot open GPU %u", gpu);
    }
}

void bench_pool_close(bench_pool_t *pool)
{
    if (!pool->is_cuda) {
        ze_tool_gpu_close(&pool->gpu);
    }
}

static void *bench_pool_alloc(bench_pool_t *pool, size_t size)
{
    if (pool->is_cuda) {
        return bench_cuda_alloc(size);
    }
    if (pool->type == UCS_MEMORY_TYPE_HOST) {
        return aligned_alloc(BENCH_PAGE_SIZE, roundup(size, BENCH_PAGE_SIZE));
    }
    return ze_tool_gpu_alloc(&pool->gpu, pool->type, size);
}

void bench_pool_allocate(bench_pool_t *pool, const bench_plan_t *plan,
                         size_t share, size_t shares)
{
    size_t size = ze_tool_blocks_span(&plan->blocks);

    pool->plan    = plan;
    pool->regions = (char **)bench_calloc(plan->row.regions, sizeof(char *));
    for (size_t i = share; (share < shares) && (i < plan->row.regions);
         i += shares) {
        pool->regions[i] = bench_pool_alloc(pool, size);
        if (pool->regions[i] == NULL) {
            bench_fail(
                    "cannot allocate %zu bytes; lower --max-bytes or --large",
                    size);
        }
    }
}

void bench_pool_free(bench_pool_t *pool)
{
    for (size_t i = 0; i < pool->plan->row.regions; ++i) {
        if (pool->regions[i] == NULL) {
            continue;
        }
        if (pool->is_cuda) {
            bench_cuda_free(pool->regions[i]);
        } else if (pool->type == UCS_MEMORY_TYPE_HOST) {
            free(pool->regions[i]);
        } else {
            ze_tool_gpu_free(&pool->gpu, pool->regions[i]);
        }
    }
    free((void *)pool->regions);
}

static void bench_pool_copy(void *arg, void *dst, const void *src,
                            size_t length)
{
    bench_pool_t *pool = arg;

    if (pool->is_cuda) {
        bench_cuda_copy(dst, src, length);
    } else if (pool->type != UCS_MEMORY_TYPE_ZE_DEVICE) {
        memcpy(dst, src, length);
    } else if (ze_tool_gpu_copy(&pool->gpu, dst, src, length) !=
               ZE_RESULT_SUCCESS) {
        bench_fail("a copy between host and GPU failed");
    }
}

/* Starts from a zeroed buffer, and goes to the next region that we have. */
static bool bench_pool_next(bench_pool_t *pool, ze_tool_buffer_t *buffer)
{
    size_t region = (buffer->address == NULL) ? 0 : buffer->seed + 1;

    for (; region < pool->plan->row.regions; ++region) {
        if (pool->regions[region] != NULL) {
            *buffer = (ze_tool_buffer_t){pool->regions[region], region,
                                         bench_pool_copy, pool};
            return true;
        }
    }
    return false;
}

void bench_pool_fill(bench_pool_t *pool)
{
    for (ze_tool_buffer_t buffer = {0}; bench_pool_next(pool, &buffer);) {
        ze_tool_blocks_fill(&pool->plan->blocks, &buffer);
    }
}

void bench_pool_wipe(bench_pool_t *pool)
{
    for (ze_tool_buffer_t buffer = {0}; bench_pool_next(pool, &buffer);) {
        ze_tool_blocks_wipe(&pool->plan->blocks, &buffer);
    }
}

bool bench_pool_check(bench_pool_t *pool, unsigned end)
{
    for (ze_tool_buffer_t buffer = {0}; bench_pool_next(pool, &buffer);) {
        if (!ze_tool_blocks_check(&pool->plan->blocks, &buffer, end)) {
            return false;
        }
    }
    return true;
}
