/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Gives out the ids by which the driver names things. As in the kernel, the
 * lowest free id is next, and 0 is never one. The caller does the locking.
 */

#ifndef XE_TABLE_H
#define XE_TABLE_H

#include <stdint.h>

/* All zeros is an empty table. */
typedef struct {
    void **items; /* at id - 1 */
    uint32_t capacity;
    uint32_t taken; /* ids up to this one are known to be in use */
} xe_table_t;

/* Returns the item's id, or 0 when out of memory. */
uint32_t xe_table_add(xe_table_t *table, void *item);

/* Both return NULL for an id that is not in use. */
void *xe_table_get(const xe_table_t *table, uint64_t id);
void *xe_table_remove(xe_table_t *table, uint32_t id);

/* Frees the table's own memory, not the items. */
void xe_table_reset(xe_table_t *table);

#endif
