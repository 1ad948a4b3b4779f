/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "atomic.h"
#include "accumulate.h"
#include "osc.h"
#include "polling.h"

#include <openmpi/base/stage.h>

/* Holds one element of any predefined type. */
typedef struct {
    _Alignas(max_align_t) char bytes[32];
} mca_ze_element_t;

typedef __typeof__((ompi_osc_base_module_t){0}
                           .osc_compare_and_swap) mca_ze_swap_t;

static mca_ze_swap_t mca_ze_sm_swap;

/* Points *operand_p to `element` if it is on a GPU. Returns success. */
static int mca_ze_atomic_load(const void **operand_p,
                              const opal_datatype_t *type,
                              mca_ze_element_t *element)
{
    const void *operand = *operand_p;

    if (!mca_ze_is_predefined(type) || !mca_ze_needs_staging(operand)) {
        return 1;
    }

    *operand_p = element;
    return mca_ze_stage_bytes(element, operand, type->true_ub) == OPAL_SUCCESS;
}

/* osc/ucx is done with the origin when it returns. */
static int mca_ze_fetch_by_ucx(const void *origin, void *result,
                               opal_datatype_t *type, int target,
                               ptrdiff_t displacement, ompi_op_t *op,
                               ompi_win_t *window)
{
    mca_ze_element_t element;

    if (mca_ze_accumulate_is_taken_for_integer(type, op)) {
        return window->w_osc_module->osc_get_accumulate(
                origin, 1, type, result, 1, type, target, displacement, 1, type,
                op, window);
    }

    mca_ze_polling_pause(window, target);
    if (!mca_ze_atomic_load(&origin, type, &element)) {
        return OPAL_ERROR;
    }
    return mca_ze_osc_ucx()->osc_fetch_and_op(origin, result, type, target,
                                              displacement, op, window);
}

/* Unlike MPI_Win_flush(), an empty accumulation does so in any epoch. */
static int mca_ze_flush_ucx(opal_datatype_t *type, int target,
                            ptrdiff_t displacement, ompi_win_t *window)
{
    return mca_ze_osc_ucx()->osc_get_accumulate(
            NULL, 0, type, NULL, 0, type, target, displacement, 0, type,
            mca_ze_ompi.ompi_mpi_op_no_op, window);
}

static int mca_ze_swap(mca_ze_swap_t swap, const void *origin,
                       const void *compare, void *result, opal_datatype_t *type,
                       int target, ptrdiff_t displacement, ompi_win_t *window)
{
    const void *operands[] = {origin, compare, result};
    mca_ze_element_t elements[3];
    int status;

    for (unsigned i = 0; i < 3; ++i) {
        if (!mca_ze_atomic_load(&operands[i], type, &elements[i])) {
            return OPAL_ERROR;
        }
    }

    status = swap(operands[0], operands[1], (void *)operands[2], type, target,
                  displacement, window);

    /* osc/ucx may still have to read our origin, or to write our result. */
    if ((status == OPAL_SUCCESS) && (swap != mca_ze_sm_swap) &&
        ((operands[0] != origin) || (operands[2] != result))) {
        status = mca_ze_flush_ucx(type, target, displacement, window);
    }
    if ((status == OPAL_SUCCESS) && (operands[2] != result)) {
        status = mca_ze_stage_bytes(result, operands[2], type->size);
    }
    return status;
}

static int mca_ze_swap_by_ucx(const void *origin, const void *compare,
                              void *result, opal_datatype_t *type, int target,
                              ptrdiff_t displacement, ompi_win_t *window)
{
    mca_ze_polling_pause(window, target);
    return mca_ze_swap(mca_ze_osc_ucx()->osc_compare_and_swap, origin, compare,
                       result, type, target, displacement, window);
}

static int mca_ze_swap_by_sm(const void *origin, const void *compare,
                             void *result, opal_datatype_t *type, int target,
                             ptrdiff_t displacement, ompi_win_t *window)
{
    return mca_ze_swap(mca_ze_sm_swap, origin, compare, result, type, target,
                       displacement, window);
}

void mca_ze_atomic_init(void)
{
    mca_ze_sm_swap = mca_ze_lookup("ompi_osc_sm_compare_and_swap");
}

void mca_ze_atomic_mend(ompi_osc_base_module_t *module)
{
    if (module->osc_compare_and_swap == mca_ze_sm_swap) {
        module->osc_compare_and_swap = mca_ze_swap_by_sm;
    } else if (mca_ze_is_osc_ucx(module)) {
        module->osc_compare_and_swap = mca_ze_swap_by_ucx;
        module->osc_fetch_and_op     = mca_ze_fetch_by_ucx;
    }
}
