#include "ze_ipc_cache.h"
#include "ze_ipc_config.h"

#include <ucs/vfs/base/vfs_cb.h>
#include <ucs/vfs/base/vfs_obj.h>

#include <stdio.h>

pthread_mutex_t uct_ze_ipc_cache_lock = PTHREAD_MUTEX_INITIALIZER;

/*
 * The rcaches have limits of their own, but those hold for one peer, count what
 * is in use, and act only on insertion. So one list of idle mappings serves
 * all.
 */
static struct {
    unsigned long max_regions; /* 0 while stopped */
    size_t max_size;
    ucs_list_link_t idle; /* the least recently used first */
    unsigned long num_idle;
    size_t idle_size;
    int has_stale; /* perhaps among the idle */
    unsigned long mappings;
} uct_ze_ipc_cache = {.idle = UCS_LIST_INITIALIZER(&uct_ze_ipc_cache.idle,
                                                   &uct_ze_ipc_cache.idle)};

/*
 * The rcache would unite overlapping regions, but an overlap means that the old
 * object is gone. Refusing the union makes it retry with the new range alone.
 * With an argument, the caller only wants to look.
 */
static ucs_status_t
uct_ze_ipc_region_create(void *context, ucs_rcache_t *rcache, void *arg,
                         ucs_rcache_region_t *region, uint16_t flags)
{
    return ((flags & UCS_RCACHE_MEM_REG_HIDE_ERRORS) || (arg != NULL)) ?
                   UCS_ERR_CANCELED :
                   UCS_OK;
}

static void uct_ze_ipc_region_overlapped(void *context, ucs_rcache_t *rcache,
                                         void *arg, ucs_rcache_region_t *region)
{
    ucs_derived_of(region, uct_ze_ipc_mapping_t)->is_stale = 1;
    uct_ze_ipc_cache.has_stale                             = 1;
}

static void uct_ze_ipc_region_destroy(void *context, ucs_rcache_t *rcache,
                                      ucs_rcache_region_t *region)
{
    uct_ze_ipc_views_cleanup(
            &ucs_derived_of(region, uct_ze_ipc_mapping_t)->views);
}

static void uct_ze_ipc_region_describe(void *context, ucs_rcache_t *rcache,
                                       ucs_rcache_region_t *region, char *text,
                                       size_t max)
{
    snprintf(text, max, "object %lu",
             ucs_derived_of(region, uct_ze_ipc_mapping_t)->key.object.id);
}

static const ucs_rcache_ops_t uct_ze_ipc_region_ops = {
        .mem_reg     = uct_ze_ipc_region_create,
        .mem_dereg   = uct_ze_ipc_region_destroy,
        .merge       = uct_ze_ipc_region_overlapped,
        .dump_region = uct_ze_ipc_region_describe};

/* Before the peer's table is here, nothing is known against the key. */
static ucs_status_t uct_ze_ipc_cache_key_status(const uct_ze_ipc_peer_t *peer,
                                                const uct_ze_ipc_key_t *key)
{
    const _Atomic uint64_t *words = peer->table.words;

    return (words != NULL) ? uct_ze_ipc_ticket_status(words, &key->ticket) :
                             UCS_OK;
}

static void uct_ze_ipc_mapping_unlist(uct_ze_ipc_mapping_t *mapping)
{
    if (!mapping->is_stale) {
        mapping->is_stale = 1;
        ucs_rcache_region_invalidate(
                mapping->views.peer->rcache, &mapping->super,
                (ucs_rcache_invalidate_comp_func_t)ucs_empty_function, NULL);
    }
}

static void uct_ze_ipc_mapping_wake(uct_ze_ipc_mapping_t *mapping)
{
    ucs_list_del(&mapping->idle_link);
    uct_ze_ipc_cache.num_idle -= 1;
    uct_ze_ipc_cache.idle_size -= mapping->views.size;
}

static void uct_ze_ipc_mapping_evict(uct_ze_ipc_mapping_t *mapping)
{
    uct_ze_ipc_peer_t *peer = mapping->views.peer;

    uct_ze_ipc_mapping_wake(mapping);
    uct_ze_ipc_mapping_unlist(mapping);
    ucs_rcache_region_put(peer->rcache, &mapping->super);
    uct_ze_ipc_peer_put(peer);
    __atomic_sub_fetch(&uct_ze_ipc_cache.mappings, 1, __ATOMIC_RELAXED);
}

/* An idle mapping of memory that the peer freed only keeps it from reuse. */
static int uct_ze_ipc_mapping_is_dead(const uct_ze_ipc_mapping_t *mapping)
{
    return mapping->is_stale ||
           (uct_ze_ipc_cache_key_status(mapping->views.peer, &mapping->key) !=
            UCS_OK);
}

