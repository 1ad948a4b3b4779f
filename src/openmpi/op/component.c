/*
 * The entry point of mca_op_ucx_ze. Open MPI queries it after all components
 * have registered their settings, and before it chooses any that communicates.
 * So this is also where the defaults change.
 */

#include "atomic.h"
#include "predefined.h"
#include "user.h"

#include <openmpi/base/bind.h>

#include <string.h>

/* Returns the index of a setting that nobody has set, or else -1. */
static int mca_ze_find_default(const char *name)
{
    int index, source;

    return ((mca_ze_ompi.mca_base_var_find_by_name(name, &index) ==
             OPAL_SUCCESS) &&
            (mca_ze_ompi.mca_base_var_get_value(index, NULL, &source, NULL) ==
             OPAL_SUCCESS) &&
            (source == MCA_BASE_VAR_SOURCE_DEFAULT)) ?
                   index :
                   -1;
}

static void mca_ze_change_default(const char *name, const char *value)
{
    int index = mca_ze_find_default(name);

    if (index >= 0) {
        mca_ze_ompi.mca_base_var_set_value(index, value, strlen(value) + 1,
                                           MCA_BASE_VAR_SOURCE_DEFAULT, NULL);
    }
}

static int mca_ze_decline(bool has_progress_thread, bool has_threads)
{
    return OPAL_ERR_NOT_AVAILABLE;
}

static void mca_ze_change_defaults(void)
{
    /* Open MPI prefers UCX only on a listed NIC, and ze_ipc has none. */
    mca_ze_change_default("opal_common_ucx_tls", "any");
    mca_ze_change_default("opal_common_ucx_devices", "any");

    /*
     * coll/cuda stages reductions for any accelerator. It copies the wrong
     * bytes if a datatype has a lower bound, and writes over its gaps.
     */
    if (mca_ze_find_default("coll_cuda_priority") >= 0) {
        MCA_ZE_REDIRECT(mca_coll_cuda_init_query, mca_ze_decline);
    }
}

static int mca_ze_op_init_query(bool has_progress_thread, bool has_threads)
{
    const opal_accelerator_base_component_t *accelerator =
            mca_ze_ompi.opal_accelerator_base_selected_component;

    if (strcmp(accelerator->base_version.mca_component_name, MCA_ZE_NAME) !=
        0) {
        return OPAL_ERR_NOT_AVAILABLE;
    }

    mca_ze_change_defaults();
    mca_ze_user_redirect();
    mca_ze_atomic_redirect();
    return OPAL_SUCCESS;
}

MCA_ZE_EXPORT ompi_op_base_component_t mca_op_ucx_ze_component = {
        .opc_version    = MCA_ZE_COMPONENT("ompi", "op"),
        .opc_init_query = mca_ze_op_init_query,
        .opc_op_query   = mca_ze_predefined_query,
};
