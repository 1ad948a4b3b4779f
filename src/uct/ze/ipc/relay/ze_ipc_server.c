/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_ipc_server.h"

#include <uct/ze/ipc/export/ze_ipc_grant.h>
#include <uct/ze/ipc/wire/ze_ipc_socket.h>
#include <uct/ze/status/ze_file.h>

#include <signal.h>
#include <sys/epoll.h>

/* Each has a descriptor of ours. Further ones are told to come back. */
#define UCT_ZE_IPC_MAX_REQUESTS 64

/* A task lasts beyond its report, so a channel may have more than its slots. */
#define UCT_ZE_IPC_MAX_CLIENT_TASKS 16

/* So many wait for ever: one to run the next task, and one to stay behind. */
#define UCT_ZE_IPC_SPARE_THREADS  2
#define UCT_ZE_IPC_THREAD_IDLE_MS 1000

/* Each has threads of its own, so that a busy GPU holds up no other task. */
enum {
    UCT_ZE_IPC_REQUESTS,
    UCT_ZE_IPC_HOST_ORDERS,
    UCT_ZE_IPC_GPU_ORDERS,
    UCT_ZE_IPC_ENDS,
    UCT_ZE_IPC_QUEUES
};

static const unsigned uct_ze_ipc_max_threads[UCT_ZE_IPC_QUEUES] = {4, 8, 8, 1};

typedef struct {
    ucs_list_link_t link;
    uct_ze_ipc_client_t *client;
    size_t length; /* of the message that follows it */
} uct_ze_ipc_task_t;

/* Under uct_ze_ipc_clients_lock, which the caller of static functions holds */
static struct {
    uint64_t id; /* 0 while stopped */
    uint64_t password;
    int epoll;        /* each event goes to one thread, once */
    int listeners[2]; /* the abstract one, and that in the folder; or -1 */
    int connected_fd; /* to the first, for pidfd_getfd */
    int is_stopping;
    unsigned num_threads;
    unsigned num_free; /* of those, the ones that run no task */
    unsigned num_requests;
    ucs_list_link_t tasks[UCT_ZE_IPC_QUEUES];
    unsigned num_running[UCT_ZE_IPC_QUEUES];
} uct_ze_ipc_server;

/* The listeners have NULL for their client. */
static int uct_ze_ipc_server_watch(int operation, int sock, void *client)
{
    struct epoll_event event = {EPOLLIN | EPOLLRDHUP | EPOLLONESHOT, {client}};

    /* A listener is always writable, which then wakes every thread. */
    if (uct_ze_ipc_server.is_stopping && (client == NULL)) {
        event.events = EPOLLOUT;
    }
    return epoll_ctl(uct_ze_ipc_server.epoll, operation, sock, &event) == 0;
}

