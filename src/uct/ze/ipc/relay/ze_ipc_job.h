/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * A job carries out one order of a channel in the owner's process. It trusts
 * nothing in the order: each row must lie in memory that is registered, still
 * allocated, and granted to its run's ticket. The server's threads run jobs,
 * each with an engine of its own.
 */

#ifndef UCT_ZE_IPC_JOB_H
#define UCT_ZE_IPC_JOB_H

#include "ze_ipc_buffer.h"

#include <uct/ze/engine/ze_engine.h>
#include <uct/ze/ipc/wire/ze_ipc_config.h>
#include <uct/ze/ipc/wire/ze_ipc_relay.h>

/* Whether a message of this length is an order whose rows fit a slot */
int uct_ze_ipc_order_is_valid(uct_ze_ipc_order_t *order, size_t length,
                              size_t slot_size);

/*
 * Takes a valid order. After UCT_ZE_ERR_HUNG, a GPU may yet touch the buffer.
 * `*engine_p` is the calling thread's engine, which is made at need.
 */
uct_ze_error_t
uct_ze_ipc_job_run(uct_ze_ipc_order_t *order, const uct_ze_ipc_buffer_t *buffer,
                   const uct_ze_config_t *config, uct_ze_engine_t **engine_p);

void uct_ze_ipc_job_release_engine(uct_ze_engine_t **engine_p);

#endif
