#include "ze_ipc_client.h"
#include "ze_ipc_config.h"

#include <abi/abi.h>

#include <poll.h>
#include <sys/syscall.h>

/* Unlike the C library's, the kernel's ppoll counts the time down. */
static int uct_ze_ipc_client_wait(int sock, short events, struct timespec *left)
{
    struct pollfd wanted = {.fd = sock, .events = events};
    long ready;

    if ((left->tv_sec == 0) && (left->tv_nsec == 0)) {
        return ETIMEDOUT;
    }

    ready = TEMP_FAILURE_RETRY(syscall(SYS_ppoll, &wanted, 1, left, NULL, 0));
    if (ready <= 0) {
        return (ready == 0) ? ETIMEDOUT : errno;
    }
    return 0;
}

static int uct_ze_ipc_client_dial(int sock, const char *folder,
                                  uint64_t exporter)
{
    struct sockaddr_un address;
    socklen_t length = uct_ze_ipc_socket_address(folder, exporter, &address);

    return (connect(sock, (struct sockaddr *)&address, length) == 0) ? 0 :
                                                                       errno;
}

static int uct_ze_ipc_client_connect(int sock,
                                     const uct_ze_ipc_exporter_t *exporter)
{
    uint32_t ours   = uct_ze_ipc_namespace("net"),
             theirs = exporter->net_namespace;
    int is_known    = (ours != 0) && (theirs != 0);
    int error       = UCT_ZE_IPC_E_NAMESPACE;

    if (!is_known || (ours == theirs)) {
        error = uct_ze_ipc_client_dial(sock, NULL, exporter->id);
    }
    if ((error == ECONNREFUSED) && is_known && exporter->has_socket) {
        return UCT_ZE_IPC_E_GONE;
    }
    if ((error == 0) || (*uct_ze_ipc_config.socket_dir == '\0')) {
        return error;
    }

    /* A file on which nobody listens is what a killed exporter leaves. */
    error = uct_ze_ipc_client_dial(sock, uct_ze_ipc_config.socket_dir,
                                   exporter->id);
    if (error == ECONNREFUSED) {
        return UCT_ZE_IPC_E_GONE;
    }
    return (error == EACCES) ? UCT_ZE_IPC_E_USER : error;
}

static int uct_ze_ipc_client_send(const uct_ze_ipc_exporter_t *exporter,
                                  const uct_ze_ipc_message_t *message,
                                  struct timespec *left)
{
    int sock = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    int error;

    if (sock < 0) {
        return errno;
    }

    error = uct_ze_ipc_client_connect(sock, exporter);
    while ((error == 0) &&
           (uct_ze_ipc_socket_send(sock, message, MSG_DONTWAIT) != 0)) {
        error = (errno == EAGAIN) ?
                        uct_ze_ipc_client_wait(sock, POLLOUT, left) :
                        errno;
    }
    close(sock);
    return error;
}

static int uct_ze_ipc_client_receive(int sock, uct_ze_ipc_message_t *message,
                                     struct timespec *left)
{
    const uct_ze_ipc_reply_t *reply = message->data;
    int error = uct_ze_ipc_client_wait(sock, POLLIN, left);

    if (error != 0) {
        return error;
    }

    message->length = sizeof(*reply);
    if (uct_ze_ipc_socket_receive(sock, message) != 0) {
        return errno;
    }
    if (message->length != sizeof(*reply)) {
        return (message->length == 0) ? ECONNRESET : EPROTO;
    }

    /* Anyone can take the name of a dead exporter's socket. */
    if ((message->sender != geteuid()) && !uct_ze_ipc_config.any_user) {
        return UCT_ZE_IPC_E_USER;
    }

    switch (reply->answer) {
    case UCT_ZE_IPC_GRANTED:
        return message->lost_fds ? EMFILE : 0;
    case UCT_ZE_IPC_WITHDRAWN:
        return UCT_ZE_IPC_E_WITHDRAWN;
    case UCT_ZE_IPC_OTHER_USER:
        return UCT_ZE_IPC_E_USER;
    case UCT_ZE_IPC_HOLE:
        return UCT_ZE_IPC_E_HOLE;
    case UCT_ZE_IPC_CANNOT:
        return UCT_ZE_IPC_E_EXPORT;
    default:
        return EPROTO;
    }
}

static int uct_ze_ipc_client_try(const uct_ze_ipc_exporter_t *exporter,
                                 uct_ze_ipc_request_t *request,
                                 uct_ze_ipc_message_t *reply,
                                 struct timespec *left)
{
    uct_ze_ipc_message_t message = {
            .data = request, .length = sizeof(*request), .num_fds = 1};
    int on = 1, pair[2], error;

    /* With our copy of the far end closed, the exporter's death wakes us. */
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) != 0) {
        return errno;
    }

    message.fds[0] = pair[1];
    error = (setsockopt(pair[0], SOL_SOCKET, SO_PASSCRED, &on, sizeof(on)) ==
             0) ?
                    uct_ze_ipc_client_send(exporter, &message, left) :
                    errno;
    close(pair[1]);
    if (error == 0) {
        error = uct_ze_ipc_client_receive(pair[0], reply, left);
    }
    close(pair[0]);

    if (error != 0) {
        uct_ze_ipc_message_close_fds(reply);
    }
    return error;
}

int uct_ze_ipc_client_ask(const uct_ze_ipc_key_t *key, uint8_t question,
                          uint64_t argument, uct_ze_ipc_message_t *message)
{
    uct_ze_ipc_request_t request = {UCT_ZE_IPC_VERSION, question, key->ticket,
                                    argument};
    double seconds       = ucs_min(uct_ze_ipc_config.peer_timeout, INT_MAX);
    struct timespec left = {.tv_sec = (time_t)seconds};
    int error;

    left.tv_nsec = (long)((seconds - (double)left.tv_sec) * 1e9);
    error = uct_ze_ipc_client_try(&key->exporter, &request, message, &left);

    /* A second try tells whether it died over the first. */
    if ((error == ECONNRESET) || (error == ECONNREFUSED)) {
        error = uct_ze_ipc_client_try(&key->exporter, &request, message, &left);
    }
    return error;
}
