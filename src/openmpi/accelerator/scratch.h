/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Device memory for packed messages and for operands. It comes from a few
 * allocations that stay until Open MPI ends, as each costs peers a mapping, and
 * a free may wait for the application's kernels. Any thread may get and put.
 */

#ifndef MCA_ZE_SCRATCH_H
#define MCA_ZE_SCRATCH_H

#include "plugin.h"

/* The most that we take of one GPU */
#define MCA_ZE_SCRATCH_MAX (256UL << 20)

#define MCA_ZE_SCRATCH_ALIGNMENT 256UL

/* Returns NULL if there is no room. */
void *mca_ze_scratch_get(const uct_ze_device_t *device, size_t size);

/* Takes NULL too. */
void mca_ze_scratch_put(void *address);

void mca_ze_scratch_cleanup(void);

#endif
