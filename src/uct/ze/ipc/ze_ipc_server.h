/*
 * Takes the requests of importers. It runs on UCX's asynchronous thread, so a
 * peer needs no progress from the application, and keeps nothing for a client,
 * so that none can hold it up. A process has one server, which one thread at a
 * time may start or stop.
 */

#ifndef UCT_ZE_IPC_SERVER_H
#define UCT_ZE_IPC_SERVER_H

#include "ze_ipc_key.h"

/* Calls uct_ze_ipc_server_reply() once. */
typedef void (*uct_ze_ipc_answer_func_t)(const uct_ze_ipc_request_t *request,
                                         int client);

/*
 * Opens what is not yet open, and returns whether the abstract socket is. The
 * caller holds uct_ze_ipc_grant_lock, and has made a grant.
 */
int uct_ze_ipc_server_start(uint64_t exporter, uct_ze_ipc_answer_func_t answer);

/* Waits for a request in progress: hold no lock that `answer` takes. */
void uct_ze_ipc_server_stop(void);

/* For a forked child: lets go of the sockets, and leaves them the parent's. */
void uct_ze_ipc_server_disown(void);

/* Descriptors go only with UCT_ZE_IPC_GRANTED, and if `fds` is given. */
void uct_ze_ipc_server_reply(int client, uct_ze_ipc_reply_t *reply,
                             int table_fd, const uct_ze_fds_t *fds);

#endif
