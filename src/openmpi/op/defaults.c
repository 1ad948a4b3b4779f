#include "defaults.h"

#include <openmpi/base/bind.h>

#define MCA_ZE_ANY "any"

/* Returns -1 if there is no such setting. */
static int mca_ze_setting_find(const char *name)
{
    int index;

    return (mca_ze_ompi.mca_base_var_find_by_name(name, &index) ==
            OPAL_SUCCESS) ?
                   index :
                   -1;
}

static int mca_ze_setting_is_default(int index)
{
    int source;

    return (mca_ze_ompi.mca_base_var_get_value(index, NULL, &source, NULL) ==
            OPAL_SUCCESS) &&
           (source == MCA_BASE_VAR_SOURCE_DEFAULT);
}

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

static int mca_ze_decline(bool has_progress_thread, bool has_threads)
{
    return OPAL_ERR_NOT_AVAILABLE;
}

void mca_ze_defaults_change(void)
{
    /* Without MPI_Init() the program uses sessions, which pml/ucx refuses. */
    if (*mca_ze_ompi.ompi_mpi_state != OMPI_MPI_STATE_NOT_INITIALIZED) {
        mca_ze_defaults_lift_list("opal_common_ucx_tls", "tls");
        mca_ze_defaults_lift_list("opal_common_ucx_devices", "devices");
    }

    /*
     * coll/cuda stages reductions for any accelerator, and copies the wrong
     * bytes if a datatype has a lower bound.
     */
    if (mca_ze_setting_is_default(mca_ze_setting_find("coll_cuda_priority"))) {
        MCA_ZE_REDIRECT(mca_coll_cuda_init_query, mca_ze_decline);
    }
}
