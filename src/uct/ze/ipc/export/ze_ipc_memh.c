/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_ipc_memh.h"

#include <uct/ze/handle/ze_compression.h>
#include <uct/ze/handle/ze_handle.h>
#include <uct/ze/ipc/wire/ze_ipc_config.h>
#include <uct/ze/record/ze_record.h>

/* A tree of the registrations that UCP has cached, under the grants' lock */
static void *uct_ze_ipc_cached;

static int uct_ze_ipc_memh_compare(const void *first, const void *second)
{
    return (first > second) - (first < second);
}

uct_ze_ipc_memh_t *uct_ze_ipc_memh_create(uintptr_t address, size_t length,
                                          int is_host, int is_cached)
{
    uct_ze_ipc_memh_t *memh = ucs_calloc(1, sizeof(*memh), "ze_ipc_memh");

    if (memh == NULL) {
        return NULL;
    }

    *memh = (uct_ze_ipc_memh_t){address, length, is_host,
                                .is_cached = is_cached};
    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    if (is_cached &&
        (tsearch(memh, &uct_ze_ipc_cached, uct_ze_ipc_memh_compare) == NULL)) {
        ucs_free(memh);
        memh = NULL;
    }
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
    return memh;
}

int uct_ze_ipc_memh_is_cached(const void *handle)
{
    int is_cached;

    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    is_cached =
            tfind(handle, &uct_ze_ipc_cached, uct_ze_ipc_memh_compare) != NULL;
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
    return is_cached;
}

/* The first of an allocation in the range, or NULL. Under the lock. */
static uct_ze_ipc_grant_t *uct_ze_ipc_memh_grant(const uct_ze_ipc_memh_t *memh,
                                                 uint64_t address,
                                                 uint64_t length)
{
    void *key = uct_ze_ipc_keyset_find(&memh->allocations, address, length);

    return key; /* with which a grant begins */
}

ucs_status_t uct_ze_ipc_memh_destroy(uct_ze_ipc_memh_t *memh)
{
    ucs_status_t status = UCS_OK;
    uct_ze_ipc_grant_t *grant;
    double deadline = 0;

    /* All at once, so that no access begins while we wait for another. */
    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    memh->has_ended = 1;
    for (uint64_t last = 0;
         (grant = uct_ze_ipc_memh_grant(memh, last + 1, ~last)) != NULL;
         last = grant->key.base + (grant->key.size - 1)) {
        uct_ze_ipc_grant_withdraw(grant);
    }
    for (size_t i = 0; i < ucs_static_array_size(memh->ranges); ++i) {
        if (memh->ranges[i] != NULL) {
            uct_ze_ipc_grant_end(memh->ranges[i], &deadline);
        }
    }
    while ((grant = uct_ze_ipc_memh_grant(memh, 1, UINT64_MAX)) != NULL) {
        if (uct_ze_ipc_grant_end(grant, &deadline) != UCS_OK) {
            status = UCS_ERR_TIMED_OUT;
        }
    }
    if (memh->is_cached) {
        tdelete(memh, &uct_ze_ipc_cached, uct_ze_ipc_memh_compare);
    }
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);

    ucs_free(memh);
    return status;
}

/* All ranges of a kind share the registration's one grant for that kind. */
static uct_ze_error_t
uct_ze_ipc_memh_range(uct_ze_ipc_memh_t *memh, uint64_t object,
                      uintptr_t address, size_t length, uct_ze_ipc_key_t *key)
{
    const uct_ze_memory_t all = {.base = memh->address, .size = memh->length};
    uct_ze_error_t error      = UCT_ZE_OK;
    uct_ze_ipc_grant_t *grant;

    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    grant = memh->ranges[object];
    if (grant == NULL) {
        error = uct_ze_ipc_grant_create(memh, &all, object, &grant);
    }
    if (error == UCT_ZE_OK) {
        *key      = grant->key;
        key->base = address;
        key->size = length;
    }
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
    return error;
}

/* Ends what was there before, which must have been freed. Under the lock. */
static uct_ze_ipc_grant_t *uct_ze_ipc_memh_find(uct_ze_ipc_memh_t *memh,
                                                const uct_ze_memory_t *memory)
{
    uct_ze_ipc_grant_t *grant;
    double deadline = 0;

    while ((grant = uct_ze_ipc_memh_grant(memh, memory->base, memory->size)) !=
           NULL) {
        if (uct_ze_memory_equals(&grant->memory, memory) &&
            uct_ze_ipc_grant_holds(grant)) {
            return grant;
        }
        uct_ze_ipc_grant_end(grant, &deadline);
    }
    return NULL;
}

