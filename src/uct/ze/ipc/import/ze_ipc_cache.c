/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_ipc_cache.h"

#include <uct/ze/engine/ze_shared.h>

#include <stdio.h>

/* An exporter whose memory this process has mapped */
typedef struct uct_ze_ipc_peer {
    ucs_list_link_t link;
    uct_ze_status_name_t name;
    unsigned long refcount;
    ucs_rcache_t *rcache; /* over the peer's addresses */
    uct_ze_ipc_table_t table;
    uint64_t withdrawals; /* as last seen there */
} uct_ze_ipc_peer_t;

pthread_mutex_t uct_ze_ipc_cache_lock = PTHREAD_MUTEX_INITIALIZER;

static UCS_LIST_HEAD(uct_ze_ipc_peers); /* the one found last first */
static UCS_LIST_HEAD(uct_ze_ipc_used_mappings);

/*
 * The rcaches' own limits hold for one peer, count what is in use, and act only
 * on insertion. So one list of idle mappings serves all.
 */
static UCS_LIST_HEAD(uct_ze_ipc_idle_mappings); /* the longest idle first */
static struct {
    unsigned long max_idle;
    unsigned long num_idle;
    size_t idle_size;
    int has_stale; /* perhaps among the idle */
} uct_ze_ipc_cache;

/* An overlap means that the old object is gone. */
static void uct_ze_ipc_region_overlapped(void *context, ucs_rcache_t *rcache,
                                         void *arg, ucs_rcache_region_t *region)
{
    ucs_derived_of(region, uct_ze_ipc_mapping_t)->is_stale = 1;
    uct_ze_ipc_cache.has_stale                             = 1;
}

static void uct_ze_ipc_region_destroy(void *context, ucs_rcache_t *rcache,
                                      ucs_rcache_region_t *region)
{
    uct_ze_ipc_mapping_t *mapping =
            ucs_derived_of(region, uct_ze_ipc_mapping_t);

    if (mapping->peer != NULL) {
        uct_ze_ipc_imports_cleanup(&mapping->imports);
    }
}

static void uct_ze_ipc_region_describe(void *context, ucs_rcache_t *rcache,
                                       ucs_rcache_region_t *region, char *text,
                                       size_t max)
{
    snprintf(text, max, "object %lu",
             ucs_derived_of(region, uct_ze_ipc_mapping_t)->key.object);
}

/* A region starts zeroed, and gets its imports outside the rcache's lock. */
static const ucs_rcache_ops_t uct_ze_ipc_region_ops = {
        UCT_ZE_ABI_STUB(ucs_rcache_ops_t, mem_reg,
                        ucs_empty_function_return_success),
        .mem_dereg   = uct_ze_ipc_region_destroy,
        .merge       = uct_ze_ipc_region_overlapped,
        .dump_region = uct_ze_ipc_region_describe};

static uct_ze_ipc_peer_t *uct_ze_ipc_peer_find(uint64_t id)
{
    uct_ze_ipc_peer_t *peer;

    ucs_list_for_each (peer, &uct_ze_ipc_peers, link) {
        if (peer->name.id == id) {
            ucs_list_del(&peer->link);
            ucs_list_add_head(&uct_ze_ipc_peers, &peer->link);
            return peer;
        }
    }
    return NULL;
}

static uct_ze_error_t uct_ze_ipc_peer_init(uct_ze_ipc_peer_t *peer,
                                           const int *fds)
{
    uct_ze_error_t error =
            uct_ze_ipc_table_attach(&peer->table, fds, peer->name.id);
    UCT_ZE_ABI_PADDED(ucs_rcache_params_t) params;
    char name[32];

    /* The addresses are the peer's: our events and page tables do not apply. */
    ucs_rcache_set_default_params(&params.known);
    params.known.region_struct_size =
            sizeof(uct_ze_ipc_mapping_t) +
            (uct_ze_most_devices() * sizeof(uintptr_t));
    params.known.ops   = &uct_ze_ipc_region_ops;
    params.known.flags = UCS_RCACHE_FLAG_NO_PFN_CHECK;

    /* What a later UCX adds must stay off, such as joining adjacent objects. */
    memset(params.room, 0, sizeof(params.room));
    snprintf(name, sizeof(name), "ze_ipc_cache_%016lx", peer->name.id);
    if ((error == UCT_ZE_OK) &&
        (ucs_rcache_create(&params.known, name, ucs_stats_get_root(),
                           &peer->rcache) != UCS_OK)) {
        uct_ze_ipc_table_detach(&peer->table);
        return UCT_ZE_ERR_NO_FDS;
    }
    return error;
}

