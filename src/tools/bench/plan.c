#include "plan.h"
#include "fail.h"

#include <stdlib.h>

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

void bench_plan_create(bench_plan_t *plan, bench_row_t row)
{
    srand48(1);
    plan->row    = row;
    plan->blocks = row.blocks / row.regions;
    plan->slots  = 2 * plan->blocks;
    plan->from   = bench_shuffled(plan->slots);
    plan->to     = bench_shuffled(plan->slots);
}

void bench_plan_destroy(bench_plan_t *plan)
{
    free(plan->from);
    free(plan->to);
}
