#include "ze_ipc_fetch.h"
#include "ze_ipc_socket.h"

#include <uct/ze/base/ze_base.h>

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define UCT_ZE_IPC_TIMEOUT_SEC 2

/* Linux 5.6 has them, but not every C library's headers. */
#ifndef SYS_pidfd_getfd
#define SYS_pidfd_getfd 438
#endif
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif

/*
 * A route returns 0 or an errno value, with these meanings of our own:
 * the grant is gone; the peer is in another namespace; a setting forbids it.
 */
#define UCT_ZE_IPC_E_WITHDRAWN EKEYREVOKED
#define UCT_ZE_IPC_E_NAMESPACE EREMOTE
#define UCT_ZE_IPC_E_DISABLED  ECANCELED

void uct_ze_ipc_table_unmap(const _Atomic uint64_t *table)
{
    munmap((void *)table, UCT_ZE_IPC_TABLE_SIZE);
}

/* Takes both descriptors, and proves that they are the ones the key means. */
static int uct_ze_ipc_accept(const uct_ze_ipc_key_t *key, int table_fd,
                             int object_fd, int *fd_p,
                             const _Atomic uint64_t **table_p)
{
    const _Atomic uint64_t *table = MAP_FAILED;
    int seals                     = fcntl(table_fd, F_GET_SEALS);
    int error                     = EPROTO;
    struct stat info;

    /* Reading a file that could shrink would end in SIGBUS. */
    if ((seals >= 0) && (seals & F_SEAL_SHRINK) &&
        (fstat(table_fd, &info) == 0) &&
        (info.st_size == UCT_ZE_IPC_TABLE_SIZE)) {
        table = mmap(NULL, UCT_ZE_IPC_TABLE_SIZE, PROT_READ, MAP_SHARED,
                     table_fd, 0);
    }
    close(table_fd);

    /* The exporter withdraws a grant before its descriptor's number is free. */
    if ((table != MAP_FAILED) && (table[0] == key->exporter.id)) {
        error = (table[key->ticket.word] == key->ticket.serial) ?
                        0 :
                        UCT_ZE_IPC_E_WITHDRAWN;
    }
    if ((error == 0) && (object_fd >= 0)) {
        *fd_p    = object_fd;
        *table_p = table;
        return 0;
    }

    if (table != MAP_FAILED) {
        uct_ze_ipc_table_unmap(table);
    }
    if (object_fd >= 0) {
        close(object_fd);
    }
    return (error != 0) ? error : EMFILE;
}

static int uct_ze_ipc_send_request(const uct_ze_ipc_key_t *key, int answer_sock)
{
    uct_ze_ipc_request_t request = {UCT_ZE_IPC_VERSION, key->ticket};
    uct_ze_ipc_message_t message = {.data    = &request,
                                    .length  = sizeof(request),
                                    .fds     = {answer_sock},
                                    .num_fds = 1};
    struct timeval timeout       = {.tv_sec = UCT_ZE_IPC_TIMEOUT_SEC};
    struct sockaddr_un address;
    socklen_t length = uct_ze_ipc_socket_address(key->exporter.id, &address);
    int sock         = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    int error        = 0;

    if (sock < 0) {
        return errno;
    }
    if ((setsockopt(sock, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) !=
         0) ||
        (connect(sock, (struct sockaddr *)&address, length) != 0) ||
        (uct_ze_ipc_socket_send(sock, &message, 0) != 0)) {
        error = errno;
    }
    close(sock);
    return error;
}

static int uct_ze_ipc_await_answer(int sock, uct_ze_ipc_message_t *message)
{
    struct timespec left = {.tv_sec = UCT_ZE_IPC_TIMEOUT_SEC};
    struct pollfd wanted = {.fd = sock, .events = POLLIN};

    /* Unlike the C library's, the kernel's ppoll counts the time down. */
    long ready =
            TEMP_FAILURE_RETRY(syscall(SYS_ppoll, &wanted, 1, &left, NULL, 0));
    if (ready <= 0) {
        return (ready == 0) ? ETIMEDOUT : errno;
    }
    if (uct_ze_ipc_socket_receive(sock, message) != 0) {
        return errno;
    }
    if (message->length != 1) {
        return ECONNRESET;
    }

    switch (*(const uint8_t *)message->data) {
    case UCT_ZE_IPC_GRANTED:
        return (message->num_fds == 2) ? 0 : EMFILE;
    case UCT_ZE_IPC_WITHDRAWN:
        return UCT_ZE_IPC_E_WITHDRAWN;
    case UCT_ZE_IPC_OTHER_USER:
        return EACCES;
    default:
        return EPROTO;
    }
}

