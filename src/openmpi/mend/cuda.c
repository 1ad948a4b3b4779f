/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * coll/cuda stages reductions for any accelerator, and copies the wrong bytes
 * if a datatype has a lower bound. It has no setting that turns it off once it
 * is open, so we decline for it, unless the user has given it a priority.
 */

#include "parts.h"

#include <openmpi/base/settings.h>

static int (*mca_ze_cuda_original)(bool, bool);

static int mca_ze_cuda_query(bool has_progress_thread, bool has_threads)
{
    if (mca_ze_is_selected() &&
        mca_ze_setting_is_default(mca_ze_setting_find("coll_cuda_priority"))) {
        return OPAL_ERR_NOT_AVAILABLE;
    }
    return mca_ze_cuda_original(has_progress_thread, has_threads);
}

void mca_ze_cuda_redirect(void)
{
    MCA_ZE_REDIRECT_IF_FOUND(mca_coll_cuda_init_query, mca_ze_cuda_original,
                             mca_ze_cuda_query);
}
