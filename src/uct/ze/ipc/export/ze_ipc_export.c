#include "ze_ipc_export.h"

#include <uct/ze/engine/check/ze_probe.h>
#include <uct/ze/ipc/wire/ze_ipc_config.h>

#include <ucs/datastruct/khash.h>

#include <sys/resource.h>

/* Its descriptors keep the memory alive, even once that is freed. */
typedef struct uct_ze_ipc_export {
    uct_ze_ipc_object_t object;
    ucs_list_link_t grants; /* never empty */
    ucs_list_link_t link;
} uct_ze_ipc_export_t;

/* NOLINTNEXTLINE: UCX's macro */
KHASH_MAP_INIT_INT64(uct_ze_ipc_exports, uct_ze_ipc_export_t *)

/* NOLINTNEXTLINE: UCX's macro */
KHASH_MAP_INIT_INT64(uct_ze_ipc_bases, ucs_hlist_head_t)

/* A pool has thousands of grants, and each free looks for its own. */
static khash_t(uct_ze_ipc_bases) uct_ze_ipc_grants_by_base;
static khash_t(uct_ze_ipc_exports) uct_ze_ipc_exports_by_id;
static UCS_LIST_HEAD(uct_ze_ipc_exports); /* in the order of the next search */

static uint64_t uct_ze_ipc_export_hash_key(uint64_t id, unsigned driver_index)
{
    return (id * UCT_ZE_MAX_DRIVERS) + driver_index;
}

static uct_ze_ipc_export_t *
uct_ze_ipc_export_find(const uct_ze_memory_t *memory)
{
    khiter_t at = kh_get(
            uct_ze_ipc_exports, &uct_ze_ipc_exports_by_id,
            uct_ze_ipc_export_hash_key(memory->id, memory->driver->index));

    return (at == kh_end(&uct_ze_ipc_exports_by_id)) ?
                   NULL :
                   kh_value(&uct_ze_ipc_exports_by_id, at);
}

/* Allocations are aligned, and the table goes by the lowest bits. */
static uint64_t uct_ze_ipc_base_hash_key(uint64_t base)
{
    return __builtin_bswap64(base * 0x9e3779b97f4a7c15);
}

static khiter_t uct_ze_ipc_base_find(uint64_t base)
{
    return kh_get(uct_ze_ipc_bases, &uct_ze_ipc_grants_by_base,
                  uct_ze_ipc_base_hash_key(base));
}

static uct_ze_error_t uct_ze_ipc_base_add(uct_ze_ipc_grant_t *grant)
{
    int result;
    khiter_t at = kh_put(uct_ze_ipc_bases, &uct_ze_ipc_grants_by_base,
                         uct_ze_ipc_base_hash_key(grant->key.base), &result);

    if (result == UCS_KH_PUT_FAILED) {
        return UCT_ZE_ERR_NO_MEMORY;
    }
    if (result != UCS_KH_PUT_KEY_PRESENT) {
        ucs_hlist_head_init(&kh_value(&uct_ze_ipc_grants_by_base, at));
    }
    ucs_hlist_add_head(&kh_value(&uct_ze_ipc_grants_by_base, at),
                       &grant->same_base);
    return UCT_ZE_OK;
}

static void uct_ze_ipc_base_remove(uct_ze_ipc_grant_t *grant)
{
    khiter_t at              = uct_ze_ipc_base_find(grant->key.base);
    ucs_hlist_head_t *grants = &kh_value(&uct_ze_ipc_grants_by_base, at);

    ucs_hlist_del(grants, &grant->same_base);
    if (ucs_hlist_is_empty(grants)) {
        kh_del(uct_ze_ipc_bases, &uct_ze_ipc_grants_by_base, at);
    }
}

