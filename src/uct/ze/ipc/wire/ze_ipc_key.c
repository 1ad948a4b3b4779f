/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_ipc_key.h"

#include <uct/ze/base/ze_memory.h>

#include <ucs/memory/rcache.h>

static const uct_ze_error_t uct_ze_ipc_errors[UCT_ZE_IPC_CANNOT] = {
        [UCT_ZE_IPC_GRANTED]    = UCT_ZE_OK,
        [UCT_ZE_IPC_WITHDRAWN]  = UCT_ZE_ERR_WITHDRAWN,
        [UCT_ZE_IPC_OTHER_USER] = UCT_ZE_ERR_USER,
        [UCT_ZE_IPC_HOLE]       = UCT_ZE_ERR_HOLE,
        [UCT_ZE_IPC_OUTSIDE]    = UCT_ZE_ERR_UNREGISTERED,
        [UCT_ZE_IPC_EXITING]    = UCT_ZE_ERR_GONE,
        [UCT_ZE_IPC_LATER]      = UCT_ZE_ERR_BUSY,
        [UCT_ZE_IPC_FULL]       = UCT_ZE_ERR_RELAY_FULL};

/* Far above any GPU's memory, and far enough below wrapping around */
static int uct_ze_ipc_extent_is_valid(uint64_t base, uint64_t size)
{
    return (size > 0) && (size <= UCS_BIT(48)) &&
           (base <= UINT64_MAX - size - UCS_RCACHE_MIN_ALIGNMENT);
}

int uct_ze_ipc_key_is_valid(const uct_ze_ipc_key_t *key)
{
    return (key->checksum == uct_ze_ipc_key_checksum(key)) &&
           (key->exporter.id != 0) &&
           (key->is_host || (key->object != UCT_ZE_IPC_OBJECT_HOST)) &&
           (key->ticket.entry >= UCT_ZE_IPC_ENTRY_FIRST_GRANT) &&
           (key->ticket.entry < UCT_ZE_IPC_TABLE_ENTRIES) &&
           (key->ticket.serial != 0) &&
           (key->range_entry < UCT_ZE_IPC_TABLE_ENTRIES) &&
           uct_ze_ipc_extent_is_valid(key->base, key->size);
}

int uct_ze_ipc_object_is_valid(const uct_ze_ipc_object_t *object,
                               const uct_ze_ipc_key_t *key)
{
    return uct_ze_ipc_extent_is_valid(object->base, object->size) &&
           uct_ze_range_contains(object->base, object->size, key->base,
                                 key->size);
}

uint8_t uct_ze_ipc_answer_of(uct_ze_error_t error)
{
    uint8_t answer = UCT_ZE_IPC_GRANTED;

    while ((answer < UCT_ZE_IPC_CANNOT) &&
           (uct_ze_ipc_errors[answer] != error)) {
        ++answer;
    }
    return answer;
}

uct_ze_error_t uct_ze_ipc_error_of(uint8_t answer, uct_ze_error_t if_cannot)
{
    if ((answer == 0) || (answer > UCT_ZE_IPC_CANNOT)) {
        return UCT_ZE_ERR_PROTOCOL;
    }
    return (answer < UCT_ZE_IPC_CANNOT) ? uct_ze_ipc_errors[answer] : if_cannot;
}

uct_ze_ipc_key_t uct_ze_ipc_key_as_range(const uct_ze_ipc_key_t *key)
{
    uct_ze_ipc_key_t range = *key;

    if (key->range_serial != 0) {
        range.object        = UCT_ZE_IPC_OBJECT_PIECES;
        range.ticket.entry  = key->range_entry;
        range.ticket.serial = key->range_serial;
    }
    return range;
}

const uct_ze_device_t *
uct_ze_ipc_object_owner(const uct_ze_ipc_object_t *object)
{
    const ze_device_uuid_t uuid  = object->device;
    const uct_ze_device_t *owner = uct_ze_device_by_uuid(&uuid);

    return (owner != NULL) ? owner : uct_ze_device_by_card(object->card);
}
