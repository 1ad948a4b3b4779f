/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "local.h"
#include "blocks.h"
#include "pack.h"

#include <openmpi/accelerator/memory.h>
#include <openmpi/accelerator/scratch.h>
#include <openmpi/base/redirect.h>

/* Open MPI copies this much of one type in one piece. */
#define MCA_ZE_ONE_PIECE (64UL << 10)

/* This and the next two return whether they have made the copy. */
static bool mca_ze_local_dense(const mca_ze_typed_t *dst,
                               const mca_ze_typed_t *src)
{
    void *to = mca_ze_typed_start(dst), *from = mca_ze_typed_start(src);
    size_t length = mca_ze_typed_size(src);

    if (((dst->type == src->type) && (length <= MCA_ZE_ONE_PIECE)) ||
        (!mca_ze_is_on_gpu(to) && !mca_ze_is_on_gpu(from))) {
        return false;
    }

    mca_ze_blocks_require(mca_ze_move(to, from, length));
    return true;
}

static bool mca_ze_local_half_dense(uct_ze_job_kind_t direction,
                                    const mca_ze_typed_t *typed,
                                    const mca_ze_typed_t *dense)
{
    const uct_ze_device_t *device = mca_ze_pack_device(typed);

    if (device != NULL) {
        mca_ze_pack_on_gpu(device,
                           &(mca_ze_packing_t){direction, *typed,
                                               mca_ze_typed_start(dense),
                                               mca_ze_typed_size(dense)});
    }
    return device != NULL;
}

static void mca_ze_local_step(const uct_ze_device_t *device,
                              mca_ze_packing_t packing)
{
    if (device != NULL) {
        mca_ze_pack_on_gpu(device, &packing);
    } else {
        mca_ze_pack_by_blocks(&packing);
    }
}

static bool mca_ze_local_sparse(const mca_ze_typed_t *dst,
                                const mca_ze_typed_t *src)
{
    size_t length = mca_ze_typed_size(src);
    const uct_ze_device_t *from, *to;
    void *scratch = NULL, *packed;

    if ((length > MCA_ZE_SCRATCH_MAX) ||
        (!mca_ze_is_on_gpu(mca_ze_typed_start(src)) &&
         !mca_ze_is_on_gpu(mca_ze_typed_start(dst)))) {
        return false;
    }

    from = mca_ze_pack_device(src);
    to   = mca_ze_pack_device(dst);
    if ((from != NULL) && (to != NULL)) {
        scratch = mca_ze_scratch_get(from, length);
    }
    packed = (scratch != NULL) ? scratch : malloc(length);
    if (packed == NULL) {
        return false;
    }

    mca_ze_local_step(
            from, (mca_ze_packing_t){UCT_ZE_JOB_PACK, *src, packed, length});
    mca_ze_local_step(
            to, (mca_ze_packing_t){UCT_ZE_JOB_UNPACK, *dst, packed, length});
    if (scratch != NULL) {
        mca_ze_scratch_put(scratch);
    } else {
        free(packed);
    }
    return true;
}

/* Sizes that differ are left to Open MPI, which knows the error for each. */
static bool mca_ze_local_try(mca_ze_typed_t dst, mca_ze_typed_t src)
{
    bool is_dst_dense = mca_ze_is_dense(dst.type, dst.count);
    bool is_src_dense = mca_ze_is_dense(src.type, src.count);

    if ((mca_ze_plugin == NULL) || (mca_ze_typed_size(&src) == 0) ||
        (mca_ze_typed_size(&src) != mca_ze_typed_size(&dst))) {
        return false;
    }
    if (is_dst_dense && is_src_dense) {
        return mca_ze_local_dense(&dst, &src);
    }
    if (is_dst_dense) {
        return mca_ze_local_half_dense(UCT_ZE_JOB_PACK, &src, &dst);
    }
    if (is_src_dense) {
        return mca_ze_local_half_dense(UCT_ZE_JOB_UNPACK, &dst, &src);
    }
    return mca_ze_local_sparse(&dst, &src);
}

/* For one type on both sides, Open MPI goes on to the function below. */
int32_t mca_ze_local_copy(const void *src, int32_t src_count,
                          const opal_datatype_t *src_type, void *dst,
                          int32_t dst_count, const opal_datatype_t *dst_type)
{
    if ((src_type != dst_type) &&
        mca_ze_local_try((mca_ze_typed_t){dst, dst_count, dst_type},
                         (mca_ze_typed_t){(void *)src, src_count, src_type})) {
        return OPAL_SUCCESS;
    }
    return mca_ze_ompi.ompi_datatype_sndrcv(src, src_count, src_type, dst,
                                            dst_count, dst_type);
}

static int32_t mca_ze_local_copy_same(const opal_datatype_t *type,
                                      int32_t count, char *dst, char *src)
{
    if (mca_ze_local_try((mca_ze_typed_t){dst, count, type},
                         (mca_ze_typed_t){src, count, type})) {
        return OPAL_SUCCESS;
    }
    return mca_ze_ompi.opal_datatype_copy_content_same_ddt(type, count, dst,
                                                           src);
}

void mca_ze_local_redirect(void)
{
    MCA_ZE_REDIRECT(ompi_datatype_sndrcv, mca_ze_local_copy);
    MCA_ZE_REDIRECT(opal_datatype_copy_content_same_ddt,
                    mca_ze_local_copy_same);
}
