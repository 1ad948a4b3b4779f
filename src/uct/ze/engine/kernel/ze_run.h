/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Runs one job on a GPU, and waits for it. Any thread may call these functions
 * while a memory domain is open.
 */

#ifndef UCT_ZE_RUN_H
#define UCT_ZE_RUN_H

#include "ze_work.h"

#include <uct/ze/engine/ze_config.h>

/* The other way to do a job, which writes the same bytes */
typedef struct {
    void (*run)(void *arg);
    void *arg;
    double seconds; /* that it is likely to take */
} uct_ze_fallback_t;

/* Jobs heed ze_ipc's settings for the gather kernel, and have none before. */
void uct_ze_run_configure(const uct_ze_config_t *config);

/*
 * Whether the GPU has the kernel for such jobs. If not, it may come later. Of
 * the callers that may wait, the first gives it a little time.
 */
int uct_ze_run_has_kernel(const uct_ze_device_t *device, uct_ze_job_kind_t kind,
                          int may_wait);

/*
 * Takes the fallback if the kernel cannot do the job, or has waited behind the
 * application's work for as long as the fallback takes. An error means that the
 * GPU is lost or hung, and has been logged. The fallback may run only jobs of
 * the pack kernel, and only if this is a reduction.
 */
ucs_status_t uct_ze_run(const uct_ze_device_t *device,
                        const uct_ze_work_t *work,
                        const uct_ze_fallback_t *fallback);

/* Releases what jobs have used. No other thread may be here. */
void uct_ze_run_cleanup(void);

#endif
