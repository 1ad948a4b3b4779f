/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * ze_ipc: puts and gets that reach the memory of a process on this machine,
 * where either side is a GPU's. Any thread may call the memory domain and the
 * component.
 */

#ifndef UCT_ZE_IPC_H
#define UCT_ZE_IPC_H

#include <abi/abi.h>
#include <uct/ze/ipc/wire/ze_ipc_config.h>

extern uct_component_t uct_ze_ipc_component;
extern uct_tl_t uct_ze_ipc_tl;

/* For each memory domain. The first one's settings hold; bad ones are NULL. */
void uct_ze_ipc_process_open(const uct_ze_ipc_config_t *config);
void uct_ze_ipc_process_close(void);

/* Fills in the operations of an endpoint. */
void uct_ze_ipc_ep_set_ops(uct_iface_ops_t *ops,
                           uct_iface_internal_ops_t *internal_ops);

#endif
