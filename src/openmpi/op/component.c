/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The entry point of mca_op_ucx_ze. */

#include "defaults.h"
#include "predefined.h"

#include <openmpi/base/bind.h>
#include <openmpi/base/peers.h>

static int mca_ze_op_init_query(bool has_progress_thread, bool has_threads)
{
    if (!mca_ze_is_selected()) {
        return OPAL_ERR_NOT_AVAILABLE;
    }

    mca_ze_defaults_change();
    mca_ze_peers_announce();
    return OPAL_SUCCESS;
}

MCA_ZE_EXPORT ompi_op_base_component_t mca_op_ucx_ze_component = {
        .opc_version    = MCA_ZE_COMPONENT("ompi", "op"),
        .opc_init_query = mca_ze_op_init_query,
        .opc_op_query   = mca_ze_predefined_query,
};
