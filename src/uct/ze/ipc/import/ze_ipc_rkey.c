/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_ipc_rkey.h"

#include <ze_version.h>

#include <uct/ze/handle/ze_handle.h>

static uct_ze_ipc_rkey_t *uct_ze_ipc_rkey_of(void *key)
{
    return ucs_container_of(key, uct_ze_ipc_rkey_t, key);
}

static void uct_ze_ipc_rkey_drop_pieces(uct_ze_ipc_rkey_t *rkey,
                                        uint64_t address, uint64_t length)
{
    uct_ze_ipc_key_t *piece;

    while ((piece = uct_ze_ipc_keyset_find(&rkey->pieces, address, length)) !=
           NULL) {
        uct_ze_ipc_keyset_remove(&rkey->pieces, piece);
        uct_ze_key_ref_release(&uct_ze_ipc_rkey_of(piece)->ref);
    }
}

static void uct_ze_ipc_rkey_destroy(uct_ze_key_ref_t *ref)
{
    uct_ze_ipc_rkey_t *rkey = ucs_container_of(ref, uct_ze_ipc_rkey_t, ref);

    if (rkey->mapping != NULL) {
        uct_ze_ipc_cache_put(&rkey->user, rkey->mapping);
    }
    uct_ze_ipc_rkey_drop_pieces(rkey, 0, UINT64_MAX);
    pthread_mutex_destroy(&rkey->lock);
    ucs_free(rkey);
}

/* Its reference starts as not valid. */
static uct_ze_ipc_rkey_t *uct_ze_ipc_rkey_create(const uct_ze_ipc_key_t *key,
                                                 ucs_sys_device_t sys_dev)
{
    static const _Atomic uint64_t zero;
    uct_ze_ipc_rkey_t *rkey = ucs_malloc(sizeof(*rkey), "ze_ipc_rkey");

    if (rkey != NULL) {
        *rkey = (uct_ze_ipc_rkey_t){
                .ref     = {.refcount = 1,
                            .entry    = &zero,
                            .valid    = 1,
                            .destroy  = uct_ze_ipc_rkey_destroy,
                            .is_host  = key->is_host,
                            .key      = &rkey->key},
                .user    = {&rkey->key, &rkey->ref.num_accesses, {NULL, NULL}},
                .key     = *key,
                .sys_dev = sys_dev,
                .lock    = PTHREAD_MUTEX_INITIALIZER};
    }
    return rkey;
}

static void uct_ze_ipc_rkey_bind(uct_ze_ipc_rkey_t *rkey,
                                 uct_ze_ipc_rkey_kind_t kind,
                                 const uct_ze_ipc_table_t *table)
{
    rkey->kind      = kind;
    rkey->table     = table;
    rkey->ref.entry = &table->entries[rkey->key.ticket.entry];
    rkey->ref.valid = rkey->key.ticket.serial;
}

/* UCX names the local GPU only in a rendezvous. A guess gets only a trial. */
static const uct_ze_device_t *
uct_ze_ipc_rkey_choose_device(const uct_ze_ipc_rkey_t *rkey, int *is_guess_p)
{
    const uct_ze_device_t *device = uct_ze_device_by_sys_dev(rkey->sys_dev);

    if (device == NULL) {
        device = uct_ze_ipc_config.device;
    }
    if (device != NULL) {
        return device;
    }

    device = uct_ze_memory_recent_device();
    *is_guess_p =
            (device == NULL) || !ucs_is_pow2(uct_ze_memory_used_devices());
    if (device == NULL) {
        device = uct_ze_ipc_object_owner(&rkey->mapping->imports.object);
    }
    return (device != NULL) ? device : uct_ze_device_at(0);
}

static uct_ze_error_t
uct_ze_ipc_rkey_open_on(uct_ze_ipc_rkey_t *rkey, const uct_ze_device_t *device,
                        int is_trial, uct_ze_ipc_call_t *call)
{
    uct_ze_error_t error = uct_ze_ipc_imports_open(
            &rkey->mapping->imports, &rkey->key, device, is_trial, call);

    /* After a trial, the first operation finds the path. */
    if ((error == UCT_ZE_OK) && !is_trial) {
        uct_ze_ipc_key_note_path(&rkey->key, UCT_ZE_STATUS_DIRECT);
    }
    return error;
}

uct_ze_error_t uct_ze_ipc_rkey_import(uct_ze_ipc_rkey_t *rkey,
                                      const uct_ze_device_t *device)
{
    uct_ze_ipc_call_t call = {0};
    uct_ze_error_t error   = uct_ze_ipc_rkey_open_on(rkey, device, 0, &call);

    uct_ze_ipc_call_end(&call);
    return error;
}

