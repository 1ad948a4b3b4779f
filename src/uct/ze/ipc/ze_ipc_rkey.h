/*
 * Unpacked keys. One holds its mapping, so that a put or get needs no lock and
 * no lookup, and copies in flight hold the key. Any thread may call these
 * functions.
 */

#ifndef UCT_ZE_IPC_RKEY_H
#define UCT_ZE_IPC_RKEY_H

#include "ze_ipc_cache.h"

#include <uct/ze/engine/ze_engine.h>

typedef struct {
    uct_ze_hold_t hold;
    uct_ze_ipc_mapping_t
            *mapping; /* NULL if withdrawn before it was unpacked */
    const uct_ze_device_t *device; /* copies when the local buffer has no GPU */
    uct_ze_ipc_key_t key;
} uct_ze_ipc_rkey_t;

/* The GPU for keys that UCX unpacks without naming one; NULL to guess. */
void uct_ze_ipc_rkey_set_device(const uct_ze_device_t *device);

ucs_status_t uct_ze_ipc_rkey_unpack(uct_component_h component,
                                    const void *packed,
                                    const uct_rkey_unpack_params_t *params,
                                    uct_rkey_t *rkey_p, void **handle_p);
ucs_status_t uct_ze_ipc_rkey_release(uct_component_h component, uct_rkey_t rkey,
                                     void *handle);
ucs_status_t uct_ze_ipc_rkey_compare(uct_component_h component,
                                     uct_rkey_t first, uct_rkey_t second,
                                     const uct_rkey_compare_params_t *params,
                                     int *order);

#endif
