/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "table.h"

#include <stdbool.h>
#include <stdlib.h>

static bool xe_table_grow(xe_table_t *table)
{
    uint32_t capacity = (2 * table->capacity) + 16;
    void **items;

    items = (void **)reallocarray((void *)table->items, capacity,
                                  sizeof(*items));
    if (items == NULL) {
        return false;
    }

    table->items = items;
    while (table->capacity < capacity) {
        items[table->capacity++] = NULL;
    }
    return true;
}

uint32_t xe_table_add(xe_table_t *table, void *item)
{
    while (xe_table_get(table, table->taken + 1) != NULL) {
        table->taken++;
    }

    if ((table->taken == table->capacity) && !xe_table_grow(table)) {
        return 0;
    }

    table->items[table->taken] = item;
    return ++table->taken;
}

void *xe_table_get(const xe_table_t *table, uint64_t id)
{
    return ((id == 0) || (id > table->capacity)) ? NULL : table->items[id - 1];
}

void *xe_table_remove(xe_table_t *table, uint32_t id)
{
    void *item = xe_table_get(table, id);

    if (item == NULL) {
        return NULL;
    }

    table->items[id - 1] = NULL;
    if (table->taken >= id) {
        table->taken = id - 1;
    }
    return item;
}

void xe_table_reset(xe_table_t *table)
{
    free((void *)table->items);
    *table = (xe_table_t){0};
}
