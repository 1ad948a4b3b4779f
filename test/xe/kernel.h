/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Plays the plugin's kernels: does what their source says, without running
 * the machine code. Called on the thread of a stream.
 */

#ifndef XE_KERNEL_H
#define XE_KERNEL_H

#include "command.h"

/*
 * These parts of a COMPUTE_WALKER begin so many words before its end, as Xe2
 * put one more word before them.
 */
enum {
    XE_WALKER_POST_SYNC = 13,
    XE_WALKER_INLINE    = 8
};

static inline const uint32_t *xe_walker_part(const uint32_t *words, size_t part)
{
    return &words[xe_word_count(words[0]) - part];
}

/* Whether the tiles of a card each run a share of the launch */
static inline bool xe_walker_is_split(const uint32_t *words)
{
    return xe_bit(words[0], 9);
}

/*
 * Takes the words of a COMPUTE_WALKER. Returns XE_STEP_UNSUPPORTED, having
 * changed and reported nothing, for the launch of any other kernel.
 */
xe_step_t xe_kernel_play(xe_stream_t *stream, const uint32_t *words);

#endif
