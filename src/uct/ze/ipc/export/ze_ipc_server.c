/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_ipc_server.h"
#include "ze_ipc_grant.h"
#include "ze_ipc_listener.h"

#include <uct/ze/ipc/wire/ze_ipc_config.h>
#include <uct/ze/ipc/wire/ze_ipc_relay.h>

#include <signal.h>
#include <sys/epoll.h>

/* Each has a descriptor of ours. Further ones are told to come back. */
#define UCT_ZE_IPC_MAX_REQUESTS 64

/* A task lasts beyond its report, so a channel may have more than its slots. */
#define UCT_ZE_IPC_MAX_CLIENT_TASKS 16

/* So many wait for ever: one to run the next task, and one to stay behind. */
#define UCT_ZE_IPC_SPARE_THREADS  2
#define UCT_ZE_IPC_THREAD_IDLE_MS 1000

enum {
    UCT_ZE_IPC_ABSTRACT,
    UCT_ZE_IPC_IN_FOLDER
};

static const unsigned uct_ze_ipc_max_threads[UCT_ZE_IPC_QUEUE_LAST] = {
        [UCT_ZE_IPC_QUEUE_REQUESTS]    = 4,
        [UCT_ZE_IPC_QUEUE_HOST_ORDERS] = 8,
        [UCT_ZE_IPC_QUEUE_GPU_ORDERS]  = 8,
        [UCT_ZE_IPC_QUEUE_ENDS]        = 1};

pthread_mutex_t uct_ze_ipc_server_lock = PTHREAD_MUTEX_INITIALIZER;
atomic_int uct_ze_ipc_is_exiting;

static uct_ze_ipc_listener_t uct_ze_ipc_listeners[] = {
        {.sock = -1, .connected_fd = -1}, {.sock = -1, .connected_fd = -1}};

static struct {
    const uct_ze_ipc_server_ops_t *ops;
    int epoll; /* -1 while stopped. Each event goes to one thread, once. */
    int is_stopping;
    unsigned num_threads;
    unsigned num_free; /* of those, the ones that run no task */
    unsigned num_requests;
    ucs_list_link_t clients;
    ucs_list_link_t tasks[UCT_ZE_IPC_QUEUE_LAST];
    unsigned num_running[UCT_ZE_IPC_QUEUE_LAST];
} uct_ze_ipc_server = {.epoll = -1};

/* The caller of all static functions holds the lock, unless one says so. */
static int uct_ze_ipc_server_watch(int operation, int sock, void *owner)
{
    struct epoll_event event = {EPOLLIN | EPOLLRDHUP | EPOLLONESHOT, {owner}};

    /* A listener is always writable, which then wakes every thread. */
    if (uct_ze_ipc_server.is_stopping && (owner == NULL)) {
        event.events = EPOLLOUT;
    }
    return epoll_ctl(uct_ze_ipc_server.epoll, operation, sock, &event) == 0;
}

void uct_ze_ipc_client_end(uct_ze_ipc_client_t *client)
{
    client->is_open = 0;
    shutdown(client->sock, SHUT_RDWR);
}

/* Under the lock, or one socket could be given many unread descriptors. */
void uct_ze_ipc_client_send(uct_ze_ipc_client_t *client,
                            const uct_ze_ipc_message_t *message)
{
    int is_reply = client->channel == NULL;

    if (is_reply) {
        pthread_mutex_lock(&uct_ze_ipc_server_lock);
    }
    if ((uct_ze_ipc_socket_send(client->sock, message, MSG_DONTWAIT) != 0) ||
        is_reply) {
        uct_ze_ipc_client_end(client);
    }
    if (is_reply) {
        pthread_mutex_unlock(&uct_ze_ipc_server_lock);
    }
}

void uct_ze_ipc_client_keep(uct_ze_ipc_client_t *client, void *channel,
                            uct_ze_ipc_queue_t queue)
{
    pthread_mutex_lock(&uct_ze_ipc_server_lock);
    client->channel = channel;
    client->queue   = queue;
    pthread_mutex_unlock(&uct_ze_ipc_server_lock);
}

static void uct_ze_ipc_client_free(uct_ze_ipc_client_t *client)
{
    ucs_list_del(&client->link);
    close(client->sock);
    ucs_free(client);
}

