/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "accumulate.h"
#include "osc.h"
#include "polling.h"

#include <openmpi/accelerator/memory.h>
#include <openmpi/base/datatype.h>
#include <openmpi/base/redirect.h>
#include <openmpi/datatype/local.h>
#include <openmpi/datatype/one_sided.h>

#include <ucs/sys/compiler_def.h>

#include <limits.h>

typedef struct mca_ze_accumulation {
    const void *origin;
    int origin_count;
    opal_datatype_t *origin_type;
    int count;
    opal_datatype_t *type; /* of the target */

    /* What the rewriting has made, or NULL */
    void *host_origin;
    opal_datatype_t *derived;
    opal_datatype_t *padded;
    struct mca_ze_accumulation *outer;

    const uct_ze_device_t *outer_gpu; /* see one_sided.h */
} mca_ze_accumulation_t;

/* The thread's accumulation of padded pairs. Progress may start another. */
static _Thread_local mca_ze_accumulation_t *mca_ze_current;

static opal_datatype_t *mca_ze_basic_type(opal_datatype_t *type)
{
    if (mca_ze_is_predefined(type)) {
        return type;
    }
    return mca_ze_ompi.ompi_datatype_get_single_predefined_type_from_args(type);
}

/* Of all floating types, osc/ucx knows only C's. */
int mca_ze_accumulate_is_taken_for_integer(const opal_datatype_t *type,
                                           const ompi_op_t *op)
{
    return (op == mca_ze_ompi.ompi_mpi_op_sum) && mca_ze_is_predefined(type) &&
           (type->flags & OMPI_DATATYPE_FLAG_DATA_FLOAT) &&
           (type != mca_ze_ompi.ompi_mpi_float) &&
           (type != mca_ze_ompi.ompi_mpi_double);
}

/* Makes the origin an array of a predefined type, and one element the CPU's. */
static int mca_ze_rewrite_origin(mca_ze_accumulation_t *call, ompi_op_t *op)
{
    opal_datatype_t *type  = call->origin_type;
    opal_datatype_t *basic = mca_ze_basic_type(type);
    const void *origin     = call->origin;
    int origin_count       = call->origin_count;
    size_t count;

    /* A replacement is a put, which takes any datatype. */
    if ((basic == NULL) || (type->size == 0) ||
        ((basic != type) && (op == mca_ze_ompi.ompi_mpi_op_replace))) {
        return OPAL_SUCCESS;
    }

    count = origin_count * (type->size / basic->size);
    if (count == 0) {
        return OPAL_SUCCESS;
    }
    if (count > INT_MAX) {
        return OPAL_ERR_BAD_PARAM;
    }

    call->origin       = UCS_PTR_BYTE_OFFSET(origin, type->true_lb);
    call->origin_count = (int)count;
    call->origin_type  = basic;
    if (((basic == type) || (mca_ze_is_dense(type, origin_count) &&
                             mca_ze_is_dense(basic, count))) &&
        ((count > 1) || !mca_ze_needs_staging(call->origin))) {
        return OPAL_SUCCESS;
    }

    call->origin = call->host_origin = malloc(mca_ze_span(basic, count));
    if (call->host_origin == NULL) {
        return OPAL_ERR_OUT_OF_RESOURCE;
    }
    return mca_ze_local_copy(origin, origin_count, type, call->host_origin,
                             (int)count, basic);
}

static int mca_ze_derive(int count, opal_datatype_t *element,
                         opal_datatype_t **type_p)
{
    int status = mca_ze_ompi.PMPI_Type_contiguous(count, element, type_p);

    if (status != OPAL_SUCCESS) {
        return status;
    }
    return mca_ze_ompi.PMPI_Type_commit(type_p);
}

/*
 * For a derived type osc/ucx uses no atomics of UCX, and asks for the basic
 * type by whose true extent it sizes its buffer.
 */
static int mca_ze_rewrite_target(mca_ze_accumulation_t *call, ompi_op_t *op)
{
    opal_datatype_t *basic = mca_ze_basic_type(call->type);
    int has_padding        = (basic != NULL) && (basic->true_ub < basic->ub);
    int status;

    if (!has_padding &&
        ((call->count != 1) ||
         !mca_ze_accumulate_is_taken_for_integer(call->type, op))) {
        return OPAL_SUCCESS;
    }

    status      = mca_ze_derive(call->count, call->type, &call->derived);
    call->count = 1;
    call->type  = call->derived;
    if ((status != OPAL_SUCCESS) || !has_padding) {
        return status;
    }

    status = mca_ze_derive(1, basic, &call->padded);
    if (call->padded != NULL) {
        call->padded->true_ub = call->padded->ub;
        call->outer           = mca_ze_current;
        mca_ze_current        = call;
    }
    return status;
}

