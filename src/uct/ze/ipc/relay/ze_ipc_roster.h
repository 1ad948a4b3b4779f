/*
 * The channels that this process serves: it admits them within the memory that
 * the settings allow, and starts and joins their threads. Any thread may call
 * these functions.
 */

#ifndef UCT_ZE_IPC_ROSTER_H
#define UCT_ZE_IPC_ROSTER_H

#include <uct/ze/engine/ze_config.h>
#include <uct/ze/ipc/wire/ze_ipc_key.h>

#include <pthread.h>

/* Others take it only around a fork. */
extern pthread_mutex_t uct_ze_ipc_roster_lock;

/* Called as the first memory domain opens */
void uct_ze_ipc_roster_start(void);

/* Services copy as the interface that opened last does. None starts before. */
void uct_ze_ipc_roster_configure(const uct_ze_config_t *config);

/* As uct_ze_ipc_relay_func_t */
uct_ze_error_t uct_ze_ipc_roster_admit(int client,
                                       const uct_ze_ipc_request_t *request,
                                       const uct_ze_ipc_key_t *key);

/* Joins the threads that have ended. */
void uct_ze_ipc_roster_watch(void);

/*
 * Ends all channels, once no request can come, and waits for their threads. At
 * exit it waits only a second for them, as a GPU may be held up.
 */
void uct_ze_ipc_roster_stop(int is_exiting);

/* For a forked child, with the lock: forgets the parent's channels. */
void uct_ze_ipc_roster_disown(void);

#endif
