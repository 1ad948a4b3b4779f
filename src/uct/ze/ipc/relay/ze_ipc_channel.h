/*
 * The initiator's end of a channel: a relay whose far legs the owner of the
 * memory runs. An endpoint has one for each pair of GPUs, or of a GPU and the
 * host, between which it has relayed. Only the thread that holds the worker may
 * use an endpoint's channels; any thread may call the last two functions.
 */

#ifndef UCT_ZE_IPC_CHANNEL_H
#define UCT_ZE_IPC_CHANNEL_H

#include <uct/ze/engine/ze_engine.h>
#include <uct/ze/ipc/wire/ze_ipc_key.h>

#include <pthread.h>

typedef struct uct_ze_ipc_channel uct_ze_ipc_channel_t;

/* Guards the list of all channels. Others take it only around a fork. */
extern pthread_mutex_t uct_ze_ipc_channels_lock;

/*
 * Gives the method that relays between a local buffer and the key's memory. If
 * the list, which starts as NULL, has no channel for that, it opens one. The
 * hold of each such copy must be that of an unpacked key.
 */
uct_ze_error_t uct_ze_ipc_channel_find(uct_ze_ipc_channel_t **list,
                                       const uct_ze_ipc_key_t *key,
                                       const uct_ze_memory_t *local,
                                       uct_ze_method_t *method);

/* Once no batch uses them */
void uct_ze_ipc_channel_close_all(uct_ze_ipc_channel_t *list);

/* Releases the buffers of idle channels whose owners have gone. */
void uct_ze_ipc_channel_watch(void);

/* For a forked child, with the lock: leaves all channels the parent's. */
void uct_ze_ipc_channel_disown(void);

#endif
