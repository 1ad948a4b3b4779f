/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Unpacked keys. One holds its mapping, so that a put or get needs no lock and
 * no lookup, and copies in flight hold the key. Any thread may call these
 * functions.
 *
 * While its reference is not valid, a key only contains pieces, each an
 * unpacked key of its own. So it is for a range, for virtual memory that was
 * mapped anew, and for a key whose exporter gave no answer as it was unpacked.
 */

#ifndef UCT_ZE_IPC_RKEY_H
#define UCT_ZE_IPC_RKEY_H

#include "ze_ipc_cache.h"

#include <uct/ze/engine/ze_engine.h>
#include <uct/ze/ipc/wire/ze_ipc_keyset.h>

typedef enum {
    UCT_ZE_IPC_RKEY_RELAYED, /* by its owner */
    UCT_ZE_IPC_RKEY_MAPPED,  /* on each GPU that can, and relayed for others */
    UCT_ZE_IPC_RKEY_OWN      /* of this process, so its addresses are ours */
} uct_ze_ipc_rkey_kind_t;

typedef struct {
    uct_ze_key_ref_t ref;
    uct_ze_ipc_rkey_kind_t kind;
    const uct_ze_ipc_table_t *table; /* NULL for a peer's range */
    uct_ze_ipc_mapping_t *mapping;   /* NULL but for a peer's allocation */
    uct_ze_ipc_user_t user;          /* of the mapping */
    const uct_ze_device_t *device;   /* that copies for local host buffers */
    uct_ze_ipc_key_t key;
    ucs_sys_device_t sys_dev; /* the local GPU, if UCX named it */
    pthread_mutex_t lock;     /* guards the pieces */
    uct_ze_ipc_keyset_t pieces;
} uct_ze_ipc_rkey_t;

/*
 * For a key whose reference is not valid. Gives the piece at this address, with
 * a reference for the caller to release.
 */
uct_ze_error_t uct_ze_ipc_rkey_piece(uct_ze_ipc_rkey_t *rkey, uint64_t address,
                                     uct_ze_ipc_rkey_t **piece_p);

/* Gives a GPU an import of a mapped key, as uct_ze_ipc_imports_open() does. */
uct_ze_error_t uct_ze_ipc_rkey_import(uct_ze_ipc_rkey_t *rkey,
                                      const uct_ze_device_t *device);

/* Whether both sides allow a relay */
static inline int uct_ze_ipc_rkey_may_relay(const uct_ze_ipc_rkey_t *rkey)
{
    return rkey->key.exporter.can_relay && uct_ze_ipc_config_relays() &&
           !uct_ze_is_inherited;
}

/* `sys_dev` is the local GPU, if UCX names it. `own` is our own table. */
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
