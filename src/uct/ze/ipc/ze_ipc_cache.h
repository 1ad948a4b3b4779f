/*
 * ze_ipc_cache: the process's mappings of its peers' memory. UCX unpacks keys
 * without naming a memory domain, so there is one cache for all. Any thread may
 * call these functions.
 *
 * Each peer has a ucs_rcache over its own address space. An address proves
 * nothing, as the peer may have freed and allocated there, so each hit is
 * checked against the id of the backing object.
 */

#ifndef UCT_ZE_IPC_CACHE_H
#define UCT_ZE_IPC_CACHE_H

#include "ze_ipc_fetch.h"

#include <uct/ze/base/ze_base.h>

#include <ucs/memory/rcache.h>

#include <pthread.h>

typedef struct {
    int enable;
    unsigned long max_regions; /* both limits count idle mappings only */
    size_t max_size;
    uct_ze_ipc_route_t route;
} uct_ze_ipc_cache_config_t;

typedef struct uct_ze_ipc_peer uct_ze_ipc_peer_t;

/* One backing object of a peer. Only `views` is for use outside the cache. */
typedef struct {
    ucs_rcache_region_t super;
    uct_ze_ipc_peer_t *peer; /* NULL while the region is new */
    uct_ze_ipc_object_t object;
    uct_ze_ipc_ticket_t last_ticket;
    unsigned long users;
    int is_stale; /* no later key will find it */
    ucs_list_link_t idle_link;
    pthread_mutex_t import_lock;
    _Atomic uintptr_t views[]; /* its address on each GPU, or 0 */
} uct_ze_ipc_mapping_t;

/* Called as the first memory domain opens and the last one closes */
void uct_ze_ipc_cache_start(const uct_ze_ipc_cache_config_t *config);
void uct_ze_ipc_cache_stop(void);

/*
 * Returns the key's object with a view on the device, and the word that shows
 * whether its grant still holds. Both last until the put. Fails with
 * UCT_ZE_IPC_ERR_WITHDRAWN or UCS_ERR_UNREACHABLE.
 */
ucs_status_t uct_ze_ipc_cache_get(const uct_ze_ipc_key_t *key,
                                  const uct_ze_device_t *device,
                                  uct_ze_ipc_mapping_t **mapping_p,
                                  const _Atomic uint64_t **word_p);

void uct_ze_ipc_cache_put(uct_ze_ipc_mapping_t *mapping);

/* Gives a mapping that the caller holds a view on one more GPU. */
ucs_status_t uct_ze_ipc_cache_add_view(uct_ze_ipc_mapping_t *mapping,
                                       const uct_ze_ipc_key_t *key,
                                       const uct_ze_device_t *device);

#endif
