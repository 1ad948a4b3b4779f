/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_ipc_grant.h"

#include <uct/ze/ipc/wire/ze_ipc_config.h>

#include <ucs/datastruct/khash.h>

/* In seconds. The put's end may wait for the progress of this very thread. */
#define UCT_ZE_IPC_PUTS_MAX_WAIT 10.0
#define UCT_ZE_IPC_PUTS_POLL_US  100

/* NOLINTNEXTLINE: UCX's macro */
KHASH_MAP_INIT_INT64(uct_ze_ipc_lists, ucs_hlist_head_t)

pthread_mutex_t uct_ze_ipc_grant_lock = PTHREAD_MUTEX_INITIALIZER;
uct_ze_ipc_table_t uct_ze_ipc_grant_table;
atomic_int uct_ze_ipc_is_exiting;

static struct {
    uct_ze_ipc_key_t blank; /* what all keys share, with the last serial */
    uint32_t next_entry;
    ucs_hlist_head_t spares;
    pthread_cond_t use_ends;
} uct_ze_ipc_grants = {.next_entry = UCT_ZE_IPC_ENTRY_FIRST_GRANT,
                       .use_ends   = PTHREAD_COND_INITIALIZER};

/* A spare keeps its entry. Only the pages in use take up memory. */
static uct_ze_ipc_grant_t *uct_ze_ipc_by_entry[UCT_ZE_IPC_TABLE_ENTRIES];

/* The grants of each base address, and of each object. Ranges are in none. */
static khash_t(uct_ze_ipc_lists) uct_ze_ipc_by_base, uct_ze_ipc_by_object;

int uct_ze_ipc_grant_start(uint64_t id, uint64_t password, int connected_fd)
{
    uct_ze_ipc_key_t *blank = &uct_ze_ipc_grants.blank;
    int result;

    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    blank->version         = UCT_ZE_IPC_VERSION;
    blank->ticket.password = password;
    blank->exporter        = (uct_ze_ipc_exporter_t){
            .id             = id,
            .pid            = getpid(),
            .pid_namespace  = uct_ze_namespace("pid"),
            .net_namespace  = uct_ze_namespace("net"),
            .connected_fd   = connected_fd,
            .can_relay      = uct_ze_ipc_config_relays(),
            .takes_any_user = uct_ze_ipc_config.any_user,
            .user           = geteuid(),
            .user_namespace = uct_ze_namespace("user")};
    uct_ze_host_name(blank->exporter.host);
    result = uct_ze_ipc_table_create(&uct_ze_ipc_grant_table, id);
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
    return result == 0;
}

/* An empty one that a failure leaves behind does no harm. */
static ucs_hlist_head_t *uct_ze_ipc_list_get(khash_t(uct_ze_ipc_lists) * lists,
                                             uint64_t name)
{
    int result;
    khiter_t at = kh_put(uct_ze_ipc_lists, lists, name, &result);

    if (result > UCS_KH_PUT_KEY_PRESENT) {
        ucs_hlist_head_init(&kh_value(lists, at));
    }
    return (result != UCS_KH_PUT_FAILED) ? &kh_value(lists, at) : NULL;
}

/* Returns whether that was the list's end. */
static int uct_ze_ipc_list_leave(khash_t(uct_ze_ipc_lists) * lists,
                                 uint64_t name, ucs_hlist_link_t *link)
{
    khiter_t at = kh_get(uct_ze_ipc_lists, lists, name);

    ucs_hlist_del(&kh_value(lists, at), link);
    if (!ucs_hlist_is_empty(&kh_value(lists, at))) {
        return 0;
    }
    kh_del(uct_ze_ipc_lists, lists, at);
    return 1;
}

static int uct_ze_ipc_grant_link(uct_ze_ipc_grant_t *grant)
{
    uct_ze_ipc_key_t *key = &grant->key;
    ucs_hlist_head_t *here =
            uct_ze_ipc_list_get(&uct_ze_ipc_by_base, key->base);
    ucs_hlist_head_t *all =
            uct_ze_ipc_list_get(&uct_ze_ipc_by_object, key->object);

    if (!here || !all ||
        !uct_ze_ipc_keyset_add(&grant->memh->allocations, key)) {
        return 0;
    }
    uct_ze_status_add(UCT_ZE_STATUS_EXPORTS, ucs_hlist_is_empty(all));
    ucs_hlist_add_head(here, &grant->link);
    ucs_hlist_add_head(all, &grant->in_object);
    return 1;
}

static void uct_ze_ipc_grant_unlink(uct_ze_ipc_grant_t *grant)
{
    const uct_ze_ipc_key_t *key = &grant->key;
    uct_ze_ipc_memh_t *memh     = grant->memh;

    grant->memh = NULL;
    if (key->object < UCT_ZE_IPC_OBJECT_FIRST) {
        memh->ranges[key->object] = NULL;
        return;
    }

    uct_ze_ipc_keyset_remove(&memh->allocations, key);
    uct_ze_ipc_list_leave(&uct_ze_ipc_by_base, key->base, &grant->link);
    if (uct_ze_ipc_list_leave(&uct_ze_ipc_by_object, key->object,
                              &grant->in_object)) {
        ucs_debug("ze_ipc: released object %lu", key->object);
        uct_ze_status_add(UCT_ZE_STATUS_EXPORTS, -1);
    }
}

