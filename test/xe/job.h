/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Plays a launch of the plugin's pack kernel or reduction kernel, by running
 * its source on the CPU. Called on the thread of a stream.
 */

#ifndef XE_JOB_H
#define XE_JOB_H

#include "command.h"

/* Does one of several shares of the job at an address. */
xe_step_t xe_job_play(xe_vm_t *vm, uint64_t address, unsigned share,
                      unsigned num_shares);

#endif
