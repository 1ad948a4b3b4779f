/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "datatype.h"

/* This many questions cost about as much as starting to list the blocks. */
#define MCA_ZE_FEW_PAGES 8
#define MCA_ZE_BATCH     32

typedef enum {
    MCA_ZE_ON_HOST,
    MCA_ZE_ON_GPU,
    MCA_ZE_UNDECIDED
} mca_ze_place_t;

void mca_ze_type_release(opal_datatype_t *type)
{
    if ((type != NULL) && !mca_ze_is_predefined(type)) {
        mca_ze_ompi.PMPI_Type_free(&type);
    }
}

static int mca_ze_ask_each_page(uintptr_t start, size_t span)
{
    for (uintptr_t at = start; at - start < span;
         at           = (at | (MCA_ZE_GPU_PAGE - 1)) + 1) {
        if (mca_ze_needs_staging((void *)at)) {
            return 1;
        }
    }
    return 0;
}

static mca_ze_place_t mca_ze_ask_blocks(opal_convertor_t *convertor,
                                        size_t max_blocks)
{
    uintptr_t known_page = UINTPTR_MAX;
    struct iovec blocks[MCA_ZE_BATCH];
    size_t length;

    for (size_t seen = 0; seen < max_blocks; seen += MCA_ZE_BATCH) {
        uint32_t count = MCA_ZE_BATCH;
        int is_last = mca_ze_ompi.opal_convertor_raw(convertor, blocks, &count,
                                                     &length);

        for (unsigned i = 0; i < count; ++i) {
            uintptr_t page = (uintptr_t)blocks[i].iov_base / MCA_ZE_GPU_PAGE;

            if ((page != known_page) &&
                mca_ze_needs_staging(blocks[i].iov_base)) {
                return MCA_ZE_ON_GPU;
            }
            known_page = page;
        }
        if (is_last) {
            return MCA_ZE_ON_HOST;
        }
    }
    return MCA_ZE_UNDECIDED;
}

/* Asks about the blocks or the pages of the span, whichever are fewer. */
int mca_ze_has_gpu_bytes(const void *buffer, size_t count,
                         const opal_datatype_t *type)
{
    uintptr_t start = (uintptr_t)buffer + mca_ze_lowest_offset(type, count);
    size_t span     = mca_ze_span(type, count);
    opal_convertor_t *convertor;
    mca_ze_place_t place;

    if ((count == 0) || (type->size == 0)) {
        return 0;
    }
    if (mca_ze_is_dense(type, count)) {
        return mca_ze_needs_staging((void *)start);
    }
    if (span / MCA_ZE_GPU_PAGE < MCA_ZE_FEW_PAGES) {
        return mca_ze_ask_each_page(start, span);
    }

    convertor = mca_ze_ompi.opal_convertor_create(
            (int32_t)*mca_ze_ompi.opal_local_arch, 0);
    mca_ze_ompi.opal_convertor_prepare_for_send(convertor, type, count, buffer);
    place = mca_ze_ask_blocks(convertor, span / MCA_ZE_GPU_PAGE);
    mca_ze_object_release(&convertor->super);
    if (place == MCA_ZE_UNDECIDED) {
        return mca_ze_ask_each_page(start, span);
    }
    return place == MCA_ZE_ON_GPU;
}
