#include "pool.h"
#include "cuda.h"

#include <tools/common/pattern.h>

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define BENCH_CHUNK_SIZE (8UL << 20)
#define BENCH_SEED       1
#define BENCH_WIPED      0xa5
#define BENCH_EMPTY_SLOT SIZE_MAX

static char bench_chunk[BENCH_CHUNK_SIZE];
static char bench_expected[BENCH_CHUNK_SIZE];

static size_t *bench_slot_array(size_t count)
{
    size_t *array = calloc(count, sizeof(*array));

    if (array == NULL) {
        bench_fail("no memory for a list of %zu blocks", count);
    }
    return array;
}

static size_t *bench_shuffled(size_t count)
{
    size_t *slots = bench_slot_array(count);

    for (size_t i = 0; i < count; ++i) {
        size_t other = lrand48() % (i + 1);

        slots[i]     = slots[other];
        slots[other] = i;
    }
    return slots;
}

size_t bench_row_span(bench_row_t row)
{
    return 2 * row.blocks * row.block_size;
}

void bench_plan_create(bench_plan_t *plan, bench_row_t row)
{
    srand48(BENCH_SEED);
    plan->row   = row;
    plan->slots = 2 * row.blocks;
    plan->from  = bench_shuffled(plan->slots);
    plan->to    = bench_shuffled(plan->slots);
}

void bench_plan_destroy(bench_plan_t *plan)
{
    free(plan->from);
    free(plan->to);
}

void bench_pool_create(bench_pool_t *pool, bool is_cuda, unsigned gpu,
                       size_t size)
{
    pool->is_cuda = is_cuda;
    pool->size    = size;
    if (is_cuda) {
        pool->base = bench_cuda_alloc(size);
        return;
    }

    if (ze_tool_gpu_open(&pool->gpu, gpu) != ZE_RESULT_SUCCESS) {
        bench_fail("cannot open GPU %u", gpu);
    }
    pool->base = ze_tool_gpu_alloc(&pool->gpu, UCS_MEMORY_TYPE_ZE_DEVICE, size);
    if (pool->base == NULL) {
        bench_fail("cannot allocate %zu bytes on GPU %u; lower --max-bytes or "
                   "--large",
                   size, gpu);
    }
}

void bench_pool_destroy(bench_pool_t *pool)
{
    if (pool->is_cuda) {
        bench_cuda_free(pool->base);
    } else {
        ze_tool_gpu_free(&pool->gpu, pool->base);
        ze_tool_gpu_close(&pool->gpu);
    }
}

static void bench_pool_copy(bench_pool_t *pool, void *dst, const void *src,
                            size_t length)
{
    if (pool->is_cuda) {
        bench_cuda_copy(dst, src, length);
    } else if (ze_tool_gpu_copy(&pool->gpu, dst, src, length) !=
               ZE_RESULT_SUCCESS) {
        bench_fail("a copy between host and GPU failed");
    }
}

void bench_pool_fill(bench_pool_t *pool)
{
    for (size_t at = 0; at < pool->size; at += BENCH_CHUNK_SIZE) {
        size_t length = MIN(BENCH_CHUNK_SIZE, pool->size - at);

        ze_tool_pattern(bench_chunk, length, BENCH_SEED, at);
        bench_pool_copy(pool, pool->base + at, bench_chunk, length);
    }
}

void bench_pool_wipe(bench_pool_t *pool, const bench_plan_t *plan)
{
    size_t span = bench_row_span(plan->row);

    memset(bench_chunk, BENCH_WIPED, MIN(BENCH_CHUNK_SIZE, span));
    for (size_t at = 0; at < span; at += BENCH_CHUNK_SIZE) {
        bench_pool_copy(pool, pool->base + at, bench_chunk,
                        MIN(BENCH_CHUNK_SIZE, span - at));
    }
}

/* `sources` has, for each slot of the destination, the slot it came from. */
static void bench_expect(const size_t *sources, size_t block_size, size_t start,
                         size_t length)
{
    for (size_t done = 0; done < length;) {
        size_t source = sources[(start + done) / block_size];
        size_t offset = (start + done) % block_size;
        size_t part   = MIN(block_size - offset, length - done);

        if (source == BENCH_EMPTY_SLOT) {
            memset(bench_expected + done, BENCH_WIPED, part);
        } else {
            ze_tool_pattern(bench_expected + done, part, BENCH_SEED,
                            (source * block_size) + offset);
        }
        done += part;
    }
}

bool bench_pool_check(bench_pool_t *pool, const bench_plan_t *plan)
{
    size_t *sources = bench_slot_array(plan->slots);
    size_t span     = bench_row_span(plan->row);
    bool is_correct = true;

    for (size_t i = 0; i < plan->slots; ++i) {
        sources[plan->to[i]] =
                (i < plan->row.blocks) ? plan->from[i] : BENCH_EMPTY_SLOT;
    }
    for (size_t at = 0; is_correct && (at < span); at += BENCH_CHUNK_SIZE) {
        size_t length = MIN(BENCH_CHUNK_SIZE, span - at);

        bench_pool_copy(pool, bench_chunk, pool->base + at, length);
        bench_expect(sources, plan->row.block_size, at, length);
        is_correct = memcmp(bench_chunk, bench_expected, length) == 0;
    }
    free(sources);
    return is_correct;
}