/* Releasing a channel's buffer may wait for the application's kernels. */
static void uct_ze_ipc_client_put(uct_ze_ipc_client_t *client)
{
    if (--client->refcount > 0) {
        return;
    }
    if (client->channel == NULL) {
        uct_ze_ipc_client_free(client);
    } else {
        ucs_list_add_tail(&uct_ze_ipc_server.tasks[UCT_ZE_IPC_QUEUE_ENDS],
                          &client->end.link);
    }
}

/* The peer may have the same open file, which a close would leave watched. */
static void uct_ze_ipc_client_hang_up(uct_ze_ipc_client_t *client)
{
    uct_ze_ipc_client_end(client);
    epoll_ctl(uct_ze_ipc_server.epoll, EPOLL_CTL_DEL, client->sock, NULL);
    uct_ze_ipc_client_put(client);
}

static int uct_ze_ipc_client_add_task(uct_ze_ipc_client_t *client,
                                      const void *message, size_t length)
{
    uct_ze_ipc_task_t *task = ucs_malloc(sizeof(*task) + length, "ze_ipc_task");

    if (task == NULL) {
        return 0;
    }

    *task = (uct_ze_ipc_task_t){.client = client, .length = length};
    memcpy(task + 1, message, length);
    ucs_list_add_tail(&uct_ze_ipc_server.tasks[client->queue], &task->link);
    uct_ze_ipc_server.num_requests += client->channel == NULL;
    ++client->refcount;
    return 1;
}

/*
 * Takes the lock itself. Orders that are still queued at a hangup have failed
 * for their sender. With no room for descriptors, Linux closes any that come.
 */
