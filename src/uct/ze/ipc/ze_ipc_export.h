/*
 * Turns registered memory into keys, and takes access back when memory is
 * deregistered or freed. Any thread may call these functions.
 *
 * UCP caches registrations by address, and misses a free that bypasses the
 * hooks. So a registration proves nothing about what its range holds now: each
 * packing asks the driver, and one registration may come to cover several
 * allocations.
 */

#ifndef UCT_ZE_IPC_EXPORT_H
#define UCT_ZE_IPC_EXPORT_H

#include "ze_ipc_key.h"

#include <ucs/datastruct/list.h>

typedef struct {
    uintptr_t address;
    size_t length;
    ucs_list_link_t grants;
} uct_ze_ipc_memh_t;

/* Where export fails, the key makes the peer fall back to staging. */
void uct_ze_ipc_export_pack(uct_ze_ipc_memh_t *memh, uintptr_t address,
                            size_t length, uct_ze_ipc_key_t *key);

void uct_ze_ipc_export_withdraw(uct_ze_ipc_memh_t *memh);

/* Called as the first memory domain opens and the last one closes */
void uct_ze_ipc_export_start(void);
void uct_ze_ipc_export_stop(void);

#endif
