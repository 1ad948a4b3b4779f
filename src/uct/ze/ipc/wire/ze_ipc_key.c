#include "ze_ipc_key.h"
#include "ze_ipc_table.h"

#include <uct/ze/base/ze_memory.h>

#include <ucs/memory/rcache.h>

#include <stdio.h>
#include <sys/stat.h>

_Static_assert(sizeof(uct_ze_ipc_key_t) <= UINT8_MAX,
               "UCP gives a key's length one byte");

/* UCX's answer is stale after a fork, and without /proc it is the host's. */
uint32_t uct_ze_ipc_namespace(const char *kind)
{
    struct stat info;
    char path[32];

    snprintf(path, sizeof(path), "/proc/self/ns/%s", kind);
    return (stat(path, &info) == 0) ? info.st_ino : 0;
}

/* Far above any GPU's memory, and far enough below wrapping around */
static int uct_ze_ipc_extent_is_valid(uint64_t base, uint64_t size)
{
    return (size > 0) && (size <= UCS_BIT(48)) &&
           (base <= UINT64_MAX - size - UCS_RCACHE_MIN_ALIGNMENT);
}

int uct_ze_ipc_key_is_valid(const uct_ze_ipc_key_t *key)
{
    const uct_ze_ipc_object_t *object = &key->object;

    if ((key->checksum != uct_ze_ipc_key_checksum(key)) ||
        (key->exporter.id == 0) ||
        (key->ticket.entry < UCT_ZE_IPC_ENTRY_FIRST_GRANT) ||
        (key->ticket.entry >= UCT_ZE_IPC_TABLE_ENTRIES) ||
        (key->ticket.serial == 0) || (key->is_host && !key->is_range) ||
        (key->range_entry >= UCT_ZE_IPC_TABLE_ENTRIES) ||
        !uct_ze_ipc_extent_is_valid(key->base, key->size)) {
        return 0;
    }
    return key->is_range ||
           ((object->fds.count <= UCT_ZE_MAX_TILES) &&
            uct_ze_ipc_extent_is_valid(object->base, object->size) &&
            uct_ze_range_contains(object->base, object->size, key->base,
                                  key->size));
}

uint8_t uct_ze_ipc_answer_of(uct_ze_error_t error)
{
    switch (error) {
    case UCT_ZE_OK:
        return UCT_ZE_IPC_GRANTED;
    case UCT_ZE_ERR_WITHDRAWN:
        return UCT_ZE_IPC_WITHDRAWN;
    case UCT_ZE_ERR_USER:
        return UCT_ZE_IPC_OTHER_USER;
    case UCT_ZE_ERR_HOLE:
        return UCT_ZE_IPC_HOLE;
    case UCT_ZE_ERR_RELAY_FULL:
        return UCT_ZE_IPC_FULL;
    case UCT_ZE_ERR_UNREGISTERED:
        return UCT_ZE_IPC_OUTSIDE;
    default:
        return UCT_ZE_IPC_CANNOT;
    }
}

uct_ze_ipc_key_t uct_ze_ipc_key_as_range(const uct_ze_ipc_key_t *key)
{
    uct_ze_ipc_key_t range = *key;

    if (key->range_serial != 0) {
        range.is_range      = 1;
        range.ticket.entry  = key->range_entry;
        range.ticket.serial = key->range_serial;
    }
    return range;
}

const uct_ze_device_t *uct_ze_ipc_key_owner(const uct_ze_ipc_key_t *key)
{
    const ze_device_uuid_t uuid  = key->object.device;
    const uct_ze_device_t *owner = uct_ze_device_by_uuid(&uuid);

    return (owner != NULL) ? owner : uct_ze_device_by_card(key->object.card);
}