static uct_ze_error_t uct_ze_ipc_peer_create(const uct_ze_ipc_call_t *call,
                                             uct_ze_ipc_peer_t **peer_p)
{
    uct_ze_ipc_peer_t *peer = ucs_calloc(1, sizeof(*peer), "ze_ipc_peer");
    uct_ze_error_t error;

    /* A key may outlive the last memory domain, and needs the contexts. */
    if ((peer == NULL) || (uct_ze_shared_open() != UCS_OK)) {
        ucs_free(peer);
        return UCT_ZE_ERR_NO_MEMORY;
    }

    peer->name = uct_ze_ipc_key_peer(&call->reply.key);
    error      = uct_ze_ipc_peer_init(peer, call->message.fds);
    if (error != UCT_ZE_OK) {
        UCT_ZE_WARN_ERROR(error, "ze_ipc: cannot keep track of a peer's keys, "
                                 "so its data is staged through the host");
        uct_ze_shared_close();
        ucs_free(peer);
        return error;
    }

    ucs_list_add_head(&uct_ze_ipc_peers, &peer->link);
    *peer_p = peer;
    return UCT_ZE_OK;
}

static void uct_ze_ipc_peer_put(uct_ze_ipc_peer_t *peer)
{
    /* A child would take the cache out of the event set of its parent. */
    if (uct_ze_is_inherited || (--peer->refcount > 0)) {
        return;
    }

    ucs_list_del(&peer->link);
    ucs_rcache_destroy(peer->rcache);
    uct_ze_ipc_table_detach(&peer->table);
    uct_ze_shared_close();
    ucs_free(peer);
}

/* Whether it has withdrawn any grant since the last call */
static int uct_ze_ipc_peer_has_news(uct_ze_ipc_peer_t *peer)
{
    uint64_t seen = peer->withdrawals;

    peer->withdrawals = peer->table.entries[UCT_ZE_IPC_ENTRY_WITHDRAWALS];
    return peer->withdrawals != seen;
}

/* No later key will find it. */
static void uct_ze_ipc_mapping_unlist(uct_ze_ipc_peer_t *peer,
                                      uct_ze_ipc_mapping_t *mapping)
{
    if (!mapping->is_stale) {
        mapping->is_stale = 1;
        ucs_rcache_region_invalidate(
                peer->rcache, &mapping->super,
                (ucs_rcache_invalidate_comp_func_t)ucs_empty_function, NULL);
    }
}

/* Also gives up one reference to its region. */
static void uct_ze_ipc_mapping_drop(uct_ze_ipc_peer_t *peer,
                                    uct_ze_ipc_mapping_t *mapping)
{
    uct_ze_ipc_mapping_unlist(peer, mapping);
    ucs_rcache_region_put(peer->rcache, &mapping->super);
}

static void uct_ze_ipc_mapping_wake(uct_ze_ipc_mapping_t *mapping)
{
    ucs_list_del(&mapping->link);
    uct_ze_ipc_cache.num_idle -= 1;
    uct_ze_ipc_cache.idle_size -= mapping->imports.object.size;
}

static void uct_ze_ipc_mapping_destroy(uct_ze_ipc_mapping_t *mapping)
{
    uct_ze_ipc_peer_t *peer = mapping->peer;

    ucs_assert(ucs_list_is_empty(&mapping->users));
    uct_ze_ipc_mapping_drop(peer, mapping);
    uct_ze_ipc_peer_put(peer);
}

