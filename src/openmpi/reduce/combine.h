/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Combines arrays in device memory: with the reduction kernel, or else with the
 * same code on the CPU. Any thread may call this. Other ranks wait for the
 * result, so a failure ends the process.
 */

#ifndef MCA_ZE_COMBINE_H
#define MCA_ZE_COMBINE_H

#include <openmpi/accelerator/plugin.h>
#include <openmpi/base/abi.h>

/* The first operand lies at `src`. The result overlaps none. */
void mca_ze_combine(const uct_ze_device_t *device,
                    const uct_ze_job_operands_t *operands, void *dst,
                    const void *src, size_t count, const opal_datatype_t *type);

#endif
