/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The life of a registration: its keys, and its end. Any thread may call these
 * functions.
 *
 * A registration proves nothing about what its range holds now. It may span
 * several allocations, or virtual memory that is mapped anew, and UCP's cache
 * keeps it by address. So each packing asks the driver.
 */

#ifndef UCT_ZE_IPC_MEMH_H
#define UCT_ZE_IPC_MEMH_H

#include "ze_ipc_grant.h"

uct_ze_ipc_memh_t *uct_ze_ipc_memh_create(uintptr_t address, size_t length,
                                          int is_host, int is_cached);

/* Whether any domain's handle is one of ours that UCP has cached */
int uct_ze_ipc_memh_is_cached(const void *handle);

/*
 * Afterwards its keys fail, and no peer writes its memory, unless a put has not
 * ended within PEER_TIMEOUT or 10 s. That gives UCS_ERR_TIMED_OUT.
 */
ucs_status_t uct_ze_ipc_memh_destroy(uct_ze_ipc_memh_t *memh);

/* Tells the user of an error, after which the peer must stage. */
uct_ze_error_t uct_ze_ipc_memh_pack(uct_ze_ipc_memh_t *memh, uintptr_t address,
                                    size_t length, uct_ze_ipc_key_t *key);

/* The key of the device allocation that the driver has at an address now */
uct_ze_error_t uct_ze_ipc_memh_piece(uct_ze_ipc_memh_t *memh, uint64_t address,
                                     uct_ze_ipc_key_t *key);

#endif
