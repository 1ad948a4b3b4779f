#include "ze_ipc_grant.h"

#include <abi/abi.h>
#include <uct/ze/ipc/wire/ze_ipc_config.h>

#include <stdlib.h>

pthread_mutex_t uct_ze_ipc_grant_lock = PTHREAD_MUTEX_INITIALIZER;
uct_ze_ipc_table_t uct_ze_ipc_grant_table;

static struct {
    uct_ze_ipc_exporter_t exporter; /* whose id is 0 while stopped */
    uint64_t password;
    uint64_t last_serial; /* goes on across tables */
    uct_ze_ipc_grant_t *
            *by_entry; /* a grant keeps its entry when it is reused */
    uint32_t next_entry;
    ucs_list_link_t spares;
    ucs_list_link_t draining; /* withdrawn, and still in use */
    pthread_cond_t has_drained;
} uct_ze_ipc_grants = {
        .has_drained = PTHREAD_COND_INITIALIZER,
        .draining    = UCS_LIST_INITIALIZER(&uct_ze_ipc_grants.draining,
                                            &uct_ze_ipc_grants.draining),
        .next_entry  = UCT_ZE_IPC_ENTRY_FIRST_GRANT,
        .spares      = UCS_LIST_INITIALIZER(&uct_ze_ipc_grants.spares,
                                            &uct_ze_ipc_grants.spares)};

uct_ze_ipc_grant_t *uct_ze_ipc_grant_find(const uct_ze_ipc_ticket_t *ticket)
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
    return ((difference == 0) && (ticket->serial != 0) &&
            (ticket->serial == grant->key.ticket.serial)) ?
                   grant :
                   NULL;
}

void uct_ze_ipc_grant_for_each(void (*function)(uct_ze_ipc_grant_t *))
{
    for (uint32_t entry = UCT_ZE_IPC_ENTRY_FIRST_GRANT;
         entry < uct_ze_ipc_grants.next_entry; ++entry) {
        if (uct_ze_ipc_grants.by_entry[entry]->key.ticket.serial != 0) {
            function(uct_ze_ipc_grants.by_entry[entry]);
        }
    }
}

uct_ze_ipc_exporter_t *uct_ze_ipc_grant_start(void)
{
    uint64_t id;

    if (uct_ze_ipc_grants.exporter.id != 0) {
        return &uct_ze_ipc_grants.exporter;
    }

    if ((getentropy(&id, sizeof(id)) != 0) ||
        (getentropy(&uct_ze_ipc_grants.password, sizeof(uint64_t)) != 0) ||
        (uct_ze_ipc_table_create(&uct_ze_ipc_grant_table, id | 1) != 0)) {
        ucs_diag("ze_ipc: cannot make the table of grants: %m");
        return NULL;
    }

    uct_ze_ipc_grants.exporter = (uct_ze_ipc_exporter_t){
            .id            = id | 1,
            .pid           = getpid(),
            .pid_namespace = uct_ze_ipc_namespace("pid"),
            .net_namespace = uct_ze_ipc_namespace("net"),
            .table_fd      = uct_ze_ipc_grant_table.fd};
    return &uct_ze_ipc_grants.exporter;
}

static uct_ze_ipc_grant_t *uct_ze_ipc_grant_allocate(void)
{
    uint32_t entry = uct_ze_ipc_grants.next_entry;
    uct_ze_ipc_grant_t *grant;

    if (!ucs_list_is_empty(&uct_ze_ipc_grants.spares)) {
        return ucs_list_extract_head(&uct_ze_ipc_grants.spares,
                                     uct_ze_ipc_grant_t, link);
    }

    if ((uct_ze_ipc_grants.by_entry == NULL) || ucs_is_pow2(entry)) {
        void *grown = reallocarray((void *)uct_ze_ipc_grants.by_entry,
                                   2UL * entry, sizeof(void *));

        if (grown == NULL) {
            return NULL;
        }
        uct_ze_ipc_grants.by_entry = (uct_ze_ipc_grant_t **)grown;
    }

    grant = ucs_calloc(1, sizeof(*grant), "ze_ipc_grant");
    if (grant != NULL) {
        grant->key.ticket.entry           = entry;
        uct_ze_ipc_grants.by_entry[entry] = grant;
        ++uct_ze_ipc_grants.next_entry;
    }
    return grant;
}

