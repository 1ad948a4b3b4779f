#include "ze_ipc_server.h"
#include "ze_ipc_listener.h"
#include "ze_ipc_memh.h"

#include <uct/ze/engine/check/ze_probe.h>
#include <uct/ze/ipc/wire/ze_ipc_config.h>

#include <ucs/async/async_fwd.h>

#include <linux/sockios.h>
#include <sys/ioctl.h>

enum {
    UCT_ZE_IPC_ABSTRACT,
    UCT_ZE_IPC_IN_FOLDER
};

static uct_ze_ipc_listener_t uct_ze_ipc_listeners[] = {{.sock = -1},
                                                       {.sock = -1}};

static _Atomic uct_ze_ipc_relay_func_t uct_ze_ipc_server_on_relay;

void uct_ze_ipc_server_reply(int client, uct_ze_error_t error,
                             const uct_ze_ipc_reply_t *body,
                             const uct_ze_fds_t *fds)
{
    uct_ze_ipc_reply_t reply     = {0};
    uct_ze_ipc_message_t message = {.data = &reply, .length = sizeof(reply)};

    if ((error == UCT_ZE_OK) && (body != NULL)) {
        reply = *body;
    }
    reply.answer = uct_ze_ipc_answer_of(error);
    if ((error == UCT_ZE_OK) && (fds != NULL)) {
        message.fds[message.num_fds++] = uct_ze_ipc_grant_table.fd;
        for (unsigned i = 0; i < fds->count; ++i) {
            message.fds[message.num_fds++] = fds->at[i];
        }
    }
    if (uct_ze_ipc_socket_send(client, &message, MSG_DONTWAIT) != 0) {
        ucs_debug("ze_ipc: cannot answer a request: %m");
    }
}

static void uct_ze_ipc_server_send_fds(int client, const uct_ze_ipc_key_t *key)
{
    uct_ze_fds_t made    = {0};
    uct_ze_error_t error = (key->object.fds.count == 0) ?
                                   uct_ze_ipc_memh_export_again(key, &made) :
                                   UCT_ZE_OK;

    uct_ze_ipc_server_reply(client, error, NULL,
                            (made.count > 0) ? &made : &key->object.fds);
    uct_ze_fds_close(&made);
}

static void uct_ze_ipc_server_send_probe(int client,
                                         const uct_ze_device_t *owner)
{
    uct_ze_fds_t fds = {1, {uct_ze_probe_offer(owner)}};

    uct_ze_ipc_server_reply(client,
                            (fds.at[0] >= 0) ? UCT_ZE_OK : UCT_ZE_ERR_UNCHECKED,
                            NULL, &fds);
}

static void uct_ze_ipc_server_relay(int client,
                                    const uct_ze_ipc_request_t *request,
                                    const uct_ze_ipc_key_t *key)
{
    uct_ze_error_t error = uct_ze_ipc_server_on_relay(client, request, key);

    if ((error != UCT_ZE_OK) || (request->question == UCT_ZE_IPC_ASK_RELAY)) {
        uct_ze_ipc_server_reply(client, error, NULL, &(uct_ze_fds_t){0});
    }
}

static int uct_ze_ipc_request_fits(const uct_ze_ipc_request_t *request,
                                   const uct_ze_ipc_key_t *key)
{
    switch (request->question) {
    case UCT_ZE_IPC_ASK_FDS:
    case UCT_ZE_IPC_ASK_PROBE:
        return !key->is_range && (request->argument == key->checksum);
    case UCT_ZE_IPC_ASK_PIECE:
        return key->is_range && !key->is_host;
    case UCT_ZE_IPC_ASK_RELAY:
        return uct_ze_ipc_key_relays(key) && (request->argument == 0);
    case UCT_ZE_IPC_ASK_CHANNEL:
        return uct_ze_ipc_key_relays(key) &&
               (request->argument <= !key->is_host);
    default:
        return 0;
    }
}

/* Linux gives the PID by our own namespace. */
static void uct_ze_ipc_server_note_client(int client,
                                          const uct_ze_ipc_key_t *key)
{
    socklen_t length     = sizeof(struct ucred);
    struct ucred creator = {0};

    getsockopt(client, SOL_SOCKET, SO_PEERCRED, &creator, &length);
    uct_ze_status_note_client((uct_ze_status_name_t){
            0, creator.pid, key->exporter.pid_namespace});
}