/* With no relay, a GPU that we did not guess would find out too late. */
static uct_ze_error_t uct_ze_ipc_rkey_try_all(uct_ze_ipc_rkey_t *rkey,
                                              uct_ze_ipc_call_t *call)
{
    uct_ze_error_t error = UCT_ZE_OK;

    for (unsigned i = 0; (i < uct_ze_num_devices()) && (error == UCT_ZE_OK);
         ++i) {
        error = uct_ze_ipc_rkey_open_on(rkey, uct_ze_device_at(i), 1, call);
    }
    return error;
}

/* Returns an error only if neither an import nor a relay will ever do. */
static uct_ze_error_t uct_ze_ipc_rkey_find_path(uct_ze_ipc_rkey_t *rkey,
                                                uct_ze_ipc_call_t *call)
{
    uct_ze_ipc_imports_t *imports = &rkey->mapping->imports;
    uct_ze_ipc_rkey_kind_t kind   = UCT_ZE_IPC_RKEY_RELAYED;
    uct_ze_error_t error          = UCT_ZE_ERR_NO_IMPORT;
    int is_guess                  = 0;

    if (imports->object.is_relayed) {
        UCT_ZE_LOG_ERROR(
                UCS_LOG_LEVEL_DIAG, UCT_ZE_ERR_PEER_EXPORT,
                "ze_ipc: the memory of process %u is relayed or staged",
                rkey->key.exporter.pid);
    } else if (uct_ze_num_devices() > 0) {
        kind         = UCT_ZE_IPC_RKEY_MAPPED;
        rkey->device = uct_ze_ipc_rkey_choose_device(rkey, &is_guess);
        if (is_guess && !uct_ze_ipc_rkey_may_relay(rkey)) {
            error = uct_ze_ipc_rkey_try_all(rkey, call);
        } else {
            error = uct_ze_ipc_rkey_open_on(rkey, rkey->device, is_guess, call);
        }
    }

    if ((error == UCT_ZE_ERR_NO_IMPORT) && uct_ze_ipc_rkey_may_relay(rkey)) {
        imports->is_relayed = 1;
    } else if (uct_ze_error_has_fallback(error)) {
        return error;
    }

    uct_ze_ipc_rkey_bind(rkey, kind, rkey->mapping->table);
    rkey->ref.puts = &rkey->table->puts[rkey->key.ticket.entry];
    return UCT_ZE_OK;
}

/* Makes the reference of an allocation's key valid, or leaves it as it was. */
static uct_ze_error_t uct_ze_ipc_rkey_map(uct_ze_ipc_rkey_t *rkey,
                                          uct_ze_ipc_call_t *call)
{
    uct_ze_error_t error =
            uct_ze_ipc_cache_get(&rkey->user, call, &rkey->mapping);

    if ((error == UCT_ZE_OK) && (rkey->mapping == NULL)) {
        error = uct_ze_ipc_call(call, &rkey->key, UCT_ZE_IPC_ASK_OPEN,
                                rkey->key.base);
        if (error == UCT_ZE_OK) {
            error = uct_ze_ipc_cache_get(&rkey->user, call, &rkey->mapping);
        }
    }
    if (error != UCT_ZE_OK) {
        return error;
    }
    return uct_ze_ipc_rkey_find_path(rkey, call);
}

/*
 * `*piece_p` starts as the piece that was there, or as the key itself. Other
 * memory may be mapped in a piece's place, for as long as its range is granted.
 */
static uct_ze_error_t
uct_ze_ipc_rkey_add_piece(uct_ze_ipc_rkey_t *rkey, uint64_t address,
                          uct_ze_ipc_call_t *call, uct_ze_ipc_rkey_t **piece_p)
{
    const uct_ze_ipc_key_t range = uct_ze_ipc_key_as_range(&rkey->key);
    uct_ze_ipc_key_t key         = range;
    uct_ze_error_t error         = UCT_ZE_OK;
    uct_ze_ipc_rkey_t *piece     = *piece_p;

    if (piece->table != NULL) {
        error = uct_ze_ipc_table_test(piece->table, &range);
    }
    if ((error == UCT_ZE_OK) && (range.object == UCT_ZE_IPC_OBJECT_PIECES) &&
        !uct_ze_ipc_cache_recall(&range, address, &key)) {
        error = uct_ze_ipc_call(call, &range, UCT_ZE_IPC_ASK_OPEN, address);
        key   = call->reply.key;
    }
    if (error != UCT_ZE_OK) {
        return error;
    }

    uct_ze_ipc_rkey_drop_pieces(rkey, key.base, key.size);
    piece = uct_ze_ipc_rkey_create(&key, rkey->sys_dev);
    if (piece == NULL) {
        return UCT_ZE_ERR_NO_MEMORY;
    }

    error = uct_ze_ipc_rkey_map(piece, call);
    if ((error == UCT_ZE_OK) &&
        !uct_ze_ipc_keyset_add(&rkey->pieces, &piece->key)) {
        error = UCT_ZE_ERR_NO_MEMORY;
    }
    if (error != UCT_ZE_OK) {
        uct_ze_key_ref_release(&piece->ref);
        return error;
    }

    *piece_p = piece;
    return UCT_ZE_OK;
}

