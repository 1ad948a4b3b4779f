/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Passes the sends and receives of pml/ucx through message.h. The redirected
 * calls may come from any thread.
 */

#ifndef MCA_ZE_PML_H
#define MCA_ZE_PML_H

#include <openmpi/base/abi_ucx.h>

void mca_ze_pml_redirect(void);

/* Two of the functions that take the place of pml/ucx's */
__typeof__(mca_pml_ucx_isend) mca_ze_isend;
__typeof__(mca_pml_ucx_irecv) mca_ze_irecv;

#endif
