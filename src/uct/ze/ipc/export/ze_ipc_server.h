/*
 * Takes the requests of importers. It runs on UCX's asynchronous thread, so a
 * peer needs no progress from the application, and keeps nothing for a client,
 * so that none can hold it up. A process has one server.
 */

#ifndef UCT_ZE_IPC_SERVER_H
#define UCT_ZE_IPC_SERVER_H

/* Opens what is not yet open. Any thread may call it, before it packs a key. */
void uct_ze_ipc_server_start(void);

/* Waits for a request in progress: do not hold uct_ze_ipc_grant_lock. */
void uct_ze_ipc_server_stop(void);

/* For a forked child: lets go of the sockets, and leaves them the parent's. */
void uct_ze_ipc_server_disown(void);

#endif