uct_ze_error_t uct_ze_ipc_rkey_piece(uct_ze_ipc_rkey_t *rkey, uint64_t address,
                                     uct_ze_ipc_rkey_t **piece_p)
{
    uct_ze_ipc_call_t call = {0};
    uct_ze_error_t error   = UCT_ZE_OK;
    uct_ze_ipc_key_t *known;

    pthread_mutex_lock(&rkey->lock);
    known    = uct_ze_ipc_keyset_find(&rkey->pieces, address, 1);
    *piece_p = (known != NULL) ? uct_ze_ipc_rkey_of(known) : rkey;
    if (!uct_ze_key_ref_is_valid(&(*piece_p)->ref)) {
        error = uct_ze_ipc_rkey_add_piece(rkey, address, &call, piece_p);
        uct_ze_ipc_call_end(&call);
    }
    if (error == UCT_ZE_OK) {
        ++(*piece_p)->ref.refcount;
    }
    pthread_mutex_unlock(&rkey->lock);
    return error;
}

static ucs_status_t uct_ze_ipc_key_check(const uct_ze_ipc_key_t *key)
{
    if (key->version != UCT_ZE_IPC_VERSION) {
        UCT_ZE_WARN_FALLBACK(
                "the peer has another plugin",
                "ze_ipc: a peer's key has version %u and ours %u; "
                "staging through the host. Give both the same plugin, which "
                "here is ucx-ze " UCT_ZE_VERSION ".",
                key->version, UCT_ZE_IPC_VERSION);
        return UCS_ERR_UNREACHABLE;
    }

    /* An exporter that failed has said why. */
    if ((key->exporter.id == 0) &&
        (key->checksum == uct_ze_ipc_key_checksum(key))) {
        return UCS_ERR_UNREACHABLE;
    }

    if (!uct_ze_ipc_key_is_valid(key)) {
        ucs_error("ze_ipc: a peer's key is damaged");
        return UCS_ERR_INVALID_PARAM;
    }
    return UCS_OK;
}

/* Only its owner tests a range of host memory, and is asked once. */
static uct_ze_error_t uct_ze_ipc_rkey_reach_host(uct_ze_ipc_rkey_t *rkey,
                                                 uct_ze_ipc_call_t *call)
{
    uct_ze_error_t last = uct_ze_ipc_last_outcome(&rkey->key);

    rkey->ref.valid = *rkey->ref.entry;
    if (!uct_ze_ipc_rkey_may_relay(rkey)) {
        return UCT_ZE_ERR_ROUTE_OFF;
    }
    if ((last == UCT_ZE_OK) || (last == UCT_ZE_ERR_SILENT) ||
        (last == UCT_ZE_ERR_NAMESPACE) || (last == UCT_ZE_ERR_USER)) {
        return last;
    }
    return uct_ze_ipc_call(call, &rkey->key, UCT_ZE_IPC_ASK_OPEN,
                           rkey->key.base);
}

