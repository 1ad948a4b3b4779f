/* The entry point of mca_op_ucx_ze. */

#include "atomic.h"
#include "defaults.h"
#include "predefined.h"
#include "user.h"

#include <openmpi/base/bind.h>

#include <string.h>

static int mca_ze_op_init_query(bool has_progress_thread, bool has_threads)
{
    const opal_accelerator_base_component_t *accelerator =
            mca_ze_ompi.opal_accelerator_base_selected_component;

    if (strcmp(accelerator->base_version.mca_component_name, MCA_ZE_NAME) !=
        0) {
        return OPAL_ERR_NOT_AVAILABLE;
    }

    mca_ze_defaults_change();
    mca_ze_user_redirect();
    mca_ze_atomic_redirect();
    return OPAL_SUCCESS;
}

MCA_ZE_EXPORT ompi_op_base_component_t mca_op_ucx_ze_component = {
        .opc_version    = MCA_ZE_COMPONENT("ompi", "op"),
        .opc_init_query = mca_ze_op_init_query,
        .opc_op_query   = mca_ze_predefined_query,
};
