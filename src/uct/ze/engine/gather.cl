/*
 * Copies a table of segments in one launch. Dimension 1 picks the segment, and
 * all work-items along dimension 0 share it, however many there are.
 */

#include "ze_segment.h"

/* Copies `_count` elements; neighbouring work-items take neighbouring ones. */
#define UCT_ZE_GATHER_COPY(_type, _dst, _src, _count) \
    for (ulong i = get_global_id(0); i < (_count); i += get_global_size(0)) { \
        ((__global _type *)(_dst))[i] = ((__global const _type *)(_src))[i]; \
    }

__kernel void uct_ze_gather(__global const uct_ze_segment_t *table)
{
    const uct_ze_segment_t segment = table[get_global_id(1)];
    const ulong skew               = segment.dst ^ segment.src;

    /* The widest access at which both sides can be aligned */
    const ulong width = ((skew & 15) == 0) ? 16 : ((skew & 3) == 0) ? 4 : 1;
    const ulong to_aligned = -segment.dst & (width - 1);
    const ulong head =
            (to_aligned < segment.length) ? to_aligned : segment.length;
    const ulong body = (segment.length - head) & ~(width - 1);
    const ulong dst  = segment.dst + head;
    const ulong src  = segment.src + head;

    if (width == 16) {
        UCT_ZE_GATHER_COPY(uint4, dst, src, body / 16)
    } else if (width == 4) {
        UCT_ZE_GATHER_COPY(uint, dst, src, body / 4)
    } else {
        UCT_ZE_GATHER_COPY(uchar, dst, src, body)
    }

    UCT_ZE_GATHER_COPY(uchar, segment.dst, segment.src, head)
    UCT_ZE_GATHER_COPY(uchar, dst + body, src + body,
                       segment.length - head - body)
}
