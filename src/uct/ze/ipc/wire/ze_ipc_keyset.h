/*
 * Keys that do not overlap, in the order of their addresses. The set only
 * points to them, starts zeroed, and has no lock of its own.
 */

#ifndef UCT_ZE_IPC_KEYSET_H
#define UCT_ZE_IPC_KEYSET_H

#include "ze_ipc_key.h"

#include <ucs/type/status.h>

typedef struct {
    uct_ze_ipc_key_t **keys;
    size_t count;
    size_t capacity;
} uct_ze_ipc_keyset_t;

/* The first key that overlaps the range, or NULL */
uct_ze_ipc_key_t *uct_ze_ipc_keyset_find(const uct_ze_ipc_keyset_t *set,
                                         uint64_t address, uint64_t length);

ucs_status_t uct_ze_ipc_keyset_add(uct_ze_ipc_keyset_t *set,
                                   uct_ze_ipc_key_t *key);
void uct_ze_ipc_keyset_remove(uct_ze_ipc_keyset_t *set,
                              const uct_ze_ipc_key_t *key);
void uct_ze_ipc_keyset_cleanup(uct_ze_ipc_keyset_t *set);

#endif
