/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* What the mends of windows share. Any thread may call these functions. */

#ifndef MCA_ZE_OSC_H
#define MCA_ZE_OSC_H

#include <openmpi/base/bind.h>

/* osc/ucx's own functions */
static inline const ompi_osc_base_module_t *mca_ze_osc_ucx(void)
{
    return mca_ze_ompi.ompi_osc_ucx_module_template;
}

static inline int mca_ze_is_osc_ucx(const ompi_osc_base_module_t *module)
{
    return module->osc_free == mca_ze_osc_ucx()->osc_free;
}

static inline int mca_ze_own_rank(const ompi_win_t *window)
{
    int rank;

    mca_ze_ompi.PMPI_Group_rank(window->w_group, &rank);
    return rank;
}

#endif
