/*
 * Turns registered memory into keys, and takes access back when memory is
 * deregistered or freed. Any thread may call these functions, and unless one
 * says otherwise, it takes uct_ze_ipc_grant_lock itself.
 *
 * UCP caches registrations by address, and misses a free that bypasses the
 * hooks. So a registration proves nothing about what its range holds now: each
 * packing asks the driver, and one registration may come to cover several
 * allocations.
 */

#ifndef UCT_ZE_IPC_MEMH_H
#define UCT_ZE_IPC_MEMH_H

#include "ze_ipc_export.h"

#include <uct/ze/ipc/wire/ze_ipc_keyset.h>

typedef struct uct_ze_ipc_memh {
    uintptr_t address;
    size_t length;
    uint64_t id;
    uct_ze_ipc_keyset_t allocations; /* the keys in their grants */
    uct_ze_ipc_grant_t *range;       /* once a key has had pieces */
    uct_ze_ipc_grant_t *host;        /* once a key was for no device memory */
    int is_host;                     /* so packing need not ask the driver */
} uct_ze_ipc_memh_t;

uct_ze_ipc_memh_t *uct_ze_ipc_memh_create(uintptr_t address, size_t length,
                                          int is_host);

/* Waits for what this process is copying there for a relay. */
void uct_ze_ipc_memh_destroy(uct_ze_ipc_memh_t *memh);

/*
 * Destroys it, and waits up to PEER_TIMEOUT or 10 s for the puts that GPUs have
 * been given through keys that show them.
 */
ucs_status_t uct_ze_ipc_memh_invalidate(uct_ze_ipc_memh_t *memh);

/* Where neither export nor relay will do, the key makes the peer stage. */
void uct_ze_ipc_memh_pack(uct_ze_ipc_memh_t *memh, uintptr_t address,
                          size_t length, int shows_puts, uct_ze_ipc_key_t *key);

/*
 * For an allocation that is about to be freed, or a piece just unmapped. It
 * waits for relays too.
 */
void uct_ze_ipc_memh_on_free(uintptr_t address);

/* Checks the next few thousand exports for those freed past the hooks. */
void uct_ze_ipc_memh_watch(void);

/* The caller of the remaining three holds the lock. */
uct_ze_error_t uct_ze_ipc_memh_piece(uct_ze_ipc_memh_t *memh, uint64_t address,
                                     uct_ze_ipc_key_t *piece);

/* For a key whose descriptors are not kept. The caller closes the new ones. */
uct_ze_error_t uct_ze_ipc_memh_export_again(const uct_ze_ipc_key_t *key,
                                            uct_ze_fds_t *fds);

void uct_ze_ipc_memh_withdraw_all(void);

#endif
