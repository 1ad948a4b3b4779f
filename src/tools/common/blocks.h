/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Blocks that move between a buffer of the initiator, end 0, and one of the
 * target, end 1: where they lie, how they are posted, and whether they arrived.
 * One thread of a process may use this.
 */

#ifndef ZE_TOOL_BLOCKS_H
#define ZE_TOOL_BLOCKS_H

#include "link.h"

#include <stdbool.h>

/* A buffer is a margin, the slots, and a margin again. */
typedef struct {
    size_t block_size;
    size_t count;
    size_t slots;
    size_t margin;
    size_t *places[2];  /* by end, the slot of each block */
    size_t *sources[2]; /* by end, the other end's slot for each of its own */
} ze_tool_blocks_t;

/* Memory that the CPU may be unable to touch. A failed copy must not return. */
typedef struct {
    char *address;
    uint64_t seed; /* of its pattern; the same at both ends */
    void (*copy)(void *arg, void *dst, const void *src, size_t length);
    void *arg;
} ze_tool_buffer_t;

/* Starts with only the transport set. */
typedef struct {
    const char *transport;
    unsigned long misses;
    double deadline; /* 0 until the kernel is first missed */
} ze_tool_kernel_wait_t;

/*
 * Fills in the places, alike in every process. By end, a stride is in slots, or
 * 0 for places at random. Returns false if there is no memory.
 */
bool ze_tool_blocks_place(ze_tool_blocks_t *blocks, const size_t strides[2]);
void ze_tool_blocks_cleanup(ze_tool_blocks_t *blocks);

static inline size_t ze_tool_blocks_span(const ze_tool_blocks_t *blocks)
{
    return (2 * blocks->margin) + (blocks->slots * blocks->block_size);
}

static inline size_t ze_tool_blocks_offset(const ze_tool_blocks_t *blocks,
                                           unsigned end, size_t block)
{
    return blocks->margin + (blocks->places[end][block] * blocks->block_size);
}

/*
 * Posts a get or a put for each block. Without `requests`, as in NIXL, nobody
 * waits for a single block, and later errors show in the flush.
 */
ucs_status_t ze_tool_blocks_post(const ze_tool_blocks_t *blocks, ucp_ep_h ep,
                                 bool is_put, char *local, ucp_mem_h memh,
                                 const ze_tool_remote_t *remote,
                                 ucs_status_ptr_t *requests);

/*
 * Copy engines carry the blocks while the gather kernel is being built. If they
 * have since the last call, this pauses and asks for the transfer once more,
 * for 10 seconds in all.
 */
bool ze_tool_kernel_is_coming(ze_tool_kernel_wait_t *wait);

/* A source is filled. A destination is wiped, and checked with its gaps. */
void ze_tool_blocks_fill(const ze_tool_blocks_t *blocks,
                         const ze_tool_buffer_t *buffer);
void ze_tool_blocks_wipe(const ze_tool_blocks_t *blocks,
                         const ze_tool_buffer_t *buffer);
bool ze_tool_blocks_check(const ze_tool_blocks_t *blocks,
                          const ze_tool_buffer_t *buffer, unsigned end);

#endif