/* Unpacking is UCP's last chance to fall back, so the first import is here. */
static uct_ze_error_t uct_ze_ipc_rkey_open(uct_ze_ipc_rkey_t *rkey,
                                           const uct_ze_ipc_table_t *own,
                                           uct_ze_ipc_call_t *call)
{
    uct_ze_ipc_rkey_t *first = rkey;

    if (rkey->key.exporter.id == uct_ze_ipc_table_id(own)) {
        rkey->key = uct_ze_ipc_key_as_range(&rkey->key);
        uct_ze_ipc_rkey_bind(rkey, UCT_ZE_IPC_RKEY_OWN, own);
        return UCT_ZE_OK;
    }

    /* Only a GPU needs a key to host memory. */
    if (rkey->key.is_host && (uct_ze_num_devices() == 0)) {
        return UCT_ZE_ERR_ROUTE_OFF;
    }
    if (rkey->key.object == UCT_ZE_IPC_OBJECT_HOST) {
        return uct_ze_ipc_rkey_reach_host(rkey, call);
    }

    /* Or each key of a stopped peer would cost a timeout. */
    call->is_hasty = uct_ze_ipc_last_outcome(&rkey->key) == UCT_ZE_ERR_SILENT;
    if (rkey->key.object == UCT_ZE_IPC_OBJECT_PIECES) {
        return uct_ze_ipc_rkey_add_piece(rkey, rkey->key.base, call, &first);
    }
    return uct_ze_ipc_rkey_map(rkey, call);
}

ucs_status_t
uct_ze_ipc_rkey_unpack(const uct_ze_ipc_key_t *key, ucs_sys_device_t sys_dev,
                       const uct_ze_ipc_table_t *own, uct_rkey_t *rkey_p)
{
    ucs_status_t status    = uct_ze_ipc_key_check(key);
    uct_ze_ipc_call_t call = {0};
    uct_ze_ipc_rkey_t *rkey;
    uct_ze_error_t error;

    if (status != UCS_OK) {
        return status;
    }

    rkey = uct_ze_ipc_rkey_create(key, sys_dev);
    if (rkey == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    /*
     * After any other failure the key unpacks, and its use tries again. Staging
     * would ask the peer to touch memory that it has freed, or would wait for
     * ever on a peer that is stopped or gone.
     */
    error = uct_ze_ipc_rkey_open(rkey, own, &call);
    uct_ze_ipc_call_end(&call);
    if (uct_ze_error_has_fallback(error)) {
        if (!rkey->ref.is_host) {
            uct_ze_ipc_key_note_path(key, UCT_ZE_STATUS_STAGED);
        }
        uct_ze_key_ref_release(&rkey->ref);
        return UCS_ERR_UNREACHABLE;
    }

    *rkey_p = (uct_rkey_t)rkey;
    return UCS_OK;
}

ucs_status_t uct_ze_ipc_rkey_ptr(uct_component_h component, uct_rkey_t tl_rkey,
                                 void *handle, uint64_t address,
                                 void **pointer_p)
{
    uct_ze_ipc_rkey_t *rkey = (uct_ze_ipc_rkey_t *)tl_rkey;
    uct_ze_error_t error;
    int is_guess;

    if (!uct_ze_range_contains(rkey->key.base, rkey->key.size, address, 1)) {
        return UCS_ERR_INVALID_ADDR;
    }

    /*
     * A range counts as relayed, and its pieces do not lie side by side here.
     * The CPU may fault on an import of host memory.
     */
    if ((rkey->kind == UCT_ZE_IPC_RKEY_RELAYED) ||
        ((rkey->kind == UCT_ZE_IPC_RKEY_MAPPED) && rkey->key.is_host)) {
        return UCS_ERR_UNREACHABLE;
    }

    /* Nothing tells when the application is done with the pointer. */
    ++rkey->ref.num_accesses;
    error = uct_ze_ipc_table_test(rkey->table, &rkey->key);
    if ((error == UCT_ZE_OK) && (rkey->kind == UCT_ZE_IPC_RKEY_MAPPED)) {
        /* The application's copies cannot be relayed, so its GPU must do. */
        const uct_ze_ipc_imports_t *imports = &rkey->mapping->imports;
        const uct_ze_device_t *device =
                uct_ze_ipc_rkey_choose_device(rkey, &is_guess);

        error = uct_ze_ipc_rkey_import(rkey, device);
        address += imports->at[device->index] - imports->object.base;
        if ((error == UCT_ZE_OK) && !uct_ze_handle_serves_all_gpus(address)) {
            error = UCT_ZE_ERR_TILES;
        }
    }
    if (error != UCT_ZE_OK) {
        --rkey->ref.num_accesses;
        return uct_ze_errors[error].status;
    }

    *pointer_p = (void *)address;
    return UCS_OK;
}

ucs_status_t uct_ze_ipc_rkey_release(uct_component_h component, uct_rkey_t rkey,
                                     void *handle)
{
    uct_ze_key_ref_release(&((uct_ze_ipc_rkey_t *)rkey)->ref);
    return UCS_OK;
}

/* Keys are equal if they stand for the same range of the same grant. */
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

    *order = memcmp(a, b, sizeof(*a));
    *order = ucs_signum(*order);
    return UCS_OK;
}
