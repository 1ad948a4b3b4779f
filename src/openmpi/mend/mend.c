/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "mend.h"
#include "parts.h"

void mca_ze_mend(void)
{
    mca_ze_bsend_redirect();
    mca_ze_cuda_redirect();
    mca_ze_external_redirect();
    mca_ze_fence_redirect();
    mca_ze_file_redirect();
    mca_ze_file_end_redirect();
    mca_ze_group_redirect();
    mca_ze_threads_redirect();
    mca_ze_ucc_redirect();
    mca_ze_user_redirect();
    mca_ze_window_redirect();
}
