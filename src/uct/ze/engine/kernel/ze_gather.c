/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_gather.h"

#include <ucs/sys/math.h>

/* What one work-item copies of a segment of average length */
#define UCT_ZE_GATHER_BYTES_PER_ITEM 64

static const uint8_t uct_ze_gather_spirv[] UCS_V_ALIGNED(4) = {
#include "gather.spv.inc"
        0};

/* Groups take several segments each, or several groups share one. */
static ze_group_count_t uct_ze_gather_grid(const uct_ze_kernel_t *gather,
                                           size_t bytes, size_t count)
{
    size_t turns  = ucs_div_round_up(count, gather->max_groups);
    size_t rows   = ucs_div_round_up(count, turns);
    size_t useful = ucs_div_round_up(
            bytes, count * gather->group_size * UCT_ZE_GATHER_BYTES_PER_ITEM);

    return (ze_group_count_t){ucs_min(useful, gather->max_groups / rows), rows,
                              1};
}

typedef struct {
    uintptr_t base;
    size_t size;
} uct_ze_gather_buffer_t;

/* Returns the allocation, which the next segments mostly share, or no size. */
static uct_ze_gather_buffer_t
uct_ze_gather_bind_buffer(const uct_ze_device_t *device, uintptr_t address)
{
    uct_ze_memory_t memory;

    if ((uct_ze_memory_query(address, &memory) != UCS_OK) ||
        (uct_ze_memory_make_resident(&memory, device) != UCS_OK)) {
        return (uct_ze_gather_buffer_t){0, 0};
    }
    return (uct_ze_gather_buffer_t){memory.base, memory.size};
}

/*
 * The driver cannot see the buffers that the table names. Its flags for
 * indirect access would not do: they bind all that the application has, yet
 * miss a buffer that was evicted, or allocated during another launch.
 */
static ucs_status_t uct_ze_gather_bind_rows(uct_ze_kernel_t *gather,
                                            const uct_ze_segment_t *segments,
                                            unsigned count)
{
    const uct_ze_segment_t *at = segments, *end = segments + count;
    uct_ze_gather_buffer_t dst = {0}, src = {0};
    size_t bytes = 0;

    if (count == 0) {
        return UCS_ERR_INVALID_PARAM;
    }

    while (at != end) {
        if (at->dst - dst.base >= dst.size) {
            dst = uct_ze_gather_bind_buffer(gather->device, at->dst);
        }
        if ((dst.size != 0) && (at->src - src.base >= src.size)) {
            src = uct_ze_gather_bind_buffer(gather->device, at->src);
        }
        if ((dst.size == 0) || (src.size == 0)) {
            return UCS_ERR_UNSUPPORTED;
        }

        do {
            bytes += at->length;
            ++at;
        } while ((at != end) && (at->dst - dst.base < dst.size) &&
                 (at->src - src.base < src.size));
    }

    gather->grid = uct_ze_gather_grid(gather, bytes, count);
    return UCS_OK;
}

static ucs_status_t uct_ze_gather_prepare(uct_ze_kernel_t *gather, void *table,
                                          unsigned count)
{
    return UCT_ZE_CALL(zeKernelSetArgumentValue, gather->handle, 1,
                       sizeof(count), &count);
}

const uct_ze_program_t uct_ze_gather_program = {
        .id         = UCT_ZE_PROGRAM_GATHER,
        .name       = UCT_ZE_GATHER_KERNEL,
        .spirv      = uct_ze_gather_spirv,
        .spirv_size = sizeof(uct_ze_gather_spirv) - 1,
        .bind       = uct_ze_gather_bind_rows,
        .prepare    = uct_ze_gather_prepare};
