/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "stage.h"

#include <ucs/debug/log_def.h>
#include <ucs/sys/math.h>

#include <stdlib.h>
#include <sys/mman.h>

/* Bounds the host memory of a large reduction, and keeps it in the cache. */
#define MCA_ZE_STAGE_SIZE ((ptrdiff_t)UCS_MBYTE)
#define MCA_ZE_MAX_MALLOC (16 * UCS_MBYTE)

_Thread_local int *mca_ze_stage_status;

static void mca_ze_stage_report(const char *cause)
{
    ucs_error("ze: cannot reduce operands in GPU memory, as %s", cause);
}

void mca_ze_stage_fail(const char *cause)
{
    mca_ze_stage_report(cause);
    abort();
}

/* Blocks may lie terabytes apart, and only those that are used need pages. */
static void *mca_ze_stage_alloc(size_t span)
{
    void *buffer;

    if (span <= MCA_ZE_MAX_MALLOC) {
        return malloc(span);
    }
    buffer = mmap(NULL, span, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return (buffer != MAP_FAILED) ? buffer : NULL;
}

static void mca_ze_stage_free(void *buffer, size_t span)
{
    if (span <= MCA_ZE_MAX_MALLOC) {
        free(buffer);
    } else if (buffer != NULL) {
        munmap(buffer, span);
    }
}

/* Open MPI's copy of a datatype ends the process by itself if it fails. */
void mca_ze_stage_elements(const opal_datatype_t *type, int count, void *dst,
                           const void *src)
{
    if (!mca_ze_is_predefined(type)) {
        mca_ze_ompi.ompi_datatype_sndrcv(src, count, type, dst, count, type);
        return;
    }
    mca_ze_stage_require(
            mca_ze_stage_bytes(dst, src, mca_ze_span(type, count)) >= 0,
            "a copy failed");
}

/* `buffers` has NULL for each operand that is in host memory. */
static void mca_ze_stage_part(const mca_ze_reduction_t *whole,
                              void *const *buffers, int first, int count)
{
    const opal_datatype_t *type = whole->type;
    unsigned last               = (whole->num_operands == 2) ? 1 : 2;
    mca_ze_reduction_t part     = *whole;
    void *original              = NULL;

    part.count = count;
    for (unsigned i = 0; i <= last; ++i) {
        original = UCS_PTR_BYTE_OFFSET(whole->operands[i],
                                       first * mca_ze_extent(type));
        if (buffers[i] == NULL) {
            part.operands[i] = original;
            continue;
        }

        part.operands[i] = UCS_PTR_BYTE_OFFSET(
                buffers[i], -mca_ze_lowest_offset(type, count));
        if ((i < 2) || mca_ze_has_padding(type)) {
            mca_ze_stage_elements(type, count, part.operands[i], original);
        }
    }

    whole->apply(&part);
    if (buffers[last] != NULL) {
        mca_ze_stage_elements(type, count, original, part.operands[last]);
    }
}

void mca_ze_stage(const mca_ze_reduction_t *reduction)
{
    void *buffers[MCA_ZE_MAX_OPERANDS] = {NULL};
    const opal_datatype_t *type        = reduction->type;
    bool has_room                      = true;
    ptrdiff_t step;

    if ((reduction->count <= 0) || (type->size == 0)) {
        return;
    }

    step = MCA_ZE_STAGE_SIZE / ucs_max(labs(mca_ze_extent(type)), 1);
    step = ucs_min(ucs_max(step, 1), reduction->count);
    for (unsigned i = 0; i < reduction->num_operands; ++i) {
        if (mca_ze_has_gpu_bytes(reduction->operands[i], reduction->count,
                                 type)) {
            buffers[i] = mca_ze_stage_alloc(mca_ze_span(type, step));
            has_room &= buffers[i] != NULL;
        }
    }
    if (!has_room) {
        mca_ze_stage_report("the host has no room for their datatype's extent");
        if (mca_ze_stage_status == NULL) {
            abort();
        }
        *mca_ze_stage_status = OPAL_ERR_OUT_OF_RESOURCE;
    }

    for (ptrdiff_t first = 0; has_room && (first < reduction->count);
         first += step) {
        mca_ze_stage_part(reduction, buffers, (int)first,
                          (int)ucs_min(step, reduction->count - first));
    }

    for (unsigned i = 0; i < reduction->num_operands; ++i) {
        mca_ze_stage_free(buffers[i], mca_ze_span(type, step));
    }
}
