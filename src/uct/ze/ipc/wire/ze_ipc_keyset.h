/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Keys that do not overlap, in the order of their addresses. The set only
 * points to them, starts zeroed, and has no lock of its own.
 */

#ifndef UCT_ZE_IPC_KEYSET_H
#define UCT_ZE_IPC_KEYSET_H

#include "ze_ipc_key.h"

#include <search.h>

typedef void *uct_ze_ipc_keyset_t;

/* Keys that overlap are equal. */
static inline int uct_ze_ipc_keyset_compare(const void *first,
                                            const void *second)
{
    const uct_ze_ipc_key_t *a = first, *b = second;

    return (a->base > b->base + (b->size - 1)) -
           (b->base > a->base + (a->size - 1));
}

/* The first key that overlaps the range, or NULL */
static inline uct_ze_ipc_key_t *
uct_ze_ipc_keyset_find(const uct_ze_ipc_keyset_t *set, uint64_t address,
                       uint64_t length)
{
    uct_ze_ipc_key_t range, *first = NULL;
    void *node;

    range.base = address;
    range.size = length;
    while ((range.size > 0) &&
           ((node = tfind(&range, set, uct_ze_ipc_keyset_compare)) != NULL)) {
        first      = *(uct_ze_ipc_key_t **)node;
        range.size = first->base - ucs_min(first->base, address);
    }
    return first;
}

/* Returns whether it could. */
static inline int uct_ze_ipc_keyset_add(uct_ze_ipc_keyset_t *set,
                                        uct_ze_ipc_key_t *key)
{
    return tsearch(key, set, uct_ze_ipc_keyset_compare) != NULL;
}

static inline void uct_ze_ipc_keyset_remove(uct_ze_ipc_keyset_t *set,
                                            const uct_ze_ipc_key_t *key)
{
    tdelete(key, set, uct_ze_ipc_keyset_compare);
}

#endif
