#include "ze_ipc_server.h"
#include "ze_ipc_config.h"
#include "ze_ipc_grant.h"
#include "ze_ipc_socket.h"

#include <uct/ze/base/ze_base.h>

#include <ucs/async/async_fwd.h>

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

typedef struct {
    int sock; /* -1 while closed */
    struct sockaddr_un address;
} uct_ze_ipc_listener_t;

enum {
    UCT_ZE_IPC_ABSTRACT,
    UCT_ZE_IPC_IN_FOLDER
};

static uct_ze_ipc_listener_t uct_ze_ipc_listeners[] = {{.sock = -1},
                                                       {.sock = -1}};

void uct_ze_ipc_server_reply(int client, uct_ze_ipc_reply_t *reply,
                             int table_fd, const uct_ze_fds_t *fds)
{
    uct_ze_ipc_message_t message = {.data = reply, .length = sizeof(*reply)};

    if ((reply->answer == UCT_ZE_IPC_GRANTED) && (fds != NULL)) {
        message.fds[message.num_fds++] = table_fd;
        for (unsigned i = 0; i < fds->count; ++i) {
            message.fds[message.num_fds++] = fds->at[i];
        }
    }
    if (uct_ze_ipc_socket_send(client, &message, MSG_DONTWAIT) != 0) {
        ucs_debug("ze_ipc: cannot answer a request: %m");
    }
}

static int uct_ze_ipc_socket_option(int sock, int name)
{
    socklen_t length = sizeof(int);
    int value;

    return (getsockopt(sock, SOL_SOCKET, name, &value, &length) == 0) ? value :
                                                                        -1;
}

/*
 * We write to nothing else in a client's name. Descriptors in unread answers
 * count against our user's limit, so those must not pile up.
 */
static int uct_ze_ipc_awaits_answer(int client)
{
    int unread = 0;

    return (uct_ze_ipc_socket_option(client, SO_DOMAIN) == AF_UNIX) &&
           (uct_ze_ipc_socket_option(client, SO_TYPE) == SOCK_SEQPACKET) &&
           ((ioctl(client, SIOCOUTQ, &unread) != 0) || (unread == 0));
}

/* One request at a time; UCX calls again while more are waiting. */
static void uct_ze_ipc_server_serve(int sock, ucs_event_set_types_t events,
                                    void *arg)
{
    uct_ze_ipc_answer_func_t answer = (uct_ze_ipc_answer_func_t)arg;
    uct_ze_ipc_request_t request;
    uct_ze_ipc_message_t message = {.data   = &request,
                                    .length = sizeof(request)};

    if (uct_ze_ipc_socket_receive(sock, &message) != 0) {
        return;
    }

    if ((message.length != sizeof(request)) || (message.num_fds != 1) ||
        message.lost_fds || (request.version != UCT_ZE_IPC_VERSION) ||
        !uct_ze_ipc_awaits_answer(message.fds[0])) {
        ucs_debug("ze_ipc: ignoring a malformed request");
    } else if ((message.sender != geteuid()) && !uct_ze_ipc_config.any_user) {
        uct_ze_ipc_reply_t reply = {.answer = UCT_ZE_IPC_OTHER_USER};

        uct_ze_ipc_server_reply(message.fds[0], &reply, -1, NULL);
    } else {
        answer(&request, message.fds[0]);
    }
    uct_ze_ipc_message_close_fds(&message);
}

static void uct_ze_ipc_listener_close(uct_ze_ipc_listener_t *listener)
{
    if (listener->address.sun_path[0] != '\0') {
        unlink(listener->address.sun_path);
    }
    close(listener->sock);
    listener->sock = -1;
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

/* Returns 0, or -1 with errno set. */
static int uct_ze_ipc_listen(uct_ze_ipc_listener_t *listener,
                             const char *folder, uint64_t exporter,
                             uct_ze_ipc_answer_func_t answer)
{
    socklen_t length =
            uct_ze_ipc_socket_address(folder, exporter, &listener->address);
    int on = 1, error;

    listener->sock = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (listener->sock < 0) {
        return -1;
    }

    uct_ze_ipc_listener_filter(listener->sock, uct_ze_ipc_grant_password());
    if ((setsockopt(listener->sock, SOL_SOCKET, SO_PASSCRED, &on, sizeof(on)) ==
         0) &&
        (bind(listener->sock, (struct sockaddr *)&listener->address, length) ==
         0) &&
        ((folder == NULL) || (uct_ze_ipc_listener_set_mode(listener) == 0)) &&
        (ucs_async_set_event_handler(UCS_ASYNC_MODE_THREAD_SPINLOCK,
                                     listener->sock, UCS_EVENT_SET_EVREAD,
                                     uct_ze_ipc_server_serve, (void *)answer,
                                     NULL) == UCS_OK)) {
        return 0;
    }

    error = errno;
    uct_ze_ipc_listener_close(listener);
    errno = error;
    return -1;
}

int uct_ze_ipc_server_start(uint64_t exporter, uct_ze_ipc_answer_func_t answer)
{
    uct_ze_ipc_listener_t *abstract =
            &uct_ze_ipc_listeners[UCT_ZE_IPC_ABSTRACT];
    uct_ze_ipc_listener_t *in_folder =
            &uct_ze_ipc_listeners[UCT_ZE_IPC_IN_FOLDER];
    const char *folder = uct_ze_ipc_config.socket_dir;

    if ((abstract->sock < 0) &&
        (uct_ze_ipc_listen(abstract, NULL, exporter, answer) != 0)) {
        ucs_diag("ze_ipc: cannot listen on a socket: %m");
    }

    if ((in_folder->sock < 0) && (*folder != '\0')) {
        if (uct_ze_ipc_listen(in_folder, folder, exporter, answer) == 0) {
            uct_ze_ipc_socket_remove_stale(folder);
        } else {
            UCT_ZE_WARN_ONCE("ze_ipc: cannot make a socket in "
                             "UCX_ZE_IPC_SOCKET_DIR=%s: %m",
                             folder);
        }
    }
    return abstract->sock >= 0;
}

void uct_ze_ipc_server_stop(void)
{
    for (size_t i = 0; i < ucs_static_array_size(uct_ze_ipc_listeners); ++i) {
        if (uct_ze_ipc_listeners[i].sock >= 0) {
            ucs_async_remove_handler(uct_ze_ipc_listeners[i].sock, 1);
            uct_ze_ipc_listener_close(&uct_ze_ipc_listeners[i]);
        }
    }
}

void uct_ze_ipc_server_disown(void)
{
    for (size_t i = 0; i < ucs_static_array_size(uct_ze_ipc_listeners); ++i) {
        if (uct_ze_ipc_listeners[i].sock >= 0) {
            uct_ze_ipc_listeners[i].address.sun_path[0] = '\0';
            uct_ze_ipc_listener_close(&uct_ze_ipc_listeners[i]);
        }
    }
}
