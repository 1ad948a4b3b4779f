/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_ipc_import.h"

#include <uct/ze/base/ze_closer.h>
#include <uct/ze/base/ze_pair.h>
#include <uct/ze/engine/check/ze_probe.h>
#include <uct/ze/handle/ze_compression.h>
#include <uct/ze/handle/ze_handle.h>

static void uct_ze_ipc_imports_end_trial(uct_ze_ipc_imports_t *imports)
{
    if (imports->tried_on != NULL) {
        uct_ze_closer_close(imports->tried_on, imports->trial);
        imports->tried_on = NULL;
    }
}

static void
uct_ze_ipc_imports_close(uct_ze_ipc_imports_t *imports,
                         void (*close_import)(const uct_ze_device_t *,
                                              uintptr_t))
{
    const uct_ze_device_t *device;

    for (unsigned i = 0; (device = uct_ze_device_at(i)) != NULL; ++i) {
        uintptr_t import = atomic_exchange(&imports->at[i], 0);

        if (import != 0) {
            uct_ze_handle_evict(device, import, imports->object.size);
            close_import(device, import);
        }
    }
    uct_ze_ipc_imports_end_trial(imports);
    if (imports->owner.id != 0) {
        uct_ze_status_note_mapped(imports->owner,
                                  -(int64_t)imports->object.size);
        imports->owner.id = 0;
    }
}

int uct_ze_ipc_imports_try_close(uct_ze_ipc_imports_t *imports)
{
    if (pthread_mutex_trylock(&imports->lock) != 0) {
        return 0;
    }
    uct_ze_ipc_imports_close(imports, uct_ze_closer_close_soon);
    pthread_mutex_unlock(&imports->lock);
    return 1;
}

void uct_ze_ipc_imports_cleanup(uct_ze_ipc_imports_t *imports)
{
    uct_ze_ipc_imports_close(imports, uct_ze_closer_close);
    pthread_mutex_destroy(&imports->lock);
}

int uct_ze_ipc_imports_are_empty(const uct_ze_ipc_imports_t *imports)
{
    for (unsigned i = 0; uct_ze_device_at(i) != NULL; ++i) {
        if (imports->at[i] != 0) {
            return 0;
        }
    }
    return (imports->tried_on == NULL) && !imports->is_relayed;
}

static uct_ze_error_t uct_ze_ipc_imports_stage(const uct_ze_ipc_key_t *key,
                                               uct_ze_error_t error)
{
    UCT_ZE_WARN_ERROR(error,
                      "ze_ipc: the memory of process %u is relayed or staged",
                      key->exporter.pid);
    return error;
}

static uct_ze_error_t
uct_ze_ipc_imports_map(const uct_ze_ipc_imports_t *imports,
                       const uct_ze_ipc_key_t *key,
                       const uct_ze_device_t *device, uct_ze_ipc_call_t *call,
                       uintptr_t *import_p)
{
    const uct_ze_ipc_object_t *object = &call->reply.object;
    uct_ze_error_t error              = UCT_ZE_OK;
    ze_ipc_mem_handle_t handle;
    uct_ze_fds_t fds;

    if (!key->is_host) {
        error = uct_ze_pair_check(device, imports->object.card,
                                  uct_ze_ipc_object_owner(&imports->object));
    }
    if (error == UCT_ZE_OK) {
        error = uct_ze_ipc_call(call, key, UCT_ZE_IPC_ASK_OPEN, key->base);
    }
    if (error != UCT_ZE_OK) {
        return error;
    }

    /* The reply tells how the object is now, and it may have changed. */
    handle = object->handle;
    fds    = uct_ze_ipc_call_fds(call);
    if (object->is_relayed || (object->base != imports->object.base)) {
        return UCT_ZE_ERR_PEER_EXPORT;
    }
    if (object->is_compressed &&
        !uct_ze_compression_can_import(device, object->card)) {
        return UCT_ZE_ERR_COMPRESSED;
    }

    /* A handle has no version, and its flags have moved between releases. */
    if ((object->driver_version != device->driver->version) &&
        !uct_ze_handle_is_portable(&handle)) {
        return uct_ze_ipc_imports_stage(key, UCT_ZE_ERR_PEER_DRIVER);
    }

    error = uct_ze_handle_open(device, &handle, &fds, imports->object.size,
                               import_p);
    if (error == UCT_ZE_ERR_NO_FDS) {
        return uct_ze_ipc_imports_stage(key, error);
    }
    if (error == UCT_ZE_OK) {
        ucs_debug("ze_ipc: imported object %lu of process %u on %s: %zu bytes "
                  "at 0x%lx",
                  key->object, key->exporter.pid, device->name,
                  imports->object.size, *import_p);
        ++uct_ze_ipc_counters.cache.imports;
        uct_ze_ipc_counters.cache.compressed_imports +=
                object->is_compressed != 0;
    }
    return error;
}