static void uct_ze_ipc_client_receive(uct_ze_ipc_client_t *client,
                                      uint32_t events)
{
    const uint8_t alive = UCT_ZE_IPC_ALIVE;
    uct_ze_ipc_order_space_t message;
    ssize_t length = 0;
    int goes_on;

    if (events == EPOLLIN) {
        length = recv(client->sock, &message, sizeof(message),
                      MSG_DONTWAIT | MSG_TRUNC);
    }

    pthread_mutex_lock(&uct_ze_ipc_server_lock);
    if (length == sizeof(alive)) {
        goes_on = send(client->sock, &alive, sizeof(alive),
                       MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
    } else {
        goes_on = (length > 0) && ((size_t)length <= sizeof(message)) &&
                  (client->channel != NULL) &&
                  (client->refcount <= UCT_ZE_IPC_MAX_CLIENT_TASKS) &&
                  uct_ze_ipc_client_add_task(client, &message, length);
    }
    if (!goes_on ||
        !uct_ze_ipc_server_watch(EPOLL_CTL_MOD, client->sock, client)) {
        uct_ze_ipc_client_hang_up(client);
    }
}

static int uct_ze_ipc_socket_option(int sock, int name)
{
    socklen_t length = sizeof(int);
    int value        = -1;

    getsockopt(sock, SOL_SOCKET, name, &value, &length);
    return value;
}

/* We write to nothing else in a client's name. */
static int uct_ze_ipc_request_is_sound(const uct_ze_ipc_message_t *message)
{
    const uct_ze_ipc_request_t *request = message->data;

    return (message->length == sizeof(*request)) && (message->num_fds == 1) &&
           !message->lost_fds && (request->version == UCT_ZE_IPC_VERSION) &&
           (uct_ze_ipc_socket_option(message->fds[0], SO_DOMAIN) == AF_UNIX) &&
           (uct_ze_ipc_socket_option(message->fds[0], SO_TYPE) ==
            SOCK_SEQPACKET);
}

/* Takes the message's socket, or else returns the answer that refuses it. */
static uint8_t uct_ze_ipc_server_admit(uct_ze_ipc_message_t *message)
{
    uct_ze_ipc_client_t *client;

    if ((message->sender != geteuid()) && !uct_ze_ipc_config.any_user) {
        return UCT_ZE_IPC_OTHER_USER;
    }
    if (uct_ze_ipc_server.num_requests >= UCT_ZE_IPC_MAX_REQUESTS) {
        return UCT_ZE_IPC_LATER;
    }

    client = ucs_calloc(1, sizeof(*client), "ze_ipc_client");
    if (client == NULL) {
        return UCT_ZE_IPC_CANNOT;
    }

    client->sock       = message->fds[--message->num_fds];
    client->is_open    = !uct_ze_ipc_server.is_stopping;
    client->refcount   = 1;
    client->end.client = client;
    ucs_list_add_tail(&uct_ze_ipc_server.clients, &client->link);
    if (!uct_ze_ipc_client_add_task(client, message->data, message->length) ||
        !uct_ze_ipc_server_watch(EPOLL_CTL_ADD, client->sock, client)) {
        uct_ze_ipc_client_hang_up(client);
    }
    return 0;
}

/* Takes the lock itself. Both listeners have NULL for their events' owner. */
static void uct_ze_ipc_server_receive(void)
{
    pthread_mutex_lock(&uct_ze_ipc_server_lock);
    for (size_t i = 0; i < ucs_static_array_size(uct_ze_ipc_listeners); ++i) {
        int sock                 = uct_ze_ipc_listeners[i].sock;
        uct_ze_ipc_reply_t reply = {0};
        uct_ze_ipc_request_t request;
        uct_ze_ipc_message_t message = {.data   = &request,
                                        .length = sizeof(request)};

        if (sock < 0) {
            continue;
        }
        if ((uct_ze_ipc_socket_receive(sock, &message) == 0) &&
            uct_ze_ipc_request_is_sound(&message)) {
            reply.answer = uct_ze_ipc_server_admit(&message);
        }
        if (message.lost_fds && (message.num_fds == 0) &&
            (message.sender == geteuid())) {
            UCT_ZE_WARN_ERROR(UCT_ZE_ERR_NO_FDS,
                              "ze_ipc: cannot answer a peer, which then stages "
                              "our memory");
        }
        if (reply.answer != 0) {
            reply.checksum = uct_ze_ipc_reply_checksum(&reply);
            send(message.fds[0], &reply, sizeof(reply),
                 MSG_DONTWAIT | MSG_NOSIGNAL);
        }
        uct_ze_ipc_message_close_fds(&message);
        uct_ze_ipc_server_watch(EPOLL_CTL_MOD, sock, NULL);
    }
}

/* Lets go of the lock meanwhile. Returns whether anything came. */
static int uct_ze_ipc_server_await_event(void)
{
    int may_end = uct_ze_ipc_server.num_free > UCT_ZE_IPC_SPARE_THREADS;
    int epoll   = uct_ze_ipc_server.epoll;
    struct epoll_event event;

    pthread_mutex_unlock(&uct_ze_ipc_server_lock);
    if (epoll_wait(epoll, &event, 1,
                   may_end ? UCT_ZE_IPC_THREAD_IDLE_MS : -1) != 1) {
        pthread_mutex_lock(&uct_ze_ipc_server_lock);
        return 0;
    }

    if (event.data.ptr == NULL) {
        uct_ze_ipc_server_receive();
    } else {
        uct_ze_ipc_client_receive(event.data.ptr, event.events);
    }
    return 1;
}

/* Lets go of the lock meanwhile. */
static void uct_ze_ipc_server_run(uct_ze_ipc_queue_t queue, void **kept)
{
    const uct_ze_ipc_server_ops_t *ops = uct_ze_ipc_server.ops;
    uct_ze_ipc_task_t *task            = ucs_list_extract_head(
            &uct_ze_ipc_server.tasks[queue], uct_ze_ipc_task_t, link);
    uct_ze_ipc_client_t *client = task->client;

    ++uct_ze_ipc_server.num_running[queue];
    pthread_mutex_unlock(&uct_ze_ipc_server_lock);
    if (queue == UCT_ZE_IPC_QUEUE_ENDS) {
        ops->on_channel_end(client->channel);
    } else if (client->is_open && (queue == UCT_ZE_IPC_QUEUE_REQUESTS)) {
        ops->on_request(client, task + 1);
    } else if (client->is_open) {
        ops->on_order(client, task + 1, task->length, kept);
    }
    pthread_mutex_lock(&uct_ze_ipc_server_lock);
    --uct_ze_ipc_server.num_running[queue];

    if (queue == UCT_ZE_IPC_QUEUE_ENDS) {
        uct_ze_ipc_client_free(client);
        return;
    }
    uct_ze_ipc_server.num_requests -= queue == UCT_ZE_IPC_QUEUE_REQUESTS;
    ucs_free(task);
    uct_ze_ipc_client_put(client);
}

/* A queue whose next task may start now, or UCT_ZE_IPC_QUEUE_LAST */
static uct_ze_ipc_queue_t uct_ze_ipc_server_next_queue(void)
{
    uct_ze_ipc_queue_t queue = 0;

    while ((queue < UCT_ZE_IPC_QUEUE_LAST) &&
           (ucs_list_is_empty(&uct_ze_ipc_server.tasks[queue]) ||
            (uct_ze_ipc_server.num_running[queue] ==
             uct_ze_ipc_max_threads[queue]))) {
        ++queue;
    }
    return queue;
}

static void uct_ze_ipc_server_add_thread(void);

static void *uct_ze_ipc_server_work(void *unused)
{
    void *kept = NULL;

    pthread_mutex_lock(&uct_ze_ipc_server_lock);
    for (;;) {
        uct_ze_ipc_queue_t queue = uct_ze_ipc_server_next_queue();

        if (queue != UCT_ZE_IPC_QUEUE_LAST) {
            if (--uct_ze_ipc_server.num_free == 0) {
                uct_ze_ipc_server_add_thread();
            }
            uct_ze_ipc_server_run(queue, &kept);
            ++uct_ze_ipc_server.num_free;
        } else if (uct_ze_ipc_server.is_stopping ||
                   (!uct_ze_ipc_server_await_event() &&
                    !uct_ze_ipc_is_exiting &&
                    (uct_ze_ipc_server.num_free > UCT_ZE_IPC_SPARE_THREADS))) {
            break;
        }
    }

    --uct_ze_ipc_server.num_free;
    pthread_mutex_unlock(&uct_ze_ipc_server_lock);
    uct_ze_ipc_server.ops->on_thread_end(&kept);
    pthread_mutex_lock(&uct_ze_ipc_server_lock);
    --uct_ze_ipc_server.num_threads;
    pthread_mutex_unlock(&uct_ze_ipc_server_lock);
    return NULL;
}

/* The application's signals are not for us, but the driver's faults are. */
static void uct_ze_ipc_server_add_thread(void)
{
    sigset_t blocked, old;
    pthread_t thread;

    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGSYS);
    pthread_sigmask(SIG_SETMASK, &blocked, &old);
    if (ucs_pthread_create(&thread, uct_ze_ipc_server_work, NULL, "ze_ipc") ==
        UCS_OK) {
        pthread_detach(thread);
        ++uct_ze_ipc_server.num_threads;
        ++uct_ze_ipc_server.num_free;
    }
    pthread_sigmask(SIG_SETMASK, &old, NULL);
}

