#include "ze_ipc_import.h"
#include "ze_ipc_fetch.h"

#include <uct/ze/base/ze_closer.h>
#include <uct/ze/base/ze_compression.h>
#include <uct/ze/base/ze_handle.h>
#include <uct/ze/base/ze_pair.h>
#include <uct/ze/engine/check/ze_probe.h>

unsigned long uct_ze_ipc_num_imports;

void uct_ze_ipc_imports_init(uct_ze_ipc_imports_t *imports,
                             uct_ze_ipc_table_t *table, size_t size,
                             _Atomic uintptr_t *at)
{
    *imports = (uct_ze_ipc_imports_t){.table = table, .size = size, .at = at};
    pthread_mutex_init(&imports->lock, NULL);
}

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
            uct_ze_handle_evict(device, import, imports->size);
            close_import(device, import);
        }
    }
    uct_ze_ipc_imports_end_trial(imports);
    if (imports->owner.id != 0) {
        uct_ze_status_note_mapped(imports->owner, -(int64_t)imports->size);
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

static uct_ze_error_t uct_ze_ipc_imports_refuse(uct_ze_ipc_imports_t *imports,
                                                const uct_ze_ipc_key_t *key,
                                                const uct_ze_device_t *device,
                                                unsigned flags,
                                                uct_ze_error_t error)
{
    if (flags & UCT_ZE_IPC_IMPORT_QUIET) {
        return error;
    }
    if (uct_ze_device_is_lost(device)) {
        return UCT_ZE_ERR_LOST;
    }

    uct_ze_pair_report(device, key->object.card, error);
    imports->refused |= UCS_BIT(device->index);
    return error;
}

static uct_ze_error_t uct_ze_ipc_imports_stage(const uct_ze_ipc_key_t *key,
                                               uct_ze_error_t error)
{
    UCT_ZE_WARN_ERROR(error,
                      "ze_ipc: the memory of process %u is relayed or staged",
                      key->exporter.pid);
    return error;
}

static uct_ze_error_t uct_ze_ipc_imports_map(uct_ze_ipc_imports_t *imports,
                                             const uct_ze_ipc_key_t *key,
                                             const uct_ze_device_t *device,
                                             int for_operation,
                                             uintptr_t *import_p)
{
    const ze_ipc_mem_handle_t handle = key->object.handle;
    uct_ze_error_t error;
    uct_ze_fds_t fds;
    int table_fd;

    /* A handle has no version, and its flags have moved between releases. */
    if ((key->object.driver_version != device->driver->version) &&
        !uct_ze_handle_is_portable(&handle)) {
        return uct_ze_ipc_imports_stage(key, UCT_ZE_ERR_PEER_DRIVER);
    }

    error = uct_ze_ipc_fetch_fds(key, for_operation, &table_fd, &fds);
    if (error != UCT_ZE_OK) {
        return error;
    }

    error = uct_ze_ipc_table_attach(imports->table, table_fd);
    if (error == UCT_ZE_OK) {
        error = uct_ze_handle_open(device, &handle, &fds, imports->size,
                                   import_p);
    }
    uct_ze_fds_close(&fds);
    if (error != UCT_ZE_OK) {
        return (error == UCT_ZE_ERR_NO_FDS) ?
                       uct_ze_ipc_imports_stage(key, error) :
                       error;
    }

    ucs_debug("ze_ipc: imported object %lu of process %u on %s: %zu bytes at "
              "0x%lx",
              key->object.id, key->exporter.pid, device->name, imports->size,
              *import_p);
    __atomic_add_fetch(&uct_ze_ipc_num_imports, 1, __ATOMIC_RELAXED);
    return UCT_ZE_OK;
}

/* Returns the trial's import if it is on this device, or else a new one. */
static uct_ze_error_t uct_ze_ipc_imports_obtain(uct_ze_ipc_imports_t *imports,
                                                const uct_ze_ipc_key_t *key,
                                                const uct_ze_device_t *device,
                                                int for_operation,
                                                uintptr_t *import_p)
{
    uct_ze_error_t error;

    if (imports->tried_on == device) {
        imports->tried_on = NULL;
        *import_p         = imports->trial;
        return UCT_ZE_OK;
    }

    error = uct_ze_pair_check(device, key->object.card,
                              uct_ze_ipc_key_owner(key));
    if (error != UCT_ZE_OK) {
        return error;
    }

    if (key->object.is_compressed &&
        !uct_ze_compression_can_import(device, key->object.card)) {
        return UCT_ZE_ERR_COMPRESSED;
    }
    return uct_ze_ipc_imports_map(imports, key, device, for_operation,
                                  import_p);
}

/* An import and a bind that succeed do not prove the path between two cards. */
uct_ze_error_t uct_ze_ipc_probe_pair(const uct_ze_ipc_key_t *key,
                                     const uct_ze_device_t *device,
                                     int for_operation)
{
    uct_ze_error_t error;
    uct_ze_fds_t fds;

    if ((device->card == key->object.card) ||
        uct_ze_probe_has_passed(device, key->object.card)) {
        return UCT_ZE_OK;
    }

    error = uct_ze_ipc_fetch_probe(key, for_operation, &fds);
    if (error == UCT_ZE_OK) {
        error = uct_ze_probe_check_import(device, key->object.card, &fds);
        uct_ze_fds_close(&fds);
    }
    return error;
}

static uct_ze_error_t uct_ze_ipc_imports_add(uct_ze_ipc_imports_t *imports,
                                             const uct_ze_ipc_key_t *key,
                                             const uct_ze_device_t *device,
                                             unsigned flags)
{
    int for_operation = (flags & UCT_ZE_IPC_IMPORT_FOR_OPERATION) != 0;
    uintptr_t import  = 0;
    uct_ze_error_t error;

    if ((imports->at[device->index] != 0) ||
        ((imports->tried_on == device) && (flags & UCT_ZE_IPC_IMPORT_TRIAL))) {
        return UCT_ZE_OK;
    }

    error = uct_ze_ipc_imports_obtain(imports, key, device, for_operation,
                                      &import);
    if (error != UCT_ZE_OK) {
        return error;
    }

    error = (uct_ze_handle_make_resident(device, import, imports->size) ==
             UCS_OK) ?
                    uct_ze_ipc_probe_pair(key, device, for_operation) :
                    UCT_ZE_ERR_NO_ACCESS;
    if (error != UCT_ZE_OK) {
        uct_ze_closer_close(device, import);
    } else if (flags & UCT_ZE_IPC_IMPORT_TRIAL) {
        uct_ze_handle_evict(device, import, imports->size);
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
                                       unsigned flags)
{
    uct_ze_error_t error;

    if (imports->at[device->index] != 0) {
        return UCT_ZE_OK;
    }
    if (imports->refused & UCS_BIT(device->index)) {
        return UCT_ZE_ERR_NO_IMPORT;
    }

    pthread_mutex_lock(&imports->lock);
    error = uct_ze_ipc_imports_add(imports, key, device, flags);
    if ((error == UCT_ZE_OK) && (imports->owner.id == 0)) {
        imports->owner = uct_ze_ipc_key_peer(key);
        uct_ze_status_note_mapped(imports->owner, (int64_t)imports->size);
    }
    if (uct_ze_error_is_of_pair(error)) {
        error = uct_ze_ipc_imports_refuse(imports, key, device, flags, error);
    }
    pthread_mutex_unlock(&imports->lock);
    return error;
}
