#include "ze_ipc_memh.h"

#include <uct/ze/engine/check/ze_probe.h>
#include <uct/ze/ipc/wire/ze_ipc_config.h>

/* More than one, so that the search for freed objects outruns new exports */
#define UCT_ZE_IPC_SEARCH_PER_EXPORT 4

/* Few enough that packing hardly waits for the lock */
#define UCT_ZE_IPC_SEARCH_PER_TURN 64UL

/* Each costs a call to the driver, also in a process that is idle. */
#define UCT_ZE_IPC_SEARCH_PER_WATCH 4096UL

/* In seconds. The put's end may wait for the progress of this very thread. */
#define UCT_ZE_IPC_PUTS_MAX_WAIT 10.0
#define UCT_ZE_IPC_PUTS_POLL_US  100

static void uct_ze_ipc_memh_drop(uct_ze_ipc_grant_t *grant)
{
    if (grant->key.is_range) {
        *(grant->key.is_host ? &grant->memh->host : &grant->memh->range) = NULL;
        uct_ze_ipc_grant_withdraw(grant);
    } else {
        uct_ze_ipc_keyset_remove(&grant->memh->allocations, &grant->key);
        uct_ze_ipc_export_withdraw(grant);
    }
}

static void uct_ze_ipc_memh_drop_key(void *key)
{
    uct_ze_ipc_memh_drop(ucs_container_of(key, uct_ze_ipc_grant_t, key));
}

static void uct_ze_ipc_memh_drop_freed(size_t budget)
{
    uct_ze_ipc_grant_t *grant;

    while ((grant = uct_ze_ipc_export_find_freed(&budget)) != NULL) {
        uct_ze_ipc_memh_drop(grant);
    }
}

static uct_ze_error_t uct_ze_ipc_memh_grant(uct_ze_ipc_memh_t *memh,
                                            uct_ze_ipc_grant_t **grant_p)
{
    uct_ze_error_t error = uct_ze_ipc_grant_create(grant_p);

    if (error == UCT_ZE_OK) {
        (*grant_p)->key.registration = memh->id;
        (*grant_p)->memh             = memh;
    }
    return error;
}

/* All ranges of a kind share the registration's one grant for that kind. */
static uct_ze_error_t uct_ze_ipc_memh_need_range(uct_ze_ipc_memh_t *memh,
                                                 int is_host)
{
    uct_ze_ipc_grant_t **grant = is_host ? &memh->host : &memh->range;
    uct_ze_error_t error =
            (*grant == NULL) ? uct_ze_ipc_memh_grant(memh, grant) : UCT_ZE_OK;

    if (error == UCT_ZE_OK) {
        (*grant)->key.is_range = 1;
        (*grant)->key.is_host  = is_host;
    }
    return error;
}

/* Lets the bearer of a piece's key ask for what takes the piece's place. */
static void uct_ze_ipc_memh_name_range(uct_ze_ipc_memh_t *memh,
                                       uct_ze_ipc_key_t *key)
{
    if (uct_ze_memory_is_virtual(key->base) &&
        (uct_ze_ipc_memh_need_range(memh, 0) == UCT_ZE_OK)) {
        const uct_ze_ipc_ticket_t *range = &memh->range->key.ticket;

        key->range_entry  = range->entry;
        key->range_serial = range->serial;
        memcpy(key->ticket.secret, range->secret, sizeof(range->secret));
    }
}

static uct_ze_error_t uct_ze_ipc_memh_add(uct_ze_ipc_memh_t *memh,
                                          const uct_ze_memory_t *memory,
                                          uct_ze_ipc_key_t *key)
{
    uct_ze_ipc_grant_t *grant;
    uct_ze_error_t error;

    uct_ze_ipc_memh_drop_freed(UCT_ZE_IPC_SEARCH_PER_EXPORT);
    error = uct_ze_ipc_memh_grant(memh, &grant);
    if (error != UCT_ZE_OK) {
        return error;
    }

    error = uct_ze_ipc_export_attach(grant, memory);
    if (error != UCT_ZE_OK) {
        uct_ze_ipc_grant_withdraw(grant);
        return error;
    }

    if (uct_ze_ipc_keyset_add(&memh->allocations, &grant->key) != UCS_OK) {
        uct_ze_ipc_export_withdraw(grant);
        return UCT_ZE_ERR_NO_MEMORY;
    }

    uct_ze_ipc_memh_name_range(memh, &grant->key);
    grant->key.checksum = uct_ze_ipc_key_checksum(&grant->key);
    *key                = grant->key;
    return UCT_ZE_OK;
}