static void uct_ze_ipc_mapping_evict(uct_ze_ipc_mapping_t *mapping)
{
    ucs_debug("ze_ipc: evicting object %lu of process %u", mapping->key.object,
              mapping->key.exporter.pid);
    uct_ze_ipc_mapping_wake(mapping);
    uct_ze_ipc_mapping_destroy(mapping);
    --uct_ze_ipc_counters.cache.mappings;
}

/* An idle mapping of memory that the peer freed only keeps it from reuse. */
static int uct_ze_ipc_mapping_is_dead(const uct_ze_ipc_mapping_t *mapping)
{
    return mapping->is_stale ||
           (uct_ze_ipc_table_test(mapping->table, &mapping->key) != UCT_ZE_OK);
}

static void uct_ze_ipc_cache_evict_dead(void)
{
    uct_ze_ipc_mapping_t *mapping, *next;

    uct_ze_ipc_cache.has_stale = 0;
    ucs_list_for_each_safe (mapping, next, &uct_ze_ipc_idle_mappings, link) {
        if (uct_ze_ipc_mapping_is_dead(mapping)) {
            uct_ze_ipc_mapping_evict(mapping);
        }
    }
}

/*
 * We read the grant and then the count, and a key adds to the count and then
 * reads the grant. So an access that we miss is refused.
 */
static int uct_ze_ipc_mapping_is_spent(uct_ze_ipc_mapping_t *mapping)
{
    uct_ze_ipc_user_t *user;

    ucs_list_for_each (user, &mapping->users, link) {
        if ((uct_ze_ipc_table_test(mapping->table, user->key) == UCT_ZE_OK) ||
            (*user->num_accesses > 0)) {
            return 0;
        }
    }
    return 1;
}

/* The mapping itself stays for its users, which read it without a lock. */
static void uct_ze_ipc_cache_close_spent(void)
{
    uct_ze_ipc_mapping_t *mapping, *next;

    ucs_list_for_each_safe (mapping, next, &uct_ze_ipc_used_mappings, link) {
        if (!uct_ze_ipc_mapping_is_spent(mapping) ||
            !uct_ze_ipc_imports_try_close(&mapping->imports)) {
            continue;
        }

        ucs_debug("ze_ipc: closed object %lu of process %u under its keys",
                  mapping->key.object, mapping->key.exporter.pid);
        uct_ze_ipc_mapping_unlist(mapping->peer, mapping);
        ucs_list_del(&mapping->link);
        mapping->is_closed = 1;
        --uct_ze_ipc_counters.cache.mappings;
    }
}

/* The newest may have any size, or each send from a large pool would map it. */
static void uct_ze_ipc_cache_trim(void)
{
    while ((uct_ze_ipc_cache.num_idle > uct_ze_ipc_cache.max_idle) ||
           ((uct_ze_ipc_cache.num_idle > 1) &&
            (uct_ze_ipc_cache.idle_size > uct_ze_ipc_config.max_size))) {
        uct_ze_ipc_mapping_evict(ucs_list_head(&uct_ze_ipc_idle_mappings,
                                               uct_ze_ipc_mapping_t, link));
    }
}

/* Returns the region that covers the range, with a reference. It may be new. */
static uct_ze_ipc_mapping_t *
uct_ze_ipc_cache_region(uct_ze_ipc_peer_t *peer, uint64_t address, size_t size)
{
    ucs_rcache_region_t *region;

    if (ucs_rcache_get(peer->rcache, (void *)address, size,
                       UCS_RCACHE_MIN_ALIGNMENT, PROT_READ | PROT_WRITE, NULL,
                       &region) != UCS_OK) {
        return NULL;
    }
    return ucs_derived_of(region, uct_ze_ipc_mapping_t);
}

/* The rcache extends a new region over the old ones that it overlaps. */
static int uct_ze_ipc_region_is_exact(const ucs_rcache_region_t *region,
                                      const uct_ze_ipc_object_t *object)
{
    return (object->base - region->super.start < UCS_RCACHE_MIN_ALIGNMENT) &&
           (region->super.end - (object->base + object->size) <
            UCS_RCACHE_MIN_ALIGNMENT);
}

