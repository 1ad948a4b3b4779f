/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_ipc_grant.h"

#include <uct/ze/ipc/wire/ze_ipc_config.h>

#include <ucs/datastruct/khash.h>

#include <stdlib.h>

/* In seconds. The put's end may wait for the progress of this very thread. */
#define UCT_ZE_IPC_PUTS_MAX_WAIT 10.0
#define UCT_ZE_IPC_PUTS_POLL_US  100

/* NOLINTNEXTLINE: UCX's macro */
KHASH_MAP_INIT_INT64(uct_ze_ipc_bases, ucs_hlist_head_t)

/* NOLINTNEXTLINE: UCX's macro */
KHASH_MAP_INIT_INT64(uct_ze_ipc_objects, unsigned long)

pthread_mutex_t uct_ze_ipc_grant_lock = PTHREAD_MUTEX_INITIALIZER;
uct_ze_ipc_table_t uct_ze_ipc_grant_table;

static struct {
    uct_ze_ipc_exporter_t exporter; /* whose id is 0 while stopped */
    uint64_t password;
    uint64_t last_serial;          /* goes on across tables */
    uct_ze_ipc_grant_t **by_entry; /* a grant keeps its entry as a spare */
    uint32_t next_entry;
    ucs_hlist_head_t spares;
    khash_t(uct_ze_ipc_bases) by_base;
    khash_t(uct_ze_ipc_objects) objects; /* how many grants each has */
    pthread_cond_t use_ends;
} uct_ze_ipc_grants = {.next_entry = UCT_ZE_IPC_ENTRY_FIRST_GRANT,
                       .use_ends   = PTHREAD_COND_INITIALIZER};

uint64_t uct_ze_ipc_grant_start(uint64_t *password_p)
{
    uct_ze_ipc_exporter_t *exporter = &uct_ze_ipc_grants.exporter;
    uint64_t id;

    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    if ((exporter->id == 0) && (getentropy(&id, sizeof(id)) == 0) &&
        (getentropy(&uct_ze_ipc_grants.password, sizeof(uint64_t)) == 0) &&
        (uct_ze_ipc_table_create(&uct_ze_ipc_grant_table, id | 1) == 0)) {
        *exporter = (uct_ze_ipc_exporter_t){
                .id             = id | 1,
                .pid            = getpid(),
                .pid_namespace  = uct_ze_namespace("pid"),
                .net_namespace  = uct_ze_namespace("net"),
                .connected_fd   = -1,
                .can_relay      = uct_ze_ipc_config_relays(),
                .takes_any_user = uct_ze_ipc_config.any_user,
                .user           = geteuid(),
                .user_namespace = uct_ze_namespace("user")};
        uct_ze_host_name(exporter->host);
    }
    id          = exporter->id;
    *password_p = uct_ze_ipc_grants.password;
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
    return id;
}

void uct_ze_ipc_grant_set_connected_fd(int connected_fd)
{
    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    uct_ze_ipc_grants.exporter.connected_fd = connected_fd;
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
}

/* Allocations are aligned, and the table goes by the lowest bits. */
static uint64_t uct_ze_ipc_base_hash(uint64_t base)
{
    return __builtin_bswap64(base * 0x9e3779b97f4a7c15);
}

static khiter_t uct_ze_ipc_base_find(uint64_t base)
{
    return kh_get(uct_ze_ipc_bases, &uct_ze_ipc_grants.by_base,
                  uct_ze_ipc_base_hash(base));
}

/* An empty entry that a failure leaves in either table does no harm. */
static int uct_ze_ipc_grant_link(uct_ze_ipc_grant_t *grant,
                                 const uct_ze_memory_t *memory)
{
    ucs_hlist_head_t *grants;
    unsigned long *count;
    khiter_t at;
    int result;

    grant->memory      = *memory;
    grant->key.base    = memory->base;
    grant->key.size    = memory->size;
    grant->key.is_host = memory->device == NULL;

    at = kh_put(uct_ze_ipc_bases, &uct_ze_ipc_grants.by_base,
                uct_ze_ipc_base_hash(grant->key.base), &result);
    if (result == UCS_KH_PUT_FAILED) {
        return 0;
    }
    grants = &kh_value(&uct_ze_ipc_grants.by_base, at);
    if (result != UCS_KH_PUT_KEY_PRESENT) {
        ucs_hlist_head_init(grants);
    }

    at = kh_put(uct_ze_ipc_objects, &uct_ze_ipc_grants.objects,
                grant->key.object, &result);
    if (result == UCS_KH_PUT_FAILED) {
        return 0;
    }
    count = &kh_value(&uct_ze_ipc_grants.objects, at);
    if (result != UCS_KH_PUT_KEY_PRESENT) {
        *count = 0;
    }

    if (!uct_ze_ipc_keyset_add(&grant->memh->allocations, &grant->key)) {
        return 0;
    }
    ucs_hlist_add_head(grants, &grant->link);
    uct_ze_status_add(UCT_ZE_STATUS_EXPORTS, (*count)++ == 0);
    return 1;
}

