#include "ze_ipc_export.h"
#include "ze_ipc_grant.h"

#include <uct/ze/base/ze_handle.h>

#include <ucm/api/ucm.h>
#include <ucs/datastruct/khash.h>

#include <sys/resource.h>
#include <unistd.h>

/* More than one, so that the search for freed objects outruns new exports */
#define UCT_ZE_IPC_SWEEP_STEPS 4

#define UCT_ZE_IPC_EVENT_PRIORITY 1000

/* A backing object. Its descriptor keeps the memory alive, even once freed. */
typedef struct uct_ze_ipc_export {
    uct_ze_ipc_object_t object;
    ucs_list_link_t grants; /* never empty between calls */
    ucs_list_link_t link;
} uct_ze_ipc_export_t;

/* NOLINTNEXTLINE: UCX's macro */
KHASH_MAP_INIT_INT64(uct_ze_ipc_exports, uct_ze_ipc_export_t *)

/* All guarded by uct_ze_ipc_grant_lock */
static khash_t(uct_ze_ipc_exports) uct_ze_ipc_exports_by_id;
static UCS_LIST_HEAD(uct_ze_ipc_exports); /* in the order of the next sweep */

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

static void uct_ze_ipc_export_release_if_unused(uct_ze_ipc_export_t *export)
{
    khiter_t at;

    if (!ucs_list_is_empty(&export->grants)) {
        return;
    }

    at = kh_get(uct_ze_ipc_exports, &uct_ze_ipc_exports_by_id,
                uct_ze_ipc_export_hash_key(export->object.id,
                                           export->object.driver_index));
    kh_del(uct_ze_ipc_exports, &uct_ze_ipc_exports_by_id, at);
    ucs_list_del(&export->link);
    close(export->object.fd);
    ucs_free(export);
}

static void uct_ze_ipc_export_unlink_grant(uct_ze_ipc_grant_t *grant)
{
    ucs_list_del(&grant->memh_link);
    ucs_list_del(&grant->export_link);
    uct_ze_ipc_grant_withdraw(grant);
}

static void uct_ze_ipc_export_drop_grant(uct_ze_ipc_grant_t *grant)
{
    uct_ze_ipc_export_t *export = grant->export;

    uct_ze_ipc_export_unlink_grant(grant);
    uct_ze_ipc_export_release_if_unused(export);
}

static int uct_ze_ipc_key_describes(const uct_ze_ipc_key_t *key,
                                    const uct_ze_memory_t *memory)
{
    return (memory->type == UCS_MEMORY_TYPE_ZE_DEVICE) &&
           (key->object.id == memory->id) &&
           (key->object.driver_index == memory->driver->index) &&
           (key->base == memory->base) && (key->size == memory->size);
}

/* Lets go of objects that were freed past the hooks. */
static void uct_ze_ipc_export_sweep(void)
{
    for (int i = 0; (i < UCT_ZE_IPC_SWEEP_STEPS) &&
                    !ucs_list_is_empty(&uct_ze_ipc_exports);
         ++i) {
        uct_ze_ipc_export_t *export = ucs_list_extract_head(
                &uct_ze_ipc_exports, uct_ze_ipc_export_t, link);
        uct_ze_ipc_grant_t *grant, *next;
        uct_ze_memory_t memory;

        /* One live allocation is enough to keep the object. */
        ucs_list_add_tail(&uct_ze_ipc_exports, &export->link);
        ucs_list_for_each_safe (grant, next, &export->grants, export_link) {
            if ((uct_ze_memory_query(grant->key.base, &memory) == UCS_OK) &&
                uct_ze_ipc_key_describes(&grant->key, &memory)) {
                break;
            }
            uct_ze_ipc_export_unlink_grant(grant);
        }
        uct_ze_ipc_export_release_if_unused(export);
    }
}

/*
 * UCP keeps a registration, and so we a descriptor, for each buffer ever sent.
 * The last eighth is the application's. A new one has the lowest free number.
 */
static int uct_ze_ipc_fds_run_low(int fd)
{
    struct rlimit limit;

    return (getrlimit(RLIMIT_NOFILE, &limit) == 0) &&
           ((rlim_t)fd >= limit.rlim_cur - (limit.rlim_cur / 8));
}

