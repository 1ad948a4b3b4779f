/*
 * Answers requests for descriptors. It runs on UCX's asynchronous thread, so a
 * peer needs no progress from the application, and keeps nothing for a client,
 * so that none can hold it up.
 */

#ifndef UCT_ZE_IPC_SERVER_H
#define UCT_ZE_IPC_SERVER_H

#include "ze_ipc_key.h"

#include <ucs/type/status.h>

/* Calls uct_ze_ipc_server_answer() once. */
typedef void (*uct_ze_ipc_redeem_func_t)(const uct_ze_ipc_ticket_t *ticket,
                                         int client);

typedef struct {
    int sock; /* -1 while stopped */
    uct_ze_ipc_redeem_func_t redeem;
} uct_ze_ipc_server_t;

ucs_status_t uct_ze_ipc_server_start(uct_ze_ipc_server_t *server,
                                     uint64_t exporter);

/* Waits for a request in progress: hold no lock that `redeem` takes. */
void uct_ze_ipc_server_stop(uct_ze_ipc_server_t *server);

/* The descriptors are sent only with UCT_ZE_IPC_GRANTED. */
void uct_ze_ipc_server_answer(int client, uint8_t answer, int table_fd,
                              int object_fd);

#endif
