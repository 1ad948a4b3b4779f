/*
 * The exporter's table of grants, and the server that honours them. There is
 * one of each in a process. Unless it says otherwise, the caller of a
 * function here holds uct_ze_ipc_grant_lock.
 */

#ifndef UCT_ZE_IPC_GRANT_H
#define UCT_ZE_IPC_GRANT_H

#include "ze_ipc_key.h"

#include <ucs/datastruct/list.h>
#include <ucs/type/status.h>

#include <pthread.h>

/* Lets the bearers of a key reach one allocation. */
typedef struct {
    uct_ze_ipc_key_t key;
    ucs_list_link_t memh_link; /* or in the list of spares */
    ucs_list_link_t export_link;
    struct uct_ze_ipc_export *export;
} uct_ze_ipc_grant_t;

extern pthread_mutex_t uct_ze_ipc_grant_lock;

/*
 * Returns a grant whose key has its version, exporter and ticket, or NULL with
 * errno set. The first one starts the server.
 */
uct_ze_ipc_grant_t *uct_ze_ipc_grant_create(void);

/* Importers see this at once, so it must come before closing the descriptor. */
void uct_ze_ipc_grant_withdraw(uct_ze_ipc_grant_t *grant);

/* Whether a key was made in this process. Needs no lock. */
int uct_ze_ipc_grant_is_own(const uct_ze_ipc_key_t *key);

/* Releases table and socket once all grants are withdrawn. Takes the lock. */
void uct_ze_ipc_grant_stop(void);

#endif