/* Returns whether it has opened the listener. */
static int uct_ze_ipc_server_listen(uct_ze_ipc_listener_t *listener,
                                    const char *folder)
{
    uint64_t password, id = uct_ze_ipc_grant_start(&password);

    if ((id != 0) &&
        (uct_ze_ipc_listener_open(listener, folder, id, password) == 0) &&
        !uct_ze_ipc_server_watch(EPOLL_CTL_ADD, listener->sock, NULL)) {
        uct_ze_ipc_listener_close(listener);
    }
    return listener->sock >= 0;
}

static void uct_ze_ipc_server_open(void)
{
    uct_ze_ipc_listener_t *abstract =
            &uct_ze_ipc_listeners[UCT_ZE_IPC_ABSTRACT];
    uct_ze_ipc_listener_t *in_folder =
            &uct_ze_ipc_listeners[UCT_ZE_IPC_IN_FOLDER];
    const char *folder = uct_ze_ipc_config.socket_dir;

    if ((abstract->sock < 0) && uct_ze_ipc_server_listen(abstract, NULL)) {
        uct_ze_ipc_grant_set_connected_fd(abstract->connected_fd);
    }

    if ((in_folder->sock < 0) && (*folder != '\0')) {
        if (uct_ze_ipc_server_listen(in_folder, folder)) {
            uct_ze_ipc_socket_remove_stale(folder);
        } else {
            UCT_ZE_WARN_ONCE("ze_ipc: cannot make a socket in "
                             "UCX_ZE_IPC_SOCKET_DIR=%s: %m",
                             folder);
        }
    }

    if ((uct_ze_ipc_server.num_threads == 0) &&
        ((abstract->sock >= 0) || (in_folder->sock >= 0))) {
        uct_ze_ipc_server_add_thread();
    }
}

