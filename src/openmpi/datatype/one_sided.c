/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "one_sided.h"
#include "blocks.h"
#include "pack.h"

#include <openmpi/accelerator/memory.h>
#include <openmpi/accelerator/scratch.h>
#include <openmpi/base/redirect.h>

/*
 * An accumulation gets the target's elements into memory from malloc(), to
 * which each block is a submission. So a buffer on the GPU stands in for that,
 * until the flush that follows.
 */
typedef struct {
    void *scratch;
    void *host; /* NULL for a put */
    size_t length;
} mca_ze_detour_t;

static _Thread_local struct {
    bool posts_blocks;
    const uct_ze_device_t *accumulates_on;
    mca_ze_detour_t detour;
} mca_ze_thread;

const uct_ze_device_t *mca_ze_one_sided_accumulate(const uct_ze_device_t *gpu)
{
    const uct_ze_device_t *before = mca_ze_thread.accumulates_on;

    /* Only an error leaves a detour, and a block may yet land in its buffer. */
    mca_ze_thread.detour.scratch = NULL;
    mca_ze_thread.accumulates_on = gpu;
    return before;
}

/* The result has no scratch if the origin is to serve itself. */
static mca_ze_detour_t mca_ze_detour_make(bool is_get,
                                          const mca_ze_typed_t *origin)
{
    const uct_ze_device_t *device = mca_ze_thread.accumulates_on;
    mca_ze_detour_t detour        = {.host   = is_get ? origin->buffer : NULL,
                                     .length = mca_ze_typed_size(origin)};

    if ((device == NULL) || (mca_ze_thread.detour.scratch != NULL) ||
        !mca_ze_is_predefined(origin->type) ||
        !mca_ze_is_dense(origin->type, origin->count) ||
        mca_ze_is_on_gpu(origin->buffer)) {
        return detour;
    }

    detour.scratch = mca_ze_scratch_get(device, detour.length);
    if ((detour.scratch != NULL) && !is_get) {
        mca_ze_blocks_require(
                mca_ze_copy(detour.scratch, origin->buffer, detour.length));
    }
    return detour;
}

static int mca_ze_flush(void *context, int scope, int target)
{
    mca_ze_detour_t detour = mca_ze_thread.detour;
    int result;

    /* A flush makes progress, in which another may come. */
    mca_ze_thread.detour.scratch = NULL;
    result = mca_ze_ompi.opal_common_ucx_ctx_flush(context, scope, target);
    if ((detour.scratch == NULL) || (result != OPAL_SUCCESS)) {
        return result;
    }

    if (detour.host != NULL) {
        mca_ze_blocks_require(
                mca_ze_copy(detour.host, detour.scratch, detour.length));
    }
    mca_ze_scratch_put(detour.scratch);
    return OPAL_SUCCESS;
}

/*
 * After each thousand operations, osc/ucx starts a flush. From then on it makes
 * progress after every operation, which hands each block to the GPU alone. It
 * does not if that flush has ended.
 */
static int mca_ze_flush_worker(void *worker, int target, int kind, int scope,
                               void **request_p)
{
    if (mca_ze_thread.posts_blocks &&
        (kind == OPAL_COMMON_UCX_FLUSH_NB_PREFERRED)) {
        kind      = OPAL_COMMON_UCX_FLUSH_B;
        request_p = NULL;
    }
    return mca_ze_ompi.opal_common_ucx_winfo_flush(worker, target, kind, scope,
                                                   request_p);
}

static int mca_ze_transfer(bool is_get, mca_ze_typed_t origin, int target,
                           ptrdiff_t displacement, int count,
                           opal_datatype_t *type, ompi_win_t *window)
{
    __typeof__(ompi_osc_ucx_get) *transfer =
            is_get ? mca_ze_ompi.ompi_osc_ucx_get :
                     mca_ze_ompi.ompi_osc_ucx_put;
    bool was_posting       = mca_ze_thread.posts_blocks;
    bool has_gaps          = !mca_ze_is_dense(type, count);
    mca_ze_detour_t detour = {0};
    int result;

    if ((mca_ze_plugin != NULL) && (mca_ze_typed_size(&origin) > 0) &&
        (has_gaps || !mca_ze_is_dense(origin.type, origin.count))) {
        if (has_gaps) {
            detour = mca_ze_detour_make(is_get, &origin);
        }
        if (detour.scratch != NULL) {
            origin.buffer = detour.scratch;
        }
        mca_ze_thread.posts_blocks =
                mca_ze_is_on_gpu(mca_ze_typed_start(&origin));
    }

    result = transfer(origin.buffer, (int)origin.count, origin.type, target,
                      displacement, count, type, window);
    mca_ze_thread.posts_blocks = was_posting;

    /* Only now, as a dynamic window flushes before it posts the blocks. */
    if (detour.scratch != NULL) {
        mca_ze_thread.detour = detour;
    }
    return result;
}

static int mca_ze_put(void *origin, int origin_count,
                      const opal_datatype_t *origin_type, int target,
                      ptrdiff_t displacement, int count, opal_datatype_t *type,
                      ompi_win_t *window)
{
    return mca_ze_transfer(false,
                           (mca_ze_typed_t){origin, origin_count, origin_type},
                           target, displacement, count, type, window);
}

static int mca_ze_get(void *origin, int origin_count,
                      const opal_datatype_t *origin_type, int target,
                      ptrdiff_t displacement, int count, opal_datatype_t *type,
                      ompi_win_t *window)
{
    return mca_ze_transfer(true,
                           (mca_ze_typed_t){origin, origin_count, origin_type},
                           target, displacement, count, type, window);
}

void mca_ze_one_sided_redirect(void)
{
    ompi_osc_base_module_t *table = mca_ze_ompi.ompi_osc_ucx_module_template;

    MCA_ZE_REDIRECT_WITH_TABLE(ompi_osc_ucx_put, mca_ze_put, table,
                               sizeof(*table));
    MCA_ZE_REDIRECT_WITH_TABLE(ompi_osc_ucx_get, mca_ze_get, table,
                               sizeof(*table));
    MCA_ZE_REDIRECT(opal_common_ucx_ctx_flush, mca_ze_flush);
    MCA_ZE_REDIRECT(opal_common_ucx_winfo_flush, mca_ze_flush_worker);
}
