/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What this process does for its peers: it answers their requests, and keeps
 * the owner's end of their channels within the memory that the settings allow.
 * The server's threads call these functions, without the lock.
 */

#ifndef UCT_ZE_IPC_SERVICE_H
#define UCT_ZE_IPC_SERVICE_H

#include "ze_ipc_job.h"

#include <pthread.h>
#include <sys/socket.h>

/* The socket that came with a request. It may become a channel. */
typedef struct {
    ucs_list_link_t link; /* the oldest first */
    int sock;
    atomic_int is_open;
    unsigned refcount;     /* its tasks, and the server's watch */
    atomic_int is_channel; /* so it has its buffer */
    uct_ze_ipc_buffer_t buffer;
    size_t size;     /* that the buffer has been allowed */
    pid_t peer;      /* 0 in another PID namespace */
    double turn_end; /* 0 until it has the buffer, and once asked for that */
    atomic_int is_stuck; /* a hung GPU may yet touch the buffer */
} uct_ze_ipc_client_t;

/* Guards the clients, and the server. Its holder waits for no peer or GPU. */
extern pthread_mutex_t uct_ze_ipc_clients_lock;
extern ucs_list_link_t uct_ze_ipc_clients;

/* Channels copy as the interface that opened last does. None starts before. */
void uct_ze_ipc_service_configure(const uct_ze_config_t *config);

/* Takes a request of our version and user. */
void uct_ze_ipc_service_answer(uct_ze_ipc_client_t *client,
                               const uct_ze_ipc_request_t *request);

/* Takes any message on a channel. See uct_ze_ipc_job_run() for the engine. */
void uct_ze_ipc_service_carry_out(uct_ze_ipc_client_t *client,
                                  uct_ze_ipc_order_t *order, size_t length,
                                  uct_ze_engine_t **engine_p);

/* After a client's last task. It may wait for the application's kernels. */
void uct_ze_ipc_service_release(uct_ze_ipc_client_t *client);

static inline void uct_ze_ipc_client_end(uct_ze_ipc_client_t *client)
{
    client->is_open = 0;
    shutdown(client->sock, SHUT_RDWR);
}

#endif