/* A mapping owns one reference to its region, and counts its users itself. */
static uct_ze_ipc_mapping_t *uct_ze_ipc_cache_lookup(uct_ze_ipc_peer_t *peer,
                                                     uint64_t address)
{
    uct_ze_ipc_mapping_t *mapping = uct_ze_ipc_cache_region(peer, address, 1);

    if (mapping == NULL) {
        return NULL;
    }
    if (mapping->peer == NULL) {
        uct_ze_ipc_mapping_drop(peer, mapping);
        return NULL;
    }
    ucs_rcache_region_put(peer->rcache, &mapping->super);
    return mapping;
}

/* It takes the place of all that it overlaps. */
static uct_ze_ipc_mapping_t *
uct_ze_ipc_cache_insert(uct_ze_ipc_peer_t *peer,
                        const uct_ze_ipc_object_t *object)
{
    uct_ze_ipc_mapping_t *mapping;

    while (((mapping = uct_ze_ipc_cache_region(peer, object->base,
                                               object->size)) != NULL) &&
           ((mapping->peer != NULL) ||
            !uct_ze_ipc_region_is_exact(&mapping->super, object))) {
        uct_ze_ipc_mapping_drop(peer, mapping);
        uct_ze_ipc_cache.has_stale = 1;
    }
    if (mapping == NULL) {
        return NULL;
    }

    pthread_mutex_init(&mapping->imports.lock, NULL);
    mapping->imports.object = *object;
    mapping->peer           = peer;
    mapping->table          = &peer->table;
    ucs_list_head_init(&mapping->users);
    ucs_list_add_tail(&uct_ze_ipc_used_mappings, &mapping->link);
    ++peer->refcount;
    ++uct_ze_ipc_counters.cache.mappings;
    if (uct_ze_ipc_peer_has_news(peer) || uct_ze_ipc_cache.has_stale) {
        uct_ze_ipc_cache_evict_dead();
    }
    return mapping;
}

static uct_ze_error_t uct_ze_ipc_cache_serve(uct_ze_ipc_peer_t *peer,
                                             const uct_ze_ipc_key_t *key,
                                             const uct_ze_ipc_call_t *call,
                                             uct_ze_ipc_mapping_t **mapping_p)
{
    /* An old key must not push out the mapping that took its place. */
    uct_ze_error_t error = uct_ze_ipc_table_test(&peer->table, key);
    uct_ze_ipc_mapping_t *mapping;

    if (error != UCT_ZE_OK) {
        return error;
    }

    mapping = uct_ze_ipc_cache_lookup(peer, key->base);
    if ((mapping != NULL) && (mapping->key.object == key->object) &&
        uct_ze_ipc_object_is_valid(&mapping->imports.object, key)) {
        if (ucs_list_is_empty(&mapping->users)) {
            uct_ze_ipc_mapping_wake(mapping);
            ucs_list_add_tail(&uct_ze_ipc_used_mappings, &mapping->link);
        }
        *mapping_p = mapping;
    } else if (call->reply.answer == UCT_ZE_IPC_GRANTED) {
        *mapping_p = uct_ze_ipc_cache_insert(peer, &call->reply.object);
        return (*mapping_p != NULL) ? UCT_ZE_OK : UCT_ZE_ERR_NO_MEMORY;
    }
    return UCT_ZE_OK;
}

