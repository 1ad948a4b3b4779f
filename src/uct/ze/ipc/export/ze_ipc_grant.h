/*
 * The exporter's grants, and its table of them. Unless it says otherwise, the
 * caller of a function here holds uct_ze_ipc_grant_lock, which guards all that
 * a process exports.
 */

#ifndef UCT_ZE_IPC_GRANT_H
#define UCT_ZE_IPC_GRANT_H

#include <uct/ze/ipc/wire/ze_ipc_key.h>
#include <uct/ze/ipc/wire/ze_ipc_table.h>

#include <ucs/datastruct/hlist.h>
#include <ucs/datastruct/list.h>

#include <pthread.h>

/* Lets the bearers of a key reach one allocation, or ask for a range's. */
typedef struct {
    uct_ze_ipc_key_t key;
    struct uct_ze_ipc_memh *memh;
    struct uct_ze_ipc_export *export; /* NULL for a range */
    ucs_list_link_t link;       /* in the export, or among the withdrawn */
    ucs_hlist_link_t same_base; /* while it is in an export */
    unsigned uses; /* by a relay, which copies to or from its memory now */
} uct_ze_ipc_grant_t;

extern pthread_mutex_t uct_ze_ipc_grant_lock;

/* Any thread may read it, without the lock. */
extern uct_ze_ipc_table_t uct_ze_ipc_grant_table;

/*
 * Makes the table on the first call. Returns what new keys say of us, or NULL.
 */
uct_ze_ipc_exporter_t *uct_ze_ipc_grant_start(void);

/* Makes a grant whose key has only its version, exporter and ticket. */
uct_ze_error_t uct_ze_ipc_grant_create(uct_ze_ipc_grant_t **grant_p);

/* What all tickets have, from the first grant until the stop */
uint64_t uct_ze_ipc_grant_password(void);

/* Importers see this at once, so it must come before closing a descriptor. */
void uct_ze_ipc_grant_withdraw(uct_ze_ipc_grant_t *grant);

/* Ends one of the grant's uses, which the caller has counted there itself. */
void uct_ze_ipc_grant_end_use(uct_ze_ipc_grant_t *grant);

typedef int (*uct_ze_ipc_grant_match_t)(const uct_ze_ipc_key_t *key,
                                        uint64_t value);

/*
 * Waits until no withdrawn grant whose key matches is in use, whichever thread
 * withdrew it. It lets go of the lock meanwhile.
 */
void uct_ze_ipc_grant_drain(uct_ze_ipc_grant_match_t matches, uint64_t value);

/* NULL unless the ticket is right in all its parts, and still holds */
uct_ze_ipc_grant_t *uct_ze_ipc_grant_find(const uct_ze_ipc_ticket_t *ticket);

/* Calls the function, which may withdraw it, for each grant. */
void uct_ze_ipc_grant_for_each(void (*function)(uct_ze_ipc_grant_t *));

/* For a forked child: from now on, nothing here reaches the parent's table. */
void uct_ze_ipc_grant_disown(void);

/* Tells importers that we are gone, once all grants are withdrawn. */
void uct_ze_ipc_grant_stop(void);

#endif
