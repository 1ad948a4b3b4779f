/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Mends what Open MPI gets wrong on UCX, or on GPU memory. A mend is right
 * whether or not the components end up in use, so none is ever undone.
 */

#ifndef MCA_ZE_MEND_H
#define MCA_ZE_MEND_H

/* Runs as Open MPI starts. A failure is an objection; see bind.h. */
void mca_ze_mend(void);

#endif