static uct_ze_error_t uct_ze_ipc_memh_key(uct_ze_ipc_memh_t *memh,
                                          const uct_ze_memory_t *memory,
                                          uct_ze_ipc_key_t *key)
{
    uct_ze_ipc_key_t *known;

    while ((known = uct_ze_ipc_keyset_find(&memh->allocations, memory->base,
                                           memory->size)) != NULL) {
        if (uct_ze_ipc_key_describes(known, memory)) {
            *key = *known;
            return UCT_ZE_OK;
        }

        /* Another allocation has its place, so it was freed. */
        uct_ze_ipc_memh_drop_key(known);
    }
    return uct_ze_ipc_memh_add(memh, memory, key);
}

/* Importers go on using the pieces they know, until those are withdrawn. */
static void uct_ze_ipc_memh_check_pieces(uct_ze_ipc_memh_t *memh,
                                         uint64_t address, uint64_t length)
{
    uint64_t end = address + length;
    uct_ze_ipc_key_t *piece;
    uct_ze_memory_t memory;

    while ((address < end) &&
           ((piece = uct_ze_ipc_keyset_find(&memh->allocations, address,
                                            end - address)) != NULL)) {
        address = piece->base + piece->size;
        if ((uct_ze_memory_query(piece->base, &memory) != UCS_OK) ||
            !uct_ze_ipc_key_describes(piece, &memory)) {
            uct_ze_ipc_memh_drop_key(piece);
        }
    }
}

/*
 * A peer that meets a piece which can never be imported has no fallback left.
 * So the pieces up to the first hole are exported now.
 */
static uct_ze_error_t uct_ze_ipc_memh_export_pieces(uct_ze_ipc_memh_t *memh,
                                                    uintptr_t address,
                                                    size_t length)
{
    uct_ze_ipc_key_t piece;
    uct_ze_memory_t memory;

    for (uintptr_t at = address; (at - address < length) &&
                                 (uct_ze_memory_query(at, &memory) == UCS_OK) &&
                                 (memory.type == UCS_MEMORY_TYPE_ZE_DEVICE);
         at           = memory.base + memory.size) {
        uct_ze_error_t error = uct_ze_ipc_memh_key(memh, &memory, &piece);

        if ((error == UCT_ZE_ERR_PARTIAL) || (error == UCT_ZE_ERR_LAYOUT) ||
            (error == UCT_ZE_ERR_MAYBE_COMPRESSED)) {
            return error;
        }
    }
    return UCT_ZE_OK;
}

static uct_ze_error_t
uct_ze_ipc_memh_range_key(uct_ze_ipc_memh_t *memh, uintptr_t address,
                          size_t length, int is_host, uct_ze_ipc_key_t *key)
{
    uct_ze_error_t error = uct_ze_ipc_memh_need_range(memh, is_host);

    if (error != UCT_ZE_OK) {
        return error;
    }

    *key          = (is_host ? memh->host : memh->range)->key;
    key->base     = address;
    key->size     = length;
    key->checksum = uct_ze_ipc_key_checksum(key);
    if (is_host) {
        return UCT_ZE_OK;
    }

    uct_ze_ipc_memh_check_pieces(memh, address, length);
    return uct_ze_ipc_memh_export_pieces(memh, address, length);
}

/* Fails without a word, as the memory's peers may never involve a GPU. */
static int uct_ze_ipc_memh_pack_host(uct_ze_ipc_memh_t *memh, uintptr_t address,
                                     size_t length, uct_ze_ipc_key_t *key)
{
    uct_ze_error_t error;

    if (!uct_ze_ipc_config_relays() || uct_ze_is_inherited) {
        return 0;
    }

    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    error = uct_ze_ipc_memh_range_key(memh, address, length, 1, key);
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
    return error == UCT_ZE_OK;
}

/* Tells the user of a failed export, which may show that the GPU is lost. */
static uct_ze_error_t uct_ze_ipc_memh_report(const uct_ze_memory_t *memory,
                                             uintptr_t address,
                                             uct_ze_error_t error)
{
    if ((error != UCT_ZE_OK) && (memory->device != NULL) &&
        uct_ze_device_is_lost(memory->device)) {
        error = UCT_ZE_ERR_LOST;
        UCT_ZE_WARN_ERROR(error, "ze_ipc: peers cannot map the memory of %s",
                          memory->device->name);
    } else if (error != UCT_ZE_OK) {
        UCT_ZE_WARN_ERROR(error,
                          "ze_ipc: cannot export the buffer at 0x%lx, so peers "
                          "stage it through the host",
                          address);
    }
    return error;
}

