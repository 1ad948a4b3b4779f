/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Unix socket messages that carry descriptors. Any thread may call these. */

#ifndef UCT_ZE_IPC_SOCKET_H
#define UCT_ZE_IPC_SOCKET_H

#include <uct/ze/base/ze_fds.h>

#include <sys/socket.h>
#include <sys/un.h>

#define UCT_ZE_IPC_MAX_FDS (2 + UCT_ZE_MAX_TILES)

typedef struct {
    void *data;
    size_t length;
    int fds[UCT_ZE_IPC_MAX_FDS];
    unsigned num_fds;
    int lost_fds; /* more were sent than arrived */
    uid_t sender; /* -1 unless the receiving socket has SO_PASSCRED */
} uct_ze_ipc_message_t;

/*
 * Without a folder the address is abstract: it vanishes with the process, but
 * is known only in its network namespace.
 */
socklen_t uct_ze_ipc_socket_address(const char *folder, uint64_t exporter,
                                    struct sockaddr_un *address);

/* These four return -1 if they fail, and the last three set errno. */
int uct_ze_ipc_listener_open(const char *folder, uint64_t exporter,
                             uint64_t password);
int uct_ze_ipc_socket_connect(const char *folder, uint64_t exporter);
int uct_ze_ipc_socket_send(int sock, const uct_ze_ipc_message_t *message,
                           int flags);

/* Sets the length to what was sent, even if that was more than fits. */
int uct_ze_ipc_socket_receive(int sock, uct_ze_ipc_message_t *message);

void uct_ze_ipc_message_close_fds(uct_ze_ipc_message_t *message);

#endif
