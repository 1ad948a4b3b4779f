/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Answers a request for memory: with a handle and its descriptors, or by saying
 * that we relay it. Nothing is kept, as a descriptor would keep freed memory
 * alive. The server's threads call this.
 */

#ifndef UCT_ZE_IPC_EXPORT_H
#define UCT_ZE_IPC_EXPORT_H

#include "ze_ipc_grant.h"

/* The caller uses the grant, and closes the descriptors. */
uct_ze_error_t
uct_ze_ipc_export_open(const uct_ze_ipc_grant_t *grant, uint64_t address,
                       uct_ze_ipc_reply_t *reply, uct_ze_fds_t *fds);

#endif
