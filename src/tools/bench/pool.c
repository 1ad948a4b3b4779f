#include "pool.h"
#include "cuda.h"
#include "fail.h"

#include <tools/common/pattern.h>

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define BENCH_CHUNK_SIZE (8UL << 20)
#define BENCH_PAGE_SIZE  4096
#define BENCH_WIPED      0xa5
#define BENCH_EMPTY_SLOT SIZE_MAX

/* A stretch of a region that fits the buffers below */
typedef struct {
    size_t region; /* and the seed of its pattern */
    size_t start;
    size_t length;
} bench_chunk_t;

static char bench_bytes[BENCH_CHUNK_SIZE];
static char bench_expected[BENCH_CHUNK_SIZE];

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
    size_t size = bench_plan_region_size(plan);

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

static void bench_pool_copy(bench_pool_t *pool, void *dst, const void *src,
                            size_t length)
{
    if (pool->is_cuda) {
        bench_cuda_copy(dst, src, length);
    } else if (pool->type != UCS_MEMORY_TYPE_ZE_DEVICE) {
        memcpy(dst, src, length);
    } else if (ze_tool_gpu_copy(&pool->gpu, dst, src, length) !=
               ZE_RESULT_SUCCESS) {
        bench_fail("a copy between host and GPU failed");
    }
}

/* Starts from a zeroed chunk. Returns its address, or NULL after the last. */
static char *bench_pool_next(const bench_pool_t *pool, bench_chunk_t *chunk)
{
    size_t size = bench_plan_region_size(pool->plan);

    chunk->start += chunk->length;
    while ((chunk->region < pool->plan->row.regions) &&
           ((chunk->start == size) || (pool->regions[chunk->region] == NULL))) {
        chunk->start = 0;
        ++chunk->region;
    }
    if (chunk->region == pool->plan->row.regions) {
        return NULL;
    }

    chunk->length = MIN(BENCH_CHUNK_SIZE, size - chunk->start);
    return pool->regions[chunk->region] + chunk->start;
}

void bench_pool_fill(bench_pool_t *pool)
{
    bench_chunk_t chunk = {0};
    char *address;

    while ((address = bench_pool_next(pool, &chunk)) != NULL) {
        ze_tool_pattern(bench_bytes, chunk.length, chunk.region, chunk.start);
        bench_pool_copy(pool, address, bench_bytes, chunk.length);
    }
}

void bench_pool_wipe(bench_pool_t *pool)
{
    bench_chunk_t chunk = {0};
    char *address;

    memset(bench_bytes, BENCH_WIPED,
           MIN(BENCH_CHUNK_SIZE, bench_plan_region_size(pool->plan)));
    while ((address = bench_pool_next(pool, &chunk)) != NULL) {
        bench_pool_copy(pool, address, bench_bytes, chunk.length);
    }
}

/* `sources` has, for each slot of the destination, the slot it came from. */
static void bench_expect(const size_t *sources, size_t block_size,
                         const bench_chunk_t *chunk)
{
    for (size_t done = 0; done < chunk->length;) {
        size_t source = sources[(chunk->start + done) / block_size];
        size_t offset = (chunk->start + done) % block_size;
        size_t part   = MIN(block_size - offset, chunk->length - done);

        if (source == BENCH_EMPTY_SLOT) {
            memset(bench_expected + done, BENCH_WIPED, part);
        } else {
            ze_tool_pattern(bench_expected + done, part, chunk->region,
                            (source * block_size) + offset);
        }
        done += part;
    }
}

bool bench_pool_check(bench_pool_t *pool, unsigned end)
{
    const bench_plan_t *plan = pool->plan;
    size_t *sources          = bench_calloc(plan->slots, sizeof(*sources));
    bench_chunk_t chunk      = {0};
    bool is_correct          = true;
    char *address;

    for (size_t i = 0; i < plan->slots; ++i) {
        sources[i] = BENCH_EMPTY_SLOT;
    }
    for (size_t i = 0; i < plan->blocks; ++i) {
        sources[plan->places[end][i]] = plan->places[!end][i];
    }
    while (is_correct && ((address = bench_pool_next(pool, &chunk)) != NULL)) {
        bench_pool_copy(pool, bench_bytes, address, chunk.length);
        bench_expect(sources, plan->row.block_size, &chunk);
        is_correct = memcmp(bench_bytes, bench_expected, chunk.length) == 0;
    }
    free(sources);
    return is_correct;
}
