#include "ze_ipc_socket.h"

#include <errno.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef union {
    struct cmsghdr align;
    char bytes[CMSG_SPACE(sizeof(struct ucred)) +
               CMSG_SPACE(UCT_ZE_IPC_MAX_FDS * sizeof(int))];
} uct_ze_ipc_control_t;

socklen_t uct_ze_ipc_socket_address(uint64_t exporter,
                                    struct sockaddr_un *address)
{
    int length;

    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    length   = snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1,
                        "ucx-ze-%016lx", exporter);
    return offsetof(struct sockaddr_un, sun_path) + 1 + length;
}

int uct_ze_ipc_socket_send(int sock, const uct_ze_ipc_message_t *message,
                           int flags)
{
    struct iovec iov             = {message->data, message->length};
    struct msghdr header         = {.msg_iov = &iov, .msg_iovlen = 1};
    size_t fds_size              = message->num_fds * sizeof(int);
    uct_ze_ipc_control_t control = {0};
    ssize_t sent;

    if (fds_size > 0) {
        header.msg_control       = control.bytes;
        header.msg_controllen    = CMSG_SPACE(fds_size);
        control.align.cmsg_level = SOL_SOCKET;
        control.align.cmsg_type  = SCM_RIGHTS;
        control.align.cmsg_len   = CMSG_LEN(fds_size);
        memcpy(control.bytes + CMSG_LEN(0), message->fds, fds_size);
    }

    sent = TEMP_FAILURE_RETRY(sendmsg(sock, &header, flags | MSG_NOSIGNAL));
    return (sent < 0) ? -1 : 0;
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
            close(fd);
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

    message->length = length;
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
        close(message->fds[--message->num_fds]);
    }
}