static ucs_status_t uct_ze_ipc_export_describe(const uct_ze_memory_t *memory,
                                               uct_ze_ipc_object_t *description)
{
    uct_ze_object_t object;
    ucs_status_t status;
    off_t end;

    status = uct_ze_handle_export(memory, &object);
    if (status != UCS_OK) {
        return status;
    }

    if (uct_ze_ipc_fds_run_low(object.fd)) {
        ucs_diag(
                "ze_ipc: leaving the remaining descriptors to the application");
        close(object.fd);
        return UCS_ERR_EXCEEDS_LIMIT;
    }

    /* With a pool's whole size, one import serves all its allocations. */
    end = lseek(object.fd, 0, SEEK_END);
    *description =
            (uct_ze_ipc_object_t){.id             = memory->id,
                                  .driver_index   = memory->driver->index,
                                  .driver_version = memory->driver->version,
                                  .base   = memory->base - object.offset,
                                  .size   = ucs_max(end, 0),
                                  .fd     = object.fd,
                                  .device = memory->device->uuid,
                                  .handle = object.handle};
    return UCS_OK;
}

static ucs_status_t uct_ze_ipc_export_create(const uct_ze_memory_t *memory,
                                             uct_ze_ipc_export_t **export_p)
{
    uct_ze_ipc_export_t *export =
            ucs_calloc(1, sizeof(*export), "ze_ipc_export");
    ucs_status_t status;
    khiter_t at;
    int result;

    if (export == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    status = uct_ze_ipc_export_describe(memory, &export->object);
    if (status != UCS_OK) {
        goto err_free;
    }

    at = kh_put(uct_ze_ipc_exports, &uct_ze_ipc_exports_by_id,
                uct_ze_ipc_export_hash_key(memory->id, memory->driver->index),
                &result);
    if (result == UCS_KH_PUT_FAILED) {
        status = UCS_ERR_NO_MEMORY;
        goto err_close;
    }

    kh_value(&uct_ze_ipc_exports_by_id, at) = export;
    ucs_list_head_init(&export->grants);
    ucs_list_add_tail(&uct_ze_ipc_exports, &export->link);
    *export_p = export;
    return UCS_OK;

err_close:
    close(export->object.fd);
err_free:
    ucs_free(export);
    return status;
}

static ucs_status_t uct_ze_ipc_export_grant(uct_ze_ipc_memh_t *memh,
                                            const uct_ze_memory_t *memory,
                                            uct_ze_ipc_key_t *key)
{
    uct_ze_ipc_export_t *export;
    uct_ze_ipc_grant_t *grant;
    ucs_status_t status;

    uct_ze_ipc_export_sweep();
    export = uct_ze_ipc_export_find(memory);
    status = (export == NULL) ? uct_ze_ipc_export_create(memory, &export) :
                                UCS_OK;
    if (status != UCS_OK) {
        return status;
    }

    grant = uct_ze_ipc_grant_create();
    if (grant == NULL) {
        ucs_diag("ze_ipc: cannot grant access: %m");
        uct_ze_ipc_export_release_if_unused(export);
        return UCS_ERR_IO_ERROR;
    }

    /* Not every descriptor tells its size. */
    export->object.size =
            ucs_max(export->object.size,
                    memory->base + memory->size - export->object.base);

    grant->export     = export;
    grant->key.object = export->object;
    grant->key.base   = memory->base;
    grant->key.size   = memory->size;
    ucs_list_add_head(&memh->grants, &grant->memh_link);
    ucs_list_add_tail(&export->grants, &grant->export_link);
    *key = grant->key;
    return UCS_OK;
}

static ucs_status_t uct_ze_ipc_export_key(uct_ze_ipc_memh_t *memh,
                                          const uct_ze_memory_t *memory,
                                          uct_ze_ipc_key_t *key)
{
    uct_ze_ipc_grant_t *grant, *next;

    ucs_list_for_each_safe (grant, next, &memh->grants, memh_link) {
        if (uct_ze_ipc_key_describes(&grant->key, memory)) {
            *key = grant->key;
            return UCS_OK;
        }

        /* Another allocation has its place, so it was freed. */
        if ((grant->key.base < memory->base + memory->size) &&
            (memory->base < grant->key.base + grant->key.size)) {
            uct_ze_ipc_export_drop_grant(grant);
        }
    }
    return uct_ze_ipc_export_grant(memh, memory, key);
}

void uct_ze_ipc_export_pack(uct_ze_ipc_memh_t *memh, uintptr_t address,
                            size_t length, uct_ze_ipc_key_t *key)
{
    uct_ze_memory_t memory;
    ucs_status_t status;

    *key   = (uct_ze_ipc_key_t){.version = UCT_ZE_IPC_VERSION};
    status = uct_ze_memory_query(address, &memory);

    /* It only passes for device memory; see uct_ze_abi_safe_type(). */
    if ((status == UCS_OK) && (memory.driver != NULL) &&
        (memory.type != UCS_MEMORY_TYPE_ZE_DEVICE)) {
        return;
    }

    if ((status != UCS_OK) || (memory.type != UCS_MEMORY_TYPE_ZE_DEVICE) ||
        !uct_ze_range_contains(memory.base, memory.size, address, length)) {
        UCT_ZE_WARN_ONCE("ze_ipc: the %zu bytes at 0x%lx are not within one "
                         "device allocation; peers stage them through the "
                         "host. Register each allocation by itself.",
                         length, address);
        return;
    }

    uct_ze_memory_note_use(&memory);
    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    status = uct_ze_ipc_export_key(memh, &memory, key);
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);

    if (status == UCS_ERR_UNSUPPORTED) {
        UCT_ZE_WARN_ONCE(
                "ze_ipc: driver version 0x%x gives IPC handles of an unknown "
                "layout; peers stage through the host. Update the plugin.",
                memory.driver->version);
    } else if (status != UCS_OK) {
        UCT_ZE_WARN_ONCE(
                "ze_ipc: cannot export the buffer at 0x%lx; peers stage it "
                "through the host. Check the limit on open files (ulimit -n); "
                "UCX_LOG_LEVEL=diag shows the cause.",
                memory.base);
    }
}

