/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Puts the mends of one-sided calls into the table of each new window. */

#include "accumulate.h"
#include "atomic.h"
#include "attach.h"
#include "osc.h"
#include "parts.h"
#include "polling.h"

static int mca_ze_window_select(ompi_win_t *window, void **base_p, size_t size,
                                int unit, void *comm, int flavor, int *model_p)
{
    int status = mca_ze_ompi.ompi_osc_base_select(window, base_p, size, unit,
                                                  comm, flavor, model_p);

    if (status != OPAL_SUCCESS) {
        return status;
    }

    mca_ze_atomic_mend(window->w_osc_module);
    if (!mca_ze_is_osc_ucx(window->w_osc_module)) {
        return OPAL_SUCCESS;
    }

    mca_ze_accumulate_mend(window->w_osc_module);
    mca_ze_polling_mend(window->w_osc_module);
    if (flavor == MPI_WIN_FLAVOR_DYNAMIC) {
        mca_ze_attach_mend(window->w_osc_module);
    }
    return OPAL_SUCCESS;
}

void mca_ze_window_redirect(void)
{
    mca_ze_atomic_init();
    mca_ze_accumulate_redirect();
    mca_ze_attach_redirect();
    mca_ze_polling_redirect();
    MCA_ZE_REDIRECT(ompi_osc_base_select, mca_ze_window_select);
}