uct_ze_error_t uct_ze_ipc_cache_get(uct_ze_ipc_user_t *user,
                                    const uct_ze_ipc_call_t *call,
                                    uct_ze_ipc_mapping_t **mapping_p)
{
    uct_ze_error_t error = UCT_ZE_OK;
    uct_ze_ipc_peer_t *peer;

    *mapping_p = NULL;
    pthread_mutex_lock(&uct_ze_ipc_cache_lock);
    peer = uct_ze_ipc_peer_find(user->key->exporter.id);
    if ((peer == NULL) && (call->reply.answer == UCT_ZE_IPC_GRANTED)) {
        error = uct_ze_ipc_peer_create(call, &peer);
    }
    if (peer != NULL) {
        ++peer->refcount;
        error = uct_ze_ipc_cache_serve(peer, user->key, call, mapping_p);
        uct_ze_ipc_peer_put(peer);
    }
    if (*mapping_p != NULL) {
        /* The newest first, as its grant is the likeliest to hold. */
        (*mapping_p)->key = *user->key;
        ucs_list_add_head(&(*mapping_p)->users, &user->link);
    }
    pthread_mutex_unlock(&uct_ze_ipc_cache_lock);
    return error;
}

void uct_ze_ipc_cache_put(uct_ze_ipc_user_t *user,
                          uct_ze_ipc_mapping_t *mapping)
{
    pthread_mutex_lock(&uct_ze_ipc_cache_lock);
    ucs_list_del(&user->link);
    if (ucs_list_is_empty(&mapping->users) && mapping->is_closed) {
        uct_ze_ipc_mapping_destroy(mapping);
    } else if (ucs_list_is_empty(&mapping->users)) {
        ucs_list_del(&mapping->link);
        ucs_list_add_tail(&uct_ze_ipc_idle_mappings, &mapping->link);
        uct_ze_ipc_cache.num_idle += 1;
        uct_ze_ipc_cache.idle_size += mapping->imports.object.size;
        if (uct_ze_ipc_mapping_is_dead(mapping) ||
            uct_ze_ipc_imports_are_empty(&mapping->imports)) {
            uct_ze_ipc_mapping_evict(mapping);
        }
        uct_ze_ipc_cache_trim();
    }
    pthread_mutex_unlock(&uct_ze_ipc_cache_lock);
}

/* In packing a range, the exporter checked only that registration's pieces. */
int uct_ze_ipc_cache_recall(const uct_ze_ipc_key_t *range, uint64_t address,
                            uct_ze_ipc_key_t *piece)
{
    uct_ze_ipc_mapping_t *mapping = NULL;
    uct_ze_ipc_peer_t *peer;
    int is_known = 0;

    pthread_mutex_lock(&uct_ze_ipc_cache_lock);
    peer = uct_ze_ipc_peer_find(range->exporter.id);
    if (peer != NULL) {
        mapping = uct_ze_ipc_cache_lookup(peer, address);
    }
    if (mapping != NULL) {
        *piece   = mapping->key;
        is_known = (piece->range_serial == range->ticket.serial) &&
                   uct_ze_ipc_key_has(piece, address) &&
                   !uct_ze_ipc_mapping_is_dead(mapping);
    }
    pthread_mutex_unlock(&uct_ze_ipc_cache_lock);
    return is_known;
}

void uct_ze_ipc_cache_watch(void)
{
    uct_ze_ipc_peer_t *peer;
    int has_news = 0;

    pthread_mutex_lock(&uct_ze_ipc_cache_lock);
    ucs_list_for_each (peer, &uct_ze_ipc_peers, link) {
        /* All its grants then read as withdrawn, for keys in use too. */
        if (uct_ze_ipc_table_end_if_orphaned(&peer->table)) {
            uct_ze_status_note_endpoints(peer->name, INT_MIN);
            has_news = 1;
        }
        has_news |= uct_ze_ipc_peer_has_news(peer);
    }
    if (has_news) {
        uct_ze_ipc_cache_evict_dead();
    }
    uct_ze_ipc_cache_close_spent();
    pthread_mutex_unlock(&uct_ze_ipc_cache_lock);
}

void uct_ze_ipc_cache_keep_idle(int keeps)
{
    const uct_ze_ipc_config_t *config = &uct_ze_ipc_config;

    keeps = keeps && config->enable_cache && (config->max_size > 0);
    pthread_mutex_lock(&uct_ze_ipc_cache_lock);
    uct_ze_ipc_cache.max_idle = keeps ? config->max_regions : 0;
    uct_ze_ipc_cache_trim();
    pthread_mutex_unlock(&uct_ze_ipc_cache_lock);
}
