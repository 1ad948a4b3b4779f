/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Short copies that the CPU makes by itself, with no command list and no event.
 * See ze_tl.h for who may call this.
 */

#ifndef UCT_ZE_COPY_CPU_H
#define UCT_ZE_COPY_CPU_H

#include <uct/ze/tl/ze_ep.h>

/*
 * From inside the engine's gate. Returns 0, with nothing done or logged, if the
 * engine has to take the transfer, or to report what is wrong with it.
 */
int uct_ze_copy_cpu_try(uct_ze_ep_t *ep, const uct_ze_transfer_t *transfer);

#endif
