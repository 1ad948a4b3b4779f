#include "ze_ipc_server.h"
#include "ze_ipc_socket.h"

#include <abi/abi.h>

#include <ucs/async/async_fwd.h>

#include <unistd.h>

void uct_ze_ipc_server_answer(int client, uint8_t answer, int table_fd,
                              int object_fd)
{
    uct_ze_ipc_message_t message = {
            .data    = &answer,
            .length  = sizeof(answer),
            .fds     = {table_fd, object_fd},
            .num_fds = (answer == UCT_ZE_IPC_GRANTED) ? 2 : 0};

    if (uct_ze_ipc_socket_send(client, &message, MSG_DONTWAIT) != 0) {
        ucs_debug("ze_ipc: cannot answer a request for a descriptor: %m");
    }
}

/* One request at a time; UCX calls again while more are waiting. */
static void uct_ze_ipc_server_serve(int sock, ucs_event_set_types_t events,
                                    void *arg)
{
    const uct_ze_ipc_server_t *server = arg;
    uct_ze_ipc_request_t request;
    uct_ze_ipc_message_t message = {.data   = &request,
                                    .length = sizeof(request)};

    if (uct_ze_ipc_socket_receive(sock, &message) != 0) {
        return;
    }

    if ((message.length != sizeof(request)) || (message.num_fds != 1) ||
        (request.version != UCT_ZE_IPC_VERSION)) {
        ucs_debug("ze_ipc: ignoring a malformed request for a descriptor");
    } else if (message.sender != geteuid()) {
        uct_ze_ipc_server_answer(message.fds[0], UCT_ZE_IPC_OTHER_USER, -1, -1);
    } else {
        server->redeem(&request.ticket, message.fds[0]);
    }
    uct_ze_ipc_message_close_fds(&message);
}

ucs_status_t uct_ze_ipc_server_start(uct_ze_ipc_server_t *server,
                                     uint64_t exporter)
{
    struct sockaddr_un address;
    socklen_t length    = uct_ze_ipc_socket_address(exporter, &address);
    int sock            = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    ucs_status_t status = UCS_ERR_IO_ERROR;
    int on              = 1;

    if (sock < 0) {
        ucs_diag("ze_ipc: cannot create a socket: %m");
        return status;
    }

    if ((setsockopt(sock, SOL_SOCKET, SO_PASSCRED, &on, sizeof(on)) != 0) ||
        (bind(sock, (struct sockaddr *)&address, length) != 0)) {
        ucs_diag("ze_ipc: cannot listen on @%s: %m", address.sun_path + 1);
    } else {
        status = ucs_async_set_event_handler(
                UCS_ASYNC_MODE_THREAD_SPINLOCK, sock, UCS_EVENT_SET_EVREAD,
                uct_ze_ipc_server_serve, server, NULL);
    }

    if (status != UCS_OK) {
        close(sock);
        return status;
    }
    server->sock = sock;
    return UCS_OK;
}

void uct_ze_ipc_server_stop(uct_ze_ipc_server_t *server)
{
    if (server->sock >= 0) {
        ucs_async_remove_handler(server->sock, 1);
        close(server->sock);
        server->sock = -1;
    }
}