void uct_ze_ipc_export_withdraw(uct_ze_ipc_grant_t *grant)
{
    uct_ze_ipc_export_t *export = grant->export;
    khiter_t at;

    uct_ze_ipc_base_remove(grant);
    ucs_list_del(&grant->link);
    uct_ze_ipc_grant_withdraw(grant);
    if (!ucs_list_is_empty(&export->grants)) {
        return;
    }

    ucs_debug("ze_ipc: released object %lu", export->object.id);
    at = kh_get(uct_ze_ipc_exports, &uct_ze_ipc_exports_by_id,
                uct_ze_ipc_export_hash_key(export->object.id,
                                           export->object.driver_index));
    kh_del(uct_ze_ipc_exports, &uct_ze_ipc_exports_by_id, at);
    ucs_list_del(&export->link);
    uct_ze_status_add(UCT_ZE_STATUS_EXPORTS, -1);
    uct_ze_fds_close(&export->object.fds);
    ucs_free(export);
}

int uct_ze_ipc_key_describes(const uct_ze_ipc_key_t *key,
                             const uct_ze_memory_t *memory)
{
    return (memory->type == UCS_MEMORY_TYPE_ZE_DEVICE) &&
           (key->object.id == memory->id) &&
           (key->object.driver_index == memory->driver->index) &&
           (key->base == memory->base) && (key->size == memory->size);
}

int uct_ze_ipc_is_exported(const uct_ze_memory_t *memory)
{
    return uct_ze_ipc_export_find(memory) != NULL;
}

uct_ze_ipc_grant_t *uct_ze_ipc_export_find_grant(uint64_t base)
{
    khiter_t at = uct_ze_ipc_base_find(base);

    return (at == kh_end(&uct_ze_ipc_grants_by_base)) ?
                   NULL :
                   ucs_hlist_head_elem(
                           &kh_value(&uct_ze_ipc_grants_by_base, at),
                           uct_ze_ipc_grant_t, same_base);
}

uct_ze_ipc_grant_t *uct_ze_ipc_export_find_freed(size_t *budget)
{
    for (; (*budget > 0) && !ucs_list_is_empty(&uct_ze_ipc_exports);
         --*budget) {
        uct_ze_ipc_export_t *export =
                ucs_list_head(&uct_ze_ipc_exports, uct_ze_ipc_export_t, link);
        uct_ze_ipc_grant_t *grant =
                ucs_list_head(&export->grants, uct_ze_ipc_grant_t, link);

        if (!uct_ze_memory_has_id(uct_ze_driver_at(export->object.driver_index),
                                  grant->key.base, export->object.id)) {
            return grant;
        }
        ucs_list_del(&export->link);
        ucs_list_add_tail(&uct_ze_ipc_exports, &export->link);
    }
    *budget = 0;
    return NULL;
}

size_t uct_ze_ipc_export_count(void)
{
    return kh_size(&uct_ze_ipc_exports_by_id);
}

/*
 * Only pidfd_getfd needs a descriptor to be kept, as the server can make one on
 * request. So the upper half of the limit is the application's. A new
 * descriptor has the lowest free number.
 */
static int uct_ze_ipc_may_keep(int fd)
{
    struct rlimit limit;

    return (getrlimit(RLIMIT_NOFILE, &limit) == 0) &&
           ((rlim_t)fd < limit.rlim_cur / 2);
}

/* A relay needs descriptors too, and a GPU that works. */
static int uct_ze_ipc_export_relays(const uct_ze_memory_t *memory,
                                    uct_ze_error_t error)
{
    return uct_ze_ipc_config_relays() && !uct_ze_is_inherited &&
           uct_ze_error_has_fallback(error) && (error != UCT_ZE_ERR_NO_FDS) &&
           !uct_ze_device_is_lost(memory->device);
}