/* An export binds all other memory itself. No lock is held, as this waits. */
static void uct_ze_ipc_bind_pool(const uct_ze_memory_t *memory)
{
    int is_exported;

    if (uct_ze_is_inherited || (memory->type != UCS_MEMORY_TYPE_ZE_DEVICE)) {
        return;
    }

    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    is_exported = uct_ze_ipc_is_exported(memory);
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
    if (!is_exported && uct_ze_memory_is_pooled(memory)) {
        uct_ze_probe_touch(memory);
    }
}

/* Returns whether it made a key that a peer can use. */
static int uct_ze_ipc_memh_try_pack(uct_ze_ipc_memh_t *memh, uintptr_t address,
                                    size_t length, uct_ze_ipc_key_t *key)
{
    uct_ze_error_t error = UCT_ZE_OK;
    uct_ze_memory_t memory;
    int is_single;

    /* Some only passes for device memory; see uct_ze_abi_safe_type(). */
    if (memh->is_host || ((uct_ze_memory_query(address, &memory) == UCS_OK) &&
                          (memory.driver != NULL) &&
                          (memory.type != UCS_MEMORY_TYPE_ZE_DEVICE))) {
        return uct_ze_ipc_memh_pack_host(memh, address, length, key);
    }

    uct_ze_memory_note_use(&memory);
    is_single =
            (memory.type == UCS_MEMORY_TYPE_ZE_DEVICE) &&
            uct_ze_range_contains(memory.base, memory.size, address, length);

    /* A peer that uses pidfd_getfd cannot ask for it. */
    if (is_single) {
        uct_ze_probe_offer(memory.device);
    }
    uct_ze_ipc_bind_pool(&memory);

    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    if (is_single) {
        error = uct_ze_ipc_memh_report(&memory, address,
                                       uct_ze_ipc_memh_key(memh, &memory, key));
    }

    /*
     * Staging a hole, or a lost GPU's memory, would end this process. A range
     * fails the peer's operation instead.
     */
    if (!is_single || (error == UCT_ZE_ERR_LOST)) {
        error = uct_ze_ipc_memh_report(
                &memory, address,
                uct_ze_ipc_memh_range_key(memh, address, length, 0, key));
    }
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
    return error == UCT_ZE_OK;
}

void uct_ze_ipc_memh_pack(uct_ze_ipc_memh_t *memh, uintptr_t address,
                          size_t length, int shows_puts, uct_ze_ipc_key_t *key)
{
    if (!uct_ze_ipc_memh_try_pack(memh, address, ucs_max(length, 1), key)) {
        *key          = (uct_ze_ipc_key_t){.version = UCT_ZE_IPC_VERSION};
        key->checksum = uct_ze_ipc_key_checksum(key);
    } else if (shows_puts && !key->is_host) {
        key->shows_puts = 1;
        key->checksum   = uct_ze_ipc_key_checksum(key);
    }
}

uct_ze_error_t uct_ze_ipc_memh_piece(uct_ze_ipc_memh_t *memh, uint64_t address,
                                     uct_ze_ipc_key_t *piece)
{
    uct_ze_memory_t memory;
    uct_ze_error_t error;

    if ((address - memh->address >= memh->length) ||
        (uct_ze_memory_query(address, &memory) != UCS_OK) ||
        (memory.type != UCS_MEMORY_TYPE_ZE_DEVICE)) {
        return UCT_ZE_ERR_HOLE;
    }

    error = uct_ze_ipc_memh_report(&memory, address,
                                   uct_ze_ipc_memh_key(memh, &memory, piece));
    return (error == UCT_ZE_ERR_LOST) ? UCT_ZE_ERR_HOLE : error;
}

