/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Runs the source of the pack kernel and of the reduction kernel on the CPU. */

#ifndef SIM_HOST_JOB_H
#define SIM_HOST_JOB_H

#include "backend.h"

/*
 * Returns the bytes that the launch wrote, or -1 after a fault. The caller
 * holds the memory lock.
 */
long sim_host_run_job(const sim_device_t *device, const sim_command_t *launch);

#endif