static void uct_ze_ipc_server_answer(int client,
                                     const uct_ze_ipc_request_t *request)
{
    uct_ze_ipc_key_t key = {0};
    uct_ze_ipc_grant_t *grant;
    uct_ze_ipc_reply_t body;

    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    grant = uct_ze_ipc_grant_find(&request->ticket);
    if (grant != NULL) {
        uct_ze_ipc_server_note_client(client, &grant->key);
    }
    if ((grant == NULL) || !uct_ze_ipc_request_fits(request, &grant->key)) {
        uct_ze_ipc_server_reply(client, UCT_ZE_ERR_WITHDRAWN, NULL, NULL);
    } else if (request->question == UCT_ZE_IPC_ASK_FDS) {
        uct_ze_ipc_server_send_fds(client, &grant->key);
    } else if (request->question == UCT_ZE_IPC_ASK_PIECE) {
        uct_ze_ipc_server_reply(client,
                                uct_ze_ipc_memh_piece(grant->memh,
                                                      request->argument,
                                                      &body.piece),
                                &body, NULL);
    } else {
        key = grant->key;
    }
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);

    /* Without the lock: a probe takes the GPU's time, and a relay a thread. */
    if (key.version == 0) {
        return;
    }
    if (request->question == UCT_ZE_IPC_ASK_PROBE) {
        uct_ze_ipc_server_send_probe(client, uct_ze_ipc_key_owner(&key));
    } else {
        uct_ze_ipc_server_relay(client, request, &key);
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
        uct_ze_ipc_server_reply(message.fds[0], UCT_ZE_ERR_USER, NULL, NULL);
    } else {
        uct_ze_ipc_server_answer(message.fds[0], &request);
    }
    uct_ze_ipc_message_close_fds(&message);
}

/* Returns whether the listener is open. */
static int uct_ze_ipc_server_listen(uct_ze_ipc_listener_t *listener,
                                    const char *folder, uint64_t exporter)
{
    if ((uct_ze_ipc_listener_open(listener, folder, exporter,
                                  uct_ze_ipc_grant_password()) == 0) &&
        (ucs_async_set_event_handler(UCS_ASYNC_MODE_THREAD_SPINLOCK,
                                     listener->sock, UCS_EVENT_SET_EVREAD,
                                     uct_ze_ipc_server_serve, NULL,
                                     NULL) != UCS_OK)) {
        uct_ze_ipc_listener_close(listener);
    }
    return listener->sock >= 0;
}

/* Without a socket, peers may still get through by pidfd_getfd. */
static void uct_ze_ipc_server_open(uct_ze_ipc_exporter_t *exporter)
{
    uct_ze_ipc_listener_t *abstract =
            &uct_ze_ipc_listeners[UCT_ZE_IPC_ABSTRACT];
    uct_ze_ipc_listener_t *in_folder =
            &uct_ze_ipc_listeners[UCT_ZE_IPC_IN_FOLDER];
    const char *folder = uct_ze_ipc_config.socket_dir;

    if ((abstract->sock < 0) &&
        !uct_ze_ipc_server_listen(abstract, NULL, exporter->id)) {
        ucs_diag("ze_ipc: cannot listen on a socket: %m");
    }
    exporter->has_socket = abstract->sock >= 0;

    if ((in_folder->sock >= 0) || (*folder == '\0')) {
        return;
    }
    if (uct_ze_ipc_server_listen(in_folder, folder, exporter->id)) {
        uct_ze_ipc_socket_remove_stale(folder);
    } else {
        UCT_ZE_WARN_ONCE(
                "ze_ipc: cannot make a socket in UCX_ZE_IPC_SOCKET_DIR=%s: %m",
                folder);
    }
}

void uct_ze_ipc_server_start(uct_ze_ipc_relay_func_t on_relay)
{
    uct_ze_ipc_exporter_t *exporter;

    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    if (uct_ze_ipc_server_on_relay == NULL) {
        uct_ze_ipc_server_on_relay = on_relay;
    }
    exporter = uct_ze_ipc_grant_start();
    if (exporter != NULL) {
        uct_ze_ipc_server_open(exporter);
    }
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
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
