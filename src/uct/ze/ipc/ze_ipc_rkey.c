#include "ze_ipc_rkey.h"
#include "ze_ipc_grant.h"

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
        uct_ze_ipc_cache_put(rkey->mapping);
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
    uint64_t registration   = rkey->key.registration;

    pthread_mutex_lock(&rkey->lock);
    if (rkey->num_puts == 0) {
        rkey->puts_fd = (rkey->mapping != NULL) ?
                                uct_ze_ipc_cache_show_puts(rkey->mapping,
                                                           registration) :
                                uct_ze_ipc_grant_show_puts(registration);
    }
    rkey->num_puts += change;
    if ((rkey->num_puts == 0) && (rkey->puts_fd >= 0)) {
        uct_ze_ipc_table_unlock(rkey->puts_fd);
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
                .hold    = {1, &always, 1, uct_ze_ipc_rkey_destroy, NULL},
                .kind    = UCT_ZE_IPC_RKEY_PIECES,
                .key     = *key,
                .sys_dev = sys_dev,
                .lock    = PTHREAD_MUTEX_INITIALIZER};
    }
    return rkey;
}

static void uct_ze_ipc_rkey_bind(uct_ze_ipc_rkey_t *rkey,
                                 uct_ze_ipc_rkey_kind_t kind,
                                 const _Atomic uint64_t *table)
{
    rkey->kind       = kind;
    rkey->table      = table;
    rkey->hold.word  = &table[rkey->key.ticket.word];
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
        *flags_p |= UCT_ZE_IPC_VIEW_TRIAL;
    }
    if (device == NULL) {
        device = uct_ze_ipc_key_owner(&rkey->key);
    }
    return (device != NULL) ? device : uct_ze_device_at(0);
}

static ucs_status_t uct_ze_ipc_rkey_try(uct_ze_ipc_rkey_t *rkey,
                                        const uct_ze_device_t *device,
                                        unsigned flags)
{
    rkey->device = device;
    return uct_ze_ipc_views_open(&rkey->mapping->views, &rkey->key, device,
                                 flags);
}

/*
 * Finds a GPU that can have a view: the likely one, else the owner, else one
 * that the application uses. The others can then be relayed through it.
 */
static ucs_status_t uct_ze_ipc_rkey_find_device(uct_ze_ipc_rkey_t *rkey,
                                                unsigned flags)
{
    const uct_ze_device_t *likely = uct_ze_ipc_rkey_choose_device(rkey, &flags);
    ucs_status_t status           = uct_ze_ipc_rkey_try(rkey, likely, flags);
    const uct_ze_device_t *owner, *other;

    if (status != UCT_ZE_IPC_ERR_REFUSED) {
        return status;
    }

    flags |= UCT_ZE_IPC_VIEW_TRIAL | UCT_ZE_IPC_VIEW_QUIET;
    owner = uct_ze_ipc_key_owner(&rkey->key);
    if (owner != NULL) {
        status = uct_ze_ipc_rkey_try(rkey, owner, flags);
    }
    for (unsigned i = 0; (status == UCT_ZE_IPC_ERR_REFUSED) &&
                         ((other = uct_ze_device_at(i)) != NULL);
         ++i) {
        if (uct_ze_memory_used_devices() & UCS_BIT(i)) {
            status = uct_ze_ipc_rkey_try(rkey, other, flags);
        }
    }
    if (status != UCT_ZE_IPC_ERR_REFUSED) {
        return status;
    }
    return uct_ze_device_is_lost(likely) ? UCT_ZE_IPC_ERR_LOST :
                                           UCS_ERR_UNREACHABLE;
}

/* Makes it a mapped key, or leaves it as it was. */
static ucs_status_t uct_ze_ipc_rkey_map(uct_ze_ipc_rkey_t *rkey, int is_patient)
{
    uct_ze_ipc_mapping_t *mapping;
    ucs_status_t status = uct_ze_ipc_cache_get(&rkey->key, &mapping);

    if (status != UCS_OK) {
        return status;
    }

    rkey->mapping = mapping;
    status        = uct_ze_ipc_rkey_find_device(
            rkey, is_patient ? UCT_ZE_IPC_VIEW_PATIENT : 0);
    if (status != UCS_OK) {
        uct_ze_ipc_cache_put(rkey->mapping);
        rkey->mapping = NULL;
        return status;
    }

    uct_ze_ipc_rkey_bind(rkey, UCT_ZE_IPC_RKEY_MAPPED,
                         rkey->mapping->views.peer->table.words);
    return UCS_OK;
}

