/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The initiator's end of a channel: a relay whose remote halves the owner of
 * the memory runs. A worker's endpoints share one for each owner and pair of
 * GPUs, or of a GPU and the host. Its buffer goes back when it is idle, or when
 * the owner needs the room, and a new channel takes its place.
 *
 * The caller of the first two functions is inside the interface's gate. Any
 * thread may call the others.
 */

#ifndef UCT_ZE_IPC_CHANNEL_H
#define UCT_ZE_IPC_CHANNEL_H

#include <uct/ze/ipc/import/ze_ipc_rkey.h>
#include <uct/ze/tl/ze_tl.h>

/* Guards the list of all channels. Others take it only around a fork. */
extern pthread_mutex_t uct_ze_ipc_channels_lock;

/*
 * Gives the method that relays between a local buffer and the key's memory, and
 * counts the caller among its relay's users. It may leave the gate meanwhile.
 */
uct_ze_error_t
uct_ze_ipc_channel_find(uct_ze_iface_t *iface, const uct_ze_ipc_rkey_t *rkey,
                        const uct_ze_memory_t *local, uct_ze_method_t *method);

/* Each closes once no batch uses it. */
void uct_ze_ipc_channel_close_all(uct_ze_iface_t *iface);

/* Gives back the buffers that are idle, asked for, or of dead owners. */
void uct_ze_ipc_channel_watch(void);

/* For a forked child, with the lock: leaves all channels the parent's. */
void uct_ze_ipc_channel_disown(void);

#endif