uct_ze_error_t uct_ze_ipc_memh_export_again(const uct_ze_ipc_key_t *key,
                                            uct_ze_fds_t *fds)
{
    uct_ze_object_t object;
    uct_ze_memory_t memory;
    uct_ze_error_t error;

    if ((uct_ze_memory_query(key->base, &memory) != UCS_OK) ||
        !uct_ze_ipc_key_describes(key, &memory)) {
        return UCT_ZE_ERR_WITHDRAWN;
    }

    error = uct_ze_ipc_memh_report(&memory, key->base,
                                   uct_ze_handle_export(&memory, &object));
    if (error != UCT_ZE_OK) {
        return (error == UCT_ZE_ERR_LOST) ? UCT_ZE_ERR_WITHDRAWN : error;
    }

    /* Another thread may have put a new buffer there meanwhile. */
    *fds = object.fds;
    return uct_ze_memory_has_id(memory.driver, memory.base, memory.id) ?
                   UCT_ZE_OK :
                   UCT_ZE_ERR_WITHDRAWN;
}

uct_ze_ipc_memh_t *uct_ze_ipc_memh_create(uintptr_t address, size_t length,
                                          int is_host)
{
    static _Atomic uint64_t last_id;
    uct_ze_ipc_memh_t *memh = ucs_calloc(1, sizeof(*memh), "ze_ipc_memh");

    if (memh != NULL) {
        memh->address = address;
        memh->length  = length;
        memh->id      = ++last_id;
        memh->is_host = is_host;
    }
    return memh;
}

static int uct_ze_ipc_key_is_of(const uct_ze_ipc_key_t *key,
                                uint64_t registration)
{
    return key->registration == registration;
}

void uct_ze_ipc_memh_destroy(uct_ze_ipc_memh_t *memh)
{
    uct_ze_ipc_keyset_t *allocations = &memh->allocations;

    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    if (memh->host != NULL) {
        uct_ze_ipc_memh_drop(memh->host);
    }
    if (memh->range != NULL) {
        uct_ze_ipc_memh_drop(memh->range);
    }
    while (allocations->count > 0) {
        uct_ze_ipc_memh_drop_key(allocations->keys[allocations->count - 1]);
    }
    uct_ze_ipc_grant_drain(uct_ze_ipc_key_is_of, memh->id);
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);

    uct_ze_ipc_keyset_cleanup(allocations);
    ucs_free(memh);
}

ucs_status_t uct_ze_ipc_memh_invalidate(uct_ze_ipc_memh_t *memh)
{
    double limit =
            ucs_min(uct_ze_ipc_config.peer_timeout, UCT_ZE_IPC_PUTS_MAX_WAIT);
    double end        = uct_ze_coarse_seconds() + limit;
    uint64_t id       = memh->id;
    uintptr_t address = memh->address;

    uct_ze_ipc_memh_destroy(memh);
    while (uct_ze_ipc_table_has_puts(&uct_ze_ipc_grant_table, id)) {
        if (uct_ze_coarse_seconds() > end) {
            ucs_warn("ze_ipc: a peer has not reported the end of its put to "
                     "0x%lx in %g seconds. It is stopped or calls no progress; "
                     "if its GPU is held up too, the put may still land.",
                     address, limit);
            return UCS_ERR_TIMED_OUT;
        }
        usleep(UCT_ZE_IPC_PUTS_POLL_US);
    }
    return UCS_OK;
}

void uct_ze_ipc_memh_on_free(uintptr_t address)
{
    uct_ze_ipc_grant_t *grant;
    uct_ze_memory_t memory;

    if ((uct_ze_memory_query(address, &memory) == UCS_OK) &&
        (memory.type == UCS_MEMORY_TYPE_ZE_DEVICE)) {
        address = memory.base;
    }

    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    while ((grant = uct_ze_ipc_export_find_grant(address)) != NULL) {
        uct_ze_ipc_memh_drop(grant);
    }
    uct_ze_ipc_grant_drain(uct_ze_ipc_key_has, address);
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
}

void uct_ze_ipc_memh_watch(void)
{
    size_t seen = 0, count;

    do {
        pthread_mutex_lock(&uct_ze_ipc_grant_lock);
        count = uct_ze_ipc_export_count();
        uct_ze_ipc_memh_drop_freed(ucs_min(count, UCT_ZE_IPC_SEARCH_PER_TURN));
        pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
        seen += UCT_ZE_IPC_SEARCH_PER_TURN;
    } while (seen < ucs_min(count, UCT_ZE_IPC_SEARCH_PER_WATCH));
}

void uct_ze_ipc_memh_withdraw_all(void)
{
    uct_ze_ipc_grant_for_each(uct_ze_ipc_memh_drop);
}
