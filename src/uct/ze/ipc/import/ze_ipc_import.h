/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * A peer's object as the GPUs of this process see it: imported on each that
 * uses it, and on no other. Any thread may call these functions.
 */

#ifndef UCT_ZE_IPC_IMPORT_H
#define UCT_ZE_IPC_IMPORT_H

#include "ze_ipc_fetch.h"

#include <uct/ze/ipc/wire/ze_ipc_config.h>

#include <pthread.h>

/*
 * It starts zeroed but for `object` and `lock`. Others may then use `object`,
 * `at`, `refusal` and `is_relayed`.
 */
typedef struct {
    uct_ze_ipc_object_t object;
    pthread_mutex_t lock;
    _Atomic uint64_t refused;        /* a bit for each device */
    atomic_int refusal;              /* the uct_ze_error_t of the last */
    const uct_ze_device_t *tried_on; /* has the import of a trial, or is NULL */
    uintptr_t trial;
    uct_ze_status_name_t owner; /* whose id is 0 while there is no import */
    atomic_int is_relayed;      /* so it is worth keeping without an import */
    _Atomic uintptr_t at[];     /* by device: the resident import, or 0 */
} uct_ze_ipc_imports_t;

void uct_ze_ipc_imports_cleanup(uct_ze_ipc_imports_t *imports);

/* Has all closed soon and returns true, unless a thread is opening one. */
int uct_ze_ipc_imports_try_close(uct_ze_ipc_imports_t *imports);

/* For a caller that no other thread can meet here */
int uct_ze_ipc_imports_are_empty(const uct_ze_ipc_imports_t *imports);

/* Checks copies to and from the card of the key, unless they have passed. */
uct_ze_error_t uct_ze_ipc_probe_pair(const uct_ze_ipc_key_t *key, uint64_t card,
                                     const uct_ze_device_t *device);

/*
 * A trial only finds out that it works, and leaves the object not resident. The
 * call may have the descriptors already. It has told the user of an error that
 * has a fallback. After UCT_ZE_ERR_NO_IMPORT, only a relay serves that GPU.
 */
uct_ze_error_t uct_ze_ipc_imports_open(uct_ze_ipc_imports_t *imports,
                                       const uct_ze_ipc_key_t *key,
                                       const uct_ze_device_t *device,
                                       int is_trial, uct_ze_ipc_call_t *call);

/* Whether opening it there has given UCT_ZE_ERR_NO_IMPORT */
static inline int uct_ze_ipc_imports_refuse(const uct_ze_ipc_imports_t *imports,
                                            const uct_ze_device_t *device)
{
    return (imports->refused & UCS_BIT(device->index)) != 0;
}

#endif
