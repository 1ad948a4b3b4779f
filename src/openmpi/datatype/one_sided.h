/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Keeps the blocks of a put, get or accumulation together, so that ze_ipc can
 * give a thousand of them to the GPU at once. osc/ucx posts each by itself. The
 * redirected calls may come from any thread.
 */

#ifndef MCA_ZE_ONE_SIDED_H
#define MCA_ZE_ONE_SIDED_H

#include <openmpi/accelerator/plugin.h>

void mca_ze_one_sided_redirect(void);

/*
 * Names the GPU that holds the origin of this thread's accumulation, or NULL at
 * its end. Returns what was named before.
 */
const uct_ze_device_t *mca_ze_one_sided_accumulate(const uct_ze_device_t *gpu);

#endif