static void uct_ze_ipc_grant_unlink(uct_ze_ipc_grant_t *grant)
{
    uct_ze_ipc_memh_t *memh = grant->memh;
    ucs_hlist_head_t *grants;
    khiter_t at;

    grant->memh = NULL;
    if (grant->key.object < UCT_ZE_IPC_OBJECT_FIRST) {
        memh->ranges[grant->key.object] = NULL;
        return;
    }

    uct_ze_ipc_keyset_remove(&memh->allocations, &grant->key);
    at     = uct_ze_ipc_base_find(grant->key.base);
    grants = &kh_value(&uct_ze_ipc_grants.by_base, at);
    ucs_hlist_del(grants, &grant->link);
    if (ucs_hlist_is_empty(grants)) {
        kh_del(uct_ze_ipc_bases, &uct_ze_ipc_grants.by_base, at);
    }

    at = kh_get(uct_ze_ipc_objects, &uct_ze_ipc_grants.objects,
                grant->key.object);
    if (--kh_value(&uct_ze_ipc_grants.objects, at) == 0) {
        ucs_debug("ze_ipc: released object %lu", grant->key.object);
        kh_del(uct_ze_ipc_objects, &uct_ze_ipc_grants.objects, at);
        uct_ze_status_add(UCT_ZE_STATUS_EXPORTS, -1);
    }
}

static uct_ze_error_t uct_ze_ipc_grant_need_spare(void)
{
    uint32_t entry = uct_ze_ipc_grants.next_entry;
    uct_ze_ipc_grant_t *grant;

    if (!ucs_hlist_is_empty(&uct_ze_ipc_grants.spares)) {
        return UCT_ZE_OK;
    }
    if (entry == UCT_ZE_IPC_TABLE_ENTRIES) {
        return UCT_ZE_ERR_TOO_MANY_KEYS;
    }

    if ((uct_ze_ipc_grants.by_entry == NULL) || ucs_is_pow2(entry)) {
        void *grown = reallocarray((void *)uct_ze_ipc_grants.by_entry,
                                   2UL * entry, sizeof(void *));

        if (grown == NULL) {
            return UCT_ZE_ERR_NO_MEMORY;
        }
        uct_ze_ipc_grants.by_entry = (uct_ze_ipc_grant_t **)grown;
    }

    grant = ucs_calloc(1, sizeof(*grant), "ze_ipc_grant");
    if (grant == NULL) {
        return UCT_ZE_ERR_NO_MEMORY;
    }
    grant->key.ticket.entry                                    = entry;
    uct_ze_ipc_grants.by_entry[uct_ze_ipc_grants.next_entry++] = grant;
    ucs_hlist_add_head(&uct_ze_ipc_grants.spares, &grant->link);
    return UCT_ZE_OK;
}

uct_ze_error_t
uct_ze_ipc_grant_create(uct_ze_ipc_memh_t *memh, const uct_ze_memory_t *memory,
                        uint64_t object, uct_ze_ipc_grant_t **grant_p)
{
    uct_ze_error_t error = uct_ze_ipc_grant_need_spare();
    uct_ze_ipc_grant_t *grant;

    if (error != UCT_ZE_OK) {
        return error;
    }
    if (memh->has_ended) {
        return UCT_ZE_ERR_WITHDRAWN;
    }
    if (!memh->has_secret &&
        (getentropy(memh->secret, sizeof(memh->secret)) != 0)) {
        return UCT_ZE_ERR_SYSTEM;
    }

    memh->has_secret = 1;
    grant            = ucs_hlist_extract_head_elem(&uct_ze_ipc_grants.spares,
                                                   uct_ze_ipc_grant_t, link);
    *grant           = (uct_ze_ipc_grant_t){
            .key  = {.version  = UCT_ZE_IPC_VERSION,
                     .exporter = uct_ze_ipc_grants.exporter,
                     .ticket   = {.entry    = grant->key.ticket.entry,
                                  .serial   = ++uct_ze_ipc_grants.last_serial,
                                  .password = uct_ze_ipc_grants.password},
                     .object   = object,
                     .base     = memh->address,
                     .size     = memh->length,
                     .is_host  = object == UCT_ZE_IPC_OBJECT_HOST},
            .memh = memh};
    memcpy(grant->key.ticket.secret, memh->secret, sizeof(memh->secret));

    if (memory == NULL) {
        memh->ranges[object] = grant;
    } else if (!uct_ze_ipc_grant_link(grant, memory)) {
        grant->memh = NULL;
        ucs_hlist_add_head(&uct_ze_ipc_grants.spares, &grant->link);
        return UCT_ZE_ERR_NO_MEMORY;
    }

    uct_ze_ipc_grant_table.entries[grant->key.ticket.entry] =
            grant->key.ticket.serial;
    *grant_p = grant;
    return UCT_ZE_OK;
}

