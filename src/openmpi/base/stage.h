/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Runs a reduction that is written for the CPU on operands in GPU memory, by
 * way of host buffers. Any thread may call these functions.
 */

#ifndef MCA_ZE_STAGE_H
#define MCA_ZE_STAGE_H

#include "datatype.h"

#define MCA_ZE_MAX_OPERANDS 3

typedef struct mca_ze_reduction mca_ze_reduction_t;

/* Of two operands the last is read and written, and of three only written. */
struct mca_ze_reduction {
    void *operands[MCA_ZE_MAX_OPERANDS];
    int count;
    opal_datatype_t *type;
    /* Gets a reduction of some elements, with all operands in host memory. */
    void (*apply)(mca_ze_reduction_t *part);
    const void *arg;
    unsigned num_operands;
};

/* Returns a status of Open MPI. */
static inline int mca_ze_stage_bytes(void *dst, const void *src, size_t length)
{
    return mca_ze_ompi.opal_accelerator->mem_copy(
            MCA_ACCELERATOR_NO_DEVICE_ID, MCA_ACCELERATOR_NO_DEVICE_ID, dst,
            src, length, MCA_ACCELERATOR_TRANSFER_UNSPEC);
}

/* Whether mca_ze_stage_elements() copies more than the elements' own bytes */
static inline bool mca_ze_has_padding(const opal_datatype_t *type)
{
    return mca_ze_is_predefined(type) &&
           ((ptrdiff_t)type->size != mca_ze_extent(type));
}

/*
 * A reduction cannot return an error, and going on would leave a wrong result.
 * So in the following, a failure ends the process.
 */
_Noreturn void mca_ze_stage_fail(const char *cause);

static inline void mca_ze_stage_require(int condition, const char *cause)
{
    if (!condition) {
        mca_ze_stage_fail(cause);
    }
}

/* Leaves out a user's gaps, which may hold other data, but not a pair's. */
void mca_ze_stage_elements(const opal_datatype_t *type, int count, void *dst,
                           const void *src);

/* Where this thread can return a lack of room, or NULL */
extern _Thread_local int *mca_ze_stage_status;

void mca_ze_stage(const mca_ze_reduction_t *reduction);

#endif
