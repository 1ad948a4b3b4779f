#include "ze_ipc_view.h"

#include <uct/ze/base/ze_handle.h>
#include <uct/ze/base/ze_pair.h>
#include <uct/ze/engine/ze_probe.h>

unsigned long uct_ze_ipc_imports;

const uct_ze_device_t *uct_ze_ipc_key_owner(const uct_ze_ipc_key_t *key)
{
    const ze_device_uuid_t uuid  = key->object.device;
    const uct_ze_device_t *owner = uct_ze_device_by_uuid(&uuid);

    return (owner != NULL) ? owner : uct_ze_device_by_card(key->object.card);
}

void uct_ze_ipc_views_init(uct_ze_ipc_views_t *views, uct_ze_ipc_peer_t *peer,
                           size_t size, _Atomic uintptr_t *at)
{
    *views = (uct_ze_ipc_views_t){.peer = peer, .size = size, .at = at};
    pthread_mutex_init(&views->lock, NULL);
}

static void uct_ze_ipc_views_end_trial(uct_ze_ipc_views_t *views)
{
    if (views->tried_on != NULL) {
        uct_ze_handle_close(views->tried_on, views->trial);
        views->tried_on = NULL;
    }
}

void uct_ze_ipc_views_cleanup(uct_ze_ipc_views_t *views)
{
    const uct_ze_device_t *device;

    for (unsigned i = 0; (device = uct_ze_device_at(i)) != NULL; ++i) {
        if (views->at[i] != 0) {
            uct_ze_handle_evict(device, views->at[i], views->size);
            uct_ze_handle_close(device, views->at[i]);
        }
    }
    uct_ze_ipc_views_end_trial(views);
    pthread_mutex_destroy(&views->lock);
}

int uct_ze_ipc_views_are_empty(const uct_ze_ipc_views_t *views)
{
    for (unsigned i = 0; uct_ze_device_at(i) != NULL; ++i) {
        if (views->at[i] != 0) {
            return 0;
        }
    }
    return views->tried_on == NULL;
}

static ucs_status_t uct_ze_ipc_views_refuse(uct_ze_ipc_views_t *views,
                                            const uct_ze_ipc_key_t *key,
                                            const uct_ze_device_t *device,
                                            unsigned flags, uct_ze_pair_t cause)
{
    if (!(flags & UCT_ZE_IPC_VIEW_QUIET)) {
        if (uct_ze_device_is_lost(device)) {
            UCT_ZE_WARN_ONCE("ze_ipc: %s is lost, and cannot map a peer's "
                             "memory. Restart the process to use it again.",
                             device->name);
            return UCT_ZE_IPC_ERR_LOST;
        }
        uct_ze_pair_report(device, key->object.card, cause);
        views->refused |= UCS_BIT(device->index);
    }
    return UCT_ZE_IPC_ERR_REFUSED;
}

static ucs_status_t uct_ze_ipc_views_import(uct_ze_ipc_views_t *views,
                                            const uct_ze_ipc_key_t *key,
                                            const uct_ze_device_t *device,
                                            unsigned flags, uintptr_t *view_p)
{
    const ze_ipc_mem_handle_t handle = key->object.handle;
    ucs_status_t status;
    uct_ze_fds_t fds;
    int table_fd;

    /* A handle has no version, and its flags have moved between releases. */
    if ((key->object.driver_version != device->driver->version) &&
        !uct_ze_handle_is_portable(&handle)) {
        UCT_ZE_WARN_ONCE("ze_ipc: process %u has another GPU driver version; "
                         "staging through the host. Give both the same driver.",
                         key->exporter.pid);
        return UCS_ERR_UNREACHABLE;
    }

    status = uct_ze_ipc_fetch_fds(key, (flags & UCT_ZE_IPC_VIEW_PATIENT) != 0,
                                  &table_fd, &fds);
    if (status != UCS_OK) {
        return status;
    }

    status = uct_ze_ipc_peer_attach(views->peer, table_fd);
    if (status == UCS_OK) {
        status = uct_ze_handle_open(device, &handle, &fds, views->size, view_p);
    }
    uct_ze_fds_close(&fds);

    if (status == UCS_ERR_EXCEEDS_LIMIT) {
        UCT_ZE_WARN_ONCE("ze_ipc: no descriptor is left for an import; staging "
                         "through the host. Raise the limit on open files "
                         "(ulimit -n).");
        return UCS_ERR_UNREACHABLE;
    }
    if (status != UCS_OK) {
        return uct_ze_ipc_views_refuse(views, key, device, flags,
                                       UCT_ZE_PAIR_NO_IMPORT);
    }

    __atomic_add_fetch(&uct_ze_ipc_imports, 1, __ATOMIC_RELAXED);
    return UCS_OK;
}