/* A spare or a new one, which has only its entry; or NULL */
static uct_ze_ipc_grant_t *uct_ze_ipc_grant_take(void)
{
    uint32_t entry            = uct_ze_ipc_grants.next_entry;
    uct_ze_ipc_grant_t *grant = NULL;

    if (!ucs_hlist_is_empty(&uct_ze_ipc_grants.spares)) {
        return ucs_hlist_extract_head_elem(&uct_ze_ipc_grants.spares,
                                           uct_ze_ipc_grant_t, link);
    }
    if (entry < UCT_ZE_IPC_TABLE_ENTRIES) {
        grant = ucs_malloc(sizeof(*grant), "ze_ipc_grant");
    }
    if (grant != NULL) {
        grant->key.ticket.entry                             = entry;
        uct_ze_ipc_by_entry[uct_ze_ipc_grants.next_entry++] = grant;
    }
    return grant;
}

uct_ze_error_t
uct_ze_ipc_grant_create(uct_ze_ipc_memh_t *memh, const uct_ze_memory_t *memory,
                        uint64_t object, uct_ze_ipc_grant_t **grant_p)
{
    uct_ze_ipc_key_t key = uct_ze_ipc_grants.blank;
    uct_ze_ipc_grant_t *grant;

    if (memh->has_ended) {
        return UCT_ZE_ERR_WITHDRAWN;
    }
    if (!memh->has_secret &&
        (getentropy(memh->secret, sizeof(memh->secret)) != 0)) {
        return UCT_ZE_ERR_SYSTEM;
    }

    memh->has_secret = 1;
    grant            = uct_ze_ipc_grant_take();
    if (grant == NULL) {
        return (uct_ze_ipc_grants.next_entry == UCT_ZE_IPC_TABLE_ENTRIES) ?
                       UCT_ZE_ERR_TOO_MANY_KEYS :
                       UCT_ZE_ERR_NO_MEMORY;
    }

    key.ticket.entry  = grant->key.ticket.entry;
    key.ticket.serial = ++uct_ze_ipc_grants.blank.ticket.serial;
    memcpy(key.ticket.secret, memh->secret, sizeof(memh->secret));
    key.object = object;
    key.base   = memory->base;
    key.size   = memory->size;
    key.is_host =
            (object != UCT_ZE_IPC_OBJECT_PIECES) && (memory->device == NULL);
    *grant = (uct_ze_ipc_grant_t){.key = key, .memory = *memory, .memh = memh};
    if (object < UCT_ZE_IPC_OBJECT_FIRST) {
        memh->ranges[object] = grant;
    } else if (!uct_ze_ipc_grant_link(grant)) {
        grant->memh = NULL;
        ucs_hlist_add_head(&uct_ze_ipc_grants.spares, &grant->link);
        return UCT_ZE_ERR_NO_MEMORY;
    }

    uct_ze_ipc_grant_table.entries[key.ticket.entry] = key.ticket.serial;
    *grant_p                                         = grant;
    return UCT_ZE_OK;
}

/* In constant time, so that a guess learns nothing. */
static int uct_ze_ipc_grant_accepts(const uct_ze_ipc_grant_t *grant,
                                    const uct_ze_ipc_ticket_t *ticket)
{
    const uint8_t *right = (const void *)&grant->key.ticket;
    uint8_t difference   = 0;

    for (size_t i = 0; i < sizeof(*ticket); ++i) {
        difference |= right[i] ^ ((const uint8_t *)ticket)[i];
    }
    return (difference == 0) && uct_ze_ipc_grant_holds(grant);
}

uct_ze_ipc_grant_t *uct_ze_ipc_grant_use(const uct_ze_ipc_ticket_t *ticket)
{
    uct_ze_ipc_grant_t *grant;

    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    grant = uct_ze_ipc_by_entry[ticket->entry % UCT_ZE_IPC_TABLE_ENTRIES];
    if ((grant != NULL) && uct_ze_ipc_grant_accepts(grant, ticket)) {
        ++grant->uses;
    } else {
        grant = NULL;
    }
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
    return grant;
}

void uct_ze_ipc_grant_end_use(uct_ze_ipc_grant_t *grant)
{
    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    ucs_assert((grant->uses > 0) && (grant->memh != NULL));
    if ((--grant->uses == 0) && (grant->enders > 0)) {
        pthread_cond_broadcast(&uct_ze_ipc_grants.use_ends);
    }
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
}

void uct_ze_ipc_grant_withdraw(const uct_ze_ipc_grant_t *grant)
{
    _Atomic uint64_t *entries = uct_ze_ipc_grant_table.entries;

    if (atomic_exchange(&entries[grant->key.ticket.entry], 0) != 0) {
        ++entries[UCT_ZE_IPC_ENTRY_WITHDRAWALS];
    }
}