/* The task of its end follows the client, so that it needs no memory. */
static void uct_ze_ipc_client_put(uct_ze_ipc_client_t *client)
{
    uct_ze_ipc_task_t *end = (uct_ze_ipc_task_t *)(client + 1);

    if (--client->refcount > 0) {
        return;
    }

    if (client->size > 0) {
        end->client      = client;
        client->refcount = 1;
        ucs_list_add_tail(&uct_ze_ipc_server.tasks[UCT_ZE_IPC_ENDS],
                          &end->link);
    } else {
        ucs_list_del(&client->link);
        close(client->sock);
        ucs_free(client);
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
                                      unsigned queue, const void *message,
                                      size_t length)
{
    uct_ze_ipc_task_t *task = ucs_malloc(sizeof(*task) + length, "ze_ipc_task");

    if (task == NULL) {
        return 0;
    }

    *task = (uct_ze_ipc_task_t){.client = client, .length = length};
    memcpy(task + 1, message, length);
    ucs_list_add_tail(&uct_ze_ipc_server.tasks[queue], &task->link);
    uct_ze_ipc_server.num_requests += queue == UCT_ZE_IPC_REQUESTS;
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
    uct_ze_ipc_order_space_t *message =
            ucs_malloc(sizeof(*message), "ze_ipc_order");
    ssize_t length = 0;
    int goes_on    = 0;

    if ((events == EPOLLIN) && (message != NULL)) {
        length = recv(client->sock, message, sizeof(*message),
                      MSG_DONTWAIT | MSG_TRUNC);
    }

    pthread_mutex_lock(&uct_ze_ipc_clients_lock);
    if (length == sizeof(alive)) {
        goes_on = send(client->sock, &alive, sizeof(alive),
                       MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
    } else if ((length > 0) && ((size_t)length <= sizeof(*message)) &&
               client->is_channel &&
               (client->refcount <= UCT_ZE_IPC_MAX_CLIENT_TASKS)) {
        unsigned queue = (client->buffer.device != NULL) ?
                                 UCT_ZE_IPC_GPU_ORDERS :
                                 UCT_ZE_IPC_HOST_ORDERS;

        goes_on = uct_ze_ipc_client_add_task(client, queue, message, length);
    }
    ucs_free(message);
    if (!goes_on ||
        !uct_ze_ipc_server_watch(EPOLL_CTL_MOD, client->sock, client)) {
        uct_ze_ipc_client_hang_up(client);
    }
}

/* Of credentials it gives the PID, which comes first. */
static int uct_ze_ipc_socket_option(int sock, int name)
{
    socklen_t length   = sizeof(struct ucred);
    struct ucred value = {.pid = -1};

    getsockopt(sock, SOL_SOCKET, name, &value, &length);
    return value.pid;
}

/* Takes the message's socket, or else returns the answer that refuses it. */
static uint8_t uct_ze_ipc_server_admit(uct_ze_ipc_message_t *message)
{
    const uct_ze_ipc_request_t *request = message->data;
    uct_ze_ipc_client_t *client;

    /* We write to nothing else in a client's name. */
    if ((message->length != sizeof(*request)) || (message->num_fds != 1) ||
        message->lost_fds || (request->version != UCT_ZE_IPC_VERSION) ||
        (uct_ze_ipc_socket_option(message->fds[0], SO_DOMAIN) != AF_UNIX) ||
        (uct_ze_ipc_socket_option(message->fds[0], SO_TYPE) !=
         SOCK_SEQPACKET)) {
        return 0;
    }
    if ((message->sender != geteuid()) && !uct_ze_ipc_config.any_user) {
        return UCT_ZE_IPC_OTHER_USER;
    }
    if (uct_ze_ipc_server.num_requests >= UCT_ZE_IPC_MAX_REQUESTS) {
        return UCT_ZE_IPC_LATER;
    }

    client = ucs_calloc(1, sizeof(*client) + sizeof(uct_ze_ipc_task_t),
                        "ze_ipc_client");
    if (client == NULL) {
        return UCT_ZE_IPC_CANNOT;
    }

    client->sock     = message->fds[--message->num_fds];
    client->peer     = uct_ze_ipc_socket_option(client->sock, SO_PEERCRED);
    client->is_open  = !uct_ze_ipc_server.is_stopping;
    client->refcount = 1;
    ucs_list_add_tail(&uct_ze_ipc_clients, &client->link);
    if (!uct_ze_ipc_client_add_task(client, UCT_ZE_IPC_REQUESTS, request,
                                    sizeof(*request)) ||
        !uct_ze_ipc_server_watch(EPOLL_CTL_ADD, client->sock, client)) {
        uct_ze_ipc_client_hang_up(client);
    }
    return 0;
}

static void uct_ze_ipc_server_receive(int sock)
{
    uct_ze_ipc_reply_t reply = {0};
    uct_ze_ipc_request_t request;
    uct_ze_ipc_message_t message = {.data   = &request,
                                    .length = sizeof(request)};

    if (uct_ze_ipc_socket_receive(sock, &message) == 0) {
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

/* Lets go of the lock meanwhile. Returns whether the thread is still needed. */
static int uct_ze_ipc_server_await_event(void)
{
    int may_end = uct_ze_ipc_server.num_free > UCT_ZE_IPC_SPARE_THREADS;
    struct epoll_event event;
    int has_event;

    pthread_mutex_unlock(&uct_ze_ipc_clients_lock);
    has_event = epoll_wait(uct_ze_ipc_server.epoll, &event, 1,
                           may_end ? UCT_ZE_IPC_THREAD_IDLE_MS : -1) == 1;
    if (has_event && (event.data.ptr != NULL)) {
        uct_ze_ipc_client_receive(event.data.ptr, event.events);
        return 1;
    }

    pthread_mutex_lock(&uct_ze_ipc_clients_lock);
    for (unsigned i = 0; has_event && (i < 2); ++i) {
        if (uct_ze_ipc_server.listeners[i] >= 0) {
            uct_ze_ipc_server_receive(uct_ze_ipc_server.listeners[i]);
        }
    }
    return has_event || uct_ze_ipc_is_exiting ||
           (uct_ze_ipc_server.num_free <= UCT_ZE_IPC_SPARE_THREADS);
}

/* Runs the queue's next task, and lets go of the lock meanwhile. */
static void uct_ze_ipc_server_run(unsigned queue, uct_ze_engine_t **engine_p)
{
    uct_ze_ipc_task_t *task = ucs_list_extract_head(
            &uct_ze_ipc_server.tasks[queue], uct_ze_ipc_task_t, link);
    uct_ze_ipc_client_t *client = task->client;
    void *message               = task + 1;

    ++uct_ze_ipc_server.num_running[queue];
    pthread_mutex_unlock(&uct_ze_ipc_clients_lock);
    if (queue == UCT_ZE_IPC_ENDS) {
        uct_ze_ipc_service_release(client);
        task = NULL;
    } else if (client->is_open && (queue == UCT_ZE_IPC_REQUESTS)) {
        uct_ze_ipc_service_answer(client, message);
    } else if (client->is_open) {
        uct_ze_ipc_service_carry_out(client, message, task->length, engine_p);
    }
    ucs_free(task);

    pthread_mutex_lock(&uct_ze_ipc_clients_lock);
    --uct_ze_ipc_server.num_running[queue];
    uct_ze_ipc_server.num_requests -= queue == UCT_ZE_IPC_REQUESTS;
    uct_ze_ipc_client_put(client);
}

/* A queue whose next task may start now, or UCT_ZE_IPC_QUEUES */
static unsigned uct_ze_ipc_server_next_queue(void)
{
    unsigned i = 0;

    while ((i < UCT_ZE_IPC_QUEUES) &&
           (ucs_list_is_empty(&uct_ze_ipc_server.tasks[i]) ||
            (uct_ze_ipc_server.num_running[i] == uct_ze_ipc_max_threads[i]))) {
        ++i;
    }
    return i;
}

static void uct_ze_ipc_server_add_thread(void);

static void *uct_ze_ipc_server_work(void *unused)
{
    uct_ze_engine_t *engine = NULL;
    unsigned queue;

    pthread_mutex_lock(&uct_ze_ipc_clients_lock);
    do {
        while ((queue = uct_ze_ipc_server_next_queue()) != UCT_ZE_IPC_QUEUES) {
            if (--uct_ze_ipc_server.num_free == 0) {
                uct_ze_ipc_server_add_thread();
            }
            uct_ze_ipc_server_run(queue, &engine);
            ++uct_ze_ipc_server.num_free;
        }
    } while (!uct_ze_ipc_server.is_stopping && uct_ze_ipc_server_await_event());

    --uct_ze_ipc_server.num_free;
    pthread_mutex_unlock(&uct_ze_ipc_clients_lock);
    uct_ze_ipc_job_release_engine(&engine);
    pthread_mutex_lock(&uct_ze_ipc_clients_lock);
    --uct_ze_ipc_server.num_threads;
    pthread_mutex_unlock(&uct_ze_ipc_clients_lock);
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

/* Returns whether that listener is open now. */
static int uct_ze_ipc_server_listen(const char *folder)
{
    int *sock_p = &uct_ze_ipc_server.listeners[folder != NULL];

    if ((*sock_p < 0) && ((folder == NULL) || (*folder != '\0'))) {
        *sock_p = uct_ze_ipc_listener_open(folder, uct_ze_ipc_server.id,
                                           uct_ze_ipc_server.password);
        if (!uct_ze_ipc_server_watch(EPOLL_CTL_ADD, *sock_p, NULL)) {
            close(*sock_p);
            *sock_p = -1;
        }
    }
    return *sock_p >= 0;
}

/* Peers in other namespaces need the socket's file until the very end. */
static __attribute__((destructor)) void uct_ze_ipc_server_remove_file(void)
{
    if ((uct_ze_ipc_server.id != 0) &&
        (*uct_ze_ipc_config.socket_dir != '\0')) {
        struct sockaddr_un address;

        uct_ze_ipc_socket_address(uct_ze_ipc_config.socket_dir,
                                  uct_ze_ipc_server.id, &address);
        unlink(address.sun_path);
    }
}

static void uct_ze_ipc_server_close(void)
{
    close(uct_ze_ipc_server.listeners[0]);
    close(uct_ze_ipc_server.listeners[1]);
    close(uct_ze_ipc_server.connected_fd);
    close(uct_ze_ipc_server.epoll);
    uct_ze_ipc_server = (ucs_typeof(uct_ze_ipc_server)){0};
}

static void uct_ze_ipc_server_open(void)
{
    uint64_t random[2];
    int is_open;

    if (!uct_ze_file_may_have(UCT_ZE_IPC_TABLE_SIZE) ||
        (getentropy(random, sizeof(random)) != 0)) {
        return;
    }

    uct_ze_ipc_server = (ucs_typeof(uct_ze_ipc_server)){
            random[0] | 1, random[1], epoll_create1(EPOLL_CLOEXEC),
            .listeners = {-1, -1}};
    for (size_t i = 0; i < UCT_ZE_IPC_QUEUES; ++i) {
        ucs_list_head_init(&uct_ze_ipc_server.tasks[i]);
    }
    is_open = uct_ze_ipc_server_listen(NULL);
    is_open |= uct_ze_ipc_server_listen(uct_ze_ipc_config.socket_dir);
    uct_ze_ipc_server.connected_fd =
            uct_ze_ipc_socket_connect(NULL, uct_ze_ipc_server.id);
    if (!is_open || !uct_ze_ipc_grant_start(uct_ze_ipc_server.id,
                                            uct_ze_ipc_server.password,
                                            uct_ze_ipc_server.connected_fd)) {
        uct_ze_ipc_server_remove_file();
        uct_ze_ipc_server_close();
    }
}

int uct_ze_ipc_server_start(void)
{
    int is_serving;

    pthread_mutex_lock(&uct_ze_ipc_clients_lock);
    if (uct_ze_ipc_server.id == 0) {
        uct_ze_ipc_server_open();
    } else {
        uct_ze_ipc_server_listen(uct_ze_ipc_config.socket_dir);
    }
    if ((uct_ze_ipc_server.id != 0) && (uct_ze_ipc_server.num_threads == 0)) {
        uct_ze_ipc_server_add_thread();
    }
    is_serving = uct_ze_ipc_server.num_threads > 0;
    pthread_mutex_unlock(&uct_ze_ipc_clients_lock);
    return is_serving;
}

static void uct_ze_ipc_server_pause(void)
{
    pthread_mutex_unlock(&uct_ze_ipc_clients_lock);
    usleep(100);
    pthread_mutex_lock(&uct_ze_ipc_clients_lock);
}

void uct_ze_ipc_server_stop(void)
{
    uct_ze_ipc_client_t *client, *next;

    pthread_mutex_lock(&uct_ze_ipc_clients_lock);
    if (uct_ze_ipc_server.id == 0) {
        pthread_mutex_unlock(&uct_ze_ipc_clients_lock);
        return;
    }

    uct_ze_ipc_server.is_stopping = 1;
    ucs_list_for_each (client, &uct_ze_ipc_clients, link) {
        uct_ze_ipc_client_end(client);
    }
    uct_ze_ipc_server_watch(EPOLL_CTL_MOD, uct_ze_ipc_server.listeners[0],
                            NULL);
    uct_ze_ipc_server_watch(EPOLL_CTL_MOD, uct_ze_ipc_server.listeners[1],
                            NULL);
    while (uct_ze_ipc_server.num_threads > 0) {
        uct_ze_ipc_server_pause();
    }

    ucs_list_for_each_safe (client, next, &uct_ze_ipc_clients, link) {
        uct_ze_ipc_client_hang_up(client);
    }
    while (!ucs_list_is_empty(&uct_ze_ipc_clients)) {
        uct_ze_ipc_server_run(UCT_ZE_IPC_ENDS, NULL);
    }
    uct_ze_ipc_server_remove_file();
    uct_ze_ipc_server_close();
    pthread_mutex_unlock(&uct_ze_ipc_clients_lock);
}

void uct_ze_ipc_server_at_exit(void)
{
    double end = uct_ze_coarse_seconds() + 1;

    uct_ze_ipc_is_exiting = 1;
    pthread_mutex_lock(&uct_ze_ipc_clients_lock);
    while ((uct_ze_ipc_server.num_free < uct_ze_ipc_server.num_threads) &&
           (uct_ze_coarse_seconds() < end)) {
        uct_ze_ipc_server_pause();
    }
    pthread_mutex_unlock(&uct_ze_ipc_clients_lock);
}

/* Its tasks and buffers stay behind, as other threads may have had them. */
void uct_ze_ipc_server_disown(void)
{
    const uct_ze_ipc_client_t *client;

    ucs_list_for_each (client, &uct_ze_ipc_clients, link) {
        close(client->sock);
    }
    ucs_list_head_init(&uct_ze_ipc_clients);
    uct_ze_ipc_counters.relay.channels     = 0;
    uct_ze_ipc_counters.relay.buffer_bytes = 0;
    if (uct_ze_ipc_server.id != 0) {
        uct_ze_ipc_server_close();
    }
}
