/*
 * Lets MPI_Fetch_and_op() and MPI_Compare_and_swap() take operands in GPU
 * memory. Open MPI's one-sided components read those with the CPU, and ask no
 * framework. Any thread may make the redirected calls.
 */

#ifndef MCA_ZE_ATOMIC_H
#define MCA_ZE_ATOMIC_H

void mca_ze_atomic_redirect(void);

#endif
