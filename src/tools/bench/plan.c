#include "plan.h"
#include "fail.h"

#include <stdlib.h>
#include <sys/param.h>

static size_t *bench_shuffled(size_t count)
{
    size_t *slots = bench_calloc(count, sizeof(*slots));

    for (size_t i = 0; i < count; ++i) {
        size_t other = lrand48() % (i + 1);

        slots[i]     = slots[other];
        slots[other] = i;
    }
    return slots;
}

/* The last slot of each stride, as the last rank's heads are in a KV block */
static size_t *bench_strided(size_t count, size_t stride)
{
    size_t *slots = bench_calloc(count, sizeof(*slots));

    for (size_t i = 0; i < count; ++i) {
        slots[i] = (i * stride) + stride - 1;
    }
    return slots;
}

size_t bench_plan_slots_per_block(const bench_row_t *row)
{
    return MAX(2, MAX(row->strides[0], row->strides[1]));
}

void bench_plan_create(bench_plan_t *plan, bench_row_t row)
{
    srand48(1);
    plan->row    = row;
    plan->blocks = row.blocks / row.regions;
    plan->slots  = bench_plan_slots_per_block(&row) * plan->blocks;
    for (unsigned end = 0; end < 2; ++end) {
        if (row.strides[end] > 0) {
            plan->places[end] = bench_strided(plan->blocks, row.strides[end]);
        } else {
            plan->places[end] = bench_shuffled(plan->slots);
        }
    }
}

void bench_plan_destroy(bench_plan_t *plan)
{
    free(plan->places[0]);
    free(plan->places[1]);
}
