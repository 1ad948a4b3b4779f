#include "ze_ipc_cache.h"

#include <uct/ze/base/ze_handle.h>

#include <ucs/vfs/base/vfs_cb.h>
#include <ucs/vfs/base/vfs_obj.h>

#include <stdio.h>
#include <unistd.h>

/* An exporter. It lives as long as it has a mapping. */
struct uct_ze_ipc_peer {
    ucs_list_link_t link;
    uint64_t id;
    ucs_rcache_t *rcache;
    unsigned long refcount;
    const _Atomic uint64_t *_Atomic table; /* NULL before the first import */
};

/*
 * The rcaches have limits of their own, but those hold for one peer, count what
 * is in use, and act only on insertion. So one list of idle mappings serves
 * all.
 */
static struct {
    pthread_mutex_t lock; /* never held while waiting for a peer */
    uct_ze_ipc_cache_config_t config;
    ucs_list_link_t peers;
    ucs_list_link_t idle; /* the least recently used first */
    unsigned long num_idle;
    size_t idle_size;
    unsigned long imports;
    unsigned long mappings;
} uct_ze_ipc_cache = {.lock  = PTHREAD_MUTEX_INITIALIZER,
                      .peers = UCS_LIST_INITIALIZER(&uct_ze_ipc_cache.peers,
                                                    &uct_ze_ipc_cache.peers),
                      .idle  = UCS_LIST_INITIALIZER(&uct_ze_ipc_cache.idle,
                                                    &uct_ze_ipc_cache.idle)};

/*
 * The rcache would unite overlapping regions, but an overlap means that the old
 * object is gone. Refusing the union makes it retry with the new range alone.
 */
static ucs_status_t
uct_ze_ipc_region_create(void *context, ucs_rcache_t *rcache, void *arg,
                         ucs_rcache_region_t *region, uint16_t flags)
{
    return (flags & UCS_RCACHE_MEM_REG_HIDE_ERRORS) ? UCS_ERR_CANCELED : UCS_OK;
}

static void uct_ze_ipc_region_overlapped(void *context, ucs_rcache_t *rcache,
                                         void *arg, ucs_rcache_region_t *region)
{
    ucs_derived_of(region, uct_ze_ipc_mapping_t)->is_stale = 1;
}

static void uct_ze_ipc_region_destroy(void *context, ucs_rcache_t *rcache,
                                      ucs_rcache_region_t *region)
{
    uct_ze_ipc_mapping_t *mapping =
            ucs_derived_of(region, uct_ze_ipc_mapping_t);
    const uct_ze_device_t *device;

    for (unsigned i = 0; (device = uct_ze_device_at(i)) != NULL; ++i) {
        if (mapping->views[i] != 0) {
            uct_ze_handle_close(device, mapping->views[i],
                                mapping->object.size);
        }
    }
    pthread_mutex_destroy(&mapping->import_lock);
}

static void uct_ze_ipc_region_describe(void *context, ucs_rcache_t *rcache,
                                       ucs_rcache_region_t *region, char *text,
                                       size_t max)
{
    snprintf(text, max, "object %lu",
             ucs_derived_of(region, uct_ze_ipc_mapping_t)->object.id);
}

static ucs_status_t uct_ze_ipc_peer_create_rcache(uct_ze_ipc_peer_t *peer)
{
    static const ucs_rcache_ops_t ops = {.mem_reg   = uct_ze_ipc_region_create,
                                         .mem_dereg = uct_ze_ipc_region_destroy,
                                         .merge = uct_ze_ipc_region_overlapped,
                                         .dump_region =
                                                 uct_ze_ipc_region_describe};
    ucs_rcache_params_t params;
    char name[32];

    /* The addresses are the peer's: our events and page tables do not apply. */
    ucs_rcache_set_default_params(&params);
    params.region_struct_size = sizeof(uct_ze_ipc_mapping_t) +
                                (uct_ze_num_devices() * sizeof(uintptr_t));
    params.ops   = &ops;
    params.flags = UCS_RCACHE_FLAG_NO_PFN_CHECK;
    snprintf(name, sizeof(name), "ze_ipc_cache_%016lx", peer->id);
    return ucs_rcache_create(&params, name, ucs_stats_get_root(),
                             &peer->rcache);
}

