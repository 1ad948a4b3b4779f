/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What ze_ipc keeps for the whole process while any memory domain is open: its
 * settings, the watch over imports and channels, and its conduct at fork
 * and exit. Any thread may call these functions.
 */

#ifndef UCT_ZE_IPC_PROCESS_H
#define UCT_ZE_IPC_PROCESS_H

#include <uct/ze/base/ze_base.h>
#include <uct/ze/ipc/wire/ze_ipc_config.h>

/*
 * The first caller's settings hold. A bad one is named, and gives an error, but
 * each call needs its close all the same. `config` is NULL if it did not parse.
 */
ucs_status_t uct_ze_ipc_process_open(const uct_ze_ipc_config_t *config,
                                     const uct_ze_device_t *device);
void uct_ze_ipc_process_close(void);

/*
 * A process that sees no GPU has no timer until it meets a peer that has one.
 */
void uct_ze_ipc_process_need_watch(void);

#endif