uct_ze_error_t uct_ze_ipc_grant_create(uct_ze_ipc_grant_t **grant_p)
{
    uct_ze_ipc_ticket_t ticket;
    uct_ze_ipc_grant_t *grant;

    if ((uct_ze_ipc_grants.exporter.id == 0) ||
        (getentropy(ticket.secret, sizeof(ticket.secret)) != 0)) {
        return UCT_ZE_ERR_NO_FDS;
    }
    if ((uct_ze_ipc_grants.next_entry == UCT_ZE_IPC_TABLE_ENTRIES) &&
        ucs_list_is_empty(&uct_ze_ipc_grants.spares)) {
        return UCT_ZE_ERR_TOO_MANY_KEYS;
    }

    grant = uct_ze_ipc_grant_allocate();
    if (grant == NULL) {
        return UCT_ZE_ERR_NO_MEMORY;
    }

    ticket.entry    = grant->key.ticket.entry;
    ticket.serial   = ++uct_ze_ipc_grants.last_serial;
    ticket.password = uct_ze_ipc_grants.password;
    *grant          = (uct_ze_ipc_grant_t){
            .key = {.version   = UCT_ZE_IPC_VERSION,
                    .can_relay = uct_ze_ipc_config_relays(),
                    .exporter  = uct_ze_ipc_grants.exporter,
                    .ticket    = ticket}};
    uct_ze_ipc_grant_table.entries[ticket.entry] = ticket.serial;
    *grant_p                                     = grant;
    return UCT_ZE_OK;
}

uint64_t uct_ze_ipc_grant_password(void)
{
    return uct_ze_ipc_grants.password;
}

void uct_ze_ipc_grant_withdraw(uct_ze_ipc_grant_t *grant)
{
    _Atomic uint64_t *entries = uct_ze_ipc_grant_table.entries;

    ucs_assert(grant->key.ticket.serial != 0);
    entries[grant->key.ticket.entry] = 0;
    ++entries[UCT_ZE_IPC_ENTRY_WITHDRAWALS];
    grant->key.ticket.serial = 0;
    ucs_list_add_head((grant->uses > 0) ? &uct_ze_ipc_grants.draining :
                                          &uct_ze_ipc_grants.spares,
                      &grant->link);
}

void uct_ze_ipc_grant_end_use(uct_ze_ipc_grant_t *grant)
{
    ucs_assert(grant->uses > 0);
    if ((--grant->uses == 0) && (grant->key.ticket.serial == 0)) {
        ucs_list_del(&grant->link);
        ucs_list_add_head(&uct_ze_ipc_grants.spares, &grant->link);
        pthread_cond_broadcast(&uct_ze_ipc_grants.has_drained);
    }
}

static int uct_ze_ipc_grant_is_draining(uct_ze_ipc_grant_match_t matches,
                                        uint64_t value)
{
    const uct_ze_ipc_grant_t *grant;

    ucs_list_for_each (grant, &uct_ze_ipc_grants.draining, link) {
        if (matches(&grant->key, value)) {
            return 1;
        }
    }
    return 0;
}

void uct_ze_ipc_grant_drain(uct_ze_ipc_grant_match_t matches, uint64_t value)
{
    while (uct_ze_ipc_grant_is_draining(matches, value)) {
        pthread_cond_wait(&uct_ze_ipc_grants.has_drained,
                          &uct_ze_ipc_grant_lock);
    }
}

static void uct_ze_ipc_grant_forget_uses(uct_ze_ipc_grant_t *grant)
{
    grant->uses = 0;
}

void uct_ze_ipc_grant_disown(void)
{
    uct_ze_ipc_grant_for_each(uct_ze_ipc_grant_forget_uses);
    ucs_list_head_init(&uct_ze_ipc_grants.draining);
    if (uct_ze_ipc_grants.exporter.id != 0) {
        uct_ze_ipc_table_end(&uct_ze_ipc_grant_table);
        uct_ze_ipc_grants.exporter.id = 0;
    }
}

void uct_ze_ipc_grant_stop(void)
{
    while (uct_ze_ipc_grants.next_entry > UCT_ZE_IPC_ENTRY_FIRST_GRANT) {
        ucs_free(uct_ze_ipc_grants.by_entry[--uct_ze_ipc_grants.next_entry]);
    }
    free((void *)uct_ze_ipc_grants.by_entry);
    uct_ze_ipc_grants.by_entry = NULL;
    ucs_list_head_init(&uct_ze_ipc_grants.spares);

    if (uct_ze_ipc_grants.exporter.id != 0) {
        uct_ze_ipc_grant_table.entries[UCT_ZE_IPC_ENTRY_ID] = 0;
    }
    uct_ze_ipc_grant_disown();
}
