/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Lets MPI_Fetch_and_op() and MPI_Compare_and_swap() take operands in GPU
 * memory. Open MPI's one-sided components read those with the CPU, and ask no
 * framework. Any thread may make the mended calls.
 */

#ifndef MCA_ZE_ATOMIC_H
#define MCA_ZE_ATOMIC_H

#include <openmpi/base/abi.h>

void mca_ze_atomic_init(void);

/* Takes the table of a new window of any component. */
void mca_ze_atomic_mend(ompi_osc_base_module_t *module);

#endif
