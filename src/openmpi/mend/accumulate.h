/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Rewrites each accumulation into a form that osc/ucx gets right. Left alone it
 * ignores the origin's true lower bound, reads a single element with the CPU,
 * allocates too little for pairs, and adds some real numbers as integers. Any
 * thread may make the mended calls.
 */

#ifndef MCA_ZE_ACCUMULATE_H
#define MCA_ZE_ACCUMULATE_H

#include <openmpi/base/abi.h>

void mca_ze_accumulate_redirect(void);

/* Takes the table of a new window of osc/ucx. */
void mca_ze_accumulate_mend(ompi_osc_base_module_t *module);

/* Whether osc/ucx would give one such element to UCX's atomic addition */
int mca_ze_accumulate_is_taken_for_integer(const opal_datatype_t *type,
                                           const ompi_op_t *op);

#endif