static ucs_status_t uct_ze_ipc_rkey_add_piece(uct_ze_ipc_rkey_t *rkey,
                                              uint64_t address, int is_patient,
                                              uct_ze_ipc_rkey_t **piece_p)
{
    uct_ze_ipc_key_t key = rkey->key, *old;
    ucs_status_t status  = UCS_OK;
    uct_ze_ipc_rkey_t *piece;

    if (key.is_range && !uct_ze_ipc_cache_recall(&rkey->key, address, &key)) {
        status = uct_ze_ipc_fetch_piece(&rkey->key, address, is_patient, &key);
    }
    if (status != UCS_OK) {
        return status;
    }

    while ((old = uct_ze_ipc_keyset_find(&rkey->pieces, key.base, key.size)) !=
           NULL) {
        uct_ze_ipc_keyset_remove(&rkey->pieces, old);
        uct_ze_hold_release(&uct_ze_ipc_rkey_of(old)->hold);
    }

    piece = uct_ze_ipc_rkey_create(&key, rkey->sys_dev);
    if (piece == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    piece->hold.count_puts = rkey->hold.count_puts;
    status                 = uct_ze_ipc_rkey_map(piece, is_patient);
    if (status == UCS_OK) {
        status = uct_ze_ipc_keyset_add(&rkey->pieces, &piece->key);
    }
    if (status != UCS_OK) {
        uct_ze_hold_release(&piece->hold);
        return status;
    }

    *piece_p = piece;
    return UCS_OK;
}

ucs_status_t uct_ze_ipc_rkey_piece(uct_ze_ipc_rkey_t *rkey, uint64_t address,
                                   int is_patient, uct_ze_ipc_rkey_t **piece_p)
{
    ucs_status_t status = UCT_ZE_IPC_ERR_WITHDRAWN;
    uct_ze_ipc_key_t *known;

    pthread_mutex_lock(&rkey->lock);
    known = uct_ze_ipc_keyset_find(&rkey->pieces, address, 1);
    if (known != NULL) {
        *piece_p = uct_ze_ipc_rkey_of(known);
        status   = uct_ze_ipc_ticket_status((*piece_p)->table, &known->ticket);
    }

    /* Other memory may be mapped in the place of a piece that was withdrawn. */
    if (status == UCT_ZE_IPC_ERR_WITHDRAWN) {
        status = uct_ze_ipc_rkey_add_piece(rkey, address, is_patient, piece_p);
    }
    if (status == UCS_OK) {
        ++(*piece_p)->hold.refcount;
    }
    pthread_mutex_unlock(&rkey->lock);
    return status;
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
    if ((uct_ze_num_devices() == 0) ||
        ((key->exporter.id == 0) &&
         (key->seal == uct_ze_ipc_key_checksum(key)))) {
        return UCS_ERR_UNREACHABLE;
    }

    if (!uct_ze_ipc_key_is_sound(key)) {
        ucs_error("ze_ipc: a peer's key is damaged");
        return UCS_ERR_INVALID_PARAM;
    }
    return UCS_OK;
}

/* Unpacking is UCP's last chance to fall back, so the first import is here. */
static ucs_status_t uct_ze_ipc_rkey_open(uct_ze_ipc_rkey_t *rkey)
{
    const _Atomic uint64_t *own_table = uct_ze_ipc_grant_own_table(&rkey->key);
    uct_ze_ipc_rkey_t *first;
    ucs_status_t status;

    if (own_table != NULL) {
        uct_ze_ipc_rkey_bind(rkey, UCT_ZE_IPC_RKEY_OWN, own_table);
        return UCS_OK;
    }
    if (!rkey->key.is_range) {
        return uct_ze_ipc_rkey_map(rkey, 0);
    }

    status = uct_ze_ipc_rkey_piece(rkey, rkey->key.base, 0, &first);
    if (status == UCS_OK) {
        uct_ze_hold_release(&first->hold);
    }
    return status;
}

ucs_status_t uct_ze_ipc_rkey_unpack(uct_component_h component,
                                    const void *packed,
                                    const uct_rkey_unpack_params_t *params,
                                    uct_rkey_t *rkey_p, void **handle_p)
{
    ucs_status_t status = uct_ze_ipc_key_check(packed);
    uct_ze_ipc_rkey_t *rkey;

    if (status != UCS_OK) {
        return status;
    }

    rkey = uct_ze_ipc_rkey_create(
            packed, (params->field_mask & UCT_RKEY_UNPACK_FIELD_SYS_DEVICE) ?
                            params->sys_device :
                            UCS_SYS_DEVICE_ID_UNKNOWN);
    if (rkey == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    /* The exporter knows the key by its seal without that flag. */
    if (rkey->key.shows_puts) {
        rkey->hold.count_puts = uct_ze_ipc_rkey_count_puts;
        rkey->key.shows_puts  = 0;
        rkey->key.seal        = uct_ze_ipc_key_checksum(&rkey->key);
    }

    /*
     * After any other failure the key unpacks, and its use tries again. Staging
     * would ask the peer to touch memory that it has freed, or would wait for
     * ever on a peer that is stopped or gone.
     */
    if (uct_ze_ipc_rkey_open(rkey) == UCS_ERR_UNREACHABLE) {
        uct_ze_hold_release(&rkey->hold);
        return UCS_ERR_UNREACHABLE;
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

/* Keys are equal if they stand for the same range of one grant of one exporter.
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
        *order = (a->seal > b->seal) - (a->seal < b->seal);
    }
    return UCS_OK;
}
