/*
 * What the interpreter knows of Xe2's commands: a table for each family, and
 * helpers for their handlers. Handlers run on the thread of their stream.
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

static inline uint64_t xe_quad(const uint32_t *words)
{
    return words[0] | ((uint64_t)words[1] << 32);
}

/* The two lowest bits of an address field are flags. */
static inline uint64_t xe_word_address(const uint32_t *words)
{
    return xe_quad(words) & ~UINT64_C(3);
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
                       const uint32_t *words);

#endif
