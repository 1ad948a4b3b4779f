/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Under MPI_THREAD_MULTIPLE, osc/ucx sends from many workers and receives on
 * one. UCP's fence may wait for the peer while it progresses only its own
 * worker, so two ranks that fence at once wait for each other for ever. Nor
 * does it give up a core that the peer needs. A flush orders as much, and makes
 * Open MPI's own progress. Any thread may come here.
 */

#include "parts.h"

static int mca_ze_fence(opal_common_ucx_wpmem_t *registration)
{
    if ((registration == NULL) ||
        (!*mca_ze_ompi.opal_common_ucx_thread_enabled &&
         !*mca_ze_ompi.opal_progress_yield_when_idle)) {
        return mca_ze_ompi.opal_common_ucx_wpmem_fence(registration);
    }
    return mca_ze_ompi.opal_common_ucx_ctx_flush(
            registration->ctx, OPAL_COMMON_UCX_SCOPE_WORKER, 0);
}

void mca_ze_fence_redirect(void)
{
    MCA_ZE_REDIRECT(opal_common_ucx_wpmem_fence, mca_ze_fence);
}
