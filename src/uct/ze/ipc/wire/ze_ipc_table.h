/*
 * The shared memory in which an exporter shows which of its grants still hold.
 * Importers can only read it. A grant's entry holds the grant's serial number
 * until access is withdrawn.
 *
 * Locks on the table's file say the rest, as the kernel drops them when their
 * holder dies. The exporter locks byte 0 for life. An importer locks the byte
 * at a registration's number while its GPU has puts to that registration.
 *
 * A table that has ended reads as zeros at the same address, so any thread may
 * read its entries at any time. All else is for one thread at a time.
 */

#ifndef UCT_ZE_IPC_TABLE_H
#define UCT_ZE_IPC_TABLE_H

#include <uct/ze/base/ze_error.h>

#include <stdatomic.h>

#define UCT_ZE_IPC_TABLE_ENTRIES (1U << 20)

enum {
    UCT_ZE_IPC_ENTRY_ID,          /* the exporter's; zero once it is gone */
    UCT_ZE_IPC_ENTRY_WITHDRAWALS, /* changes after each */
    UCT_ZE_IPC_ENTRY_IS_LOCKED, /* whether the exporter holds a lock for life */
    UCT_ZE_IPC_ENTRY_FIRST_GRANT
};

typedef struct {
    _Atomic uint64_t *_Atomic entries; /* NULL at first */
    int fd;
    int lock_fd; /* the exporter's; -1 if it has none */
} uct_ze_ipc_table_t;

/*
 * For the exporter. Returns 0 or -1, and keeps the address of an ended table.
 */
int uct_ze_ipc_table_create(uct_ze_ipc_table_t *table, uint64_t id);

/* For the exporter. Leaves the shared memory as it is, for whoever has it. */
void uct_ze_ipc_table_end(uct_ze_ipc_table_t *table);

/* Whether the descriptor is that exporter's table, with this in that entry */
uct_ze_error_t uct_ze_ipc_table_check(int fd, uint64_t exporter, uint32_t entry,
                                      uint64_t serial);

/* Takes a descriptor that passed the check. Any thread may call this. */
uct_ze_error_t uct_ze_ipc_table_attach(uct_ze_ipc_table_t *table, int fd);
void uct_ze_ipc_table_detach(uct_ze_ipc_table_t *table);

/*
 * Ends an attached table, and returns true, if its exporter died with no
 * notice. It works across PID namespaces.
 */
int uct_ze_ipc_table_end_if_orphaned(uct_ze_ipc_table_t *table);

/* Any thread may call these. The first returns a descriptor, or -1. */
int uct_ze_ipc_table_show_puts(const uct_ze_ipc_table_t *table,
                               uint64_t registration);
void uct_ze_ipc_table_end_puts(int lock_fd);
int uct_ze_ipc_table_has_puts(const uct_ze_ipc_table_t *table,
                              uint64_t registration);

/*
 * Whether a grant holds. Before there is a table, nothing is known against it.
 */
static inline uct_ze_error_t
uct_ze_ipc_table_test(const uct_ze_ipc_table_t *table, uint32_t entry,
                      uint64_t serial)
{
    const _Atomic uint64_t *entries = table->entries;

    if ((entries == NULL) || (entries[entry] == serial)) {
        return UCT_ZE_OK;
    }
    return (entries[UCT_ZE_IPC_ENTRY_ID] == 0) ? UCT_ZE_ERR_GONE :
                                                 UCT_ZE_ERR_WITHDRAWN;
}

/* The id of its exporter; 0 before it is made, and after it has ended */
static inline uint64_t uct_ze_ipc_table_id(const uct_ze_ipc_table_t *table)
{
    const _Atomic uint64_t *entries = table->entries;

    return (entries != NULL) ? entries[UCT_ZE_IPC_ENTRY_ID] : 0;
}

#endif