static uct_ze_ipc_peer_t *uct_ze_ipc_peer_get(uint64_t id)
{
    uct_ze_ipc_peer_t *peer;

    ucs_list_for_each (peer, &uct_ze_ipc_cache.peers, link) {
        if (peer->id == id) {
            ++peer->refcount;
            return peer;
        }
    }

    /* A key may outlive the last memory domain, and needs the contexts. */
    peer = ucs_calloc(1, sizeof(*peer), "ze_ipc_peer");
    if ((peer == NULL) || (uct_ze_base_open() != UCS_OK)) {
        ucs_free(peer);
        return NULL;
    }

    peer->id       = id;
    peer->refcount = 1;
    if (uct_ze_ipc_peer_create_rcache(peer) != UCS_OK) {
        UCT_ZE_WARN_ONCE("ze_ipc: cannot create a cache of mappings; staging "
                         "through the host. Raise the limit on open files "
                         "(ulimit -n) if it is reached.");
        uct_ze_base_close();
        ucs_free(peer);
        return NULL;
    }

    ucs_list_add_head(&uct_ze_ipc_cache.peers, &peer->link);
    return peer;
}

static void uct_ze_ipc_peer_put(uct_ze_ipc_peer_t *peer)
{
    if (--peer->refcount > 0) {
        return;
    }

    ucs_list_del(&peer->link);
    ucs_rcache_destroy(peer->rcache);
    if (peer->table != NULL) {
        uct_ze_ipc_table_unmap(peer->table);
    }
    uct_ze_base_close();
    ucs_free(peer);
}

static int uct_ze_ipc_peer_withdrew(const uct_ze_ipc_peer_t *peer,
                                    const uct_ze_ipc_ticket_t *ticket)
{
    return (peer->table != NULL) &&
           (peer->table[ticket->word] != ticket->serial);
}

static void uct_ze_ipc_mapping_unlist(uct_ze_ipc_mapping_t *mapping)
{
    if (!mapping->is_stale) {
        mapping->is_stale = 1;
        ucs_rcache_region_invalidate(
                mapping->peer->rcache, &mapping->super,
                (ucs_rcache_invalidate_comp_func_t)ucs_empty_function, NULL);
    }
}

static void uct_ze_ipc_mapping_wake(uct_ze_ipc_mapping_t *mapping)
{
    ucs_list_del(&mapping->idle_link);
    uct_ze_ipc_cache.num_idle -= 1;
    uct_ze_ipc_cache.idle_size -= mapping->object.size;
}

static void uct_ze_ipc_mapping_evict(uct_ze_ipc_mapping_t *mapping)
{
    uct_ze_ipc_peer_t *peer = mapping->peer;

    uct_ze_ipc_mapping_wake(mapping);
    uct_ze_ipc_mapping_unlist(mapping);
    ucs_rcache_region_put(peer->rcache, &mapping->super);
    uct_ze_ipc_peer_put(peer);
    --uct_ze_ipc_cache.mappings;
}

/* An idle mapping of memory that the peer freed only keeps it from reuse. */
static int uct_ze_ipc_mapping_is_dead(const uct_ze_ipc_mapping_t *mapping)
{
    return mapping->is_stale ||
           uct_ze_ipc_peer_withdrew(mapping->peer, &mapping->last_ticket);
}

static void uct_ze_ipc_cache_evict_dead(void)
{
    uct_ze_ipc_mapping_t *mapping, *next;

    ucs_list_for_each_safe (mapping, next, &uct_ze_ipc_cache.idle, idle_link) {
        if (uct_ze_ipc_mapping_is_dead(mapping)) {
            uct_ze_ipc_mapping_evict(mapping);
        }
    }
}

static void uct_ze_ipc_cache_trim(void)
{
    const uct_ze_ipc_cache_config_t *config = &uct_ze_ipc_cache.config;
    unsigned long max_regions = (config->enable && (config->max_size > 0)) ?
                                        config->max_regions :
                                        0;

    /* The newest may be of any size, or each send from a large pool would map
     * it. */
    while ((uct_ze_ipc_cache.num_idle > max_regions) ||
           ((uct_ze_ipc_cache.num_idle > 1) &&
            (uct_ze_ipc_cache.idle_size > config->max_size))) {
        uct_ze_ipc_mapping_evict(ucs_list_head(
                &uct_ze_ipc_cache.idle, uct_ze_ipc_mapping_t, idle_link));
    }
}

