/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Finds the segments that one region copy can move: those of one length at a
 * constant stride on each side, as unequal tensor parallelism makes them. A
 * copy engine then needs one command and one flush for all of them. A block
 * that would take two commands by itself is folded into the rows of one.
 */

#ifndef UCT_ZE_REGION_H
#define UCT_ZE_REGION_H

#include "ze_segment.h"

#include <uct/ze/base/ze_memory.h>

#include <ucs/sys/math.h>

/* Fewer do not repay the questions to the driver about their allocations. */
#define UCT_ZE_REGION_MIN_ROWS 8

/* Beyond this, Intel's driver makes a command of each row again. */
#define UCT_ZE_REGION_MAX_PITCH ((256UL << 10) - 1)

/* That driver cuts a region's offset within its allocation to 32 bits. */
#define UCT_ZE_REGION_MAX_OFFSET (2UL << 30)

/*
 * That driver copies a block in rows of this width, and what is left with a
 * second command.
 */
#define UCT_ZE_BLIT_WIDTH (16UL << 10)

/* A block that divides only into narrower rows is not folded. */
#define UCT_ZE_REGION_MIN_FOLD 1024

/* From here on, the second command costs nothing to speak of. */
#define UCT_ZE_REGION_MAX_FOLDED (1UL << 20)

typedef struct {
    size_t width;
    size_t rows;
    size_t dst_pitch;
    size_t src_pitch;
    unsigned num_segments;
} uct_ze_region_t;

/* The allocation of one side, which the next segments mostly share */
typedef struct {
    uct_ze_memory_t memory;
    size_t reach; /* how much of it regions may cover */
} uct_ze_region_side_t;

/* Before Xe2, the driver's limits and its faults differ from GPU to GPU. */
static inline int uct_ze_device_copies_regions(const uct_ze_device_t *device)
{
    return (device->ip_version >= UCT_ZE_IP_XE2) &&
           (device->copy_group != device->compute_group);
}

/*
 * How many rows fit from there. In virtual memory, the offset counts from an
 * address that we cannot ask for.
 */
static inline size_t uct_ze_region_room(uct_ze_region_side_t *side,
                                        uintptr_t address, size_t width,
                                        size_t pitch)
{
    uct_ze_memory_t *memory = &side->memory;

    if (address - memory->base >= memory->size) {
        side->reach = 0;
        if ((uct_ze_memory_query(address, memory) == UCS_OK) &&
            (memory->type == UCS_MEMORY_TYPE_ZE_DEVICE) &&
            !uct_ze_memory_is_virtual(address)) {
            side->reach = ucs_min(memory->size, UCT_ZE_REGION_MAX_OFFSET);
        }
    }
    if (!uct_ze_range_contains(memory->base, side->reach, address, width)) {
        return 0;
    }
    return 1 + ((memory->base + side->reach - address - width) / pitch);
}

/* How many of at least two segments keep the steps between the first two */
static inline size_t uct_ze_region_regular_rows(const uct_ze_segment_t *first,
                                                size_t count)
{
    size_t dst_pitch = first[1].dst - first->dst;
    size_t src_pitch = first[1].src - first->src;
    size_t rows      = 1;

    if ((dst_pitch > UCT_ZE_REGION_MAX_PITCH) || (dst_pitch < first->length) ||
        (src_pitch > UCT_ZE_REGION_MAX_PITCH) || (src_pitch < first->length)) {
        return 1;
    }

    while ((rows < count) && (first[rows].length == first->length) &&
           (first[rows].dst - first[rows - 1].dst == dst_pitch) &&
           (first[rows].src - first[rows - 1].src == src_pitch)) {
        ++rows;
    }
    return rows;
}

/* How many segments from `first` on can be the rows of a region, or 1 */
static inline size_t
uct_ze_region_rows(uct_ze_region_side_t *dst, uct_ze_region_side_t *src,
                   const uct_ze_segment_t *first, size_t count)
{
    size_t dst_room, src_room;

    if ((count < UCT_ZE_REGION_MIN_ROWS) ||
        (uct_ze_region_regular_rows(first, UCT_ZE_REGION_MIN_ROWS) <
         UCT_ZE_REGION_MIN_ROWS)) {
        return 1;
    }

    dst_room = uct_ze_region_room(dst, first->dst, first->length,
                                  first[1].dst - first->dst);
    src_room = uct_ze_region_room(src, first->src, first->length,
                                  first[1].src - first->src);
    count    = ucs_min(count, ucs_min(dst_room, src_room));
    return (count < 2) ? 1 : uct_ze_region_regular_rows(first, count);
}

/* The width of the equal rows into which a block should be folded, or 0 */
static inline size_t uct_ze_region_fold(uct_ze_region_side_t *dst,
                                        uct_ze_region_side_t *src,
                                        const uct_ze_segment_t *block)
{
    size_t length = block->length;
    size_t width  = length & -length;

    if ((length < UCT_ZE_BLIT_WIDTH) || (length >= UCT_ZE_REGION_MAX_FOLDED) ||
        (width >= UCT_ZE_BLIT_WIDTH) || (width < UCT_ZE_REGION_MIN_FOLD) ||
        (uct_ze_region_room(dst, block->dst, length, length) == 0) ||
        (uct_ze_region_room(src, block->src, length, length) == 0)) {
        return 0;
    }
    return width;
}

/* Whether a region starts with `first`. The sides start zeroed. */
static inline int uct_ze_region_find(uct_ze_region_side_t *dst,
                                     uct_ze_region_side_t *src,
                                     const uct_ze_segment_t *first,
                                     size_t count, uct_ze_region_t *region)
{
    size_t rows = uct_ze_region_rows(dst, src, first, count);
    size_t width;

    if (rows > 1) {
        *region = (uct_ze_region_t){first->length, rows,
                                    first[1].dst - first->dst,
                                    first[1].src - first->src, rows};
        return 1;
    }

    width = uct_ze_region_fold(dst, src, first);
    if (width == 0) {
        return 0;
    }
    *region = (uct_ze_region_t){width, first->length / width, width, width, 1};
    return 1;
}

#endif