/* Returns the trial's import if it is on this device, or else a new one. */
static ucs_status_t uct_ze_ipc_views_obtain(uct_ze_ipc_views_t *views,
                                            const uct_ze_ipc_key_t *key,
                                            const uct_ze_device_t *device,
                                            unsigned flags, uintptr_t *view_p)
{
    uct_ze_pair_t pair;

    if (views->tried_on == device) {
        views->tried_on = NULL;
        *view_p         = views->trial;
        return UCS_OK;
    }

    pair = uct_ze_pair_check(device, key->object.card,
                             uct_ze_ipc_key_owner(key));

    /* Linux lets only the owning card bind compressed memory. */
    if ((pair == UCT_ZE_PAIR_DIRECT) && key->object.is_compressed &&
        (device->card != key->object.card)) {
        pair = UCT_ZE_PAIR_COMPRESSED;
    }
    if (pair != UCT_ZE_PAIR_DIRECT) {
        return uct_ze_ipc_views_refuse(views, key, device, flags, pair);
    }
    return uct_ze_ipc_views_import(views, key, device, flags, view_p);
}

/* An import and a bind that succeed do not prove the way between two cards. */
static ucs_status_t
uct_ze_ipc_views_probe(uct_ze_ipc_views_t *views, const uct_ze_ipc_key_t *key,
                       const uct_ze_device_t *device, unsigned flags)
{
    ucs_status_t status;
    uct_ze_fds_t fds;

    if ((device->card == key->object.card) ||
        uct_ze_probe_has_passed(device, key->object.card)) {
        return UCS_OK;
    }

    status = uct_ze_ipc_fetch_probe(key, (flags & UCT_ZE_IPC_VIEW_PATIENT) != 0,
                                    &fds);
    if (status == UCS_OK) {
        status = uct_ze_probe_check_import(device, key->object.card, &fds);
        uct_ze_fds_close(&fds);
    } else if (status != UCS_ERR_NO_ELEM) {
        return status;
    }

    if ((status == UCS_OK) || (status == UCT_ZE_IPC_ERR_HUNG)) {
        return status;
    }
    return uct_ze_ipc_views_refuse(views, key, device, flags,
                                   (status == UCT_ZE_ERR_CORRUPT) ?
                                           UCT_ZE_PAIR_CORRUPT :
                                           UCT_ZE_PAIR_UNCHECKED);
}

static ucs_status_t
uct_ze_ipc_views_add(uct_ze_ipc_views_t *views, const uct_ze_ipc_key_t *key,
                     const uct_ze_device_t *device, unsigned flags)
{
    uintptr_t view = 0;
    ucs_status_t status;

    if ((views->at[device->index] != 0) ||
        ((views->tried_on == device) && (flags & UCT_ZE_IPC_VIEW_TRIAL))) {
        return UCS_OK;
    }

    status = uct_ze_ipc_views_obtain(views, key, device, flags, &view);
    if (status != UCS_OK) {
        return status;
    }

    status =
            (uct_ze_handle_make_resident(device, view, views->size) == UCS_OK) ?
                    uct_ze_ipc_views_probe(views, key, device, flags) :
                    uct_ze_ipc_views_refuse(views, key, device, flags,
                                            UCT_ZE_PAIR_NO_ACCESS);
    if (status != UCS_OK) {
        uct_ze_handle_close(device, view);
        return status;
    }

    if (flags & UCT_ZE_IPC_VIEW_TRIAL) {
        uct_ze_handle_evict(device, view, views->size);
        uct_ze_ipc_views_end_trial(views);
        views->tried_on = device;
        views->trial    = view;
    } else {
        views->at[device->index] = view;
    }
    return UCS_OK;
}

ucs_status_t
uct_ze_ipc_views_open(uct_ze_ipc_views_t *views, const uct_ze_ipc_key_t *key,
                      const uct_ze_device_t *device, unsigned flags)
{
    ucs_status_t status;

    if (views->at[device->index] != 0) {
        return UCS_OK;
    }
    if (views->refused & UCS_BIT(device->index)) {
        return UCT_ZE_IPC_ERR_REFUSED;
    }

    pthread_mutex_lock(&views->lock);
    status = uct_ze_ipc_views_add(views, key, device, flags);
    pthread_mutex_unlock(&views->lock);
    return status;
}