static int uct_ze_ipc_mapping_matches(const uct_ze_ipc_mapping_t *mapping,
                                      const uct_ze_ipc_object_t *object)
{
    return (mapping->object.id == object->id) &&
           (mapping->object.driver_index == object->driver_index) &&
           (mapping->object.base == object->base) &&
           (mapping->object.size >= object->size);
}

/* A mapping owns one reference to its region, and counts its users itself. */
static uct_ze_ipc_mapping_t *
uct_ze_ipc_peer_find(uct_ze_ipc_peer_t *peer, const uct_ze_ipc_object_t *object)
{
    uct_ze_ipc_mapping_t *mapping;
    ucs_rcache_region_t *region;

    for (;;) {
        if (ucs_rcache_get(peer->rcache, (void *)object->base, object->size,
                           UCS_RCACHE_MIN_ALIGNMENT, PROT_READ | PROT_WRITE,
                           NULL, &region) != UCS_OK) {
            return NULL;
        }

        mapping = ucs_derived_of(region, uct_ze_ipc_mapping_t);
        if (mapping->peer == NULL) {
            break;
        }

        ucs_rcache_region_put(peer->rcache, region);
        if (uct_ze_ipc_mapping_matches(mapping, object)) {
            if (mapping->users++ == 0) {
                uct_ze_ipc_mapping_wake(mapping);
            }
            return mapping;
        }
        uct_ze_ipc_mapping_unlist(mapping);
    }

    mapping->peer   = peer;
    mapping->object = *object;
    mapping->users  = 1;
    pthread_mutex_init(&mapping->import_lock, NULL);
    ++peer->refcount;
    ++uct_ze_ipc_cache.mappings;
    uct_ze_ipc_cache_evict_dead();
    return mapping;
}

static ucs_status_t uct_ze_ipc_cache_find(const uct_ze_ipc_key_t *key,
                                          uct_ze_ipc_mapping_t **mapping_p)
{
    uct_ze_ipc_peer_t *peer = uct_ze_ipc_peer_get(key->exporter.id);
    ucs_status_t status     = UCT_ZE_IPC_ERR_WITHDRAWN;

    if (peer == NULL) {
        return UCS_ERR_UNREACHABLE;
    }

    /* An old key must not push out the mapping that took its place. */
    if (!uct_ze_ipc_peer_withdrew(peer, &key->ticket)) {
        *mapping_p = uct_ze_ipc_peer_find(peer, &key->object);
        status     = (*mapping_p != NULL) ? UCS_OK : UCS_ERR_UNREACHABLE;
    }
    if (status == UCS_OK) {
        (*mapping_p)->last_ticket = key->ticket;
    }
    uct_ze_ipc_peer_put(peer);
    return status;
}

static ucs_status_t uct_ze_ipc_mapping_import(uct_ze_ipc_mapping_t *mapping,
                                              const uct_ze_ipc_key_t *key,
                                              const uct_ze_device_t *device)
{
    const ze_ipc_mem_handle_t handle = key->object.handle;
    const _Atomic uint64_t *table, *no_table = NULL;
    ucs_status_t status;
    uintptr_t view;
    int fd;

    /* A handle has no version, and its flags have moved between releases. */
    if ((key->object.driver_version != device->driver->version) &&
        !uct_ze_handle_is_portable(&handle)) {
        UCT_ZE_WARN_ONCE("ze_ipc: process %u has another GPU driver version; "
                         "staging through the host. Give both the same driver.",
                         key->exporter.pid);
        return UCS_ERR_UNREACHABLE;
    }

    status = uct_ze_ipc_fetch(key, uct_ze_ipc_cache.config.route, &fd, &table);
    if (status != UCS_OK) {
        return status;
    }
    if (!atomic_compare_exchange_strong(&mapping->peer->table, &no_table,
                                        table)) {
        uct_ze_ipc_table_unmap(table);
    }

    status = uct_ze_handle_open(device, &handle, fd, mapping->object.size,
                                &view);
    close(fd);
    if (status != UCS_OK) {
        UCT_ZE_WARN_ONCE("ze_ipc: %s cannot map the memory of process %u (%s); "
                         "staging through the host. Check that the GPUs have "
                         "peer access, which PCIe ACS can block.",
                         device->name, key->exporter.pid,
                         ucs_status_string(status));
        return UCS_ERR_UNREACHABLE;
    }

    mapping->views[device->index] = view;
    __atomic_add_fetch(&uct_ze_ipc_cache.imports, 1, __ATOMIC_RELAXED);
    return UCS_OK;
}

