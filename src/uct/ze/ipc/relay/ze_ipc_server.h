/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The threads that serve peers, so that no peer needs the application's
 * progress. A process has one server, and any thread may call these functions.
 *
 * Each message becomes a task, which the thread that received it runs, however
 * long that takes. But one thread always stays at the sockets, and tells a
 * client that asks that we are alive.
 */

#ifndef UCT_ZE_IPC_SERVER_H
#define UCT_ZE_IPC_SERVER_H

#include "ze_ipc_service.h"

/* Opens what is missing, before a key is packed. Returns whether it serves. */
int uct_ze_ipc_server_start(void);

/* Ends all clients, and waits for their tasks. */
void uct_ze_ipc_server_stop(void);

/* Waits a second at most for the tasks that may be in the driver. */
void uct_ze_ipc_server_at_exit(void);

/* For a forked child, with the lock: leaves all sockets the parent's. */
void uct_ze_ipc_server_disown(void);

#endif