static void uct_ze_ipc_cache_evict_dead(void)
{
    uct_ze_ipc_mapping_t *mapping, *next;

    uct_ze_ipc_cache.has_stale = 0;
    ucs_list_for_each_safe (mapping, next, &uct_ze_ipc_cache.idle, idle_link) {
        if (uct_ze_ipc_mapping_is_dead(mapping)) {
            uct_ze_ipc_mapping_evict(mapping);
        }
    }
}

static void uct_ze_ipc_cache_trim(void)
{
    /* The newest may be of any size, or each send from a large pool would map
     * it. */
    while ((uct_ze_ipc_cache.num_idle > uct_ze_ipc_cache.max_regions) ||
           ((uct_ze_ipc_cache.num_idle > 1) &&
            (uct_ze_ipc_cache.idle_size > uct_ze_ipc_cache.max_size))) {
        uct_ze_ipc_mapping_evict(ucs_list_head(
                &uct_ze_ipc_cache.idle, uct_ze_ipc_mapping_t, idle_link));
    }
}

static int uct_ze_ipc_mapping_matches(const uct_ze_ipc_mapping_t *mapping,
                                      const uct_ze_ipc_object_t *object)
{
    return (mapping->key.object.id == object->id) &&
           (mapping->key.object.driver_index == object->driver_index) &&
           (mapping->key.object.base == object->base) &&
           (mapping->views.size >= object->size);
}

/* With `only_look`, it makes no new one. The caller puts the region. */
static uct_ze_ipc_mapping_t *uct_ze_ipc_cache_region(uct_ze_ipc_peer_t *peer,
                                                     uint64_t address,
                                                     size_t size, int only_look)
{
    ucs_rcache_region_t *region;

    if (ucs_rcache_get(peer->rcache, (void *)address, size,
                       UCS_RCACHE_MIN_ALIGNMENT, PROT_READ | PROT_WRITE,
                       only_look ? peer : NULL, &region) != UCS_OK) {
        return NULL;
    }
    return ucs_derived_of(region, uct_ze_ipc_mapping_t);
}

/* A mapping owns one reference to its region, and counts its users itself. */
static uct_ze_ipc_mapping_t *uct_ze_ipc_cache_find(uct_ze_ipc_peer_t *peer,
                                                   const uct_ze_ipc_key_t *key)
{
    const uct_ze_ipc_object_t *object = &key->object;
    uct_ze_ipc_mapping_t *mapping;

    while (((mapping = uct_ze_ipc_cache_region(peer, object->base, object->size,
                                               0)) != NULL) &&
           (mapping->views.peer != NULL)) {
        ucs_rcache_region_put(peer->rcache, &mapping->super);
        if (uct_ze_ipc_mapping_matches(mapping, object)) {
            if (mapping->users++ == 0) {
                uct_ze_ipc_mapping_wake(mapping);
            }
            return mapping;
        }
        uct_ze_ipc_mapping_unlist(mapping);
        uct_ze_ipc_cache.has_stale = 1;
    }
    if (mapping == NULL) {
        return NULL;
    }

    uct_ze_ipc_views_init(&mapping->views, peer, object->size,
                          mapping->view_addresses);
    mapping->users = 1;
    ++peer->refcount;
    __atomic_add_fetch(&uct_ze_ipc_cache.mappings, 1, __ATOMIC_RELAXED);
    if (uct_ze_ipc_peer_has_news(peer) || uct_ze_ipc_cache.has_stale) {
        uct_ze_ipc_cache_evict_dead();
    }
    return mapping;
}

static ucs_status_t uct_ze_ipc_cache_serve(const uct_ze_ipc_key_t *key,
                                           uct_ze_ipc_mapping_t **mapping_p)
{
    uct_ze_ipc_peer_t *peer = uct_ze_ipc_peer_get(
            key->exporter.id, &uct_ze_ipc_region_ops,
            sizeof(uct_ze_ipc_mapping_t) +
                    (uct_ze_num_devices() * sizeof(uintptr_t)));
    ucs_status_t status;

    if (peer == NULL) {
        return UCS_ERR_UNREACHABLE;
    }

    /* An old key must not push out the mapping that took its place. */
    status = uct_ze_ipc_cache_key_status(peer, key);
    if (status == UCS_OK) {
        *mapping_p = uct_ze_ipc_cache_find(peer, key);
        status     = (*mapping_p != NULL) ? UCS_OK : UCS_ERR_UNREACHABLE;
    }
    if (status == UCS_OK) {
        (*mapping_p)->key = *key;
    }
    uct_ze_ipc_peer_put(peer);
    return status;
}