static ucs_status_t uct_ze_ipc_grant_await_puts(const uct_ze_ipc_key_t *key,
                                                double *deadline_p)
{
    double limit =
            ucs_min(uct_ze_ipc_config.peer_timeout, UCT_ZE_IPC_PUTS_MAX_WAIT);

    while (uct_ze_ipc_table_has_puts(&uct_ze_ipc_grant_table,
                                     key->ticket.entry)) {
        if (*deadline_p == 0) {
            *deadline_p = uct_ze_coarse_seconds() + limit;
        } else if (uct_ze_coarse_seconds() > *deadline_p) {
            ucs_warn("ze_ipc: a peer has not reported the end of its put to "
                     "0x%lx in %g seconds. It is stopped or calls no progress; "
                     "if its GPU is held up too, the put may still land.",
                     key->base, limit);
            return UCS_ERR_TIMED_OUT;
        }
        usleep(UCT_ZE_IPC_PUTS_POLL_US);
    }
    return UCS_OK;
}

/* It stays linked meanwhile, so that a free and a deregistration both wait. */
ucs_status_t uct_ze_ipc_grant_end(uct_ze_ipc_grant_t *grant, double *deadline_p)
{
    ucs_status_t status = UCS_OK;

    uct_ze_ipc_grant_withdraw(grant);
    ++grant->enders;
    while (grant->uses > 0) {
        pthread_cond_wait(&uct_ze_ipc_grants.use_ends, &uct_ze_ipc_grant_lock);
    }
    if (grant->key.object >= UCT_ZE_IPC_OBJECT_FIRST) {
        pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
        status = uct_ze_ipc_grant_await_puts(&grant->key, deadline_p);
        pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    }

    if (grant->memh != NULL) {
        uct_ze_ipc_grant_unlink(grant);
    }
    if (--grant->enders == 0) {
        ucs_hlist_add_head(&uct_ze_ipc_grants.spares, &grant->link);
    }
    return status;
}

int uct_ze_ipc_memory_lasts(const uct_ze_memory_t *memory)
{
    uct_ze_memory_t now;

    return (uct_ze_memory_query(memory->base, &now) == UCS_OK) &&
           uct_ze_memory_equals(&now, memory);
}

/* Withdraws all grants of the allocation, and returns one or NULL. */
static uct_ze_ipc_grant_t *
uct_ze_ipc_grant_withdraw_all(const uct_ze_memory_t *memory)
{
    khiter_t at = kh_get(uct_ze_ipc_lists, &uct_ze_ipc_by_base, memory->base);
    uct_ze_ipc_grant_t *grant, *found = NULL;

    if (at == kh_end(&uct_ze_ipc_by_base)) {
        return NULL;
    }
    ucs_hlist_for_each (grant, &kh_value(&uct_ze_ipc_by_base, at), link) {
        if (uct_ze_memory_equals(&grant->memory, memory)) {
            uct_ze_ipc_grant_withdraw(grant);
            found = grant;
        }
    }
    return found;
}

void uct_ze_ipc_grant_on_free(const uct_ze_memory_t *memory)
{
    uct_ze_ipc_grant_t *grant;
    double deadline = 0;

    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    while ((grant = uct_ze_ipc_grant_withdraw_all(memory)) != NULL) {
        uct_ze_ipc_grant_end(grant, &deadline);
    }
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
}

void uct_ze_ipc_grant_disown(void)
{
    while (uct_ze_ipc_grants.next_entry > UCT_ZE_IPC_ENTRY_FIRST_GRANT) {
        uct_ze_ipc_grant_t **grant_p =
                &uct_ze_ipc_by_entry[--uct_ze_ipc_grants.next_entry];

        if ((*grant_p)->memh != NULL) {
            uct_ze_ipc_grant_unlink(*grant_p);
        }
        ucs_free(*grant_p);
        *grant_p = NULL;
    }
    ucs_hlist_head_init(&uct_ze_ipc_grants.spares);
    uct_ze_ipc_table_end(&uct_ze_ipc_grant_table);
}

void uct_ze_ipc_grant_stop(void)
{
    double deadline = 0;

    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    if (uct_ze_ipc_grant_table.is_open) {
        uct_ze_ipc_grant_table.entries[UCT_ZE_IPC_ENTRY_ID] = 0;
        ++uct_ze_ipc_grant_table.entries[UCT_ZE_IPC_ENTRY_WITHDRAWALS];
    }
    for (uint32_t entry = UCT_ZE_IPC_ENTRY_FIRST_GRANT;
         entry < uct_ze_ipc_grants.next_entry; ++entry) {
        uct_ze_ipc_grant_t *grant = uct_ze_ipc_by_entry[entry];

        if (grant->memh != NULL) {
            uct_ze_ipc_grant_end(grant, &deadline);
        }

        /* The thread of a free, or the record's timer */
        while (grant->enders > 0) {
            pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
            usleep(UCT_ZE_IPC_PUTS_POLL_US);
            pthread_mutex_lock(&uct_ze_ipc_grant_lock);
        }
    }
    uct_ze_ipc_grant_disown();
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
}
