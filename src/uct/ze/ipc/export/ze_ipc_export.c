/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_ipc_export.h"
#include "ze_ipc_memh.h"

#include <uct/ze/engine/check/ze_probe.h>
#include <uct/ze/handle/ze_handle.h>
#include <uct/ze/ipc/wire/ze_ipc_config.h>

/* Tells the user, and returns UCT_ZE_OK if a relay can stand in. */
static uct_ze_error_t uct_ze_ipc_export_fail(const uct_ze_memory_t *memory,
                                             uct_ze_error_t error)
{
    /* A relay needs descriptors too. */
    int relays = uct_ze_ipc_config_relays() && (error != UCT_ZE_ERR_NO_FDS);

    /* Pages that the driver only pins for the application have no handle. */
    if (memory->device == NULL) {
        UCT_ZE_LOG_ERROR(UCS_LOG_LEVEL_DIAG, error,
                         "ze_ipc: cannot export the host buffer at 0x%lx",
                         memory->base);
    } else if (uct_ze_device_is_lost(memory->device)) {
        UCT_ZE_WARN_ERROR(UCT_ZE_ERR_LOST,
                          "ze_ipc: peers cannot map the memory of %s",
                          memory->device->name);
        return UCT_ZE_ERR_HOLE; /* as it cannot be staged either */
    } else {
        UCT_ZE_WARN_ERROR(error,
                          "ze_ipc: cannot export the buffer at 0x%lx, so %s",
                          memory->base,
                          relays ? "its data is relayed or staged" :
                                   "peers stage it through the host");
    }
    return relays ? UCT_ZE_OK : error;
}

static uct_ze_error_t uct_ze_ipc_export(const uct_ze_memory_t *memory,
                                        uct_ze_ipc_object_t *description,
                                        uct_ze_fds_t *fds)
{
    uct_ze_object_t object;
    uct_ze_error_t error;

    if (uct_ze_ipc_is_exiting && (memory->device == NULL)) {
        *description = (uct_ze_ipc_object_t){
                .base = memory->base, .size = memory->size, .is_relayed = 1};
        return UCT_ZE_OK;
    }

    if (!uct_ze_ipc_memory_lasts(memory)) {
        return UCT_ZE_ERR_WITHDRAWN;
    }

    /* An export binds all other memory itself. */
    if (uct_ze_memory_is_pooled(memory)) {
        uct_ze_probe_touch(memory);
    }
    error = uct_ze_handle_export(memory, &object);
    if (error != UCT_ZE_OK) {
        object = (uct_ze_object_t){0};
        error  = uct_ze_ipc_export_fail(memory, error);
    }

    /*
     * With a pool's whole size, one import serves all its allocations. But not
     * every descriptor tells its size, and a tile's tells only its own.
     */
    *fds         = object.fds;
    *description = (uct_ze_ipc_object_t){
            .base = memory->base - object.offset,
            .size = ucs_max(object.size, object.offset + memory->size),
            .driver_version = memory->driver->version,
            .is_compressed  = object.compressed,
            .is_relayed     = object.fds.count == 0,
            .handle         = object.handle};
    if (memory->device != NULL) {
        description->device = memory->device->uuid;
        description->card   = memory->device->card;
    }

    ucs_debug("ze_ipc: exported object %lu: %lu bytes at 0x%lx%s",
              uct_ze_memory_name(memory), description->size, description->base,
              object.compressed ? ", compressed" : "");

    /* A free that no hook saw may have put a new buffer there meanwhile. */
    if (!uct_ze_memory_has_id(memory->driver, memory->base, memory->id)) {
        return UCT_ZE_ERR_WITHDRAWN;
    }
    return error;
}

uct_ze_error_t
uct_ze_ipc_export_open(const uct_ze_ipc_grant_t *grant, uint64_t address,
                       uct_ze_ipc_reply_t *reply, uct_ze_fds_t *fds)
{
    uct_ze_error_t error = UCT_ZE_ERR_WITHDRAWN;
    uct_ze_ipc_grant_t *opened;

    if (grant->key.object == UCT_ZE_IPC_OBJECT_PIECES) {
        error = uct_ze_ipc_memh_piece(grant->memh, address, &reply->key);
    } else if (address == grant->key.base) {
        reply->key = grant->key;
        error      = UCT_ZE_OK;
    }
    if (error != UCT_ZE_OK) {
        return error;
    }

    opened = uct_ze_ipc_grant_use(&reply->key.ticket);
    if (opened == NULL) {
        return UCT_ZE_ERR_WITHDRAWN;
    }
    error = uct_ze_ipc_export(&opened->memory, &reply->object, fds);
    uct_ze_ipc_grant_end_use(opened);
    reply->key.checksum = uct_ze_ipc_key_checksum(&reply->key);
    return error;
}
