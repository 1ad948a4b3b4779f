/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The threads that serve peers, so that no peer needs the application's
 * progress. A process has one server, and any thread may call these functions.
 *
 * A client is the socket that came with a request. Each message becomes a task,
 * which the thread that received it runs, however long that takes. But one
 * thread always stays at the sockets, and tells a client that asks that we are
 * alive.
 */

#ifndef UCT_ZE_IPC_SERVER_H
#define UCT_ZE_IPC_SERVER_H

#include <uct/ze/ipc/wire/ze_ipc_socket.h>

#include <ucs/datastruct/list.h>

#include <pthread.h>
#include <stdatomic.h>

/* Each has threads of its own, so that a busy GPU holds up no other task. */
typedef enum {
    UCT_ZE_IPC_QUEUE_REQUESTS,
    UCT_ZE_IPC_QUEUE_HOST_ORDERS,
    UCT_ZE_IPC_QUEUE_GPU_ORDERS,
    UCT_ZE_IPC_QUEUE_ENDS,
    UCT_ZE_IPC_QUEUE_LAST
} uct_ze_ipc_queue_t;

typedef struct uct_ze_ipc_client uct_ze_ipc_client_t;

typedef struct {
    ucs_list_link_t link;
    uct_ze_ipc_client_t *client;
    size_t length; /* of the message that follows it */
} uct_ze_ipc_task_t;

/* It lasts while any of its tasks does. The first three members are public. */
struct uct_ze_ipc_client {
    int sock;
    atomic_int is_open;
    void *channel; /* see uct_ze_ipc_client_keep() */
    uct_ze_ipc_queue_t queue;
    unsigned refcount;
    ucs_list_link_t link;
    uct_ze_ipc_task_t end;
};

/* `kept` is a pointer of the thread's own, which starts as NULL. */
typedef struct {
    /* A request of our version and user, or any message on a channel */
    void (*on_request)(uct_ze_ipc_client_t *client, void *request);
    void (*on_order)(uct_ze_ipc_client_t *client, void *order, size_t length,
                     void **kept);

    /* After the last task of a channel, and of a thread */
    void (*on_channel_end)(void *channel);
    void (*on_thread_end)(void **kept);
} uct_ze_ipc_server_ops_t;

/* Others take it only around a fork. */
extern pthread_mutex_t uct_ze_ipc_server_lock;

/* From then on, no task may call the driver. */
extern atomic_int uct_ze_ipc_is_exiting;

/*
 * Opens what is not yet open, before a key is packed. Returns 0 if it cannot.
 */
int uct_ze_ipc_server_start(const uct_ze_ipc_server_ops_t *ops);

/* Ends all clients, and waits for their tasks. */
void uct_ze_ipc_server_stop(void);

/* Waits a second at most for the tasks that may be in the driver. */
void uct_ze_ipc_server_at_exit(void);

/* For a forked child, with the lock: leaves all sockets the parent's. */
void uct_ze_ipc_server_disown(void);

/* Makes the client a channel, whose later messages are orders. */
void uct_ze_ipc_client_keep(uct_ze_ipc_client_t *client, void *channel,
                            uct_ze_ipc_queue_t queue);

/* Neither waits. A client that is no channel gets one message, and is ended. */
void uct_ze_ipc_client_send(uct_ze_ipc_client_t *client,
                            const uct_ze_ipc_message_t *message);
void uct_ze_ipc_client_end(uct_ze_ipc_client_t *client);

#endif
