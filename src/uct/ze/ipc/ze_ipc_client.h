/*
 * Puts one request to an exporter's server. Any thread may call this; it blocks
 * for at most PEER_TIMEOUT.
 */

#ifndef UCT_ZE_IPC_CLIENT_H
#define UCT_ZE_IPC_CLIENT_H

#include "ze_ipc_key.h"
#include "ze_ipc_socket.h"

#include <errno.h>

/* Errors have their usual meanings, but for these. */
#define UCT_ZE_IPC_E_WITHDRAWN EKEYREVOKED
#define UCT_ZE_IPC_E_GONE      ESRCH
#define UCT_ZE_IPC_E_NAMESPACE EREMOTE /* the peer is in another */
#define UCT_ZE_IPC_E_USER      EUSERS  /* the peer is another */
#define UCT_ZE_IPC_E_HOLE      EFAULT
#define UCT_ZE_IPC_E_EXPORT    EREMOTEIO /* failed in the peer */

/*
 * Returns 0 if the request was granted, or else an errno value. The caller sets
 * the message's data to a reply, and closes the descriptors that it then has.
 */
int uct_ze_ipc_client_ask(const uct_ze_ipc_key_t *key, uint8_t question,
                          uint64_t argument, uct_ze_ipc_message_t *message);

#endif
