#include "ze_ipc_rkey.h"
#include "ze_ipc_fetch.h"

#include <uct/ze/base/ze_handle.h>

static const uct_ze_device_t *_Atomic uct_ze_ipc_set_device;

/* A rendezvous unpacks a key for each message. Keys may outlive all else. */
static struct {
    ucs_status_t status;
    ucs_mpool_t mpool;
} uct_ze_ipc_rkeys = {UCS_ERR_NO_MEMORY, {0}};

pthread_mutex_t uct_ze_ipc_rkeys_lock = PTHREAD_MUTEX_INITIALIZER;

void uct_ze_ipc_rkey_set_device(const uct_ze_device_t *device)
{
    uct_ze_ipc_set_device = device;
}

static uct_ze_ipc_rkey_t *uct_ze_ipc_rkey_of(void *key)
{
    return ucs_container_of(key, uct_ze_ipc_rkey_t, key);
}

static void uct_ze_ipc_rkey_destroy(uct_ze_hold_t *hold)
{
    uct_ze_ipc_rkey_t *rkey = ucs_container_of(hold, uct_ze_ipc_rkey_t, hold);

    if (rkey->mapping != NULL) {
        uct_ze_ipc_cache_put(&rkey->user, rkey->mapping);
    }
    for (size_t i = 0; i < rkey->pieces.count; ++i) {
        uct_ze_hold_release(&uct_ze_ipc_rkey_of(rkey->pieces.keys[i])->hold);
    }
    uct_ze_ipc_keyset_cleanup(&rkey->pieces);
    pthread_mutex_destroy(&rkey->lock);

    pthread_mutex_lock(&uct_ze_ipc_rkeys_lock);
    ucs_mpool_put(rkey);
    pthread_mutex_unlock(&uct_ze_ipc_rkeys_lock);
}

static void uct_ze_ipc_rkey_count_puts(uct_ze_hold_t *hold, int change)
{
    uct_ze_ipc_rkey_t *rkey = ucs_container_of(hold, uct_ze_ipc_rkey_t, hold);

    pthread_mutex_lock(&rkey->lock);
    if (rkey->num_puts == 0) {
        rkey->puts_fd =
                uct_ze_ipc_table_show_puts(rkey->table, rkey->key.registration);
    }
    rkey->num_puts += change;
    ucs_assert(rkey->num_puts >= 0);
    if ((rkey->num_puts == 0) && (rkey->puts_fd >= 0)) {
        uct_ze_ipc_table_end_puts(rkey->puts_fd);
    }
    pthread_mutex_unlock(&rkey->lock);
}

static ucs_status_t uct_ze_ipc_rkey_init_pool(void)
{
    static const ucs_mpool_ops_t ops = {.chunk_alloc   = ucs_mpool_chunk_malloc,
                                        .chunk_release = ucs_mpool_chunk_free};
    ucs_mpool_params_t params;

    ucs_mpool_params_reset(&params);
    params.elem_size = sizeof(uct_ze_ipc_rkey_t);
    params.ops       = &ops;
    params.name      = "ze_ipc_rkeys";
    return ucs_mpool_init(&params, &uct_ze_ipc_rkeys.mpool);
}

