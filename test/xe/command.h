/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What the interpreter knows of the GPUs' commands: a table for each family,
 * and helpers for their handlers. Handlers run on the thread of their stream.
 */

#ifndef XE_COMMAND_H
#define XE_COMMAND_H

#include "stream.h"

typedef struct {
    uint32_t opcode; /* the bits of the first word that select it */
    const char *name;
    /*
     * NULL for a command that is listed only to be reported by name. When it is
     * called, stream->next is already past the command.
     */
    xe_step_t (*run)(xe_stream_t *stream, const uint32_t *words);
} xe_command_t;

/* Each ends with an entry that has no name. */
extern const xe_command_t xe_control_commands[];
extern const xe_command_t xe_blit_commands[];
extern const xe_command_t xe_compute_commands[];

static inline uint32_t xe_bits(uint32_t word, unsigned low, unsigned high)
{
    return (word >> low) & (UINT32_MAX >> (31 - (high - low)));
}

static inline bool xe_bit(uint32_t word, unsigned bit)
{
    return xe_bits(word, bit, bit);
}

/* For all but the commands of one word */
static inline size_t xe_word_count(uint32_t header)
{
    return xe_bits(header, 0, 7) + 2;
}

static inline uint64_t xe_quad(const uint32_t *words)
{
    return words[0] | ((uint64_t)words[1] << 32);
}

/* The two lowest bits of an address field are flags. */
static inline uint64_t xe_word_address(const uint32_t *words)
{
    return xe_quad(words) & ~UINT64_C(3);
}

/* Byte offsets among an engine's registers. */
enum {
    XE_REGISTER_TILE         = 0x21c,
    XE_REGISTER_GLOBAL_TIME  = 0x358,
    XE_REGISTER_CONTEXT_TIME = 0x3a8,
    XE_REGISTER_TILE_STRIDE  = 0x3b4,
    XE_REGISTER_PREDICATE    = 0x3bc,
    XE_REGISTER_GENERAL      = 0x600
};

/*
 * The driver names a register by its offset or by its address in some engine,
 * and the hardware redirects either to the engine that runs the command.
 */
static inline uint32_t *xe_register(xe_stream_t *stream, uint32_t address)
{
    return &stream->registers[(address / 4) % XE_STREAM_REGISTERS];
}

/*
 * Where a card acts as one GPU, each of its tiles runs the same batch. A flag
 * in a command then gives each tile an address of its own.
 */
static inline uint64_t xe_tile_address(xe_stream_t *stream,
                                       const uint32_t *words, bool per_tile)
{
    uint64_t tile = per_tile ? *xe_register(stream, XE_REGISTER_TILE) : 0;

    return xe_word_address(words) +
           (tile * *xe_register(stream, XE_REGISTER_TILE_STRIDE));
}

static inline xe_step_t xe_done_unless_fault(bool mapped)
{
    return mapped ? XE_STEP_DONE : XE_STEP_FAULT;
}

/*
 * For commands that order, flush or prefetch, or set state for kernels. An
 * engine here has no caches and finishes each command before the next.
 */
static inline xe_step_t xe_no_effect(xe_stream_t *stream, const uint32_t *words)
{
    return XE_STEP_DONE;
}

enum {
    XE_POST_SYNC_NONE      = 0,
    XE_POST_SYNC_VALUE     = 1,
    XE_POST_SYNC_TIMESTAMP = 3
};

/*
 * The write by which a flush or a launch announces its end. The four words are
 * an address and a value.
 */
xe_step_t xe_post_sync(xe_stream_t *stream, uint32_t operation,
                       const uint32_t *words, bool per_tile);

xe_step_t xe_math(xe_stream_t *stream, const uint32_t *words);
xe_step_t xe_set_predicate(xe_stream_t *stream, const uint32_t *words);

#endif
