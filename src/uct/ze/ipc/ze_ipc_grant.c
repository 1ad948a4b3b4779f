#include "ze_ipc_grant.h"
#include "ze_ipc_server.h"

#include <abi/abi.h>

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* Linux 5.1 has it, but not every C library's headers. */
#ifndef F_SEAL_FUTURE_WRITE
#define F_SEAL_FUTURE_WRITE 0x10
#endif

static void uct_ze_ipc_grant_redeem(const uct_ze_ipc_ticket_t *ticket,
                                    int client);

pthread_mutex_t uct_ze_ipc_grant_lock = PTHREAD_MUTEX_INITIALIZER;

static struct {
    _Atomic uint64_t id; /* 0 while stopped */
    uct_ze_ipc_exporter_t exporter;
    uct_ze_ipc_server_t server;
    _Atomic uint64_t *table;
    uint64_t last_serial;
    uct_ze_ipc_grant_t **by_word; /* a grant keeps its word when it is reused */
    uint32_t last_word;
    ucs_list_link_t spares;
} uct_ze_ipc_grants = {.server = {-1, uct_ze_ipc_grant_redeem},
                       .spares =
                               UCS_LIST_INITIALIZER(&uct_ze_ipc_grants.spares,
                                                    &uct_ze_ipc_grants.spares)};

static const uct_ze_ipc_grant_t *
uct_ze_ipc_grant_find(const uct_ze_ipc_ticket_t *ticket)
{
    const uct_ze_ipc_grant_t *grant;
    uint8_t difference = 0;

    if ((ticket->word == 0) || (ticket->word > uct_ze_ipc_grants.last_word) ||
        (ticket->serial == 0) ||
        (ticket->serial != uct_ze_ipc_grants.table[ticket->word])) {
        return NULL;
    }

    /* In constant time, so that a guess learns nothing. */
    grant = uct_ze_ipc_grants.by_word[ticket->word];
    for (size_t i = 0; i < sizeof(ticket->secret); ++i) {
        difference |= ticket->secret[i] ^ grant->key.ticket.secret[i];
    }
    return (difference == 0) ? grant : NULL;
}

static void uct_ze_ipc_grant_redeem(const uct_ze_ipc_ticket_t *ticket,
                                    int client)
{
    const uct_ze_ipc_grant_t *grant;

    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    grant = uct_ze_ipc_grant_find(ticket);
    if (grant == NULL) {
        uct_ze_ipc_server_answer(client, UCT_ZE_IPC_WITHDRAWN, -1, -1);
    } else {
        uct_ze_ipc_server_answer(client, UCT_ZE_IPC_GRANTED,
                                 grant->key.exporter.table_fd,
                                 grant->key.object.fd);
    }
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
}

/* Returns its descriptor, or -1. Only the words in use take up memory. */
static int uct_ze_ipc_grant_create_table(void)
{
    int fd = memfd_create("ucx-ze-grants", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    void *table = MAP_FAILED;

    if (fd < 0) {
        return -1;
    }
    if ((ftruncate(fd, UCT_ZE_IPC_TABLE_SIZE) == 0) &&
        (fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0)) {
        table = mmap(NULL, UCT_ZE_IPC_TABLE_SIZE, PROT_READ | PROT_WRITE,
                     MAP_SHARED, fd, 0);
    }
    if (table == MAP_FAILED) {
        close(fd);
        return -1;
    }

    /* Where the kernel is too old for this, peers are trusted not to write. */
    fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE);
    uct_ze_ipc_grants.table = table;
    return fd;
}

static int uct_ze_ipc_grant_start(void)
{
    uint64_t id;
    int fd;

    if (getentropy(&id, sizeof(id)) != 0) {
        return -1;
    }

    fd = uct_ze_ipc_grant_create_table();
    if (fd < 0) {
        return -1;
    }

    id |= 1;
    uct_ze_ipc_grants.id       = id;
    uct_ze_ipc_grants.table[0] = id;
    uct_ze_ipc_grants.exporter = (uct_ze_ipc_exporter_t){
            .id            = id,
            .pid           = getpid(),
            .pid_namespace = ucs_sys_get_ns(UCS_SYS_NS_TYPE_PID),
            .net_namespace = ucs_sys_get_ns(UCS_SYS_NS_TYPE_NET),
            .table_fd      = fd};
    return 0;
}

static uct_ze_ipc_grant_t *uct_ze_ipc_grant_allocate(void)
{
    uint32_t word = uct_ze_ipc_grants.last_word + 1;
    uct_ze_ipc_grant_t *grant;

    if (!ucs_list_is_empty(&uct_ze_ipc_grants.spares)) {
        return ucs_list_extract_head(&uct_ze_ipc_grants.spares,
                                     uct_ze_ipc_grant_t, memh_link);
    }

    if (word == UCT_ZE_IPC_TABLE_WORDS) {
        errno = ENOSPC;
        return NULL;
    }
    if (ucs_is_pow2(word)) {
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
        uct_ze_ipc_grants.last_word     = word;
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

    /* Without the socket, peers may still get through by pidfd_getfd. */
    if (uct_ze_ipc_grants.server.sock < 0) {
        uct_ze_ipc_server_start(&uct_ze_ipc_grants.server,
                                uct_ze_ipc_grants.id);
    }

    grant = uct_ze_ipc_grant_allocate();
    if (grant == NULL) {
        return NULL;
    }

    ticket.word                          = grant->key.ticket.word;
    ticket.serial                        = ++uct_ze_ipc_grants.last_serial;
    grant->key.version                   = UCT_ZE_IPC_VERSION;
    grant->key.exporter                  = uct_ze_ipc_grants.exporter;
    grant->key.ticket                    = ticket;
    uct_ze_ipc_grants.table[ticket.word] = ticket.serial;
    return grant;
}

void uct_ze_ipc_grant_withdraw(uct_ze_ipc_grant_t *grant)
{
    uct_ze_ipc_grants.table[grant->key.ticket.word] = 0;
    ucs_list_add_head(&uct_ze_ipc_grants.spares, &grant->memh_link);
}

int uct_ze_ipc_grant_is_own(const uct_ze_ipc_key_t *key)
{
    return key->exporter.id == uct_ze_ipc_grants.id;
}

void uct_ze_ipc_grant_stop(void)
{
    uct_ze_ipc_server_stop(&uct_ze_ipc_grants.server);

    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    for (; uct_ze_ipc_grants.last_word > 0; --uct_ze_ipc_grants.last_word) {
        ucs_free(uct_ze_ipc_grants.by_word[uct_ze_ipc_grants.last_word]);
    }
    free((void *)uct_ze_ipc_grants.by_word);
    uct_ze_ipc_grants.by_word = NULL;
    ucs_list_head_init(&uct_ze_ipc_grants.spares);

    if (uct_ze_ipc_grants.id != 0) {
        munmap((void *)uct_ze_ipc_grants.table, UCT_ZE_IPC_TABLE_SIZE);
        close(uct_ze_ipc_grants.exporter.table_fd);
        uct_ze_ipc_grants.id = 0;
    }
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
}
