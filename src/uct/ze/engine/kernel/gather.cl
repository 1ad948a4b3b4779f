/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Copies a table of segments in one launch, on a grid of any size. All
 * work-items along dimension 0 share a segment, and dimension 1 deals out the
 * segments.
 */

#include "../ze_segment.h"

/*
 * Copies `_count` elements; neighbouring work-items take neighbouring ones.
 * With four loads under way in each, a quarter as many work-items fill a link.
 */
#define UCT_ZE_GATHER_COPY(_type, _dst, _src, _count) \
    { \
        __global const _type *from = (__global const _type *)(_src); \
        __global _type *to         = (__global _type *)(_dst); \
        ulong i                    = item; \
\
        for (; i + (3 * items) < (_count); i += 4 * items) { \
            const _type a = from[i], b = from[i + items]; \
            const _type c = from[i + (2 * items)], d = from[i + (3 * items)]; \
\
            to[i]               = a; \
            to[i + items]       = b; \
            to[i + (2 * items)] = c; \
            to[i + (3 * items)] = d; \
        } \
        for (; i < (_count); i += items) { \
            to[i] = from[i]; \
        } \
    }

/* One work-item's part of a segment that `items` share */
static inline __attribute__((always_inline)) void
uct_ze_gather_part(const uct_ze_segment_t *segment, ulong item, ulong items)
{
    const ulong skew = segment->dst ^ segment->src;

    /* The widest access at which both sides can be aligned */
    const ulong width = ((skew & 15) == 0) ? 16 : ((skew & 3) == 0) ? 4 : 1;
    const ulong to_aligned = -segment->dst & (width - 1);
    const ulong head =
            (to_aligned < segment->length) ? to_aligned : segment->length;
    const ulong body = (segment->length - head) & ~(width - 1);
    const ulong dst  = segment->dst + head;
    const ulong src  = segment->src + head;

    if (width == 16) {
        UCT_ZE_GATHER_COPY(uint4, dst, src, body / 16)
    } else if (width == 4) {
        UCT_ZE_GATHER_COPY(uint, dst, src, body / 4)
    } else {
        UCT_ZE_GATHER_COPY(uchar, dst, src, body)
    }

    /* The bytes before and after the body, of which there are fewer than 32 */
    for (ulong i = item; i < segment->length - body; i += items) {
        const ulong at = (i < head) ? i : i + body;

        *(__global uchar *)(segment->dst + at) =
                *(__global const uchar *)(segment->src + at);
    }
}

#ifdef __OPENCL_C_VERSION__
/* The table is in host memory, so each row is loaded during the one before. */
__kernel void uct_ze_gather(__global const uct_ze_segment_t *table, uint count)
{
    const ulong step = get_global_size(1);
    ulong row        = get_global_id(1);
    uct_ze_segment_t next;

    if (row < count) {
        next = table[row];
    }
    for (; row < count; row += step) {
        const uct_ze_segment_t segment = next;

        if (row + step < count) {
            next = table[row + step];
        }
        uct_ze_gather_part(&segment, get_global_id(0), get_global_size(0));
    }
}
#endif
