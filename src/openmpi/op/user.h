/*
 * Gives the functions of MPI_Op_create() their operands in host memory. The op
 * framework does not see those functions, so each is wrapped as its operation
 * is created, on any thread.
 */

#ifndef MCA_ZE_USER_H
#define MCA_ZE_USER_H

void mca_ze_user_redirect(void);

#endif
