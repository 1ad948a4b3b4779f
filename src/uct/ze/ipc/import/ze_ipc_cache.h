/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * ze_ipc_cache: the process's mappings of its peers' memory. UCX unpacks keys
 * without naming a memory domain, so there is one cache for all. Any thread may
 * call these functions.
 *
 * Each peer has a ucs_rcache over its own address space, which finds the
 * mapping at an address and frees it after its last use. The cache decides
 * which mappings stay. An address proves nothing, as the peer may have freed
 * and allocated there, so each hit is checked against the id of the backing
 * object.
 *
 * An import keeps the peer's memory allocated, and an application may hold a
 * key for ever. So the cache also closes the imports of a mapping that keys
 * still use, once all of those are withdrawn and no copy runs through them.
 */

#ifndef UCT_ZE_IPC_CACHE_H
#define UCT_ZE_IPC_CACHE_H

#include "ze_ipc_import.h"

#include <uct/ze/ipc/wire/ze_ipc_table.h>

#include <ucs/memory/rcache.h>

/* One object of a peer. Outside the cache, use `imports` and `table`. */
typedef struct {
    ucs_rcache_region_t super;
    const uct_ze_ipc_table_t *table; /* the peer's */
    struct uct_ze_ipc_peer *peer;    /* NULL in a region that is new */
    uct_ze_ipc_key_t key;            /* the last that it served */
    ucs_list_link_t users;
    int is_stale;         /* no later key will find it */
    int is_closed;        /* under its users, and then it is in no list */
    ucs_list_link_t link; /* among the idle or the used */
    uct_ze_ipc_imports_t imports;
} uct_ze_ipc_mapping_t;

/* An unpacked key that holds a mapping. It fills in the first two members. */
typedef struct {
    const uct_ze_ipc_key_t *key;

    /*
     * What may touch the imports through the key. The key adds to this first,
     * and then checks that its grant holds.
     */
    const atomic_ulong *num_accesses;
    ucs_list_link_t link;
} uct_ze_ipc_user_t;

/* Never held while waiting for a peer. Others take it only around a fork. */
extern pthread_mutex_t uct_ze_ipc_cache_lock;

/* Idle mappings are kept only while a memory domain is open. */
void uct_ze_ipc_cache_keep_idle(int keeps);

/*
 * Gives the mapping of an allocation's key. On a miss it makes one without
 * imports if the call has opened the allocation, and else gives NULL.
 */
uct_ze_error_t uct_ze_ipc_cache_get(uct_ze_ipc_user_t *user,
                                    const uct_ze_ipc_call_t *call,
                                    uct_ze_ipc_mapping_t **mapping_p);
void uct_ze_ipc_cache_put(uct_ze_ipc_user_t *user,
                          uct_ze_ipc_mapping_t *mapping);

/* Whether the piece at this address of a range is known, and still granted */
int uct_ze_ipc_cache_recall(const uct_ze_ipc_key_t *range, uint64_t address,
                            uct_ze_ipc_key_t *piece);

/* Notices peers that died, and closes the imports of what peers gave up. */
void uct_ze_ipc_cache_watch(void);

#endif
