#include "ze_ipc_peer.h"

#include <uct/ze/base/ze_base.h>
#include <uct/ze/engine/ze_shared.h>

#include <pthread.h>
#include <stdio.h>

static UCS_LIST_HEAD(uct_ze_ipc_peers); /* the one found last first */

static ucs_status_t uct_ze_ipc_peer_create_rcache(uct_ze_ipc_peer_t *peer,
                                                  const ucs_rcache_ops_t *ops,
                                                  size_t region_size)
{
    ucs_rcache_params_t params;
    char name[32];

    /* The addresses are the peer's: our events and page tables do not apply. */
    ucs_rcache_set_default_params(&params);
    params.region_struct_size = region_size;
    params.ops                = ops;
    params.flags              = UCS_RCACHE_FLAG_NO_PFN_CHECK;
    snprintf(name, sizeof(name), "ze_ipc_cache_%016lx", peer->id);
    return ucs_rcache_create(&params, name, ucs_stats_get_root(),
                             &peer->rcache);
}

uct_ze_ipc_peer_t *uct_ze_ipc_peer_find(uint64_t id)
{
    uct_ze_ipc_peer_t *peer;

    ucs_list_for_each (peer, &uct_ze_ipc_peers, link) {
        if (peer->id == id) {
            ucs_list_del(&peer->link);
            ucs_list_add_head(&uct_ze_ipc_peers, &peer->link);
            return peer;
        }
    }
    return NULL;
}

uct_ze_ipc_peer_t *uct_ze_ipc_peer_get(uint64_t id, const ucs_rcache_ops_t *ops,
                                       size_t region_size)
{
    uct_ze_ipc_peer_t *peer = uct_ze_ipc_peer_find(id);

    if (peer != NULL) {
        ++peer->refcount;
        return peer;
    }

    /* A key may outlive the last memory domain, and needs the contexts. */
    peer = ucs_calloc(1, sizeof(*peer), "ze_ipc_peer");
    if ((peer == NULL) || (uct_ze_shared_open() != UCS_OK)) {
        ucs_free(peer);
        return NULL;
    }

    peer->id       = id;
    peer->refcount = 1;
    if (uct_ze_ipc_peer_create_rcache(peer, ops, region_size) != UCS_OK) {
        UCT_ZE_WARN_ONCE("ze_ipc: cannot create a cache of mappings; staging "
                         "through the host. Raise the limit on open files "
                         "(ulimit -n) if it is reached.");
        uct_ze_shared_close();
        ucs_free(peer);
        return NULL;
    }

    ucs_list_add_head(&uct_ze_ipc_peers, &peer->link);
    return peer;
}

void uct_ze_ipc_peer_put(uct_ze_ipc_peer_t *peer)
{
    /* A child would take the cache out of the event set of its parent. */
    if (uct_ze_is_inherited || (--peer->refcount > 0)) {
        return;
    }

    ucs_list_del(&peer->link);
    ucs_rcache_destroy(peer->rcache);
    if (peer->table.words != NULL) {
        uct_ze_ipc_table_detach(&peer->table);
    }
    uct_ze_shared_close();
    ucs_free(peer);
}

ucs_status_t uct_ze_ipc_peer_attach(uct_ze_ipc_peer_t *peer, int table_fd)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    int result                  = 0;

    pthread_mutex_lock(&lock);
    if (peer->table.words == NULL) {
        result = uct_ze_ipc_table_attach(&peer->table, table_fd);
    } else {
        close(table_fd);
    }
    pthread_mutex_unlock(&lock);
    return (result == 0) ? UCS_OK : UCS_ERR_NO_MEMORY;
}

int uct_ze_ipc_peer_has_news(uct_ze_ipc_peer_t *peer)
{
    uint64_t seen = peer->withdrawals;

    if (peer->table.words != NULL) {
        peer->withdrawals = peer->table.words[UCT_ZE_IPC_WORD_WITHDRAWALS];
    }
    return peer->withdrawals != seen;
}

int uct_ze_ipc_peer_poll_all(void)
{
    uct_ze_ipc_peer_t *peer;
    int has_news = 0;

    ucs_list_for_each (peer, &uct_ze_ipc_peers, link) {
        /* All its grants then read as withdrawn, for keys in use too. */
        if ((peer->table.words != NULL) &&
            uct_ze_ipc_table_is_orphaned(&peer->table)) {
            uct_ze_ipc_table_end(&peer->table);
            has_news = 1;
        }
        has_news |= uct_ze_ipc_peer_has_news(peer);
    }
    return has_news;
}