static int uct_ze_ipc_fetch_by_socket(const uct_ze_ipc_key_t *key, int *fd_p,
                                      const _Atomic uint64_t **table_p)
{
    uint8_t answer               = 0;
    uct_ze_ipc_message_t message = {.data = &answer, .length = sizeof(answer)};
    int pair[2], error;

    if (key->exporter.net_namespace != ucs_sys_get_ns(UCS_SYS_NS_TYPE_NET)) {
        return UCT_ZE_IPC_E_NAMESPACE;
    }

    /* With our copy of the far end closed, the exporter's death wakes us. */
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) != 0) {
        return errno;
    }
    error = uct_ze_ipc_send_request(key, pair[1]);
    close(pair[1]);
    if (error == 0) {
        error = uct_ze_ipc_await_answer(pair[0], &message);
    }
    close(pair[0]);

    if (error != 0) {
        uct_ze_ipc_message_close_fds(&message);
        return error;
    }
    return uct_ze_ipc_accept(key, message.fds[0], message.fds[1], fd_p,
                             table_p);
}

static int uct_ze_ipc_fetch_by_pidfd(const uct_ze_ipc_key_t *key, int *fd_p,
                                     const _Atomic uint64_t **table_p)
{
    int pidfd, table_fd, object_fd, error;

    /* Here, that PID would name some other process. */
    if (key->exporter.pid_namespace != ucs_sys_get_ns(UCS_SYS_NS_TYPE_PID)) {
        return UCT_ZE_IPC_E_NAMESPACE;
    }

    pidfd = (int)syscall(SYS_pidfd_open, key->exporter.pid, 0);
    if (pidfd < 0) {
        return errno;
    }

    table_fd = (int)syscall(SYS_pidfd_getfd, pidfd, key->exporter.table_fd, 0);
    if (table_fd < 0) {
        error = errno;
    } else {
        object_fd = (int)syscall(SYS_pidfd_getfd, pidfd, key->object.fd, 0);
        error     = uct_ze_ipc_accept(key, table_fd, object_fd, fd_p, table_p);
    }
    close(pidfd);
    return error;
}

static const char *uct_ze_ipc_cause(int error, char *buffer, size_t size)
{
    switch (error) {
    case UCT_ZE_IPC_E_NAMESPACE:
        return "other namespace";
    case UCT_ZE_IPC_E_DISABLED:
        return "ruled out by UCX_ZE_IPC_FD_ROUTE";
    case EACCES:
        return "other user";
    default:
        return strerror_r(error, buffer, size);
    }
}

static const char *uct_ze_ipc_remedy(int socket_error, int pidfd_error)
{
    if ((socket_error == EMFILE) || (pidfd_error == EMFILE)) {
        return "Raise the limit on open files (ulimit -n)";
    }
    if (socket_error == ETIMEDOUT) {
        return "See whether that process is stopped";
    }
    return "Run both as one user, in one network namespace or else in one PID "
           "namespace with ptrace rights";
}

ucs_status_t uct_ze_ipc_fetch(const uct_ze_ipc_key_t *key,
                              uct_ze_ipc_route_t route, int *fd_p,
                              const _Atomic uint64_t **table_p)
{
    int by_socket = UCT_ZE_IPC_E_DISABLED, by_pidfd = UCT_ZE_IPC_E_DISABLED;
    char texts[2][64];

    if (route != UCT_ZE_IPC_ROUTE_PIDFD) {
        by_socket = uct_ze_ipc_fetch_by_socket(key, fd_p, table_p);
    }
    if ((route != UCT_ZE_IPC_ROUTE_SOCKET) && (by_socket != 0) &&
        (by_socket != UCT_ZE_IPC_E_WITHDRAWN)) {
        by_pidfd = uct_ze_ipc_fetch_by_pidfd(key, fd_p, table_p);
    }

    if ((by_socket == 0) || (by_pidfd == 0)) {
        return UCS_OK;
    }
    if ((by_socket == UCT_ZE_IPC_E_WITHDRAWN) ||
        (by_pidfd == UCT_ZE_IPC_E_WITHDRAWN)) {
        return UCT_ZE_IPC_ERR_WITHDRAWN;
    }

    /* UCP reports a peer that is gone; there is nothing to remedy here. */
    if ((by_pidfd == ESRCH) ||
        ((by_socket == ECONNREFUSED) && (by_pidfd != EPERM))) {
        ucs_diag("ze_ipc: process %u has closed UCX or exited",
                 key->exporter.pid);
    } else {
        UCT_ZE_WARN_ONCE(
                "ze_ipc: cannot reach process %u (socket: %s; "
                "pidfd_getfd: %s); staging through the host. %s.",
                key->exporter.pid,
                uct_ze_ipc_cause(by_socket, texts[0], sizeof(texts[0])),
                uct_ze_ipc_cause(by_pidfd, texts[1], sizeof(texts[1])),
                uct_ze_ipc_remedy(by_socket, by_pidfd));
    }
    return UCS_ERR_UNREACHABLE;
}