void uct_ze_ipc_export_withdraw(uct_ze_ipc_memh_t *memh)
{
    uct_ze_ipc_grant_t *grant, *next;

    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    ucs_list_for_each_safe (grant, next, &memh->grants, memh_link) {
        uct_ze_ipc_export_drop_grant(grant);
    }
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
}

/* Comes just before the free. UCP would deregister only at some later call. */
static void uct_ze_ipc_export_on_free(ucm_event_type_t type, ucm_event_t *event,
                                      void *arg)
{
    uct_ze_ipc_grant_t *grant, *next;
    uct_ze_ipc_export_t *export;
    uct_ze_memory_t memory;

    if ((event->mem_type.mem_type != UCS_MEMORY_TYPE_ZE_DEVICE) ||
        (uct_ze_memory_query((uintptr_t)event->mem_type.address, &memory) !=
         UCS_OK) ||
        (memory.driver == NULL)) {
        return;
    }

    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    export = uct_ze_ipc_export_find(&memory);
    if (export != NULL) {
        ucs_list_for_each_safe (grant, next, &export->grants, export_link) {
            if (grant->key.base == memory.base) {
                uct_ze_ipc_export_unlink_grant(grant);
            }
        }
        uct_ze_ipc_export_release_if_unused(export);
    }
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
}

void uct_ze_ipc_export_start(void)
{
    if (ucm_set_event_handler(UCM_EVENT_MEM_TYPE_FREE,
                              UCT_ZE_IPC_EVENT_PRIORITY,
                              uct_ze_ipc_export_on_free, NULL) != UCS_OK) {
        ucs_debug("ze_ipc: no memory events; freed buffers are released later");
    }
}

void uct_ze_ipc_export_stop(void)
{
    ucm_unset_event_handler(UCM_EVENT_MEM_TYPE_FREE, uct_ze_ipc_export_on_free,
                            NULL);

    /* What the application left registered */
    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    while (!ucs_list_is_empty(&uct_ze_ipc_exports)) {
        uct_ze_ipc_export_t *export =
                ucs_list_head(&uct_ze_ipc_exports, uct_ze_ipc_export_t, link);

        uct_ze_ipc_export_drop_grant(ucs_list_head(
                &export->grants, uct_ze_ipc_grant_t, export_link));
    }
    kh_destroy_inplace(uct_ze_ipc_exports, &uct_ze_ipc_exports_by_id);
    kh_init_inplace(uct_ze_ipc_exports, &uct_ze_ipc_exports_by_id);
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);

    uct_ze_ipc_grant_stop();
}
