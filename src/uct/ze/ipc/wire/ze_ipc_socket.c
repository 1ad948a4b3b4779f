/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_ipc_socket.h"

#include <ucs/sys/uid.h>

#include <errno.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

/* Room for all that Linux lets through, as it would close the rest itself */
#define UCT_ZE_IPC_KERNEL_MAX_FDS 253

typedef union {
    struct cmsghdr align;
    char bytes[CMSG_SPACE(sizeof(struct ucred)) +
               CMSG_SPACE(UCT_ZE_IPC_KERNEL_MAX_FDS * sizeof(int))];
} uct_ze_ipc_control_t;

socklen_t uct_ze_ipc_socket_address(const char *folder, uint64_t exporter,
                                    struct sockaddr_un *address)
{
    char *path = address->sun_path;
    int length;

    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (folder != NULL) {
        /* It names the machine, as the folder may be on a network. */
        length = snprintf(path, sizeof(address->sun_path),
                          "%s/ucx-ze-%08x-%016lx", folder,
                          (unsigned)ucs_get_system_id(), exporter);
    } else {
        length = snprintf(path + 1, sizeof(address->sun_path) - 1,
                          "ucx-ze-%016lx", exporter);
    }
    return offsetof(struct sockaddr_un, sun_path) + 1 + length;
}

int uct_ze_ipc_socket_connect(const char *folder, uint64_t exporter)
{
    struct sockaddr_un address;
    socklen_t length = uct_ze_ipc_socket_address(folder, exporter, &address);
    int sock         = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if ((sock >= 0) &&
        (connect(sock, (struct sockaddr *)&address, length) != 0)) {
        close(sock);
        return -1;
    }
    return sock;
}

/* Closing a peer's socket that lingers would block for as long as it likes. */
static void uct_ze_ipc_close_received(int fd)
{
    const struct linger off = {0};

    setsockopt(fd, SOL_SOCKET, SO_LINGER, &off, sizeof(off));
    close(fd);
}

int uct_ze_ipc_socket_send(int sock, const uct_ze_ipc_message_t *message,
                           int flags)
{
    struct iovec iov             = {message->data, message->length};
    struct msghdr header         = {.msg_iov = &iov, .msg_iovlen = 1};
    size_t fds_size              = message->num_fds * sizeof(int);
    uct_ze_ipc_control_t control = {0};

    if (fds_size > 0) {
        header.msg_control       = control.bytes;
        header.msg_controllen    = CMSG_SPACE(fds_size);
        control.align.cmsg_level = SOL_SOCKET;
        control.align.cmsg_type  = SCM_RIGHTS;
        control.align.cmsg_len   = CMSG_LEN(fds_size);
        memcpy(control.bytes + CMSG_LEN(0), message->fds, fds_size);
    }

    flags |= MSG_NOSIGNAL;
    return (TEMP_FAILURE_RETRY(sendmsg(sock, &header, flags)) < 0) ? -1 : 0;
}

static void uct_ze_ipc_take_fds(uct_ze_ipc_message_t *message,
                                const struct cmsghdr *part)
{
    for (size_t at = 0; CMSG_LEN(at) < part->cmsg_len; at += sizeof(int)) {
        int fd;

        memcpy(&fd, CMSG_DATA(part) + at, sizeof(fd));
        if (message->num_fds < UCT_ZE_IPC_MAX_FDS) {
            message->fds[message->num_fds++] = fd;
        } else {
            message->lost_fds = 1;
            uct_ze_ipc_close_received(fd);
        }
    }
}

int uct_ze_ipc_socket_receive(int sock, uct_ze_ipc_message_t *message)
{
    uct_ze_ipc_control_t control;
    struct iovec iov     = {message->data, message->length};
    struct msghdr header = {.msg_iov        = &iov,
                            .msg_iovlen     = 1,
                            .msg_control    = control.bytes,
                            .msg_controllen = sizeof(control.bytes)};
    ssize_t length =
            recvmsg(sock, &header, MSG_CMSG_CLOEXEC | MSG_TRUNC | MSG_DONTWAIT);

    message->num_fds = 0;
    message->sender  = (uid_t)-1;
    if (length < 0) {
        return -1;
    }

    message->length   = length;
    message->lost_fds = (header.msg_flags & MSG_CTRUNC) != 0;
    for (struct cmsghdr *part = CMSG_FIRSTHDR(&header); part != NULL;
         part                 = CMSG_NXTHDR(&header, part)) {
        struct ucred credentials;

        if (part->cmsg_type == SCM_RIGHTS) {
            uct_ze_ipc_take_fds(message, part);
        } else if (part->cmsg_type == SCM_CREDENTIALS) {
            memcpy(&credentials, CMSG_DATA(part), sizeof(credentials));
            message->sender = credentials.uid;
        }
    }
    return 0;
}

void uct_ze_ipc_message_close_fds(uct_ze_ipc_message_t *message)
{
    while (message->num_fds > 0) {
        uct_ze_ipc_close_received(message->fds[--message->num_fds]);
    }
}
