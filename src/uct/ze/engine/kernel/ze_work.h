/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The pack kernel and the reduction kernel, each of which does one job in a
 * launch. To a command queue a job is a table of one row: its first member.
 */

#ifndef UCT_ZE_WORK_H
#define UCT_ZE_WORK_H

#include "ze_kernel.h"

#define UCT_ZE_WORK_BUFFERS 3

/* The rows that a launch's table must have room for */
#define UCT_ZE_WORK_ROWS ((sizeof(uct_ze_job_t) / sizeof(uct_ze_segment_t)) + 1)

/*
 * A job, and all that it may touch. That must be the GPU's own memory, or Level
 * Zero host memory. Otherwise the launch fails as unsupported.
 */
typedef struct {
    uct_ze_job_t job;
    struct {
        uintptr_t address;
        size_t length;
    } buffers[UCT_ZE_WORK_BUFFERS];
} uct_ze_work_t;

extern const uct_ze_program_t uct_ze_pack_program, uct_ze_reduce_program;

#endif
