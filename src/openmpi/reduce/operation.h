/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* MPI's operations and types, as the reduction kernel knows them. */

#ifndef MCA_ZE_OPERATION_H
#define MCA_ZE_OPERATION_H

#include <openmpi/base/abi.h>
#include <uct/ze/engine/kernel/ze_job.h>

/* Runs as Open MPI starts. Afterwards any thread may describe. */
void mca_ze_operations_bind(void);

/* Fills in what to compute. Returns false if the kernel cannot. */
bool mca_ze_operation_describe(const ompi_op_t *op, const opal_datatype_t *type,
                               uct_ze_job_operands_t *operands);

#endif
