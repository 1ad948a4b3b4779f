/*
 * The shared memory in which an exporter shows which of its grants still hold.
 * Importers can only read it. A grant's word holds the grant's serial number
 * until access is withdrawn.
 *
 * Locks on the table's file say the rest, as the kernel drops them when their
 * holder dies. The exporter locks byte 0 for life. An importer locks the byte
 * at a registration's number while its GPU has puts to that registration.
 *
 * A table that has ended reads as zeros at the same address, so any thread may
 * read its words at any time. All else is for one thread at a time.
 */

#ifndef UCT_ZE_IPC_TABLE_H
#define UCT_ZE_IPC_TABLE_H

#include "ze_ipc_key.h"

#include <stdatomic.h>

#define UCT_ZE_IPC_TABLE_WORDS (1U << 20)

enum {
    UCT_ZE_IPC_WORD_ID,          /* the exporter's; zero once it is gone */
    UCT_ZE_IPC_WORD_WITHDRAWALS, /* changes after each */
    UCT_ZE_IPC_WORD_IS_LOCKED, /* whether the exporter holds a lock for life */
    UCT_ZE_IPC_WORD_FIRST_GRANT
};

typedef struct {
    _Atomic uint64_t *_Atomic words; /* NULL at first */
    int fd;
    int lock_fd; /* the exporter's; -1 if it has none */
} uct_ze_ipc_table_t;

/* For the exporter. Returns 0 or -1, and keeps the address of an ended table.
 */
int uct_ze_ipc_table_create(uct_ze_ipc_table_t *table, uint64_t id);

/* Leaves the shared memory as it is, for whoever else has it. */
void uct_ze_ipc_table_end(uct_ze_ipc_table_t *table);

/*
 * For importers. Returns 0 if the descriptor is the table of the key's exporter
 * and its ticket holds, EKEYREVOKED if the ticket does not, or else EPROTO.
 */
int uct_ze_ipc_table_check(int fd, const uct_ze_ipc_key_t *key);

/* Takes a descriptor that passed the check. Returns 0 or -1. */
int uct_ze_ipc_table_attach(uct_ze_ipc_table_t *table, int fd);
void uct_ze_ipc_table_detach(uct_ze_ipc_table_t *table);

/* Returns a descriptor that holds a lock on one byte, or -1. */
int uct_ze_ipc_table_lock(int fd, uint64_t offset);
void uct_ze_ipc_table_unlock(int lock_fd);

int uct_ze_ipc_table_has_puts(const uct_ze_ipc_table_t *table,
                              uint64_t registration);

/* Whether the exporter died without a word. It works across PID namespaces. */
int uct_ze_ipc_table_is_orphaned(const uct_ze_ipc_table_t *table);

#endif
