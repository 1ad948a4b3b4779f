/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * ompio repeats an asynchronous read until it has all of its bytes, and so for
 * ever at the end of a file. Non-blocking and split calls read that way.
 */

#include "parts.h"

#include <aio.h>

static __typeof__(aio_return) *mca_ze_aio_return;

/* ompio compares the result with what the block says was asked for. */
static ssize_t mca_ze_file_end_check(struct aiocb *block)
{
    ssize_t length = mca_ze_aio_return(block);

    if ((length == 0) && mca_ze_is_in_libmpi(__builtin_return_address(0))) {
        block->aio_nbytes = 0;
    }
    return length;
}

void mca_ze_file_end_redirect(void)
{
    if (mca_ze_lookup("mca_fbtl_posix_ipreadv") != NULL) {
        MCA_ZE_REDIRECT_IF_FOUND(aio_return, mca_ze_aio_return,
                                 mca_ze_file_end_check);
    }
}
