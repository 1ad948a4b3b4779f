/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "defaults.h"

#include <openmpi/base/settings.h>

#define MCA_ZE_ANY "any"

/* Open MPI prefers UCX only on a listed NIC, and ze_ipc has none. */
static void mca_ze_defaults_lift_list(const char *name, const char *short_name)
{
    int index = mca_ze_setting_find(name);

    if (!mca_ze_setting_is_default(index)) {
        return;
    }

    /*
     * As osc/ucx registers the list, Open MPI forgets that pml's name set it.
     */
    mca_ze_ompi.mca_base_var_register_synonym(index, "ompi", "pml", "ucx",
                                              short_name, 0);
    if (mca_ze_setting_is_default(index)) {
        mca_ze_ompi.mca_base_var_set_value(index, MCA_ZE_ANY,
                                           sizeof(MCA_ZE_ANY),
                                           MCA_BASE_VAR_SOURCE_DEFAULT, NULL);
    }
}

void mca_ze_defaults_change(void)
{
    /* Without MPI_Init() the program uses sessions, which pml/ucx refuses. */
    if (*mca_ze_ompi.ompi_mpi_state != OMPI_MPI_STATE_NOT_INITIALIZED) {
        mca_ze_defaults_lift_list("opal_common_ucx_tls", "tls");
        mca_ze_defaults_lift_list("opal_common_ucx_devices", "devices");
    }
}