static int mca_ze_find_basic_type(opal_datatype_t *type,
                                  opal_datatype_t **basic_p, uint32_t *count_p)
{
    int status = mca_ze_ompi.ompi_osc_base_get_primitive_type_info(
            type, basic_p, count_p);

    if ((mca_ze_current != NULL) && (type == mca_ze_current->derived)) {
        *basic_p = mca_ze_current->padded;
    }
    return status;
}

static int mca_ze_begin(mca_ze_accumulation_t *call, int target, ompi_op_t *op,
                        const ompi_win_t *window)
{
    const uct_ze_device_t *gpu = NULL;
    int status;

    mca_ze_polling_pause(window, target);

    /* An origin on a GPU is our only sign that the target is on one too. */
    if ((op != mca_ze_ompi.ompi_mpi_op_no_op) &&
        !mca_ze_is_dense(call->type, call->count)) {
        gpu = mca_ze_owner(
                UCS_PTR_BYTE_OFFSET(call->origin, call->origin_type->true_lb),
                1);
    }
    call->outer_gpu = mca_ze_one_sided_accumulate(gpu);
    if (op == mca_ze_ompi.ompi_mpi_op_no_op) {
        return OPAL_SUCCESS;
    }

    status = mca_ze_rewrite_origin(call, op);
    if ((status != OPAL_SUCCESS) || (op == mca_ze_ompi.ompi_mpi_op_replace)) {
        return status;
    }
    return mca_ze_rewrite_target(call, op);
}

/* osc/ucx is done with the origin when it returns, even with a request. */
static int mca_ze_end(mca_ze_accumulation_t *call, int status)
{
    mca_ze_one_sided_accumulate(call->outer_gpu);
    if (call->padded != NULL) {
        mca_ze_current = call->outer;
        mca_ze_type_release(call->padded);
    }
    mca_ze_type_release(call->derived);
    free(call->host_origin);
    return status;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): lists of arguments */
#define MCA_ZE_ORIGIN \
    const void *origin, int origin_count, opal_datatype_t *origin_type
#define MCA_ZE_RESULT \
    void *result, int result_count, opal_datatype_t *result_type
#define MCA_ZE_TARGET \
    int target, ptrdiff_t displacement, int count, opal_datatype_t *type, \
            ompi_op_t *op, ompi_win_t *window
#define MCA_ZE_NEW_TARGET \
    target, displacement, call.count, call.type, op, window

/* A function's body. The arguments are those that follow the origin. */
#define MCA_ZE_ACCUMULATE(_slot, ...) \
    mca_ze_accumulation_t call = {.origin       = origin, \
                                  .origin_count = origin_count, \
                                  .origin_type  = origin_type, \
                                  .count        = count, \
                                  .type         = type}; \
    int status                 = mca_ze_begin(&call, target, op, window); \
\
    if (status == OPAL_SUCCESS) { \
        status = mca_ze_osc_ucx()->_slot(call.origin, call.origin_count, \
                                         call.origin_type, __VA_ARGS__); \
    } \
    return mca_ze_end(&call, status)
/* NOLINTEND(bugprone-macro-parentheses) */

static int mca_ze_accumulate(MCA_ZE_ORIGIN, MCA_ZE_TARGET)
{
    MCA_ZE_ACCUMULATE(osc_accumulate, MCA_ZE_NEW_TARGET);
}

static int mca_ze_raccumulate(MCA_ZE_ORIGIN, MCA_ZE_TARGET, void **request_p)
{
    MCA_ZE_ACCUMULATE(osc_raccumulate, MCA_ZE_NEW_TARGET, request_p);
}

static int mca_ze_get_accumulate(MCA_ZE_ORIGIN, MCA_ZE_RESULT, MCA_ZE_TARGET)
{
    MCA_ZE_ACCUMULATE(osc_get_accumulate, result, result_count, result_type,
                      MCA_ZE_NEW_TARGET);
}

static int mca_ze_rget_accumulate(MCA_ZE_ORIGIN, MCA_ZE_RESULT, MCA_ZE_TARGET,
                                  void **request_p)
{
    MCA_ZE_ACCUMULATE(osc_rget_accumulate, result, result_count, result_type,
                      MCA_ZE_NEW_TARGET, request_p);
}

void mca_ze_accumulate_redirect(void)
{
    MCA_ZE_REDIRECT(ompi_osc_base_get_primitive_type_info,
                    mca_ze_find_basic_type);
}

/* This also replaces the non-blocking variants, which have the same faults. */
void mca_ze_accumulate_mend(ompi_osc_base_module_t *module)
{
    module->osc_accumulate      = mca_ze_accumulate;
    module->osc_raccumulate     = mca_ze_raccumulate;
    module->osc_get_accumulate  = mca_ze_get_accumulate;
    module->osc_rget_accumulate = mca_ze_rget_accumulate;
}
