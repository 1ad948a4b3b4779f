/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* A row with the places of its blocks */

#ifndef BENCH_PLAN_H
#define BENCH_PLAN_H

#include "bench.h"

#include <tools/common/blocks.h>

#include <sys/param.h>

/* All regions are alike, as the layers of a KV cache are. */
typedef struct {
    bench_row_t row;
    ze_tool_blocks_t blocks; /* of each region */
} bench_plan_t;

/* At least half the slots stay empty. */
static inline size_t bench_plan_slots_per_block(const bench_row_t *row)
{
    return MAX(2, MAX(row->strides[0], row->strides[1]));
}

#endif
