#include "ze_ipc_server.h"
#include "ze_ipc_config.h"
#include "ze_ipc_socket.h"

#include <uct/ze/base/ze_base.h>

#include <ucs/async/async_fwd.h>

#include <errno.h>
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
        (request.version != UCT_ZE_IPC_VERSION)) {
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

    if ((setsockopt(listener->sock, SOL_SOCKET, SO_PASSCRED, &on, sizeof(on)) ==
         0) &&
        (bind(listener->sock, (struct sockaddr *)&listener->address, length) ==
         0) &&
        ((folder == NULL) ||
         (chmod(listener->address.sun_path,
                uct_ze_ipc_config.any_user ? 0666 : 0600) == 0)) &&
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
