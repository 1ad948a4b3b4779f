/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Compares abi.h with the Open MPI that is running, as it starts. */

#ifndef MCA_ZE_LAYOUTS_H
#define MCA_ZE_LAYOUTS_H

/* A difference is an objection; see bind.h. */
void mca_ze_layouts_check(void);

#endif
