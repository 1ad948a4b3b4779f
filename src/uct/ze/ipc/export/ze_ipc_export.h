/*
 * The backing objects that this process has granted access to. The caller of
 * each function holds uct_ze_ipc_grant_lock.
 */

#ifndef UCT_ZE_IPC_EXPORT_H
#define UCT_ZE_IPC_EXPORT_H

#include "ze_ipc_grant.h"

#include <uct/ze/base/ze_handle.h>

/*
 * Puts the allocation and its object into the grant's key, and exports the
 * object if it is new. Fails as uct_ze_handle_export() does.
 */
uct_ze_error_t uct_ze_ipc_export_attach(uct_ze_ipc_grant_t *grant,
                                        const uct_ze_memory_t *memory);

/* Withdraws the grant, and releases its object with the last one. */
void uct_ze_ipc_export_withdraw(uct_ze_ipc_grant_t *grant);

int uct_ze_ipc_key_describes(const uct_ze_ipc_key_t *key,
                             const uct_ze_memory_t *memory);

int uct_ze_ipc_is_exported(const uct_ze_memory_t *memory);

/* Returns a grant of an allocation that starts there, or did, or else NULL. */
uct_ze_ipc_grant_t *uct_ze_ipc_export_find_grant(uint64_t base);

/*
 * Returns a grant whose object was freed, or NULL once it has seen `*budget`
 * live objects. Each search goes on where the last one stopped.
 */
uct_ze_ipc_grant_t *uct_ze_ipc_export_find_freed(size_t *budget);

size_t uct_ze_ipc_export_count(void);

/* Once all grants are withdrawn */
void uct_ze_ipc_export_cleanup(void);

#endif
