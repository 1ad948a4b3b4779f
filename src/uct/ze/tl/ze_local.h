/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Copies whose two sides are both in this process: all of ze_copy's, and those
 * of ze_ipc within the process. See ze_tl.h for who may call this.
 */

#ifndef UCT_ZE_LOCAL_H
#define UCT_ZE_LOCAL_H

#include "ze_ep.h"

/* How the engine is to copy between two allocations */
uct_ze_method_t uct_ze_local_method(uct_ze_engine_t *engine,
                                    const uct_ze_memory_t *local,
                                    const uct_ze_memory_t *remote, int is_get);

/*
 * As uct_ze_add_func_t. The remote side must be of the kind that a reference
 * says.
 */
ssize_t uct_ze_local_add(uct_ze_ep_t *ep, const uct_ze_transfer_t *transfer,
                         uct_ze_key_ref_t *ref);

/*
 * Follows such an addition of `length` bytes, if further blocks may skip its
 * checks. They must lie in the remote range, of which a size of 0 means all.
 */
void uct_ze_local_start_streak(uct_ze_ep_t *ep, size_t length, uint64_t base,
                               uint64_t size);

#endif