int uct_ze_ipc_server_start(const uct_ze_ipc_server_ops_t *ops)
{
    int is_serving;

    pthread_mutex_lock(&uct_ze_ipc_server_lock);
    if (uct_ze_ipc_server.epoll < 0) {
        uct_ze_ipc_server = (ucs_typeof(uct_ze_ipc_server)){
                .ops = ops, .epoll = epoll_create1(EPOLL_CLOEXEC)};
        ucs_list_head_init(&uct_ze_ipc_server.clients);
        for (size_t i = 0; i < UCT_ZE_IPC_QUEUE_LAST; ++i) {
            ucs_list_head_init(&uct_ze_ipc_server.tasks[i]);
        }
    }
    uct_ze_ipc_server_open();
    is_serving = uct_ze_ipc_server.num_threads > 0;
    pthread_mutex_unlock(&uct_ze_ipc_server_lock);
    return is_serving;
}

static void uct_ze_ipc_server_pause(void)
{
    pthread_mutex_unlock(&uct_ze_ipc_server_lock);
    usleep(100);
    pthread_mutex_lock(&uct_ze_ipc_server_lock);
}

static void uct_ze_ipc_server_close(void)
{
    for (size_t i = 0; i < ucs_static_array_size(uct_ze_ipc_listeners); ++i) {
        if (uct_ze_ipc_listeners[i].sock >= 0) {
            uct_ze_ipc_listener_close(&uct_ze_ipc_listeners[i]);
        }
    }
    close(uct_ze_ipc_server.epoll);
    uct_ze_ipc_server.epoll = -1;
}

void uct_ze_ipc_server_stop(void)
{
    uct_ze_ipc_client_t *client, *next;

    pthread_mutex_lock(&uct_ze_ipc_server_lock);
    if (uct_ze_ipc_server.epoll < 0) {
        pthread_mutex_unlock(&uct_ze_ipc_server_lock);
        return;
    }

    uct_ze_ipc_server.is_stopping = 1;
    ucs_list_for_each (client, &uct_ze_ipc_server.clients, link) {
        uct_ze_ipc_client_end(client);
    }
    for (size_t i = 0; i < ucs_static_array_size(uct_ze_ipc_listeners); ++i) {
        uct_ze_ipc_server_watch(EPOLL_CTL_MOD, uct_ze_ipc_listeners[i].sock,
                                NULL);
    }
    while (uct_ze_ipc_server.num_threads > 0) {
        uct_ze_ipc_server_pause();
    }

    ucs_list_for_each_safe (client, next, &uct_ze_ipc_server.clients, link) {
        uct_ze_ipc_client_hang_up(client);
    }
    while (!ucs_list_is_empty(&uct_ze_ipc_server.clients)) {
        uct_ze_ipc_server_run(UCT_ZE_IPC_QUEUE_ENDS, NULL);
    }
    uct_ze_ipc_server_close();
    pthread_mutex_unlock(&uct_ze_ipc_server_lock);
}

void uct_ze_ipc_server_at_exit(void)
{
    double end = uct_ze_coarse_seconds() + 1;

    uct_ze_ipc_is_exiting = 1;
    pthread_mutex_lock(&uct_ze_ipc_server_lock);
    while ((uct_ze_ipc_server.num_free < uct_ze_ipc_server.num_threads) &&
           (uct_ze_coarse_seconds() < end)) {
        uct_ze_ipc_server_pause();
    }
    pthread_mutex_unlock(&uct_ze_ipc_server_lock);
}

/* Peers in other namespaces need the socket's file until the very end. */
static __attribute__((destructor)) void uct_ze_ipc_server_remove_file(void)
{
    const uct_ze_ipc_listener_t *in_folder =
            &uct_ze_ipc_listeners[UCT_ZE_IPC_IN_FOLDER];

    if (in_folder->sock >= 0) {
        unlink(in_folder->address.sun_path);
    }
}

/* Its tasks and channels stay behind, as other threads may have had them. */
void uct_ze_ipc_server_disown(void)
{
    const uct_ze_ipc_client_t *client;

    if (uct_ze_ipc_server.epoll < 0) {
        return;
    }

    ucs_list_for_each (client, &uct_ze_ipc_server.clients, link) {
        close(client->sock);
    }
    uct_ze_ipc_listeners[UCT_ZE_IPC_IN_FOLDER].address.sun_path[0] = '\0';
    uct_ze_ipc_server.num_threads = uct_ze_ipc_server.num_free = 0;
    uct_ze_ipc_server_close();
}
