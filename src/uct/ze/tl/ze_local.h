/*
 * Copies whose two sides are both in this process: all of ze_copy's, and those
 * of ze_ipc between two workers. See ze_tl.h for who may call this.
 */

#ifndef UCT_ZE_LOCAL_H
#define UCT_ZE_LOCAL_H

#include "ze_ep.h"

/* As uct_ze_add_func_t. With a hold, the remote side must be device memory. */
ssize_t uct_ze_local_add(uct_ze_ep_t *ep, const uct_ze_transfer_t *transfer,
                         uct_ze_hold_t *hold);

#endif
