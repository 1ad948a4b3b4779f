/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "polling.h"
#include "osc.h"

#include <openmpi/base/redirect.h>

/* Keeps the cost low for a rank that works on its window without polling. */
#define MCA_ZE_CALLS_PER_PAUSE 15
#define MCA_ZE_TRIES_PER_PAUSE 64

static void mca_ze_polling_count(void)
{
    static _Thread_local unsigned num_calls;

    if (++num_calls % MCA_ZE_CALLS_PER_PAUSE != 0) {
        return;
    }

    /* If the first gives the core to a peer, the second finds what it sent. */
    mca_ze_ompi.opal_progress();
    mca_ze_ompi.opal_progress();
}

void mca_ze_polling_pause(const ompi_win_t *window, int target)
{
    if (target == mca_ze_own_rank(window)) {
        mca_ze_polling_count();
    }
}

static int mca_ze_get(void *origin, int origin_count,
                      opal_datatype_t *origin_type, int target,
                      ptrdiff_t displacement, int count, opal_datatype_t *type,
                      ompi_win_t *window)
{
    mca_ze_polling_pause(window, target);
    return mca_ze_osc_ucx()->osc_get(origin, origin_count, origin_type, target,
                                     displacement, count, type, window);
}

static int mca_ze_rget(void *origin, int origin_count,
                       opal_datatype_t *origin_type, int target,
                       ptrdiff_t displacement, int count, opal_datatype_t *type,
                       ompi_win_t *window, void **request_p)
{
    mca_ze_polling_pause(window, target);
    return mca_ze_osc_ucx()->osc_rget(origin, origin_count, origin_type, target,
                                      displacement, count, type, window,
                                      request_p);
}

static int mca_ze_unlock(int target, ompi_win_t *window)
{
    int status = mca_ze_osc_ucx()->osc_unlock(target, window);

    mca_ze_polling_pause(window, target);
    return status;
}

static int mca_ze_unlock_all(ompi_win_t *window)
{
    int status = mca_ze_osc_ucx()->osc_unlock_all(window);

    mca_ze_polling_count();
    return status;
}

static int mca_ze_sync(ompi_win_t *window)
{
    mca_ze_polling_count();
    return mca_ze_osc_ucx()->osc_sync(window);
}

/* osc/ucx comes here between tries for a lock, and from Open MPI's progress. */
static int mca_ze_polling_progress(void *workers)
{
    static _Thread_local unsigned num_tries;

    if (++num_tries % MCA_ZE_TRIES_PER_PAUSE == 0) {
        mca_ze_ompi.opal_progress();
    }
    return mca_ze_ompi.opal_common_ucx_wpool_progress(workers);
}

void mca_ze_polling_redirect(void)
{
    MCA_ZE_REDIRECT(opal_common_ucx_wpool_progress, mca_ze_polling_progress);
}

void mca_ze_polling_mend(ompi_osc_base_module_t *module)
{
    module->osc_get        = mca_ze_get;
    module->osc_rget       = mca_ze_rget;
    module->osc_unlock     = mca_ze_unlock;
    module->osc_unlock_all = mca_ze_unlock_all;
    module->osc_sync       = mca_ze_sync;
}