static uct_ze_error_t
uct_ze_ipc_export_describe(const uct_ze_memory_t *memory,
                           uct_ze_ipc_object_t *description)
{
    uct_ze_object_t object;
    uct_ze_error_t error;

    error = uct_ze_handle_export(memory, &object);
    if (uct_ze_ipc_export_relays(memory, error)) {
        UCT_ZE_WARN_ERROR(error,
                          "ze_ipc: cannot export the buffer at 0x%lx, so its "
                          "data is relayed or staged",
                          memory->base);
        object = (uct_ze_object_t){0};
    } else if (error != UCT_ZE_OK) {
        return error;
    } else if (!uct_ze_ipc_may_keep(object.fds.at[object.fds.count - 1])) {
        uct_ze_fds_close(&object.fds);
    }

    /* With a pool's whole size, one import serves all its allocations. */
    *description =
            (uct_ze_ipc_object_t){.id             = memory->id,
                                  .driver_index   = memory->driver->index,
                                  .driver_version = memory->driver->version,
                                  .base     = memory->base - object.offset,
                                  .size     = object.size,
                                  .fds      = object.fds,
                                  .device   = memory->device->uuid,
                                  .card     = memory->device->card,
                                  .probe_fd = uct_ze_probe_fd(memory->device),
                                  .is_compressed = object.compressed,
                                  .is_relayed    = error != UCT_ZE_OK,
                                  .handle        = object.handle};
    return UCT_ZE_OK;
}

static uct_ze_error_t uct_ze_ipc_export_create(const uct_ze_memory_t *memory,
                                               uct_ze_ipc_export_t **export_p)
{
    uct_ze_ipc_export_t *export =
            ucs_calloc(1, sizeof(*export), "ze_ipc_export");
    uct_ze_error_t error;
    khiter_t at;
    int result;

    if (export == NULL) {
        return UCT_ZE_ERR_NO_MEMORY;
    }

    error = uct_ze_ipc_export_describe(memory, &export->object);
    if (error != UCT_ZE_OK) {
        goto err_free;
    }

    at = kh_put(uct_ze_ipc_exports, &uct_ze_ipc_exports_by_id,
                uct_ze_ipc_export_hash_key(memory->id, memory->driver->index),
                &result);
    if (result == UCS_KH_PUT_FAILED) {
        error = UCT_ZE_ERR_NO_MEMORY;
        goto err_close;
    }

    kh_value(&uct_ze_ipc_exports_by_id, at) = export;
    ucs_list_head_init(&export->grants);
    ucs_list_add_tail(&uct_ze_ipc_exports, &export->link);
    uct_ze_status_add(UCT_ZE_STATUS_EXPORTS, 1);
    ucs_debug("ze_ipc: exported object %lu on %s: %lu bytes at 0x%lx%s",
              memory->id, memory->device->name, export->object.size,
              export->object.base,
              export->object.is_compressed ? ", compressed" : "");
    *export_p = export;
    return UCT_ZE_OK;

err_close:
    uct_ze_fds_close(&export->object.fds);
err_free:
    ucs_free(export);
    return error;
}

uct_ze_error_t uct_ze_ipc_export_attach(uct_ze_ipc_grant_t *grant,
                                        const uct_ze_memory_t *memory)
{
    uct_ze_ipc_export_t *export = uct_ze_ipc_export_find(memory);
    uct_ze_error_t error;

    grant->key.base = memory->base;
    error           = uct_ze_ipc_base_add(grant);
    if (error != UCT_ZE_OK) {
        return error;
    }

    error = (export == NULL) ? uct_ze_ipc_export_create(memory, &export) :
                               UCT_ZE_OK;
    if (error != UCT_ZE_OK) {
        uct_ze_ipc_base_remove(grant);
        return error;
    }

    /* Without a handle, nothing tells where a pool starts. */
    if (export->object.is_relayed) {
        export->object.base = memory->base;
        export->object.size = 0;
    }

    /* Not every descriptor tells its size, and a tile's tells only its own. */
    export->object.size =
            ucs_max(export->object.size,
                    memory->base + memory->size - export->object.base);

    grant->export     = export;
    grant->key.object = export->object;
    grant->key.size   = memory->size;
    ucs_list_add_tail(&export->grants, &grant->link);
    return UCT_ZE_OK;
}

void uct_ze_ipc_export_cleanup(void)
{
    kh_destroy_inplace(uct_ze_ipc_exports, &uct_ze_ipc_exports_by_id);
    kh_init_inplace(uct_ze_ipc_exports, &uct_ze_ipc_exports_by_id);
    kh_destroy_inplace(uct_ze_ipc_bases, &uct_ze_ipc_grants_by_base);
    kh_init_inplace(uct_ze_ipc_bases, &uct_ze_ipc_grants_by_base);
}
