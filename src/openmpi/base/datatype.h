/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Where the bytes of a datatype lie. Any thread may call these functions. */

#ifndef MCA_ZE_DATATYPE_H
#define MCA_ZE_DATATYPE_H

#include "bind.h"

#include <stdlib.h>

/*
 * A GPU's smallest page. Device and virtual memory take whole ones, and the CPU
 * can read what managed memory lies within one.
 */
#define MCA_ZE_GPU_PAGE (64UL << 10)

static inline int mca_ze_needs_staging(const void *address)
{
    uint64_t flags;
    int device;

    return mca_ze_ompi.opal_accelerator->check_addr(address, &device, &flags) >
           0;
}

static inline int mca_ze_is_predefined(const opal_datatype_t *type)
{
    return (type->flags & OMPI_DATATYPE_FLAG_PREDEFINED) != 0;
}

/* Whether some elements are one run of bytes, from the true lower bound on */
static inline int mca_ze_is_dense(const opal_datatype_t *type, size_t count)
{
    return (type->flags & OPAL_DATATYPE_FLAG_CONTIGUOUS) &&
           ((count == 1) || (type->flags & OPAL_DATATYPE_FLAG_NO_GAPS));
}

static inline ptrdiff_t mca_ze_extent(const opal_datatype_t *type)
{
    return type->ub - type->lb;
}

/* From the lowest byte of one or more elements to the highest */
static inline size_t mca_ze_span(const opal_datatype_t *type, size_t count)
{
    return type->true_ub - type->true_lb +
           ((count - 1) * labs(mca_ze_extent(type)));
}

static inline ptrdiff_t mca_ze_lowest_offset(const opal_datatype_t *type,
                                             size_t count)
{
    if (mca_ze_extent(type) >= 0) {
        return type->true_lb;
    }
    return type->true_lb + ((ptrdiff_t)(count - 1) * mca_ze_extent(type));
}

/* Frees a type unless it is predefined or NULL. */
void mca_ze_type_release(opal_datatype_t *type);

/*
 * Whether any block is in GPU memory. It may also say so for GPU memory in a
 * gap, which costs only time.
 */
int mca_ze_has_gpu_bytes(const void *buffer, size_t count,
                         const opal_datatype_t *type);

#endif
