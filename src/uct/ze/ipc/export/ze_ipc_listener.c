/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_ipc_listener.h"

#include <abi/abi.h>
#include <uct/ze/ipc/wire/ze_ipc_config.h>
#include <uct/ze/ipc/wire/ze_ipc_key.h>

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <stdio.h>
#include <sys/stat.h>

void uct_ze_ipc_listener_close(uct_ze_ipc_listener_t *listener)
{
    if (listener->address.sun_path[0] != '\0') {
        unlink(listener->address.sun_path);
    }
    close(listener->sock);
    if (listener->connected_fd >= 0) {
        close(listener->connected_fd);
    }
    listener->sock = listener->connected_fd = -1;
}

/*
 * Has the kernel drop, in the sender's own time, what lacks the password. So a
 * stranger can neither fill the queue, nor give us a descriptor that blocks as
 * it is closed. Both halves take one jump, so that timing tells nothing.
 */
static void uct_ze_ipc_listener_filter(int sock, uint64_t password)
{
    const uint32_t at         = offsetof(uct_ze_ipc_request_t, ticket.password);
    struct sock_filter code[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, at),
            BPF_STMT(BPF_ALU | BPF_XOR | BPF_K, htonl(password)),
            BPF_STMT(BPF_MISC | BPF_TAX, 0),
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, at + sizeof(uint32_t)),
            BPF_STMT(BPF_ALU | BPF_XOR | BPF_K, htonl(password >> 32)),
            BPF_STMT(BPF_ALU | BPF_OR | BPF_X, 0),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 1),
            BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
            BPF_STMT(BPF_RET | BPF_K, 0)};
    struct sock_fprog program = {ucs_static_array_size(code), code};

    if (setsockopt(sock, SOL_SOCKET, SO_ATTACH_FILTER, &program,
                   sizeof(program)) != 0) {
        ucs_diag("ze_ipc: cannot filter requests in the kernel: %m");
    }
}

/* Others may write in the folder, and put a link in the socket's place. */
static int uct_ze_ipc_listener_set_mode(const uct_ze_ipc_listener_t *listener)
{
    int fd = open(listener->address.sun_path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    int result = -1;
    struct stat info;
    char path[32];

    if (fd < 0) {
        return -1;
    }

    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    errno = ENOTSOCK;
    if ((fstat(fd, &info) == 0) && S_ISSOCK(info.st_mode) &&
        (info.st_nlink == 1)) {
        result = chmod(path, uct_ze_ipc_config.any_user ? 0666 : 0600);
    }
    close(fd);
    return result;
}

static int uct_ze_ipc_listener_connect(const struct sockaddr_un *address,
                                       socklen_t length)
{
    int connected_fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if ((connected_fd >= 0) &&
        (connect(connected_fd, (const struct sockaddr *)address, length) !=
         0)) {
        close(connected_fd);
        return -1;
    }
    return connected_fd;
}

int uct_ze_ipc_listener_open(uct_ze_ipc_listener_t *listener,
                             const char *folder, uint64_t exporter,
                             uint64_t password)
{
    socklen_t length =
            uct_ze_ipc_socket_address(folder, exporter, &listener->address);
    int on = 1, error;

    listener->sock = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (listener->sock < 0) {
        return -1;
    }

    uct_ze_ipc_listener_filter(listener->sock, password);
    if ((setsockopt(listener->sock, SOL_SOCKET, SO_PASSCRED, &on, sizeof(on)) ==
         0) &&
        (bind(listener->sock, (struct sockaddr *)&listener->address, length) ==
         0) &&
        ((folder == NULL) || (uct_ze_ipc_listener_set_mode(listener) == 0))) {
        if (folder == NULL) {
            listener->connected_fd =
                    uct_ze_ipc_listener_connect(&listener->address, length);
        }
        return 0;
    }

    error = errno;
    uct_ze_ipc_listener_close(listener);
    errno = error;
    return -1;
}
