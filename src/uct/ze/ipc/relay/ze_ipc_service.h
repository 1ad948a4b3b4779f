/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What this process does for its peers: it answers their requests, and keeps
 * the owner's end of their channels within the memory that the settings allow.
 * Any thread may call these functions.
 */

#ifndef UCT_ZE_IPC_SERVICE_H
#define UCT_ZE_IPC_SERVICE_H

#include <uct/ze/engine/ze_config.h>
#include <uct/ze/ipc/export/ze_ipc_server.h>

extern const uct_ze_ipc_server_ops_t uct_ze_ipc_service_ops;

/* Others take it only around a fork. */
extern pthread_mutex_t uct_ze_ipc_service_lock;

/* Called as the first memory domain opens, and after the server has stopped */
void uct_ze_ipc_service_start(void);
void uct_ze_ipc_service_stop(void);

/* Channels copy as the interface that opened last does. None starts before. */
void uct_ze_ipc_service_configure(const uct_ze_config_t *config);

/* For a forked child, with the lock: forgets the parent's channels. */
void uct_ze_ipc_service_disown(void);

#endif
