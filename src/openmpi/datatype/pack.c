/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "pack.h"
#include "blocks.h"
#include "description.h"

#include <openmpi/accelerator/memory.h>
#include <openmpi/accelerator/scratch.h>

/* So few short copies take less time than a launch. */
#define MCA_ZE_FEW_BLOCKS 4
#define MCA_ZE_FEW_BYTES  4096

/* So many copies would hold up the application's own, message after message. */
#define MCA_ZE_MANY_BLOCKS 1024

#define MCA_ZE_MAX_UNIT 16

/* About what the copy of one block takes */
#define MCA_ZE_BLOCK_SECONDS 1e-6

const uct_ze_device_t *mca_ze_pack_device(const mca_ze_typed_t *typed)
{
    const mca_ze_description_t *description;
    const uct_ze_device_t *device;
    size_t num_blocks;

    if ((mca_ze_typed_size(typed) == 0) ||
        mca_ze_is_dense(typed->type, typed->count)) {
        return NULL;
    }

    device = mca_ze_owner(mca_ze_typed_start(typed),
                          mca_ze_span(typed->type, typed->count));
    if (device == NULL) {
        return NULL;
    }

    description = mca_ze_describe(typed->type);
    if (description == NULL) {
        return NULL;
    }

    num_blocks = description->num_blocks * typed->count;
    if (((num_blocks <= MCA_ZE_FEW_BLOCKS) &&
         (mca_ze_typed_size(typed) <= MCA_ZE_FEW_BYTES)) ||
        !mca_ze_plugin->has_kernel(device, UCT_ZE_JOB_PACK,
                                   num_blocks >= MCA_ZE_MANY_BLOCKS)) {
        return NULL;
    }
    return device;
}

void mca_ze_pack_by_blocks(const mca_ze_packing_t *packing)
{
    const mca_ze_typed_t *typed = &packing->typed;
    int is_pack                 = packing->direction == UCT_ZE_JOB_PACK;
    int is_packed_on_gpu        = mca_ze_is_on_gpu(packing->packed);
    struct iovec iov            = {packing->packed, packing->length};
    opal_convertor_t *convertor = mca_ze_ompi.opal_convertor_create(
            (int32_t)*mca_ze_ompi.opal_local_arch, 0);
    size_t length      = packing->length;
    uint32_t iov_count = 1;
    mca_ze_blocks_t blocks;

    if (is_pack) {
        mca_ze_ompi.opal_convertor_prepare_for_send(
                convertor, typed->type, typed->count, typed->buffer);
    } else {
        mca_ze_ompi.opal_convertor_prepare_for_recv(
                convertor, typed->type, typed->count, typed->buffer);
    }
    if (is_packed_on_gpu ||
        mca_ze_has_gpu_bytes(typed->buffer, typed->count, typed->type)) {
        convertor->flags |= CONVERTOR_ACCELERATOR;
    }

    mca_ze_blocks_begin(&blocks, iov.iov_base, iov.iov_len, !is_packed_on_gpu);
    if (is_pack) {
        mca_ze_ompi.opal_convertor_pack(convertor, &iov, &iov_count, &length);
    } else {
        mca_ze_ompi.opal_convertor_unpack(convertor, &iov, &iov_count, &length);
    }
    mca_ze_blocks_end(&blocks);
    mca_ze_object_release(&convertor->super);
}

static void mca_ze_pack_fall_back(void *packing)
{
    mca_ze_pack_by_blocks(packing);
}

/* The widest access that all addresses allow */
static unsigned mca_ze_pack_unit(const mca_ze_description_t *description,
                                 const mca_ze_packing_t *packing)
{
    unsigned long bits = MCA_ZE_MAX_UNIT | description->all_bits |
                         packing->length | (uintptr_t)packing->packed |
                         (uintptr_t)packing->typed.buffer;

    if (packing->typed.count > 1) {
        bits |= mca_ze_extent(packing->typed.type);
    }
    return bits & -bits;
}

/* Both sides are on the GPU. */
static void mca_ze_pack_launch(const uct_ze_device_t *device,
                               const mca_ze_packing_t *packing)
{
    const mca_ze_typed_t *typed       = &packing->typed;
    mca_ze_description_t *description = mca_ze_describe(typed->type);
    uintptr_t packed                  = (uintptr_t)packing->packed;
    uintptr_t buffer                  = (uintptr_t)typed->buffer;
    int is_pack                       = packing->direction == UCT_ZE_JOB_PACK;
    uct_ze_fallback_t fallback        = {
            mca_ze_pack_fall_back, (void *)packing,
            (double)(description->num_blocks * typed->count) *
                    MCA_ZE_BLOCK_SECONDS};
    uct_ze_work_t work = {
            .job     = {.row  = {is_pack ? packed : buffer,
                                 is_pack ? buffer : packed, packing->length},
                        .kind = packing->direction,
                        .unit = mca_ze_pack_unit(description, packing)},
            .buffers = {{packed, packing->length},
                        {(uintptr_t)mca_ze_typed_start(typed),
                         mca_ze_span(typed->type, typed->count)}}};

    if (!mca_ze_description_apply(description, device, &work.job.layout,
                                  &work.buffers[2].length)) {
        mca_ze_pack_by_blocks(packing);
        return;
    }

    work.buffers[2].address = work.job.layout.all_nodes;
    mca_ze_blocks_require(mca_ze_plugin->run(device, &work, &fallback));
}

void mca_ze_pack_on_gpu(const uct_ze_device_t *device,
                        const mca_ze_packing_t *packing)
{
    mca_ze_packing_t near = *packing;

    if (packing->length == 0) {
        return;
    }
    if (mca_ze_owner(packing->packed, packing->length) == device) {
        mca_ze_pack_launch(device, packing);
        return;
    }

    near.packed = mca_ze_scratch_get(device, packing->length);
    if (near.packed == NULL) {
        mca_ze_pack_by_blocks(packing);
    } else if (packing->direction == UCT_ZE_JOB_PACK) {
        mca_ze_pack_launch(device, &near);
        mca_ze_blocks_require(
                mca_ze_copy(packing->packed, near.packed, near.length));
    } else {
        mca_ze_blocks_require(
                mca_ze_copy(near.packed, packing->packed, near.length));
        mca_ze_pack_launch(device, &near);
    }
    mca_ze_scratch_put(near.packed);
}
