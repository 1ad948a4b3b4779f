/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "blocks.h"

#include <openmpi/accelerator/plugin.h>

#include <ucs/sys/math.h>

#include <stdlib.h>
#include <string.h>

/* PCIe carries a gap of this size in less time than a copy takes to start. */
#define MCA_ZE_MAX_STRIDE (4 * UCS_KBYTE)
#define MCA_ZE_MAX_WINDOW UCS_MBYTE

static _Thread_local mca_ze_blocks_t *mca_ze_current_blocks;

void mca_ze_blocks_begin(mca_ze_blocks_t *blocks, const void *packed,
                         size_t length, int is_packed_on_host)
{
    *blocks = (mca_ze_blocks_t){.packed            = (uintptr_t)packed,
                                .packed_length     = length,
                                .is_packed_on_host = is_packed_on_host};
    mca_ze_current_blocks = blocks;
}

static ucs_status_t mca_ze_blocks_wait(mca_ze_blocks_t *blocks)
{
    mca_ze_copier_t *copier = blocks->copier;

    blocks->copier = NULL;
    return (copier != NULL) ? mca_ze_copier_finish(copier) : UCS_OK;
}

void mca_ze_blocks_fail(ucs_status_t status)
{
    ucs_error("ze: cannot copy the blocks of an MPI datatype: %s",
              ucs_status_string(status));
    abort();
}

void mca_ze_blocks_require(ucs_status_t status)
{
    if (status != UCS_OK) {
        mca_ze_blocks_fail(status);
    }
}

void mca_ze_blocks_end(mca_ze_blocks_t *blocks)
{
    mca_ze_blocks_require(mca_ze_blocks_wait(blocks));
    free(blocks->window.bytes);
    mca_ze_current_blocks = NULL;
}

static ucs_status_t mca_ze_blocks_post(mca_ze_blocks_t *blocks, void *dst,
                                       const void *src, size_t length)
{
    if (blocks->copier == NULL) {
        blocks->copier = mca_ze_copier_take();
    }
    if (blocks->copier == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    return mca_ze_copier_post(blocks->copier, dst, src, length, NULL);
}

/*
 * Guesses that the blocks go on as they did until the packed side is full. They
 * cannot change during the call. The gaps can, but nobody looks at them.
 */
static void mca_ze_blocks_read_ahead(mca_ze_blocks_t *blocks, uintptr_t dst,
                                     uintptr_t src, size_t length)
{
    size_t count  = (blocks->packed + blocks->packed_length - dst) / length;
    size_t stride = src - blocks->previous;
    uct_ze_memory_t memory;
    size_t span;

    if ((stride > MCA_ZE_MAX_STRIDE) || (count < 2) ||
        (mca_ze_plugin->query(src, &memory) != UCS_OK) ||
        (memory.type != UCS_MEMORY_TYPE_ZE_DEVICE)) {
        return;
    }

    span = ucs_min(((count - 1) * stride) + length, MCA_ZE_MAX_WINDOW);
    span = ucs_min(span, memory.base + memory.size - src);

    free(blocks->window.bytes);
    blocks->window.bytes  = malloc(span);
    blocks->window.start  = src;
    blocks->window.length = 0;
    if ((blocks->window.bytes != NULL) &&
        (mca_ze_copy(blocks->window.bytes, (void *)src, span) == UCS_OK)) {
        blocks->window.length = span;
    }
}

static int mca_ze_blocks_in_window(const mca_ze_blocks_t *blocks, uintptr_t src,
                                   size_t length)
{
    return uct_ze_range_contains(blocks->window.start, blocks->window.length,
                                 src, length);
}

static ucs_status_t mca_ze_blocks_pack(mca_ze_blocks_t *blocks, void *dst,
                                       uintptr_t src, size_t length)
{
    if (blocks->is_packed_on_host &&
        !mca_ze_blocks_in_window(blocks, src, length)) {
        mca_ze_blocks_read_ahead(blocks, (uintptr_t)dst, src, length);
    }

    blocks->previous = src;
    if (!mca_ze_blocks_in_window(blocks, src, length)) {
        return mca_ze_blocks_post(blocks, dst, (void *)src, length);
    }

    memcpy(dst, (char *)blocks->window.bytes + (src - blocks->window.start),
           length);
    return UCS_OK;
}

static int mca_ze_blocks_is_packed(const mca_ze_blocks_t *blocks,
                                   const void *address, size_t length)
{
    return uct_ze_range_contains(blocks->packed, blocks->packed_length,
                                 (uintptr_t)address, length);
}

ucs_status_t mca_ze_blocks_copy(void *dst, const void *src, size_t length)
{
    mca_ze_blocks_t *blocks = mca_ze_current_blocks;
    ucs_status_t status;

    if (length == 0) {
        return UCS_OK;
    }
    if (blocks == NULL) {
        return mca_ze_copy(dst, src, length);
    }

    if (mca_ze_blocks_is_packed(blocks, dst, length)) {
        return mca_ze_blocks_pack(blocks, dst, (uintptr_t)src, length);
    }
    if (mca_ze_blocks_is_packed(blocks, src, length)) {
        return mca_ze_blocks_post(blocks, dst, src, length);
    }

    /* Open MPI mends a number that two fragments share, on its stack. */
    status = mca_ze_blocks_wait(blocks);
    return (status == UCS_OK) ? mca_ze_copy(dst, src, length) : status;
}
