#include "atomic.h"
#include "stage.h"

/* Holds one element of any predefined type. */
typedef struct {
    _Alignas(max_align_t) char bytes[32];
} mca_ze_element_t;

static ompi_osc_base_module_get_accumulate_fn_t mca_ze_ucx_accumulate;
static ompi_osc_base_module_fetch_and_op_fn_t mca_ze_ucx_fetch;
static ompi_osc_base_module_compare_and_swap_fn_t mca_ze_ucx_swap;
static ompi_osc_base_module_compare_and_swap_fn_t mca_ze_sm_swap;

/* Points *operand_p to `element` if it is on a GPU. Returns success. */
static int mca_ze_atomic_load(const void **operand_p,
                              const opal_datatype_t *type,
                              mca_ze_element_t *element)
{
    const void *operand = *operand_p;

    if (!(type->flags & OMPI_DATATYPE_FLAG_PREDEFINED) ||
        !mca_ze_needs_staging(operand)) {
        return 1;
    }

    *operand_p = element;
    return mca_ze_stage_bytes(element, operand, type->true_ub) == OPAL_SUCCESS;
}

/* osc/ucx is done with the origin when it returns. */
static int mca_ze_fetch_by_ucx(const void *origin, void *result,
                               opal_datatype_t *type, int target,
                               ptrdiff_t displacement, ompi_op_t *op,
                               void *window)
{
    mca_ze_element_t element;

    if (!mca_ze_atomic_load(&origin, type, &element)) {
        return OPAL_ERROR;
    }
    return mca_ze_ucx_fetch(origin, result, type, target, displacement, op,
                            window);
}

/* Unlike MPI_Win_flush(), an empty accumulation does so in any epoch. */
static int mca_ze_flush_ucx(opal_datatype_t *type, int target,
                            ptrdiff_t displacement, void *window)
{
    return mca_ze_ucx_accumulate(NULL, 0, type, NULL, 0, type, target,
                                 displacement, 0, type,
                                 mca_ze_ompi.ompi_mpi_op_no_op, window);
}

static int mca_ze_swap(ompi_osc_base_module_compare_and_swap_fn_t swap,
                       const void *origin, const void *compare, void *result,
                       opal_datatype_t *type, int target,
                       ptrdiff_t displacement, void *window)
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
    if ((status == OPAL_SUCCESS) && (swap == mca_ze_ucx_swap) &&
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
                              ptrdiff_t displacement, void *window)
{
    return mca_ze_swap(mca_ze_ucx_swap, origin, compare, result, type, target,
                       displacement, window);
}

static int mca_ze_swap_by_sm(const void *origin, const void *compare,
                             void *result, opal_datatype_t *type, int target,
                             ptrdiff_t displacement, void *window)
{
    return mca_ze_swap(mca_ze_sm_swap, origin, compare, result, type, target,
                       displacement, window);
}

/* A component that is not built into libmpi is left alone. */
#define MCA_ZE_REDIRECT_IF_FOUND(_name, _original, _function) \
    do { \
        (_original) = mca_ze_lookup(#_name); \
        if ((_original) != NULL) { \
            MCA_ZE_REDIRECT(_name, _function); \
        } \
    } while (0)

void mca_ze_atomic_redirect(void)
{
    mca_ze_ucx_accumulate = mca_ze_lookup("ompi_osc_ucx_get_accumulate");
    MCA_ZE_REDIRECT_IF_FOUND(ompi_osc_ucx_fetch_and_op, mca_ze_ucx_fetch,
                             mca_ze_fetch_by_ucx);
    MCA_ZE_REDIRECT_IF_FOUND(ompi_osc_ucx_compare_and_swap, mca_ze_ucx_swap,
                             mca_ze_swap_by_ucx);
    MCA_ZE_REDIRECT_IF_FOUND(ompi_osc_sm_compare_and_swap, mca_ze_sm_swap,
                             mca_ze_swap_by_sm);
}
