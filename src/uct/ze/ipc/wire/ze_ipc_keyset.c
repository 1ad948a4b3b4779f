#include "ze_ipc_keyset.h"

#include <stdlib.h>

/* The place of the first key that does not end before the address */
static size_t uct_ze_ipc_keyset_seek(const uct_ze_ipc_keyset_t *set,
                                     uint64_t address)
{
    size_t low = 0, high = set->count;

    while (low < high) {
        size_t middle               = (low + high) / 2;
        const uct_ze_ipc_key_t *key = set->keys[middle];

        if (key->base + (key->size - 1) < address) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

uct_ze_ipc_key_t *uct_ze_ipc_keyset_find(const uct_ze_ipc_keyset_t *set,
                                         uint64_t address, uint64_t length)
{
    size_t at = uct_ze_ipc_keyset_seek(set, address);

    if ((at == set->count) || (length == 0) ||
        ((set->keys[at]->base > address) &&
         (set->keys[at]->base - address >= length))) {
        return NULL;
    }
    return set->keys[at];
}

ucs_status_t uct_ze_ipc_keyset_add(uct_ze_ipc_keyset_t *set,
                                   uct_ze_ipc_key_t *key)
{
    size_t at = uct_ze_ipc_keyset_seek(set, key->base);

    if (set->count == set->capacity) {
        size_t capacity = (2 * set->capacity) + 1;
        void *grown = reallocarray((void *)set->keys, capacity, sizeof(void *));

        if (grown == NULL) {
            return UCS_ERR_NO_MEMORY;
        }
        set->keys     = (uct_ze_ipc_key_t **)grown;
        set->capacity = capacity;
    }

    memmove((void *)&set->keys[at + 1], (void *)&set->keys[at],
            (set->count++ - at) * sizeof(void *));
    set->keys[at] = key;
    return UCS_OK;
}

void uct_ze_ipc_keyset_remove(uct_ze_ipc_keyset_t *set,
                              const uct_ze_ipc_key_t *key)
{
    size_t at = uct_ze_ipc_keyset_seek(set, key->base);

    memmove((void *)&set->keys[at], (void *)&set->keys[at + 1],
            (--set->count - at) * sizeof(void *));
}

void uct_ze_ipc_keyset_cleanup(uct_ze_ipc_keyset_t *set)
{
    free((void *)set->keys);
}
