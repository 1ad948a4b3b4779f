/*
 * Gets an exporter's descriptors into this process: over its socket, or else by
 * pidfd_getfd. Any thread may call this; it blocks for at most a few seconds.
 */

#ifndef UCT_ZE_IPC_FETCH_H
#define UCT_ZE_IPC_FETCH_H

#include "ze_ipc_key.h"

#include <ucs/type/status.h>

#include <stdatomic.h>

typedef enum {
    UCT_ZE_IPC_ROUTE_AUTO,
    UCT_ZE_IPC_ROUTE_SOCKET,
    UCT_ZE_IPC_ROUTE_PIDFD,
    UCT_ZE_IPC_ROUTE_LAST
} uct_ze_ipc_route_t;

/* What using a key gives after its owner deregistered or freed the memory */
#define UCT_ZE_IPC_ERR_WITHDRAWN UCS_ERR_CONNECTION_RESET

/*
 * The caller closes the descriptor, and unmaps the exporter's table of grants.
 * Fails with UCT_ZE_IPC_ERR_WITHDRAWN, or with UCS_ERR_UNREACHABLE after
 * telling the user why.
 */
ucs_status_t uct_ze_ipc_fetch(const uct_ze_ipc_key_t *key,
                              uct_ze_ipc_route_t route, int *fd_p,
                              const _Atomic uint64_t **table_p);

void uct_ze_ipc_table_unmap(const _Atomic uint64_t *table);

#endif
