/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * A socket on which an exporter takes requests. One thread at a time uses it.
 */

#ifndef UCT_ZE_IPC_LISTENER_H
#define UCT_ZE_IPC_LISTENER_H

#include <uct/ze/ipc/wire/ze_ipc_socket.h>

typedef struct {
    int sock;         /* -1 while closed */
    int connected_fd; /* connected to an abstract one, for pidfd_getfd; or -1 */
    struct sockaddr_un address;
} uct_ze_ipc_listener_t;

/* Without a folder the socket is abstract. Returns 0, or -1 with errno set. */
int uct_ze_ipc_listener_open(uct_ze_ipc_listener_t *listener,
                             const char *folder, uint64_t exporter,
                             uint64_t password);

/* Also removes its file, unless the caller has emptied the address. */
void uct_ze_ipc_listener_close(uct_ze_ipc_listener_t *listener);

#endif
