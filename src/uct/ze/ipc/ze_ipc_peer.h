/*
 * The exporters whose memory this process has mapped. Unless it says otherwise,
 * the caller of a function here holds the cache's lock.
 */

#ifndef UCT_ZE_IPC_PEER_H
#define UCT_ZE_IPC_PEER_H

#include "ze_ipc_fetch.h"
#include "ze_ipc_table.h"

#include <ucs/memory/rcache.h>

typedef struct {
    ucs_list_link_t link;
    uint64_t id;
    unsigned long refcount;
    ucs_rcache_t *rcache;     /* over the peer's addresses */
    uct_ze_ipc_table_t table; /* from the first import on */
    uint64_t withdrawals;     /* as last seen there */
} uct_ze_ipc_peer_t;

/* Takes no reference. */
uct_ze_ipc_peer_t *uct_ze_ipc_peer_find(uint64_t id);

/* Makes the peer if it is new, with regions of this kind. NULL on failure. */
uct_ze_ipc_peer_t *uct_ze_ipc_peer_get(uint64_t id, const ucs_rcache_ops_t *ops,
                                       size_t region_size);
void uct_ze_ipc_peer_put(uct_ze_ipc_peer_t *peer);

/* Takes a checked descriptor. The caller holds a reference, and not the lock.
 */
ucs_status_t uct_ze_ipc_peer_attach(uct_ze_ipc_peer_t *peer, int table_fd);

/* Whether it has withdrawn any grant since the last call */
int uct_ze_ipc_peer_has_news(uct_ze_ipc_peer_t *peer);

/* Ends the tables of peers that died. Returns whether any peer has news. */
int uct_ze_ipc_peer_poll_all(void);

/* What a table says of a ticket. Needs no lock. */
static inline ucs_status_t
uct_ze_ipc_ticket_status(const _Atomic uint64_t *words,
                         const uct_ze_ipc_ticket_t *ticket)
{
    if (words[ticket->word] == ticket->serial) {
        return UCS_OK;
    }
    return (words[UCT_ZE_IPC_WORD_ID] == 0) ? UCT_ZE_IPC_ERR_GONE :
                                              UCT_ZE_IPC_ERR_WITHDRAWN;
}

#endif
