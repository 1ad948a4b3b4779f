/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Turns a status of UCX into one of Open MPI. */

#ifndef MCA_ZE_STATUS_H
#define MCA_ZE_STATUS_H

#include <openmpi/base/abi.h>

#include <ucs/type/status.h>

static inline int mca_ze_result(ucs_status_t status)
{
    switch (status) {
    case UCS_OK:
    case UCS_INPROGRESS:
        return OPAL_SUCCESS;
    case UCS_ERR_NO_MEMORY:
        return OPAL_ERR_OUT_OF_RESOURCE;
    case UCS_ERR_INVALID_ADDR:
    case UCS_ERR_INVALID_PARAM:
        return OPAL_ERR_BAD_PARAM;
    default:
        return OPAL_ERROR;
    }
}

#endif