static uct_ze_error_t uct_ze_ipc_memh_key(uct_ze_ipc_memh_t *memh,
                                          const uct_ze_memory_t *memory,
                                          int is_piece, uct_ze_ipc_key_t *key)
{
    uct_ze_error_t error = UCT_ZE_OK;
    uct_ze_ipc_grant_t *grant;
    uct_ze_ipc_key_t range = {0};
    int is_new, has_pieces;
    uint8_t unused;

    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    grant  = uct_ze_ipc_memh_find(memh, memory);
    is_new = grant == NULL;
    if (is_new) {
        error = uct_ze_ipc_grant_create(memh, memory,
                                        uct_ze_memory_name(memory), &grant);
    }
    if (error == UCT_ZE_OK) {
        *key = grant->key;
    }
    has_pieces = memh->ranges[UCT_ZE_IPC_OBJECT_PIECES] != NULL;
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
    if (error != UCT_ZE_OK) {
        return error;
    }

    /* After the grant, so that no free can pass between the two unseen. */
    if (is_new && (uct_ze_record_mark(UCT_ZE_RECORD_PEERS, memory, 1, 0,
                                      &unused) != UCS_OK)) {
        uct_ze_ipc_grant_on_free(memory);
        return UCT_ZE_ERR_NO_MEMORY;
    }

    /* The bearer of a piece's key may ask for what takes the piece's place. */
    if (is_piece || (!key->is_host && (is_new || has_pieces) &&
                     uct_ze_memory_is_virtual(memory->base))) {
        error = uct_ze_ipc_memh_range(memh, UCT_ZE_IPC_OBJECT_PIECES, 0, 0,
                                      &range);
        key->range_entry  = range.ticket.entry;
        key->range_serial = range.ticket.serial;
    }
    return error;
}

uct_ze_error_t uct_ze_ipc_memh_piece(uct_ze_ipc_memh_t *memh, uint64_t address,
                                     uct_ze_ipc_key_t *key)
{
    uct_ze_memory_t memory;

    if ((address - memh->address >= memh->length) ||
        (uct_ze_memory_query(address, &memory) != UCS_OK) ||
        (memory.type != UCS_MEMORY_TYPE_ZE_DEVICE)) {
        return UCT_ZE_ERR_HOLE;
    }
    return uct_ze_ipc_memh_key(memh, &memory, 1, key);
}

/* Importers go on using the pieces they know, until those are withdrawn. */
static void uct_ze_ipc_memh_check_pieces(uct_ze_ipc_memh_t *memh,
                                         uint64_t address, uint64_t end)
{
    const uct_ze_ipc_grant_t *grant;

    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    while ((address < end) &&
           ((grant = uct_ze_ipc_memh_grant(memh, address, end - address)) !=
            NULL)) {
        const uct_ze_memory_t piece = grant->memory;

        pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
        if (!uct_ze_ipc_memory_lasts(&piece)) {
            uct_ze_ipc_grant_on_free(&piece);
        }
        address = piece.base + piece.size;
        pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    }
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
}

/* With no relay, a peer that meets a piece with no handle has no fallback. */
static uct_ze_error_t uct_ze_ipc_try_pieces(uint64_t address, uint64_t end)
{
    uct_ze_object_t object = {0};
    uct_ze_memory_t piece;

    for (;
         (address < end) && (uct_ze_memory_query(address, &piece) == UCS_OK) &&
         (piece.type == UCS_MEMORY_TYPE_ZE_DEVICE);
         address = piece.base + piece.size) {
        uct_ze_error_t error = uct_ze_handle_export(&piece, &object);

        uct_ze_fds_close(&object.fds);
        if ((error == UCT_ZE_ERR_PARTIAL) || (error == UCT_ZE_ERR_LAYOUT) ||
            (error == UCT_ZE_ERR_MAYBE_COMPRESSED)) {
            return error;
        }
    }
    return UCT_ZE_OK;
}

uct_ze_error_t uct_ze_ipc_memh_pack(uct_ze_ipc_memh_t *memh, uintptr_t address,
                                    size_t length, uct_ze_ipc_key_t *key)
{
    uct_ze_memory_t memory = {.type = UCS_MEMORY_TYPE_HOST};
    uct_ze_error_t error;

    /* Some only passes for device memory; see uct_ze_abi_safe_type(). */
    int is_host = memh->is_host ||
                  ((uct_ze_memory_query(address, &memory) == UCS_OK) &&
                   (memory.driver != NULL) &&
                   (memory.type != UCS_MEMORY_TYPE_ZE_DEVICE));
    int is_one =
            (memory.driver != NULL) &&
            uct_ze_range_contains(memory.base, memory.size, address, length);

    /* Host memory fails without a word, as its peers may never use a GPU. */
    if (is_one && (memory.type == UCS_MEMORY_TYPE_ZE_HOST) &&
        (memory.device == NULL)) {
        return uct_ze_ipc_memh_key(memh, &memory, 0, key);
    }
    if (is_host) {
        return uct_ze_ipc_memh_range(memh, UCT_ZE_IPC_OBJECT_HOST, address,
                                     length, key);
    }

    /* A hole gets a range too, which fails only the operations that meet it. */
    uct_ze_memory_note_use(&memory);
    if (is_one) {
        error                 = uct_ze_ipc_memh_key(memh, &memory, 0, key);
        key->seems_compressed = uct_ze_compression_is_likely(memory.device);
    } else {
        uct_ze_ipc_memh_check_pieces(memh, address, address + length);
        error = uct_ze_ipc_memh_range(memh, UCT_ZE_IPC_OBJECT_PIECES, address,
                                      length, key);
    }
    if (!is_one && (error == UCT_ZE_OK) && !uct_ze_ipc_config_relays()) {
        error = uct_ze_ipc_try_pieces(address, address + length);
    }
    if (error != UCT_ZE_OK) {
        UCT_ZE_WARN_ERROR(error,
                          "ze_ipc: cannot export the buffer at 0x%lx, so peers "
                          "stage it through the host",
                          address);
    }
    return error;
}