ucs_status_t uct_ze_ipc_cache_add_view(uct_ze_ipc_mapping_t *mapping,
                                       const uct_ze_ipc_key_t *key,
                                       const uct_ze_device_t *device)
{
    ucs_status_t status = UCS_OK;

    pthread_mutex_lock(&mapping->import_lock);
    if (mapping->views[device->index] == 0) {
        status = uct_ze_ipc_mapping_import(mapping, key, device);
    }
    pthread_mutex_unlock(&mapping->import_lock);
    return status;
}

ucs_status_t uct_ze_ipc_cache_get(const uct_ze_ipc_key_t *key,
                                  const uct_ze_device_t *device,
                                  uct_ze_ipc_mapping_t **mapping_p,
                                  const _Atomic uint64_t **word_p)
{
    uct_ze_ipc_mapping_t *mapping;
    ucs_status_t status;

    pthread_mutex_lock(&uct_ze_ipc_cache.lock);
    status = uct_ze_ipc_cache_find(key, &mapping);
    pthread_mutex_unlock(&uct_ze_ipc_cache.lock);
    if (status != UCS_OK) {
        return status;
    }

    status = uct_ze_ipc_cache_add_view(mapping, key, device);
    if (status != UCS_OK) {
        uct_ze_ipc_cache_put(mapping);
        return status;
    }

    *mapping_p = mapping;
    *word_p    = &mapping->peer->table[key->ticket.word];
    return UCS_OK;
}

static int uct_ze_ipc_mapping_has_view(const uct_ze_ipc_mapping_t *mapping)
{
    for (unsigned i = 0; uct_ze_device_at(i) != NULL; ++i) {
        if (mapping->views[i] != 0) {
            return 1;
        }
    }
    return 0;
}

void uct_ze_ipc_cache_put(uct_ze_ipc_mapping_t *mapping)
{
    pthread_mutex_lock(&uct_ze_ipc_cache.lock);
    if (--mapping->users == 0) {
        ucs_list_add_tail(&uct_ze_ipc_cache.idle, &mapping->idle_link);
        uct_ze_ipc_cache.num_idle += 1;
        uct_ze_ipc_cache.idle_size += mapping->object.size;
        if (uct_ze_ipc_mapping_is_dead(mapping) ||
            !uct_ze_ipc_mapping_has_view(mapping)) {
            uct_ze_ipc_mapping_evict(mapping);
        }
        uct_ze_ipc_cache_trim();
    }
    pthread_mutex_unlock(&uct_ze_ipc_cache.lock);
}

void uct_ze_ipc_cache_start(const uct_ze_ipc_cache_config_t *config)
{
    pthread_mutex_lock(&uct_ze_ipc_cache.lock);
    uct_ze_ipc_cache.config = *config;
    pthread_mutex_unlock(&uct_ze_ipc_cache.lock);

    ucs_vfs_obj_add_dir(NULL, &uct_ze_ipc_cache, "uct/ze/ze_ipc_cache");
    ucs_vfs_obj_add_ro_file(&uct_ze_ipc_cache, ucs_vfs_show_primitive,
                            &uct_ze_ipc_cache.imports, UCS_VFS_TYPE_ULONG,
                            "imports");
    ucs_vfs_obj_add_ro_file(&uct_ze_ipc_cache, ucs_vfs_show_primitive,
                            &uct_ze_ipc_cache.mappings, UCS_VFS_TYPE_ULONG,
                            "mappings");
}

void uct_ze_ipc_cache_stop(void)
{
    ucs_vfs_obj_remove(&uct_ze_ipc_cache);

    pthread_mutex_lock(&uct_ze_ipc_cache.lock);
    uct_ze_ipc_cache.config.enable = 0;
    uct_ze_ipc_cache_trim();
    pthread_mutex_unlock(&uct_ze_ipc_cache.lock);
}