static uct_ze_ipc_grant_t *
uct_ze_ipc_grant_find(const uct_ze_ipc_ticket_t *ticket)
{
    uct_ze_ipc_grant_t *grant;
    uint64_t difference = ticket->password ^ uct_ze_ipc_grants.password;

    if ((ticket->entry < UCT_ZE_IPC_ENTRY_FIRST_GRANT) ||
        (ticket->entry >= uct_ze_ipc_grants.next_entry)) {
        return NULL;
    }

    /* In constant time, so that a guess learns nothing. */
    grant = uct_ze_ipc_grants.by_entry[ticket->entry];
    for (size_t i = 0; i < sizeof(ticket->secret); ++i) {
        difference |= ticket->secret[i] ^ grant->key.ticket.secret[i];
    }
    difference |= ticket->serial ^ grant->key.ticket.serial;
    if ((difference != 0) || !uct_ze_ipc_grant_holds(grant)) {
        return NULL;
    }
    return grant;
}

uct_ze_ipc_grant_t *uct_ze_ipc_grant_use(const uct_ze_ipc_ticket_t *ticket)
{
    uct_ze_ipc_grant_t *grant;

    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    grant = uct_ze_ipc_grant_find(ticket);
    if (grant != NULL) {
        ++grant->uses;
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
    khiter_t at = uct_ze_ipc_base_find(memory->base);
    uct_ze_ipc_grant_t *grant, *found = NULL;

    if (at == kh_end(&uct_ze_ipc_grants.by_base)) {
        return NULL;
    }
    ucs_hlist_for_each(grant, &kh_value(&uct_ze_ipc_grants.by_base, at), link)
    {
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
        uct_ze_ipc_grant_t *grant =
                uct_ze_ipc_grants.by_entry[--uct_ze_ipc_grants.next_entry];

        if (grant->memh != NULL) {
            uct_ze_ipc_grant_unlink(grant);
        }
        ucs_free(grant);
    }
    free((void *)uct_ze_ipc_grants.by_entry);
    uct_ze_ipc_grants.by_entry = NULL;
    ucs_hlist_head_init(&uct_ze_ipc_grants.spares);
    kh_destroy_inplace(uct_ze_ipc_bases, &uct_ze_ipc_grants.by_base);
    kh_init_inplace(uct_ze_ipc_bases, &uct_ze_ipc_grants.by_base);
    kh_destroy_inplace(uct_ze_ipc_objects, &uct_ze_ipc_grants.objects);
    kh_init_inplace(uct_ze_ipc_objects, &uct_ze_ipc_grants.objects);

    if (uct_ze_ipc_grants.exporter.id != 0) {
        uct_ze_ipc_table_end(&uct_ze_ipc_grant_table);
        uct_ze_ipc_grants.exporter.id = 0;
    }
}

void uct_ze_ipc_grant_stop(void)
{
    double deadline = 0;

    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    if (uct_ze_ipc_grants.exporter.id != 0) {
        uct_ze_ipc_grant_table.entries[UCT_ZE_IPC_ENTRY_ID] = 0;
        ++uct_ze_ipc_grant_table.entries[UCT_ZE_IPC_ENTRY_WITHDRAWALS];
    }
    for (uint32_t entry = UCT_ZE_IPC_ENTRY_FIRST_GRANT;
         entry < uct_ze_ipc_grants.next_entry; ++entry) {
        uct_ze_ipc_grant_t *grant = uct_ze_ipc_grants.by_entry[entry];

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
