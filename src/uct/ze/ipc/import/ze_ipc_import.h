/*
 * A peer's object as the GPUs of this process see it: imported on each that
 * uses it, and on no other. Any thread may call these functions.
 */

#ifndef UCT_ZE_IPC_IMPORT_H
#define UCT_ZE_IPC_IMPORT_H

#include <uct/ze/base/ze_base.h>
#include <uct/ze/ipc/wire/ze_ipc_key.h>
#include <uct/ze/ipc/wire/ze_ipc_table.h>

#include <pthread.h>

enum {
    /* Only find out that it works: the object is not left resident. */
    UCT_ZE_IPC_IMPORT_TRIAL = UCS_BIT(0),

    /* Neither report nor remember a refusal. */
    UCT_ZE_IPC_IMPORT_QUIET = UCS_BIT(1),

    /* See ze_ipc_fetch.h. */
    UCT_ZE_IPC_IMPORT_FOR_OPERATION = UCS_BIT(2)
};

/* Only `at` and `is_relayed` are for use outside this module. */
typedef struct {
    uct_ze_ipc_table_t *table; /* the peer's, which the first import attaches */
    size_t size;
    pthread_mutex_t lock;
    _Atomic uint64_t refused;        /* a bit for each device */
    const uct_ze_device_t *tried_on; /* has the import of a trial, or is NULL */
    uintptr_t trial;
    uct_ze_status_name_t owner; /* whose id is 0 while there is no import */
    atomic_int is_relayed;      /* so it is worth keeping without an import */
    _Atomic uintptr_t *at; /* by device: the resident import's address, or 0 */
} uct_ze_ipc_imports_t;

/* Objects opened on a GPU so far */
extern unsigned long uct_ze_ipc_num_imports;

/* `at` has a zero for each device. */
void uct_ze_ipc_imports_init(uct_ze_ipc_imports_t *imports,
                             uct_ze_ipc_table_t *table, size_t size,
                             _Atomic uintptr_t *at);
void uct_ze_ipc_imports_cleanup(uct_ze_ipc_imports_t *imports);

/*
 * Has all closed soon and returns true, unless another thread is opening one.
 */
int uct_ze_ipc_imports_try_close(uct_ze_ipc_imports_t *imports);

/* For a caller that no other thread can meet here */
int uct_ze_ipc_imports_are_empty(const uct_ze_ipc_imports_t *imports);

/* Checks copies to and from the key's card, unless they have passed. */
uct_ze_error_t uct_ze_ipc_probe_pair(const uct_ze_ipc_key_t *key,
                                     const uct_ze_device_t *device,
                                     int for_operation);

/* Has told the user of an error that has a fallback. */
uct_ze_error_t uct_ze_ipc_imports_open(uct_ze_ipc_imports_t *imports,
                                       const uct_ze_ipc_key_t *key,
                                       const uct_ze_device_t *device,
                                       unsigned flags);

#endif
