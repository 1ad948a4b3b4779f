#include "ze_ipc_grant.h"

#include <abi/abi.h>

#include <errno.h>
#include <stdlib.h>

pthread_mutex_t uct_ze_ipc_grant_lock = PTHREAD_MUTEX_INITIALIZER;

static struct {
    _Atomic uint64_t id; /* 0 while stopped */
    uct_ze_ipc_exporter_t exporter;
    uint64_t password;
    uct_ze_ipc_table_t table;
    uint64_t last_serial;         /* goes on across tables */
    uct_ze_ipc_grant_t **by_word; /* a grant keeps its word when it is reused */
    uint32_t next_word;
    ucs_list_link_t spares;
} uct_ze_ipc_grants = {.next_word = UCT_ZE_IPC_WORD_FIRST_GRANT,
                       .spares =
                               UCS_LIST_INITIALIZER(&uct_ze_ipc_grants.spares,
                                                    &uct_ze_ipc_grants.spares)};

uct_ze_ipc_grant_t *uct_ze_ipc_grant_find(const uct_ze_ipc_ticket_t *ticket)
{
    uct_ze_ipc_grant_t *grant;
    uint64_t difference = ticket->password ^ uct_ze_ipc_grants.password;

    if ((ticket->word < UCT_ZE_IPC_WORD_FIRST_GRANT) ||
        (ticket->word >= uct_ze_ipc_grants.next_word)) {
        return NULL;
    }

    /* In constant time, so that a guess learns nothing. */
    grant = uct_ze_ipc_grants.by_word[ticket->word];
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
    for (uint32_t word = UCT_ZE_IPC_WORD_FIRST_GRANT;
         word < uct_ze_ipc_grants.next_word; ++word) {
        if (uct_ze_ipc_grants.by_word[word]->key.ticket.serial != 0) {
            function(uct_ze_ipc_grants.by_word[word]);
        }
    }
}

static int uct_ze_ipc_grant_start(void)
{
    uint64_t id;

    if ((getentropy(&id, sizeof(id)) != 0) ||
        (getentropy(&uct_ze_ipc_grants.password, sizeof(uint64_t)) != 0) ||
        (uct_ze_ipc_table_create(&uct_ze_ipc_grants.table, id | 1) != 0)) {
        return -1;
    }

    uct_ze_ipc_grants.exporter = (uct_ze_ipc_exporter_t){
            .id            = id | 1,
            .pid           = getpid(),
            .pid_namespace = uct_ze_ipc_namespace("pid"),
            .net_namespace = uct_ze_ipc_namespace("net"),
            .table_fd      = uct_ze_ipc_grants.table.fd};
    uct_ze_ipc_grants.id = id | 1;
    return 0;
}

int uct_ze_ipc_grant_is_at_limit(void)
{
    return (uct_ze_ipc_grants.next_word == UCT_ZE_IPC_TABLE_WORDS) &&
           ucs_list_is_empty(&uct_ze_ipc_grants.spares);
}

static uct_ze_ipc_grant_t *uct_ze_ipc_grant_allocate(void)
{
    uint32_t word = uct_ze_ipc_grants.next_word;
    uct_ze_ipc_grant_t *grant;

    if (!ucs_list_is_empty(&uct_ze_ipc_grants.spares)) {
        return ucs_list_extract_head(&uct_ze_ipc_grants.spares,
                                     uct_ze_ipc_grant_t, link);
    }

    if (uct_ze_ipc_grant_is_at_limit()) {
        errno = ENOSPC;
        return NULL;
    }
    if ((uct_ze_ipc_grants.by_word == NULL) || ucs_is_pow2(word)) {
        void *grown = reallocarray((void *)uct_ze_ipc_grants.by_word,
                                   2UL * word, sizeof(void *));

        if (grown == NULL) {
            return NULL;
        }
        uct_ze_ipc_grants.by_word = (uct_ze_ipc_grant_t **)grown;
    }

    grant = ucs_calloc(1, sizeof(*grant), "ze_ipc_grant");
    if (grant != NULL) {
        grant->key.ticket.word          = word;
        uct_ze_ipc_grants.by_word[word] = grant;
        ++uct_ze_ipc_grants.next_word;
    }
    return grant;
}

uct_ze_ipc_grant_t *uct_ze_ipc_grant_create(void)
{
    uct_ze_ipc_ticket_t ticket;
    uct_ze_ipc_grant_t *grant;

    if (((uct_ze_ipc_grants.id == 0) && (uct_ze_ipc_grant_start() != 0)) ||
        (getentropy(ticket.secret, sizeof(ticket.secret)) != 0)) {
        return NULL;
    }

    grant = uct_ze_ipc_grant_allocate();
    if (grant == NULL) {
        return NULL;
    }

    ticket.word     = grant->key.ticket.word;
    ticket.serial   = ++uct_ze_ipc_grants.last_serial;
    ticket.password = uct_ze_ipc_grants.password;
    *grant =
            (uct_ze_ipc_grant_t){.key = {.version  = UCT_ZE_IPC_VERSION,
                                         .exporter = uct_ze_ipc_grants.exporter,
                                         .ticket   = ticket}};
    uct_ze_ipc_grants.table.words[ticket.word] = ticket.serial;
    return grant;
}

uint64_t uct_ze_ipc_grant_password(void)
{
    return uct_ze_ipc_grants.password;
}

void uct_ze_ipc_grant_withdraw(uct_ze_ipc_grant_t *grant)
{
    _Atomic uint64_t *words = uct_ze_ipc_grants.table.words;

    words[grant->key.ticket.word] = 0;
    ++words[UCT_ZE_IPC_WORD_WITHDRAWALS];
    grant->key.ticket.serial = 0;
    ucs_list_add_head(&uct_ze_ipc_grants.spares, &grant->link);
}

const _Atomic uint64_t *uct_ze_ipc_grant_own_table(const uct_ze_ipc_key_t *key)
{
    return (key->exporter.id == uct_ze_ipc_grants.id) ?
                   uct_ze_ipc_grants.table.words :
                   NULL;
}

int uct_ze_ipc_grant_has_puts(uint64_t registration)
{
    int has_puts;

    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    has_puts =
            (uct_ze_ipc_grants.id != 0) &&
            uct_ze_ipc_table_has_puts(&uct_ze_ipc_grants.table, registration);
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
    return has_puts;
}

int uct_ze_ipc_grant_show_puts(uint64_t registration)
{
    int lock_fd;

    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    lock_fd = uct_ze_ipc_table_lock(uct_ze_ipc_grants.table.fd, registration);
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
    return lock_fd;
}

void uct_ze_ipc_grant_disown(void)
{
    if (uct_ze_ipc_grants.id != 0) {
        uct_ze_ipc_table_end(&uct_ze_ipc_grants.table);
        uct_ze_ipc_grants.id = 0;
    }
}

void uct_ze_ipc_grant_stop(void)
{
    while (uct_ze_ipc_grants.next_word > UCT_ZE_IPC_WORD_FIRST_GRANT) {
        ucs_free(uct_ze_ipc_grants.by_word[--uct_ze_ipc_grants.next_word]);
    }
    free((void *)uct_ze_ipc_grants.by_word);
    uct_ze_ipc_grants.by_word = NULL;
    ucs_list_head_init(&uct_ze_ipc_grants.spares);

    if (uct_ze_ipc_grants.id != 0) {
        uct_ze_ipc_grants.table.words[UCT_ZE_IPC_WORD_ID] = 0;
    }
    uct_ze_ipc_grant_disown();
}