ucs_status_t uct_ze_ipc_cache_get(const uct_ze_ipc_key_t *key,
                                  uct_ze_ipc_mapping_t **mapping_p)
{
    ucs_status_t status;

    pthread_mutex_lock(&uct_ze_ipc_cache_lock);
    status = uct_ze_ipc_cache_serve(key, mapping_p);
    pthread_mutex_unlock(&uct_ze_ipc_cache_lock);
    return status;
}

void uct_ze_ipc_cache_put(uct_ze_ipc_mapping_t *mapping)
{
    pthread_mutex_lock(&uct_ze_ipc_cache_lock);
    if (--mapping->users == 0) {
        ucs_list_add_tail(&uct_ze_ipc_cache.idle, &mapping->idle_link);
        uct_ze_ipc_cache.num_idle += 1;
        uct_ze_ipc_cache.idle_size += mapping->views.size;
        if (uct_ze_ipc_mapping_is_dead(mapping) ||
            uct_ze_ipc_views_are_empty(&mapping->views)) {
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
    if ((peer != NULL) && (peer->table.words != NULL)) {
        mapping = uct_ze_ipc_cache_region(peer, address, 1, 1);
    }
    if (mapping != NULL) {
        *piece   = mapping->key;
        is_known = (piece->registration == range->registration) &&
                   uct_ze_ipc_key_has(piece, address) &&
                   !uct_ze_ipc_mapping_is_dead(mapping);
        ucs_rcache_region_put(peer->rcache, &mapping->super);
    }
    pthread_mutex_unlock(&uct_ze_ipc_cache_lock);
    return is_known;
}

int uct_ze_ipc_cache_show_puts(const uct_ze_ipc_mapping_t *mapping,
                               uint64_t registration)
{
    int lock_fd;

    pthread_mutex_lock(&uct_ze_ipc_cache_lock);
    lock_fd =
            uct_ze_ipc_table_lock(mapping->views.peer->table.fd, registration);
    pthread_mutex_unlock(&uct_ze_ipc_cache_lock);
    return lock_fd;
}

void uct_ze_ipc_cache_watch(void)
{
    pthread_mutex_lock(&uct_ze_ipc_cache_lock);
    if (uct_ze_ipc_peer_poll_all()) {
        uct_ze_ipc_cache_evict_dead();
    }
    pthread_mutex_unlock(&uct_ze_ipc_cache_lock);
}

static void uct_ze_ipc_cache_limit(unsigned long max_regions, size_t max_size)
{
    pthread_mutex_lock(&uct_ze_ipc_cache_lock);
    uct_ze_ipc_cache.max_regions = (max_size > 0) ? max_regions : 0;
    uct_ze_ipc_cache.max_size    = max_size;
    uct_ze_ipc_cache_trim();
    pthread_mutex_unlock(&uct_ze_ipc_cache_lock);
}

/* Other threads count meanwhile, which UCX's own reader does not expect. */
static void uct_ze_ipc_cache_show(void *object, ucs_string_buffer_t *text,
                                  void *counter, uint64_t unused)
{
    unsigned long value =
            __atomic_load_n((unsigned long *)counter, __ATOMIC_RELAXED);

    ucs_vfs_show_primitive(object, text, &value, UCS_VFS_TYPE_ULONG);
}

static void uct_ze_ipc_cache_publish(const char *name, unsigned long *counter)
{
    ucs_vfs_obj_add_ro_file(&uct_ze_ipc_cache, uct_ze_ipc_cache_show, counter,
                            0, "%s", name);
}

void uct_ze_ipc_cache_start(void)
{
    uct_ze_ipc_cache_limit(
            uct_ze_ipc_config.max_regions,
            uct_ze_ipc_config.enable_cache ? uct_ze_ipc_config.max_size : 0);

    ucs_vfs_obj_add_dir(NULL, &uct_ze_ipc_cache, "uct/ze/ze_ipc_cache");
    uct_ze_ipc_cache_publish("imports", &uct_ze_ipc_imports);
    uct_ze_ipc_cache_publish("mappings", &uct_ze_ipc_cache.mappings);
    uct_ze_ipc_cache_publish("socket_fetches", &uct_ze_ipc_socket_fetches);
    uct_ze_ipc_cache_publish("pidfd_fetches", &uct_ze_ipc_pidfd_fetches);
}

void uct_ze_ipc_cache_stop(void)
{
    ucs_vfs_obj_remove(&uct_ze_ipc_cache);
    uct_ze_ipc_cache_limit(0, 0);
}
