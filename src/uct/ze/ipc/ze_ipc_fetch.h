/*
 * Gets from an exporter what its key leaves out: over its socket, or else by
 * pidfd_getfd. Any thread may call these functions.
 *
 * They fail with one of the statuses below, or with UCS_ERR_UNREACHABLE after
 * telling the user why. They block for at most PEER_TIMEOUT, and unless
 * `is_patient`, not again for a peer that has just let that time pass.
 */

#ifndef UCT_ZE_IPC_FETCH_H
#define UCT_ZE_IPC_FETCH_H

#include "ze_ipc_key.h"

#include <ucs/type/status.h>

/* The peer deregistered or freed the memory; exited; does not answer. */
#define UCT_ZE_IPC_ERR_WITHDRAWN UCS_ERR_CONNECTION_RESET
#define UCT_ZE_IPC_ERR_GONE      UCS_ERR_NOT_CONNECTED
#define UCT_ZE_IPC_ERR_SILENT    UCS_ERR_ENDPOINT_TIMEOUT

/* Its range has no device memory at the address. */
#define UCT_ZE_IPC_ERR_HOLE UCS_ERR_INVALID_ADDR

/* How often each route has brought descriptors */
extern unsigned long uct_ze_ipc_socket_fetches, uct_ze_ipc_pidfd_fetches;

/* The caller closes the descriptors, of which the table's is checked. */
ucs_status_t uct_ze_ipc_fetch_fds(const uct_ze_ipc_key_t *key, int is_patient,
                                  int *table_fd_p, uct_ze_fds_t *fds);

/* The probe of the key's card. Also fails with UCS_ERR_NO_ELEM, silently. */
ucs_status_t uct_ze_ipc_fetch_probe(const uct_ze_ipc_key_t *key, int is_patient,
                                    uct_ze_fds_t *fds);

/* The key of the allocation that holds this address of a range */
ucs_status_t uct_ze_ipc_fetch_piece(const uct_ze_ipc_key_t *range,
                                    uint64_t address, int is_patient,
                                    uct_ze_ipc_key_t *piece);

#endif
