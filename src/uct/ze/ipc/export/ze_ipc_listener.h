/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Makes the sockets on which an exporter takes requests, on any thread. */

#ifndef UCT_ZE_IPC_LISTENER_H
#define UCT_ZE_IPC_LISTENER_H

#include <uct/ze/ipc/wire/ze_ipc_socket.h>

/* Without a folder the socket is abstract. Returns -1 if it fails. */
int uct_ze_ipc_listener_open(const char *folder, uint64_t exporter,
                             uint64_t password);

/* Removes the exporter's file, if there is one. */
void uct_ze_ipc_listener_unlink(const char *folder, uint64_t exporter);

#endif
