/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "blocks.h"
#include "child.h"
#include "counters.h"
#include "pattern.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define ZE_TOOL_CHUNK_SIZE (8UL << 20)
#define ZE_TOOL_WIPED      0xa5
#define ZE_TOOL_EMPTY_SLOT SIZE_MAX

#define ZE_TOOL_BUILD_SECONDS           10
#define ZE_TOOL_BUILD_POLL_MICROSECONDS 2000

static char ze_tool_bytes[ZE_TOOL_CHUNK_SIZE];
static char ze_tool_expected[ZE_TOOL_CHUNK_SIZE];

static void ze_tool_blocks_shuffle(size_t *places, size_t slots)
{
    for (size_t i = 0; i < slots; ++i) {
        size_t other = lrand48() % (i + 1);

        places[i]     = places[other];
        places[other] = i;
    }
}

/* The last slot of each stride, as the last rank's heads are in a KV block */
static void ze_tool_blocks_stride(size_t *places, size_t count, size_t stride)
{
    for (size_t i = 0; i < count; ++i) {
        places[i] = (i * stride) + stride - 1;
    }
}

bool ze_tool_blocks_place(ze_tool_blocks_t *blocks, const size_t strides[2])
{
    size_t *lists = calloc(4 * blocks->slots, sizeof(*lists));

    if (lists == NULL) {
        return false;
    }

    srand48(1);
    for (unsigned end = 0; end < 2; ++end) {
        blocks->places[end]  = lists + (end * blocks->slots);
        blocks->sources[end] = lists + ((2 + end) * blocks->slots);
        if (strides[end] > 0) {
            ze_tool_blocks_stride(blocks->places[end], blocks->count,
                                  strides[end]);
        } else {
            ze_tool_blocks_shuffle(blocks->places[end], blocks->slots);
        }
    }

    for (unsigned end = 0; end < 2; ++end) {
        for (size_t i = 0; i < blocks->slots; ++i) {
            blocks->sources[end][i] = ZE_TOOL_EMPTY_SLOT;
        }
        for (size_t i = 0; i < blocks->count; ++i) {
            blocks->sources[end][blocks->places[end][i]] =
                    blocks->places[!end][i];
        }
    }
    return true;
}

void ze_tool_blocks_cleanup(ze_tool_blocks_t *blocks)
{
    free(blocks->places[0]);
}

ucs_status_t ze_tool_blocks_post(const ze_tool_blocks_t *blocks, ucp_ep_h ep,
                                 bool is_put, char *local, ucp_mem_h memh,
                                 const ze_tool_remote_t *remote,
                                 ucs_status_ptr_t *requests)
{
    const ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH,
                                       .memh         = memh};

    for (size_t i = 0; i < blocks->count; ++i) {
        char *here     = local + ze_tool_blocks_offset(blocks, 0, i);
        uint64_t there = remote->address + ze_tool_blocks_offset(blocks, 1, i);
        ucs_status_ptr_t request;

        if (is_put) {
            request = ucp_put_nbx(ep, here, blocks->block_size, there,
                                  remote->rkey, &param);
        } else {
            request = ucp_get_nbx(ep, here, blocks->block_size, there,
                                  remote->rkey, &param);
        }

        if (UCS_PTR_IS_ERR(request)) {
            return UCS_PTR_STATUS(request);
        }
        if (requests != NULL) {
            requests[i] = request;
        } else if (request != NULL) {
            ucp_request_free(request);
        }
    }
    return UCS_OK;
}

bool ze_tool_kernel_is_coming(ze_tool_kernel_wait_t *wait)
{
    unsigned long misses = ze_tool_counter(wait->transport, "kernel_not_ready");

    if (misses == wait->misses) {
        return false;
    }

    wait->misses = misses;
    if (wait->deadline == 0) {
        wait->deadline = ze_tool_now() + ZE_TOOL_BUILD_SECONDS;
    }
    usleep(ZE_TOOL_BUILD_POLL_MICROSECONDS);
    return ze_tool_now() < wait->deadline;
}

void ze_tool_blocks_fill(const ze_tool_blocks_t *blocks,
                         const ze_tool_buffer_t *buffer)
{
    size_t span = ze_tool_blocks_span(blocks);

    for (size_t start = 0; start < span; start += ZE_TOOL_CHUNK_SIZE) {
        size_t length = MIN(ZE_TOOL_CHUNK_SIZE, span - start);

        ze_tool_pattern(ze_tool_bytes, length, buffer->seed, start);
        buffer->copy(buffer->arg, buffer->address + start, ze_tool_bytes,
                     length);
    }
}

void ze_tool_blocks_wipe(const ze_tool_blocks_t *blocks,
                         const ze_tool_buffer_t *buffer)
{
    size_t span = ze_tool_blocks_span(blocks);

    memset(ze_tool_bytes, ZE_TOOL_WIPED, MIN(ZE_TOOL_CHUNK_SIZE, span));
    for (size_t start = 0; start < span; start += ZE_TOOL_CHUNK_SIZE) {
        buffer->copy(buffer->arg, buffer->address + start, ze_tool_bytes,
                     MIN(ZE_TOOL_CHUNK_SIZE, span - start));
    }
}

/* Writes what a destination should hold in that stretch. */
static void ze_tool_blocks_expect(const ze_tool_blocks_t *blocks, unsigned end,
                                  uint64_t seed, size_t start, size_t length)
{
    size_t size = blocks->block_size;
    size_t stop =
            MIN(start + length, ze_tool_blocks_span(blocks) - blocks->margin);
    size_t at = MAX(start, blocks->margin);

    memset(ze_tool_expected, ZE_TOOL_WIPED, length);
    while (at < stop) {
        size_t source = blocks->sources[end][(at - blocks->margin) / size];
        size_t offset = (at - blocks->margin) % size;
        size_t part   = MIN(size - offset, stop - at);

        if (source != ZE_TOOL_EMPTY_SLOT) {
            ze_tool_pattern(ze_tool_expected + (at - start), part, seed,
                            blocks->margin + (source * size) + offset);
        }
        at += part;
    }
}

bool ze_tool_blocks_check(const ze_tool_blocks_t *blocks,
                          const ze_tool_buffer_t *buffer, unsigned end)
{
    size_t span = ze_tool_blocks_span(blocks);

    for (size_t start = 0; start < span; start += ZE_TOOL_CHUNK_SIZE) {
        size_t length = MIN(ZE_TOOL_CHUNK_SIZE, span - start);

        buffer->copy(buffer->arg, ze_tool_bytes, buffer->address + start,
                     length);
        ze_tool_blocks_expect(blocks, end, buffer->seed, start, length);
        if (memcmp(ze_tool_bytes, ze_tool_expected, length) != 0) {
            return false;
        }
    }
    return true;
}
