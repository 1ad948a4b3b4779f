/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "convertor.h"
#include "blocks.h"
#include "pack.h"

#include <openmpi/accelerator/memory.h>
#include <openmpi/base/redirect.h>

/* Whether all the bytes are sure to be where the buffer argument points */
static int mca_ze_is_like_argument(const void *buffer, size_t count,
                                   const opal_datatype_t *type)
{
    uintptr_t first = (uintptr_t)buffer + mca_ze_lowest_offset(type, count);
    uintptr_t last  = first + mca_ze_span(type, count) - 1;
    uintptr_t page  = (uintptr_t)buffer / MCA_ZE_GPU_PAGE;

    return ((type->true_lb == 0) && mca_ze_is_dense(type, count)) ||
           ((first / MCA_ZE_GPU_PAGE == page) &&
            (last / MCA_ZE_GPU_PAGE == page));
}

/* Open MPI asks only about the buffer argument, which may be MPI_BOTTOM. */
static void mca_ze_convertor_check_blocks(opal_convertor_t *convertor,
                                          const opal_datatype_t *type,
                                          size_t count, const void *buffer)
{
    if ((convertor->flags & CONVERTOR_ACCELERATOR) ||
        mca_ze_is_like_argument(buffer, count, type)) {
        return;
    }
    if ((mca_ze_plugin != NULL) && mca_ze_has_gpu_bytes(buffer, count, type)) {
        convertor->flags |= CONVERTOR_ACCELERATOR;
    }
}

static int32_t mca_ze_prepare_for_send(opal_convertor_t *convertor,
                                       const opal_datatype_t *type,
                                       size_t count, const void *buffer)
{
    int32_t result = mca_ze_ompi.opal_convertor_prepare_for_send(
            convertor, type, count, buffer);

    mca_ze_convertor_check_blocks(convertor, type, count, buffer);
    return result;
}

static int32_t mca_ze_prepare_for_recv(opal_convertor_t *convertor,
                                       const opal_datatype_t *type,
                                       size_t count, const void *buffer)
{
    int32_t result = mca_ze_ompi.opal_convertor_prepare_for_recv(
            convertor, type, count, buffer);

    mca_ze_convertor_check_blocks(convertor, type, count, buffer);
    return result;
}

/* The kernel takes a call that converts all elements, and only rearranges. */
static bool mca_ze_convert_on_gpu(uct_ze_job_kind_t direction,
                                  opal_convertor_t *convertor,
                                  struct iovec *iov)
{
    mca_ze_packing_t packing = {
            direction,
            {convertor->pBaseBuf, convertor->count, convertor->pDesc},
            iov->iov_base,
            convertor->local_size};
    const uct_ze_device_t *device;

    if ((convertor->flags & CONVERTOR_COMPLETED) ||
        (convertor->bConverted != 0) ||
        (convertor->remoteArch != *mca_ze_ompi.opal_local_arch) ||
        (iov->iov_base == NULL) || (iov->iov_len < packing.length)) {
        return false;
    }

    device = mca_ze_pack_device(&packing.typed);
    if (device == NULL) {
        return false;
    }

    mca_ze_pack_on_gpu(device, &packing);
    convertor->flags |= CONVERTOR_COMPLETED;
    convertor->bConverted = iov->iov_len = packing.length;
    return true;
}

static int32_t mca_ze_convert(uct_ze_job_kind_t direction,
                              __typeof__(opal_convertor_pack) *convert,
                              opal_convertor_t *convertor, struct iovec *iov,
                              uint32_t *iov_count_p, size_t *length_p)
{
    mca_ze_blocks_t blocks;
    int32_t result;
    int is_on_gpu;

    /* Open MPI never asks about this side, which is the user's in MPI_Pack. */
    is_on_gpu = (mca_ze_plugin != NULL) && mca_ze_is_on_gpu(iov->iov_base);
    if (is_on_gpu) {
        convertor->flags |= CONVERTOR_ACCELERATOR;
    }
    if (!(convertor->flags & CONVERTOR_ACCELERATOR)) {
        return convert(convertor, iov, iov_count_p, length_p);
    }

    if (mca_ze_convert_on_gpu(direction, convertor, iov)) {
        *iov_count_p = 1;
        *length_p    = iov->iov_len;
        return 1;
    }

    mca_ze_blocks_begin(&blocks, iov->iov_base, iov->iov_len, !is_on_gpu);
    result = convert(convertor, iov, iov_count_p, length_p);
    mca_ze_blocks_end(&blocks);
    return result;
}

static int32_t mca_ze_pack(opal_convertor_t *convertor, struct iovec *iov,
                           uint32_t *iov_count_p, size_t *length_p)
{
    return mca_ze_convert(UCT_ZE_JOB_PACK, mca_ze_ompi.opal_convertor_pack,
                          convertor, iov, iov_count_p, length_p);
}

static int32_t mca_ze_unpack(opal_convertor_t *convertor, struct iovec *iov,
                             uint32_t *iov_count_p, size_t *length_p)
{
    return mca_ze_convert(UCT_ZE_JOB_UNPACK, mca_ze_ompi.opal_convertor_unpack,
                          convertor, iov, iov_count_p, length_p);
}

void mca_ze_convertor_redirect(void)
{
    MCA_ZE_REDIRECT(opal_convertor_prepare_for_send, mca_ze_prepare_for_send);
    MCA_ZE_REDIRECT(opal_convertor_prepare_for_recv, mca_ze_prepare_for_recv);
    MCA_ZE_REDIRECT(opal_convertor_pack, mca_ze_pack);
    MCA_ZE_REDIRECT(opal_convertor_unpack, mca_ze_unpack);
}