/* It starts as a key of pieces, without any. */
static uct_ze_ipc_rkey_t *uct_ze_ipc_rkey_create(const uct_ze_ipc_key_t *key,
                                                 ucs_sys_device_t sys_dev)
{
    static const _Atomic uint64_t always = 1;
    uct_ze_ipc_rkey_t *rkey              = NULL;

    pthread_mutex_lock(&uct_ze_ipc_rkeys_lock);
    if (uct_ze_ipc_rkeys.status != UCS_OK) {
        uct_ze_ipc_rkeys.status = uct_ze_ipc_rkey_init_pool();
    }
    if (uct_ze_ipc_rkeys.status == UCS_OK) {
        rkey = ucs_mpool_get(&uct_ze_ipc_rkeys.mpool);
    }
    pthread_mutex_unlock(&uct_ze_ipc_rkeys_lock);

    if (rkey != NULL) {
        *rkey = (uct_ze_ipc_rkey_t){
                .hold    = {1, &always, 1, uct_ze_ipc_rkey_destroy, NULL, 0,
                            key->is_host},
                .user    = {&rkey->key, &rkey->hold.num_accesses, {NULL, NULL}},
                .kind    = UCT_ZE_IPC_RKEY_PIECES,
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
    rkey->kind       = kind;
    rkey->table      = table;
    rkey->hold.entry = &table->entries[rkey->key.ticket.entry];
    rkey->hold.valid = rkey->key.ticket.serial;
}

/* UCX names the local GPU only in a rendezvous. A guess gets only a trial. */
static const uct_ze_device_t *
uct_ze_ipc_rkey_choose_device(const uct_ze_ipc_rkey_t *rkey, unsigned *flags_p)
{
    const uct_ze_device_t *device = uct_ze_device_by_sys_dev(rkey->sys_dev);

    if (device == NULL) {
        device = uct_ze_ipc_set_device;
    }
    if (device != NULL) {
        return device;
    }

    device = uct_ze_memory_recent_device();
    if ((device == NULL) || !ucs_is_pow2(uct_ze_memory_used_devices())) {
        *flags_p |= UCT_ZE_IPC_IMPORT_TRIAL;
    }
    if (device == NULL) {
        device = uct_ze_ipc_key_owner(&rkey->key);
    }
    return (device != NULL) ? device : uct_ze_device_at(0);
}

static uct_ze_error_t uct_ze_ipc_rkey_try(uct_ze_ipc_rkey_t *rkey,
                                          const uct_ze_device_t *device,
                                          unsigned flags)
{
    rkey->device = device;
    return uct_ze_ipc_imports_open(&rkey->mapping->imports, &rkey->key, device,
                                   flags);
}

/*
 * Finds a GPU that can have an import: the likely one, else the owner, else one
 * that the application uses. The others can then be relayed through it.
 */
static uct_ze_error_t uct_ze_ipc_rkey_find_device(uct_ze_ipc_rkey_t *rkey,
                                                  unsigned flags)
{
    const uct_ze_device_t *likely = uct_ze_ipc_rkey_choose_device(rkey, &flags);
    uct_ze_error_t error          = uct_ze_ipc_rkey_try(rkey, likely, flags);
    const uct_ze_device_t *owner, *other;

    /* After a trial, the first operation finds the path. */
    if ((error == UCT_ZE_OK) && !(flags & UCT_ZE_IPC_IMPORT_TRIAL)) {
        uct_ze_status_note_path(uct_ze_ipc_key_peer(&rkey->key),
                                UCT_ZE_STATUS_DIRECT);
    }
    if (!uct_ze_error_is_of_pair(error)) {
        return error;
    }

    flags |= UCT_ZE_IPC_IMPORT_TRIAL | UCT_ZE_IPC_IMPORT_QUIET;
    owner = uct_ze_ipc_key_owner(&rkey->key);
    if (owner != NULL) {
        error = uct_ze_ipc_rkey_try(rkey, owner, flags);
    }
    for (unsigned i = 0; uct_ze_error_is_of_pair(error) &&
                         ((other = uct_ze_device_at(i)) != NULL);
         ++i) {
        if (uct_ze_memory_used_devices() & UCS_BIT(i)) {
            error = uct_ze_ipc_rkey_try(rkey, other, flags);
        }
    }
    if (!uct_ze_error_is_of_pair(error)) {
        return error;
    }
    return uct_ze_device_is_lost(likely) ? UCT_ZE_ERR_LOST : error;
}

/* Imports the key's object, or else finds that its owner will relay it. */
static uct_ze_error_t uct_ze_ipc_rkey_reach(uct_ze_ipc_rkey_t *rkey,
                                            int for_operation,
                                            uct_ze_ipc_rkey_kind_t *kind_p)
{
    uct_ze_ipc_imports_t *imports = &rkey->mapping->imports;
    uct_ze_error_t error          = UCT_ZE_ERR_PEER_EXPORT;

    if (!rkey->key.object.is_relayed && (uct_ze_num_devices() > 0)) {
        error = uct_ze_ipc_rkey_find_device(
                rkey, for_operation ? UCT_ZE_IPC_IMPORT_FOR_OPERATION : 0);
    }
    if (rkey->key.object.is_relayed) {
        UCT_ZE_LOG_ERROR(
                UCS_LOG_LEVEL_DIAG, error,
                "ze_ipc: the memory of process %u is relayed or staged",
                rkey->key.exporter.pid);
    }
    if (!uct_ze_error_has_fallback(error) || (error == UCT_ZE_ERR_NO_FDS)) {
        *kind_p = UCT_ZE_IPC_RKEY_MAPPED;
        return error;
    }

    error = uct_ze_ipc_fetch_relay(&rkey->key, for_operation, imports->table);
    if (error == UCT_ZE_OK) {
        imports->is_relayed   = 1;
        rkey->hold.count_puts = NULL; /* the owner knows of them */
    }
    *kind_p = UCT_ZE_IPC_RKEY_RELAYED;
    return error;
}

/* Makes it a mapped or a relayed key, or leaves it as it was. */
static uct_ze_error_t uct_ze_ipc_rkey_map(uct_ze_ipc_rkey_t *rkey,
                                          int for_operation)
{
    uct_ze_ipc_rkey_kind_t kind;
    uct_ze_ipc_mapping_t *mapping;
    uct_ze_error_t error = uct_ze_ipc_cache_get(&rkey->user, &mapping);

    if (error != UCT_ZE_OK) {
        return error;
    }

    rkey->mapping = mapping;
    error         = uct_ze_ipc_rkey_reach(rkey, for_operation, &kind);
    if (error != UCT_ZE_OK) {
        uct_ze_ipc_cache_put(&rkey->user, rkey->mapping);
        rkey->mapping = NULL;
        return error;
    }

    uct_ze_ipc_rkey_bind(rkey, kind, rkey->mapping->imports.table);
    return UCT_ZE_OK;
}

static uct_ze_error_t
uct_ze_ipc_rkey_add_piece(uct_ze_ipc_rkey_t *rkey, uint64_t address,
                          int for_operation, uct_ze_ipc_rkey_t **piece_p)
{
    const uct_ze_ipc_key_t range = uct_ze_ipc_key_as_range(&rkey->key);
    uct_ze_ipc_key_t key         = range, *old;
    uct_ze_error_t error         = UCT_ZE_OK;
    uct_ze_ipc_rkey_t *piece;

    if (key.is_range && !uct_ze_ipc_cache_recall(&range, address, &key)) {
        error = uct_ze_ipc_fetch_piece(&range, address, for_operation, &key);
    }
    if (error != UCT_ZE_OK) {
        return error;
    }

    while ((old = uct_ze_ipc_keyset_find(&rkey->pieces, key.base, key.size)) !=
           NULL) {
        uct_ze_ipc_keyset_remove(&rkey->pieces, old);
        uct_ze_hold_release(&uct_ze_ipc_rkey_of(old)->hold);
    }

    piece = uct_ze_ipc_rkey_create(&key, rkey->sys_dev);
    if (piece == NULL) {
        return UCT_ZE_ERR_NO_MEMORY;
    }

    piece->hold.count_puts = rkey->hold.count_puts;
    error                  = uct_ze_ipc_rkey_map(piece, for_operation);
    if ((error == UCT_ZE_OK) &&
        (uct_ze_ipc_keyset_add(&rkey->pieces, &piece->key) != UCS_OK)) {
        error = UCT_ZE_ERR_NO_MEMORY;
    }
    if (error != UCT_ZE_OK) {
        uct_ze_hold_release(&piece->hold);
        return error;
    }

    *piece_p = piece;
    return UCT_ZE_OK;
}

uct_ze_error_t uct_ze_ipc_rkey_piece(uct_ze_ipc_rkey_t *rkey, uint64_t address,
                                     int for_operation,
                                     uct_ze_ipc_rkey_t **piece_p)
{
    uct_ze_error_t error = UCT_ZE_ERR_WITHDRAWN;
    uct_ze_ipc_key_t *known;

    pthread_mutex_lock(&rkey->lock);
    known = uct_ze_ipc_keyset_find(&rkey->pieces, address, 1);
    if (known != NULL) {
        *piece_p = uct_ze_ipc_rkey_of(known);
        error    = uct_ze_ipc_rkey_test(*piece_p);
    }

    /* Other memory may be mapped in the place of a piece that was withdrawn. */
    if (error == UCT_ZE_ERR_WITHDRAWN) {
        error = uct_ze_ipc_rkey_add_piece(rkey, address, for_operation,
                                          piece_p);
    }
    if (error == UCT_ZE_OK) {
        ++(*piece_p)->hold.refcount;
    }
    pthread_mutex_unlock(&rkey->lock);
    return error;
}

int uct_ze_ipc_rkey_outlive_piece(uct_ze_ipc_rkey_t *rkey)
{
    if ((rkey->key.range_serial == 0) || (rkey->kind == UCT_ZE_IPC_RKEY_OWN) ||
        (uct_ze_ipc_table_test(rkey->table, rkey->key.range_entry,
                               rkey->key.range_serial) != UCT_ZE_OK)) {
        return 0;
    }
    rkey->kind = UCT_ZE_IPC_RKEY_PIECES;
    return 1;
}

static ucs_status_t uct_ze_ipc_key_check(const uct_ze_ipc_key_t *key)
{
    if (key->version != UCT_ZE_IPC_VERSION) {
        UCT_ZE_WARN_FALLBACK(
                "the peer has another plugin",
                "ze_ipc: a peer's key has version %u and ours %u; "
                "staging through the host. Give both the same plugin.",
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

/* Unpacking is UCP's last chance to fall back, so the first import is here. */
static uct_ze_error_t uct_ze_ipc_rkey_open(uct_ze_ipc_rkey_t *rkey,
                                           const uct_ze_ipc_table_t *own)
{
    uct_ze_ipc_rkey_t *first;
    uct_ze_error_t error;

    if (rkey->key.exporter.id == uct_ze_ipc_table_id(own)) {
        rkey->key = uct_ze_ipc_key_as_range(&rkey->key);
        uct_ze_ipc_rkey_bind(rkey, UCT_ZE_IPC_RKEY_OWN, own);
        return UCT_ZE_OK;
    }
    if (rkey->key.is_host) {
        rkey->kind = UCT_ZE_IPC_RKEY_RELAYED;
        return uct_ze_ipc_fetch_relay(&rkey->key, 0, NULL);
    }
    if (!rkey->key.is_range) {
        return uct_ze_ipc_rkey_map(rkey, 0);
    }

    error = uct_ze_ipc_rkey_piece(rkey, rkey->key.base, 0, &first);
    if (error == UCT_ZE_OK) {
        uct_ze_hold_release(&first->hold);
    }
    return error;
}

ucs_status_t
uct_ze_ipc_rkey_unpack(const uct_ze_ipc_key_t *key, ucs_sys_device_t sys_dev,
                       const uct_ze_ipc_table_t *own, uct_rkey_t *rkey_p)
{
    ucs_status_t status = uct_ze_ipc_key_check(key);
    uct_ze_ipc_rkey_t *rkey;

    if (status != UCS_OK) {
        return status;
    }

    rkey = uct_ze_ipc_rkey_create(key, sys_dev);
    if (rkey == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    /* The exporter knows the key by its checksum without that flag. */
    if (rkey->key.shows_puts) {
        rkey->hold.count_puts = uct_ze_ipc_rkey_count_puts;
        rkey->key.shows_puts  = 0;
        rkey->key.checksum    = uct_ze_ipc_key_checksum(&rkey->key);
    }

    /*
     * After any other failure the key unpacks, and its use tries again. Staging
     * would ask the peer to touch memory that it has freed, or would wait for
     * ever on a peer that is stopped or gone.
     */
    if (uct_ze_error_has_fallback(uct_ze_ipc_rkey_open(rkey, own))) {
        if (!key->is_host) {
            uct_ze_status_note_path(uct_ze_ipc_key_peer(key),
                                    UCT_ZE_STATUS_STAGED);
        }
        uct_ze_hold_release(&rkey->hold);
        return UCS_ERR_UNREACHABLE;
    }

    *rkey_p = (uct_rkey_t)rkey;
    return UCS_OK;
}

/* The application's copies cannot be relayed, so only its own GPU will do. */
static uct_ze_error_t uct_ze_ipc_rkey_translate(uct_ze_ipc_rkey_t *rkey,
                                                uint64_t *address_p)
{
    uct_ze_ipc_imports_t *imports = &rkey->mapping->imports;
    unsigned unused               = 0;
    const uct_ze_device_t *device =
            uct_ze_ipc_rkey_choose_device(rkey, &unused);
    uct_ze_error_t error = uct_ze_ipc_imports_open(
            imports, &rkey->key, device, UCT_ZE_IPC_IMPORT_FOR_OPERATION);

    *address_p += imports->at[device->index] - rkey->key.object.base;
    return error;
}

ucs_status_t uct_ze_ipc_rkey_ptr(uct_component_h component, uct_rkey_t tl_rkey,
                                 void *handle, uint64_t address,
                                 void **pointer_p)
{
    uct_ze_ipc_rkey_t *rkey = (uct_ze_ipc_rkey_t *)tl_rkey;
    uct_ze_error_t error;

    if (!uct_ze_range_contains(rkey->key.base, rkey->key.size, address, 1)) {
        return UCS_ERR_INVALID_ADDR;
    }

    /* The imports of pieces do not lie side by side, and come and go. */
    if ((rkey->kind == UCT_ZE_IPC_RKEY_PIECES) ||
        (rkey->kind == UCT_ZE_IPC_RKEY_RELAYED)) {
        return UCS_ERR_UNREACHABLE;
    }

    /* Nothing tells when the application is done with the pointer. */
    ++rkey->hold.num_accesses;
    error = uct_ze_ipc_rkey_test(rkey);
    if ((error == UCT_ZE_OK) && (rkey->kind == UCT_ZE_IPC_RKEY_MAPPED)) {
        error = uct_ze_ipc_rkey_translate(rkey, &address);
        if ((error == UCT_ZE_OK) && !uct_ze_handle_serves_all_gpus(address)) {
            error = UCT_ZE_ERR_TILES;
        }
    }
    if (error != UCT_ZE_OK) {
        --rkey->hold.num_accesses;
        return uct_ze_errors[error].status;
    }

    *pointer_p = (void *)address;
    return UCS_OK;
}

ucs_status_t uct_ze_ipc_rkey_release(uct_component_h component, uct_rkey_t rkey,
                                     void *handle)
{
    uct_ze_hold_release(&((uct_ze_ipc_rkey_t *)rkey)->hold);
    return UCS_OK;
}

/*
 * Keys are equal if they stand for the same range of one grant of one exporter.
 */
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
    if (*order == 0) {
        *order = (a->checksum > b->checksum) - (a->checksum < b->checksum);
    }
    return UCS_OK;
}
