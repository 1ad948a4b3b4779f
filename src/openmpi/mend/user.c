/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Gives the functions of MPI_Op_create() their operands in host memory. The op
 * framework does not see those functions, so each is wrapped as its operation
 * is created, on any thread.
 */

#include "parts.h"

#include <openmpi/base/repeat.h>
#include <openmpi/base/stage.h>

#include <ucs/debug/log_def.h>

#include <stdatomic.h>

typedef struct {
    const ompi_op_t *_Atomic op; /* NULL while the wrapper is free */
    ompi_op_java_handler_fn_t *function;
} mca_ze_wrapper_t;

/* One call of a user's function */
typedef struct {
    ompi_op_java_handler_fn_t *function;
    void *handle_p; /* to the datatype's handle, in the function's language */
} mca_ze_call_t;

#define MCA_ZE_NUM_WRAPPERS 256

static mca_ze_wrapper_t mca_ze_wrappers[MCA_ZE_NUM_WRAPPERS];

static void mca_ze_user_apply(mca_ze_reduction_t *part)
{
    const mca_ze_call_t *call = part->arg;

    call->function(part->operands[0], part->operands[1], &part->count,
                   call->handle_p, 0, NULL, NULL);
}

/* Returns whether there was anything to stage. */
static int mca_ze_user_stage(const mca_ze_wrapper_t *wrapper, const void *in,
                             void *inout, int count, void *handle_p)
{
    mca_ze_call_t call = {wrapper->function, handle_p};
    opal_datatype_t *type;

    if (wrapper->op->o_flags & OMPI_OP_FLAGS_FORTRAN_FUNC) {
        type = mca_ze_ompi.PMPI_Type_f2c(*(int *)handle_p);
    } else {
        type = *(opal_datatype_t **)handle_p;
    }
    if (!mca_ze_has_gpu_bytes(in, count, type) &&
        !mca_ze_has_gpu_bytes(inout, count, type)) {
        return 0;
    }

    mca_ze_stage(&(mca_ze_reduction_t){.operands     = {(void *)in, inout},
                                       .num_operands = 2,
                                       .count        = count,
                                       .type         = type,
                                       .apply        = mca_ze_user_apply,
                                       .arg          = &call});
    return 1;
}

/* The last three arguments are Java's, whose buffers are on the host. */
#define MCA_ZE_DEFINE_WRAPPER(_index) \
    static void mca_ze_wrapper_##_index(const void *in, void *inout, \
                                        int *count_p, void *handle_p, \
                                        int base, void *java, void *object) \
    { \
        if (!mca_ze_user_stage(&mca_ze_wrappers[_index], in, inout, *count_p, \
                               handle_p)) { \
            mca_ze_wrappers[_index].function(in, inout, count_p, handle_p, \
                                             base, java, object); \
        } \
    }

#define MCA_ZE_WRAPPER_ROW(_index) mca_ze_wrapper_##_index,

MCA_ZE_REPEAT_256(MCA_ZE_DEFINE_WRAPPER)

static ompi_op_java_handler_fn_t *const
        mca_ze_wrapper_functions[MCA_ZE_NUM_WRAPPERS] = {
                MCA_ZE_REPEAT_256(MCA_ZE_WRAPPER_ROW)};

static void mca_ze_user_free_wrapper(opal_object_t *op)
{
    for (unsigned i = 0; i < MCA_ZE_NUM_WRAPPERS; ++i) {
        if (mca_ze_wrappers[i].op == (ompi_op_t *)op) {
            mca_ze_wrappers[i].op = NULL;
        }
    }
}

/* A wrapped operation gets this subclass, by which we learn of its end. */
static opal_class_t mca_ze_user_class = {.cls_name = "mca_ze_user_op_t",
                                         .cls_destruct =
                                                 mca_ze_user_free_wrapper,
                                         .cls_sizeof = sizeof(ompi_op_t)};

static ompi_op_t *mca_ze_user_create(bool is_commutative,
                                     ompi_op_java_handler_fn_t *function)
{
    ompi_op_t *op = mca_ze_ompi.ompi_op_create_user(is_commutative, function);
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;

    for (unsigned i = 0; (op != NULL) && (i < MCA_ZE_NUM_WRAPPERS); ++i) {
        const ompi_op_t *none = NULL;

        if (atomic_compare_exchange_strong(&mca_ze_wrappers[i].op, &none, op)) {
            mca_ze_wrappers[i].function       = function;
            op->o_func.java_data.intercept_fn = mca_ze_wrapper_functions[i];
            op->super.obj_class               = &mca_ze_user_class;
            return op;
        }
    }

    if ((op != NULL) && !atomic_flag_test_and_set(&has_warned)) {
        ucs_warn("ze: %d user operations exist, so further ones take only host "
                 "memory. Free those that you no longer need with "
                 "MPI_Op_free.",
                 MCA_ZE_NUM_WRAPPERS);
    }
    return op;
}

static int (*mca_ze_open_mpis_reduce_local)(const void *, void *, int, void *,
                                            void *, void *);

/* A collective fails earlier, as it allocates for such a datatype itself. */
static int mca_ze_user_reduce_local(const void *in, void *inout, int count,
                                    void *type, void *op, void *module)
{
    int *outer = mca_ze_stage_status, status = OPAL_SUCCESS, result;

    mca_ze_stage_status = &status;
    result = mca_ze_open_mpis_reduce_local(in, inout, count, type, op, module);
    mca_ze_stage_status = outer;
    return (status != OPAL_SUCCESS) ? status : result;
}

void mca_ze_user_redirect(void)
{
    MCA_ZE_REDIRECT_IF_FOUND(mca_coll_base_reduce_local,
                             mca_ze_open_mpis_reduce_local,
                             mca_ze_user_reduce_local);
    mca_ze_user_class.cls_parent = mca_ze_ompi.ompi_op_t_class;
    mca_ze_ompi.opal_class_initialize(&mca_ze_user_class);
    MCA_ZE_REDIRECT(ompi_op_create_user, mca_ze_user_create);
}
