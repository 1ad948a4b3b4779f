/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The copies of one pack or unpack. Open MPI asks for a synchronous copy of
 * each block of a datatype, but needs none of them before the call returns. So
 * blocks that lie close together are read in one copy, and the others go to the
 * GPU in batches. Each thread has its own current call.
 */

#ifndef MCA_ZE_BLOCKS_H
#define MCA_ZE_BLOCKS_H

#include <openmpi/accelerator/copier.h>

typedef struct {
    uintptr_t packed; /* the contiguous side */
    size_t packed_length;
    int is_packed_on_host;
    mca_ze_copier_t *copier; /* while blocks are in flight */
    uintptr_t previous;      /* the address of the last block that was packed */

    /* A copy on the host of a stretch of the source, gaps included */
    struct {
        uintptr_t start;
        size_t length;
        void *bytes;
    } window;
} mca_ze_blocks_t;

void mca_ze_blocks_begin(mca_ze_blocks_t *blocks, const void *packed,
                         size_t length, int is_packed_on_host);

/*
 * Open MPI ignores what a pack or unpack returns. So after a failure these end
 * the process, as Open MPI would have.
 */
_Noreturn void mca_ze_blocks_fail(ucs_status_t status);
void mca_ze_blocks_require(ucs_status_t status);
void mca_ze_blocks_end(mca_ze_blocks_t *blocks);

/* As mca_ze_copy(), but a block of the current call may finish at its end. */
ucs_status_t mca_ze_blocks_copy(void *dst, const void *src, size_t length);

#endif
