/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The shared memory in which an exporter shows which of its grants still hold.
 * Importers can only read it. A grant's entry holds the grant's serial number
 * until access is withdrawn.
 *
 * Each importer has a row in a second file, where it counts for each entry the
 * puts that its GPUs have. Locks on that file show who lives, as the kernel
 * drops them when their holder dies: the exporter has byte 0, and a row the
 * next ones.
 *
 * A table that has ended reads as zeros at the same address, so any thread may
 * read its entries at any time. All else is for one thread at a time.
 */

#ifndef UCT_ZE_IPC_TABLE_H
#define UCT_ZE_IPC_TABLE_H

#include "ze_ipc_key.h"

#include <stdatomic.h>
#include <sys/types.h>

/* Only the entries in use take up memory. */
#define UCT_ZE_IPC_TABLE_SIZE (UCT_ZE_IPC_TABLE_ENTRIES * sizeof(uint64_t))

typedef struct {
    _Atomic uint64_t *_Atomic entries; /* NULL at first */
    int is_open;                       /* in the exporter, until its end */
    int fds[2];        /* the exporter's, of the entries and of the rows */
    int lock_fd;       /* of the rows, and our own; -1 if there is none */
    atomic_uint *puts; /* the importer's row */
} uct_ze_ipc_table_t;

/* A file in memory that cannot shrink, or -1 with errno set */
int uct_ze_ipc_sealed_file(const char *name, size_t size, int more_seals);

/* Returns -1 for a file that could shrink, whose mapping could give SIGBUS. */
off_t uct_ze_ipc_sealed_size(int fd);

/* For the exporter. Returns 0 or -1, and keeps an ended table's address. */
int uct_ze_ipc_table_create(uct_ze_ipc_table_t *table, uint64_t id);

/* For the exporter. Leaves the shared memory as it is, for whoever has it. */
void uct_ze_ipc_table_end(uct_ze_ipc_table_t *table);

/* For the exporter, on any thread. It has withdrawn the entry's grant. */
int uct_ze_ipc_table_has_puts(const uct_ze_ipc_table_t *table, uint32_t entry);

/* Trusts nothing of the two descriptors, which stay the caller's. */
uct_ze_error_t uct_ze_ipc_table_attach(uct_ze_ipc_table_t *table,
                                       const int *fds, uint64_t exporter);
void uct_ze_ipc_table_detach(uct_ze_ipc_table_t *table);

/* Ends an attached table, and returns true, if its exporter was killed. */
int uct_ze_ipc_table_end_if_orphaned(uct_ze_ipc_table_t *table);

/* Whether the key's grant holds */
static inline uct_ze_error_t
uct_ze_ipc_table_test(const uct_ze_ipc_table_t *table,
                      const uct_ze_ipc_key_t *key)
{
    const _Atomic uint64_t *entries = table->entries;

    if (entries[key->ticket.entry] == key->ticket.serial) {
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
