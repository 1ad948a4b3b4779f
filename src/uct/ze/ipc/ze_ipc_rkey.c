#include "ze_ipc_rkey.h"
#include "ze_ipc_grant.h"

/* Far above any GPU's memory, and far enough below wrapping around */
#define UCT_ZE_IPC_MAX_OBJECT_SIZE UCS_BIT(48)

static const uct_ze_device_t *_Atomic uct_ze_ipc_set_device;

void uct_ze_ipc_rkey_set_device(const uct_ze_device_t *device)
{
    uct_ze_ipc_set_device = device;
}

static int uct_ze_ipc_key_is_sound(const uct_ze_ipc_key_t *key)
{
    const uct_ze_ipc_object_t *object = &key->object;

    return (key->ticket.word > 0) &&
           (key->ticket.word < UCT_ZE_IPC_TABLE_WORDS) &&
           (key->ticket.serial != 0) && (key->size > 0) &&
           (object->size <= UCT_ZE_IPC_MAX_OBJECT_SIZE) &&
           (object->base <=
            UINT64_MAX - object->size - UCS_RCACHE_MIN_ALIGNMENT) &&
           uct_ze_range_contains(object->base, object->size, key->base,
                                 key->size);
}

/*
 * Unpacking is UCP's last chance to fall back, so the import has to happen
 * here, even though UCX names the local GPU only in a rendezvous.
 */
static const uct_ze_device_t *
uct_ze_ipc_rkey_choose_device(const uct_ze_ipc_key_t *key,
                              const uct_rkey_unpack_params_t *params)
{
    const ze_device_uuid_t owner  = key->object.device;
    const uct_ze_device_t *device = NULL;

    if (params->field_mask & UCT_RKEY_UNPACK_FIELD_SYS_DEVICE) {
        device = uct_ze_device_by_sys_dev(params->sys_device);
    }
    if (device == NULL) {
        device = uct_ze_ipc_set_device;
    }
    if (device == NULL) {
        device = uct_ze_memory_recent_device();
    }
    if (device == NULL) {
        device = uct_ze_device_by_uuid(&owner);
    }
    return (device != NULL) ? device : uct_ze_device_at(0);
}

static void uct_ze_ipc_rkey_destroy(uct_ze_hold_t *hold)
{
    uct_ze_ipc_rkey_t *rkey = ucs_container_of(hold, uct_ze_ipc_rkey_t, hold);

    if (rkey->mapping != NULL) {
        uct_ze_ipc_cache_put(rkey->mapping);
    }
    ucs_free(rkey);
}

static ucs_status_t uct_ze_ipc_key_check(const uct_ze_ipc_key_t *key)
{
    if (key->version != UCT_ZE_IPC_VERSION) {
        UCT_ZE_WARN_ONCE("ze_ipc: a peer's key has version %u and ours %u; "
                         "staging through the host. Give both the same plugin.",
                         key->version, UCT_ZE_IPC_VERSION);
        return UCS_ERR_UNREACHABLE;
    }

    /* An exporter that failed has said why. */
    if ((key->exporter.id == 0) || uct_ze_ipc_grant_is_own(key) ||
        (uct_ze_num_devices() == 0)) {
        return UCS_ERR_UNREACHABLE;
    }

    if (!uct_ze_ipc_key_is_sound(key)) {
        ucs_error("ze_ipc: a peer's key is damaged");
        return UCS_ERR_INVALID_PARAM;
    }
    return UCS_OK;
}

ucs_status_t uct_ze_ipc_rkey_unpack(uct_component_h component,
                                    const void *packed,
                                    const uct_rkey_unpack_params_t *params,
                                    uct_rkey_t *rkey_p, void **handle_p)
{
    static const _Atomic uint64_t withdrawn;
    const uct_ze_ipc_key_t *key = packed;
    uct_ze_ipc_rkey_t *rkey;
    ucs_status_t status;

    status = uct_ze_ipc_key_check(key);
    if (status != UCS_OK) {
        return status;
    }

    rkey = ucs_calloc(1, sizeof(*rkey), "ze_ipc_rkey");
    if (rkey == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    rkey->key    = *key;
    rkey->device = uct_ze_ipc_rkey_choose_device(key, params);
    rkey->hold   = (uct_ze_hold_t){1, &withdrawn, key->ticket.serial,
                                   uct_ze_ipc_rkey_destroy};

    /*
     * A withdrawn key unpacks, and fails on use. Calling it unreachable would
     * make UCP ask the peer to touch memory that it may have freed.
     */
    status = uct_ze_ipc_cache_get(key, rkey->device, &rkey->mapping,
                                  &rkey->hold.word);
    if ((status != UCS_OK) && (status != UCT_ZE_IPC_ERR_WITHDRAWN)) {
        ucs_free(rkey);
        return status;
    }

    *rkey_p   = (uct_rkey_t)rkey;
    *handle_p = NULL;
    return UCS_OK;
}

ucs_status_t uct_ze_ipc_rkey_release(uct_component_h component, uct_rkey_t rkey,
                                     void *handle)
{
    uct_ze_hold_release(&((uct_ze_ipc_rkey_t *)rkey)->hold);
    return UCS_OK;
}

/* Keys are equal if they stand for one grant of one exporter. */
ucs_status_t uct_ze_ipc_rkey_compare(uct_component_h component,
                                     uct_rkey_t first, uct_rkey_t second,
                                     const uct_rkey_compare_params_t *params,
                                     int *order)
{
    const uct_ze_ipc_key_t *a = &((const uct_ze_ipc_rkey_t *)first)->key;
    const uct_ze_ipc_key_t *b = &((const uct_ze_ipc_rkey_t *)second)->key;

    if ((params->field_mask != 0) || (order == NULL)) {
        return UCS_ERR_INVALID_PARAM;
    }

    if (a->exporter.id != b->exporter.id) {
        *order = (a->exporter.id > b->exporter.id) ? 1 : -1;
    } else {
        *order = (a->ticket.serial > b->ticket.serial) -
                 (a->ticket.serial < b->ticket.serial);
    }
    return UCS_OK;
}
