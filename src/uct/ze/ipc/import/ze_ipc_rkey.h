/*
 * Unpacked keys. One holds its mapping, so that a put or get needs no lock and
 * no lookup unless it is a key of pieces, and copies in flight hold the key.
 * Any thread may call these functions.
 */

#ifndef UCT_ZE_IPC_RKEY_H
#define UCT_ZE_IPC_RKEY_H

#include "ze_ipc_cache.h"

#include <uct/ze/engine/ze_engine.h>
#include <uct/ze/ipc/wire/ze_ipc_keyset.h>

/* Guards the pool of keys. Take it after any other lock. */
extern pthread_mutex_t uct_ze_ipc_rkeys_lock;

typedef enum {
    UCT_ZE_IPC_RKEY_MAPPED,
    UCT_ZE_IPC_RKEY_OWN,     /* of this process, so its addresses are ours */
    UCT_ZE_IPC_RKEY_RELAYED, /* by its owner; for host memory, it has no table
                              */

    /*
     * Stands for mapped keys that it gets as they are needed: those of a range,
     * the one that could not be mapped as it was unpacked, or those that took
     * the place of its own piece.
     */
    UCT_ZE_IPC_RKEY_PIECES
} uct_ze_ipc_rkey_kind_t;

typedef struct {
    uct_ze_hold_t hold; /* pieces have their own */
    _Atomic uct_ze_ipc_rkey_kind_t kind;
    const uct_ze_ipc_table_t *table;
    uct_ze_ipc_mapping_t *mapping;
    uct_ze_ipc_user_t user;        /* of the mapping */
    const uct_ze_device_t *device; /* that can have an import of it */
    uct_ze_ipc_key_t key;
    ucs_sys_device_t sys_dev; /* the local GPU, if UCX named it */
    pthread_mutex_t lock;     /* guards the members below */
    int num_puts;             /* runs that a GPU has, if the key shows them */
    int puts_fd;              /* while there are any; may be -1 */
    uct_ze_ipc_keyset_t pieces;
} uct_ze_ipc_rkey_t;

/*
 * Returns the mapped key at this address, with a hold for the caller to
 * release.
 */
uct_ze_error_t uct_ze_ipc_rkey_piece(uct_ze_ipc_rkey_t *rkey, uint64_t address,
                                     int for_operation,
                                     uct_ze_ipc_rkey_t **piece_p);

/*
 * For a key that no longer holds. If its piece of virtual memory was unmapped
 * and the registration lasts, makes it a key of pieces and returns true.
 */
int uct_ze_ipc_rkey_outlive_piece(uct_ze_ipc_rkey_t *rkey);

/* Whether a key that is mapped, or of this process, still holds */
static inline uct_ze_error_t uct_ze_ipc_rkey_test(const uct_ze_ipc_rkey_t *rkey)
{
    return uct_ze_ipc_table_test(rkey->table, rkey->key.ticket.entry,
                                 rkey->key.ticket.serial);
}

/* The GPU for keys that UCX unpacks without naming one; NULL to guess. */
void uct_ze_ipc_rkey_set_device(const uct_ze_device_t *device);

/*
 * `sys_dev` is the local GPU, if UCX names it. `own` is this process's table.
 */
ucs_status_t
uct_ze_ipc_rkey_unpack(const uct_ze_ipc_key_t *key, ucs_sys_device_t sys_dev,
                       const uct_ze_ipc_table_t *own, uct_rkey_t *rkey_p);
ucs_status_t uct_ze_ipc_rkey_ptr(uct_component_h component, uct_rkey_t tl_rkey,
                                 void *handle, uint64_t address,
                                 void **pointer_p);
ucs_status_t uct_ze_ipc_rkey_release(uct_component_h component, uct_rkey_t rkey,
                                     void *handle);
ucs_status_t uct_ze_ipc_rkey_compare(uct_component_h component,
                                     uct_rkey_t first, uct_rkey_t second,
                                     const uct_rkey_compare_params_t *params,
                                     int *order);

#endif
