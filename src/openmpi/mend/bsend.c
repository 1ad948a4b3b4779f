/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Open MPI keeps its allocator's records in the buffer of MPI_Buffer_attach(),
 * so host memory stands in for a buffer on a GPU. The application may not look
 * at the buffer's bytes. Open MPI lets only one be attached at a time.
 */

#include "parts.h"

#include <openmpi/base/datatype.h>

static void *mca_ze_bsend_attached, *mca_ze_bsend_stand_in;

static int mca_ze_bsend_attach(void *buffer, int size)
{
    void *stand_in;
    int status;

    if ((size <= 0) || !mca_ze_needs_staging(buffer)) {
        return mca_ze_ompi.mca_pml_base_bsend_attach(buffer, size);
    }

    stand_in = malloc(size);
    if (stand_in == NULL) {
        return OPAL_ERR_OUT_OF_RESOURCE;
    }

    status = mca_ze_ompi.mca_pml_base_bsend_attach(stand_in, size);
    if (status != OPAL_SUCCESS) {
        free(stand_in);
        return status;
    }

    mca_ze_bsend_attached = buffer;
    mca_ze_bsend_stand_in = stand_in;
    return OPAL_SUCCESS;
}

static int mca_ze_bsend_detach(void *buffer_p, int *size_p)
{
    int status = mca_ze_ompi.mca_pml_base_bsend_detach(buffer_p, size_p);

    if ((status != OPAL_SUCCESS) || (mca_ze_bsend_stand_in == NULL)) {
        return status;
    }

    if (buffer_p != NULL) {
        *(void **)buffer_p = mca_ze_bsend_attached;
    }
    free(mca_ze_bsend_stand_in);
    mca_ze_bsend_stand_in = NULL;
    return OPAL_SUCCESS;
}

void mca_ze_bsend_redirect(void)
{
    MCA_ZE_REDIRECT(mca_pml_base_bsend_attach, mca_ze_bsend_attach);
    MCA_ZE_REDIRECT(mca_pml_base_bsend_detach, mca_ze_bsend_detach);
}
