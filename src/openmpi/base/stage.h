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

/* A reduction cannot return an error, so a failure ends the process. */
void mca_ze_stage(const mca_ze_reduction_t *reduction);

#endif
