/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * ze_ipc: puts and gets that reach the memory of a process on this machine,
 * where either side is a GPU's. Any thread may call the memory domain and the
 * component.
 */

#ifndef UCT_ZE_IPC_H
#define UCT_ZE_IPC_H

#include <abi/abi.h>

extern uct_component_t uct_ze_ipc_component;
extern uct_tl_t uct_ze_ipc_tl;

#endif
