/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Copies from one datatype to another within a rank, as a collective does with
 * the rank's own share. Open MPI would wait for each block, or go through the
 * host. The redirected calls may come from any thread.
 */

#ifndef MCA_ZE_LOCAL_H
#define MCA_ZE_LOCAL_H

#include <openmpi/base/abi.h>

void mca_ze_local_redirect(void);

/* What takes the place of ompi_datatype_sndrcv() */
__typeof__(ompi_datatype_sndrcv) mca_ze_local_copy;

#endif