/* An import and a bind that succeed do not prove the path between two cards. */
uct_ze_error_t uct_ze_ipc_probe_pair(const uct_ze_ipc_key_t *key, uint64_t card,
                                     const uct_ze_device_t *device)
{
    uct_ze_ipc_call_t call = {0};
    uct_ze_error_t error;

    if (key->is_host || (device->card == card) ||
        uct_ze_probe_has_passed(device, card)) {
        return UCT_ZE_OK;
    }

    error = uct_ze_ipc_call(&call, key, UCT_ZE_IPC_ASK_PROBE, 0);
    if (error == UCT_ZE_OK) {
        const uct_ze_fds_t fds = uct_ze_ipc_call_fds(&call);

        error = uct_ze_probe_check_import(device, card, &fds);
    }
    uct_ze_ipc_call_end(&call);
    return error;
}

static uct_ze_error_t uct_ze_ipc_imports_add(uct_ze_ipc_imports_t *imports,
                                             const uct_ze_ipc_key_t *key,
                                             const uct_ze_device_t *device,
                                             int is_trial,
                                             uct_ze_ipc_call_t *call)
{
    uintptr_t import     = imports->trial;
    uct_ze_error_t error = UCT_ZE_OK;

    if ((imports->at[device->index] != 0) ||
        ((imports->tried_on == device) && is_trial)) {
        return UCT_ZE_OK;
    }

    if (imports->tried_on == device) {
        imports->tried_on = NULL;
    } else {
        error = uct_ze_ipc_imports_map(imports, key, device, call, &import);
    }
    if (error != UCT_ZE_OK) {
        return error;
    }

    error = UCT_ZE_ERR_NO_ACCESS;
    if (uct_ze_handle_make_resident(device, import, imports->object.size) ==
        UCS_OK) {
        error = uct_ze_ipc_probe_pair(key, imports->object.card, device);
    }
    if (error != UCT_ZE_OK) {
        uct_ze_closer_close(device, import);
    } else if (is_trial) {
        uct_ze_handle_evict(device, import, imports->object.size);
        uct_ze_ipc_imports_end_trial(imports);
        imports->tried_on = device;
        imports->trial    = import;
    } else {
        imports->at[device->index] = import;
    }
    return error;
}

uct_ze_error_t uct_ze_ipc_imports_open(uct_ze_ipc_imports_t *imports,
                                       const uct_ze_ipc_key_t *key,
                                       const uct_ze_device_t *device,
                                       int is_trial, uct_ze_ipc_call_t *call)
{
    uct_ze_error_t error;

    if (imports->at[device->index] != 0) {
        return UCT_ZE_OK;
    }
    if (uct_ze_ipc_imports_refuse(imports, device)) {
        return UCT_ZE_ERR_NO_IMPORT;
    }

    /* Another thread may be waiting there for the same stopped peer. */
    if (!call->is_hasty) {
        pthread_mutex_lock(&imports->lock);
    } else if (pthread_mutex_trylock(&imports->lock) != 0) {
        return UCT_ZE_ERR_SILENT;
    }
    error = uct_ze_ipc_imports_add(imports, key, device, is_trial, call);
    if ((error == UCT_ZE_OK) && (imports->owner.id == 0)) {
        imports->owner = uct_ze_ipc_key_peer(key);
        uct_ze_status_note_mapped(imports->owner,
                                  (int64_t)imports->object.size);
    }
    pthread_mutex_unlock(&imports->lock);

    if (uct_ze_error_is_of_pair(error)) {
        if (uct_ze_device_is_lost(device)) {
            return UCT_ZE_ERR_LOST;
        }
        if (key->is_host) {
            uct_ze_ipc_imports_stage(key, error);
        } else {
            uct_ze_pair_report(device, imports->object.card, error);
        }
    } else if ((error != UCT_ZE_ERR_PEER_EXPORT) &&
               (error != UCT_ZE_ERR_PEER_DRIVER)) {
        return error;
    }
    imports->refusal = error;
    imports->refused |= UCS_BIT(device->index);
    return UCT_ZE_ERR_NO_IMPORT;
}
