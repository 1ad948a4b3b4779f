/*
 * Takes the requests of importers. It runs on UCX's asynchronous thread, so a
 * peer needs no progress from the application, and keeps nothing for a client,
 * so that none can hold it up. It hands channels on to the relay. A process has
 * one server.
 */

#ifndef UCT_ZE_IPC_SERVER_H
#define UCT_ZE_IPC_SERVER_H

#include <uct/ze/ipc/wire/ze_ipc_key.h>

/*
 * Takes a request about a relay, whose ticket holds. Success leaves the answer
 * for a channel to it, and the client's socket stays the caller's.
 */
typedef uct_ze_error_t (*uct_ze_ipc_relay_func_t)(
        int client, const uct_ze_ipc_request_t *request,
        const uct_ze_ipc_key_t *key);

/* Opens what is not yet open. Any thread may call it, before it packs a key. */
void uct_ze_ipc_server_start(uct_ze_ipc_relay_func_t on_relay);

/*
 * Any thread may answer. The body and the descriptors go only with a success,
 * and may be NULL.
 */
void uct_ze_ipc_server_reply(int client, uct_ze_error_t error,
                             const uct_ze_ipc_reply_t *body,
                             const uct_ze_fds_t *fds);

/* Waits for a request in progress: do not hold uct_ze_ipc_grant_lock. */
void uct_ze_ipc_server_stop(void);

/* For a forked child: lets go of the sockets, and leaves them the parent's. */
void uct_ze_ipc_server_disown(void);

#endif
