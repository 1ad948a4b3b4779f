/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "kernel.h"
#include "job.h"

#include <string.h>

#define XE_DIMENSIONS 3

/* The words of a COMPUTE_WALKER at which these parts begin. */
enum {
    XE_WALKER_REST_LENGTH = 2, /* of the arguments that are not inline */
    XE_WALKER_REST_OFFSET = 3,
    XE_WALKER_FLAGS       = 4,
    XE_WALKER_GROUP_SIZE  = 6,
    XE_WALKER_GROUP_COUNT = 7
};

/* A kernel's arguments as Intel's compiler lays them out, together with those
 * that it adds. `ocloc disasm` lists them in .ze_info. The first 32 bytes are
 * in the command, except on GPU Max, and the rest are in memory. */
typedef struct {
    uint32_t global_offset[XE_DIMENSIONS];
    uint32_t group_size[XE_DIMENSIONS];
    uint64_t table;
} xe_kernel_inline_t;

typedef struct {
    uint32_t count;
    uint32_t global_size[XE_DIMENSIONS];
} xe_gather_rest_t;

typedef struct {
    uint64_t buffers[2];
    uint32_t global_size[XE_DIMENSIONS];
} xe_job_rest_t;

typedef struct {
    uint64_t to;
    uint64_t from;
    uint64_t length;
} xe_gather_row_t;

static uint32_t xe_walker_group_size(const uint32_t *words, unsigned dimension)
{
    return xe_bits(words[XE_WALKER_GROUP_SIZE], 10 * dimension,
                   (10 * dimension) + 9) +
           1;
}

/*
 * A launch does not name its kernel. The added arguments repeat the command's
 * own grid, though, and where they lie depends on the kernel's parameters.
 */
static bool xe_kernel_inline_fits(const xe_kernel_inline_t *first,
                                  const uint32_t *words)
{
    for (unsigned i = 0; i < XE_DIMENSIONS; i++) {
        if ((first->global_offset[i] != 0) ||
            (first->group_size[i] != xe_walker_group_size(words, i))) {
            return false;
        }
    }
    return (first->table % sizeof(uint64_t) == 0) &&
           (xe_bits(words[XE_WALKER_REST_LENGTH], 0, 16) >=
            sizeof(xe_gather_rest_t));
}

static bool xe_kernel_grid_fits(const uint32_t *global_size,
                                const uint32_t *words)
{
    for (unsigned i = 0; i < XE_DIMENSIONS; i++) {
        uint32_t items = xe_walker_group_size(words, i) *
                         words[XE_WALKER_GROUP_COUNT + i];

        if ((items == 0) || (global_size[i] != items)) {
            return false;
        }
    }
    return true;
}

/* Reads the first arguments, or anything shorter. */
static bool xe_kernel_read(xe_vm_t *vm, uint64_t address, void *to, size_t size)
{
    uint32_t words[sizeof(xe_kernel_inline_t) / sizeof(uint32_t)] = {0};
    bool mapped = xe_vm_load(vm, address, words, size / sizeof(*words));

    memcpy(to, words, size);
    return mapped;
}

/* A row of no length passes whatever its addresses are, as in the kernel. */
static bool xe_gather_copy(xe_vm_t *vm, uint64_t table, uint32_t count,
                           uint32_t first, uint32_t step)
{
    for (uint32_t i = first; i < count; i += step) {
        xe_gather_row_t row;

        if (!xe_kernel_read(vm, table + (i * sizeof(row)), &row, sizeof(row)) ||
            !xe_vm_copy(vm, row.to, row.from, row.length)) {
            return false;
        }
    }
    return true;
}

/* Tiles take turns with the work of a launch that they share. */
static xe_step_t xe_kernel_run(xe_stream_t *stream, const uint32_t *words,
                               uint64_t table, uint64_t rest)
{
    bool is_split   = xe_walker_is_split(words);
    uint32_t share  = is_split ? *xe_register(stream, XE_REGISTER_TILE) : 0;
    uint32_t shares = is_split ? XE_MAX_TILES : 1;
    xe_gather_rest_t gather;
    xe_job_rest_t job;

    if (!xe_kernel_read(stream->vm, rest, &gather, sizeof(gather))) {
        return XE_STEP_FAULT;
    }
    if (xe_kernel_grid_fits(gather.global_size, words)) {
        return xe_done_unless_fault(
                stream->skip_copies ||
                xe_gather_copy(stream->vm, table, gather.count, share, shares));
    }

    if (xe_bits(words[XE_WALKER_REST_LENGTH], 0, 16) < sizeof(job)) {
        return XE_STEP_UNSUPPORTED;
    }
    if (!xe_kernel_read(stream->vm, rest, &job, sizeof(job))) {
        return XE_STEP_FAULT;
    }
    if (!xe_kernel_grid_fits(job.global_size, words)) {
        return XE_STEP_UNSUPPORTED;
    }
    if (stream->skip_copies) {
        return XE_STEP_DONE;
    }
    return xe_job_play(stream->vm, table, share, shares);
}

xe_step_t xe_kernel_play(xe_stream_t *stream, const uint32_t *words)
{
    uint64_t address = stream->general_state +
                       (words[XE_WALKER_REST_OFFSET] & ~UINT32_C(63));
    bool has_inline  = xe_bit(words[XE_WALKER_FLAGS], 25);
    xe_kernel_inline_t first;

    if (has_inline) {
        memcpy(&first, xe_walker_part(words, XE_WALKER_INLINE), sizeof(first));
    } else if (xe_kernel_read(stream->vm, address, &first, sizeof(first))) {
        address += sizeof(first);
    } else {
        return XE_STEP_FAULT;
    }
    if (!xe_kernel_inline_fits(&first, words)) {
        return XE_STEP_UNSUPPORTED;
    }
    return xe_kernel_run(stream, words, first.table, address);
}
