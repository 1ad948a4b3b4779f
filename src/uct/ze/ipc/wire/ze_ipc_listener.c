/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The sockets on which an exporter takes requests */

#include "ze_ipc_config.h"
#include "ze_ipc_key.h"
#include "ze_ipc_socket.h"

#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>

/* A socket refuses connections for a moment while it is being bound. */
#define UCT_ZE_IPC_STALE_SECONDS 10

/* Removes the sockets of this machine's processes that were killed. */
static void uct_ze_ipc_listener_sweep(const char *folder)
{
    DIR *listing = opendir(folder);
    const struct dirent *entry;

    if (listing == NULL) {
        return;
    }

    while ((entry = readdir(listing)) != NULL) {
        const char *dash = strrchr(entry->d_name, '-');
        uint64_t id      = (dash != NULL) ? strtoul(dash + 1, NULL, 16) : 0;
        struct sockaddr_un address;
        struct stat info;

        uct_ze_ipc_socket_address(folder, id, &address);
        if ((lstat(address.sun_path, &info) == 0) && S_ISSOCK(info.st_mode) &&
            (time(NULL) - info.st_mtime >= UCT_ZE_IPC_STALE_SECONDS)) {
            int sock = uct_ze_ipc_socket_connect(folder, id);

            if (sock >= 0) {
                close(sock);
            } else if (errno == ECONNREFUSED) {
                unlink(address.sun_path);
            }
        }
    }
    closedir(listing);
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
static int uct_ze_ipc_listener_set_mode(const char *file)
{
    int fd     = open(file, O_PATH | O_NOFOLLOW | O_CLOEXEC);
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

int uct_ze_ipc_listener_open(const char *folder, uint64_t exporter,
                             uint64_t password)
{
    struct sockaddr_un address;
    socklen_t length = uct_ze_ipc_socket_address(folder, exporter, &address);
    int sock = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), on = 1;

    if (sock < 0) {
        return -1;
    }

    uct_ze_ipc_listener_filter(sock, password);
    if ((setsockopt(sock, SOL_SOCKET, SO_PASSCRED, &on, sizeof(on)) != 0) ||
        (bind(sock, (struct sockaddr *)&address, length) != 0) ||
        (folder && (uct_ze_ipc_listener_set_mode(address.sun_path) != 0))) {
        if (folder != NULL) {
            UCT_ZE_WARN_ONCE("ze_ipc: cannot make a socket in "
                             "UCX_ZE_IPC_SOCKET_DIR=%s: %m",
                             folder);
            unlink(address.sun_path);
        }
        close(sock);
        return -1;
    }

    if (folder != NULL) {
        uct_ze_ipc_listener_sweep(folder);
    }
    return sock;
}
