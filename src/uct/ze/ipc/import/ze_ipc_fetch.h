/*
 * Gets from an exporter what its key leaves out: over its socket, or else by
 * pidfd_getfd. Any thread may call these functions. Where no route works, they
 * have told the user why.
 *
 * They block for at most PEER_TIMEOUT. A peer that has let that time pass gets
 * only a moment until it answers again, unless the call is `for_operation`.
 */

#ifndef UCT_ZE_IPC_FETCH_H
#define UCT_ZE_IPC_FETCH_H

#include <uct/ze/base/ze_error.h>
#include <uct/ze/ipc/wire/ze_ipc_key.h>
#include <uct/ze/ipc/wire/ze_ipc_table.h>

/* How often each route has brought a buffer's descriptors */
extern unsigned long uct_ze_ipc_socket_fetches, uct_ze_ipc_pidfd_fetches;

/* The caller closes the descriptors, of which the table's is checked. */
uct_ze_error_t uct_ze_ipc_fetch_fds(const uct_ze_ipc_key_t *key,
                                    int for_operation, int *table_fd_p,
                                    uct_ze_fds_t *fds);

/* The probe of the key's card; see ze_probe.h. */
uct_ze_error_t uct_ze_ipc_fetch_probe(const uct_ze_ipc_key_t *key,
                                      int for_operation, uct_ze_fds_t *fds);

/* The key of the allocation that holds this address of a range */
uct_ze_error_t uct_ze_ipc_fetch_piece(const uct_ze_ipc_key_t *range,
                                      uint64_t address, int for_operation,
                                      uct_ze_ipc_key_t *piece);

/*
 * Whether the exporter will relay the key's data, which takes its socket. It is
 * asked once, and again for a table that is given and not yet attached. The
 * user is told nothing, as host memory may never meet a GPU.
 */
uct_ze_error_t uct_ze_ipc_fetch_relay(const uct_ze_ipc_key_t *key,
                                      int for_operation,
                                      uct_ze_ipc_table_t *table);

/*
 * The caller closes the socket and the buffer's descriptors, and tells the user
 * of an error.
 */
uct_ze_error_t uct_ze_ipc_fetch_channel(const uct_ze_ipc_key_t *key,
                                        int wants_gpu, int *sock_p,
                                        uct_ze_ipc_offer_t *offer,
                                        uct_ze_fds_t *fds);

#endif
