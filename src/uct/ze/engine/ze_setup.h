/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Builds each kernel and checks it, once for each GPU, on a thread of its own.
 * Any thread may call these functions.
 */

#ifndef UCT_ZE_SETUP_H
#define UCT_ZE_SETUP_H

#include "ze_cmdq.h"

/* Called once, as GPUs are found. At the first build, exit may have begun. */
void uct_ze_setup_prepare(void);

/*
 * Returns the module if the kernel has passed on this GPU and, with
 * `is_cross_card`, has copied rightly to and from every card that the GPU uses.
 * Otherwise it has the rest done, and returns NULL. With GATHER=y it first
 * waits for that, though not for the application's kernels.
 */
ze_module_handle_t uct_ze_setup_module(const uct_ze_program_t *program,
                                       const uct_ze_device_t *device,
                                       int is_cross_card,
                                       const uct_ze_config_t *config);

/* Whether the gather kernel will never come. The user has been told why. */
int uct_ze_setup_has_failed(const uct_ze_device_t *device, int is_cross_card);

/* Destroys a command queue: now, or else once it is no longer blocked. */
void uct_ze_setup_retire(uct_ze_cmdq_t *cmdq);

/* Returns whether it could release all. No other thread may be here. */
int uct_ze_setup_cleanup(void);

#endif
