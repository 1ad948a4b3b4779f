/*
 * A peer's object as the GPUs of this process see it: imported on each that
 * uses it, and on no other. Any thread may call these functions.
 */

#ifndef UCT_ZE_IPC_VIEW_H
#define UCT_ZE_IPC_VIEW_H

#include "ze_ipc_peer.h"

#include <uct/ze/base/ze_base.h>

#include <pthread.h>

/* This GPU cannot have a view, though another might. */
#define UCT_ZE_IPC_ERR_REFUSED UCS_ERR_REJECTED

/* This GPU can do nothing any more, not even stage. */
#define UCT_ZE_IPC_ERR_LOST UCS_ERR_IO_ERROR

/* Nor can it finish a test copy. */
#define UCT_ZE_IPC_ERR_HUNG UCS_ERR_TIMED_OUT

enum {
    /* Only find out that it works: the object is not left resident. */
    UCT_ZE_IPC_VIEW_TRIAL = UCS_BIT(0),

    /* Neither report nor remember a refusal. */
    UCT_ZE_IPC_VIEW_QUIET = UCS_BIT(1),

    /* See ze_ipc_fetch.h. */
    UCT_ZE_IPC_VIEW_PATIENT = UCS_BIT(2)
};

/* Only `at` is for use outside this module. */
typedef struct {
    uct_ze_ipc_peer_t *peer;
    size_t size;
    pthread_mutex_t lock;
    _Atomic uint64_t refused;        /* a bit for each device */
    const uct_ze_device_t *tried_on; /* has the import of a trial, or is NULL */
    uintptr_t trial;
    _Atomic uintptr_t *at; /* by device: the resident import's address, or 0 */
} uct_ze_ipc_views_t;

/* Objects opened on a GPU so far */
extern unsigned long uct_ze_ipc_imports;

/* `at` has a zero for each device. */
void uct_ze_ipc_views_init(uct_ze_ipc_views_t *views, uct_ze_ipc_peer_t *peer,
                           size_t size, _Atomic uintptr_t *at);
void uct_ze_ipc_views_cleanup(uct_ze_ipc_views_t *views);

/* For a caller that no other thread can meet here */
int uct_ze_ipc_views_are_empty(const uct_ze_ipc_views_t *views);

/* Fails with one of the errors above, or as uct_ze_ipc_fetch_fds() does. */
ucs_status_t
uct_ze_ipc_views_open(uct_ze_ipc_views_t *views, const uct_ze_ipc_key_t *key,
                      const uct_ze_device_t *device, unsigned flags);

/* The GPU that owns the key's memory, or NULL where a mask hides its card */
const uct_ze_device_t *uct_ze_ipc_key_owner(const uct_ze_ipc_key_t *key);

#endif
