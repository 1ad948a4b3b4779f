/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The exporter's grants, each of which lets the bearers of a key reach one
 * allocation, or one registration's range. Any thread may call these functions.
 *
 * uct_ze_ipc_grant_lock guards all that a process exports. Its holder neither
 * calls the driver nor waits.
 */

#ifndef UCT_ZE_IPC_GRANT_H
#define UCT_ZE_IPC_GRANT_H

#include <uct/ze/base/ze_memory.h>
#include <uct/ze/ipc/wire/ze_ipc_keyset.h>
#include <uct/ze/ipc/wire/ze_ipc_table.h>

#include <ucs/datastruct/hlist.h>
#include <ucs/datastruct/list.h>

#include <pthread.h>

typedef struct uct_ze_ipc_grant uct_ze_ipc_grant_t;

/* A registration */
typedef struct {
    uintptr_t address;
    size_t length;
    int is_host; /* ordinary, so packing need not ask the driver */
    struct uct_ze_host *pages; /* for pinning; may be NULL */
    int is_cached;             /* by UCP */

    /* Under the lock */
    uint8_t secret[16];
    int has_secret;
    int has_ended;
    uct_ze_ipc_keyset_t allocations; /* the keys in their grants */
    uct_ze_ipc_grant_t *ranges[UCT_ZE_IPC_OBJECT_FIRST]; /* by their objects */
} uct_ze_ipc_memh_t;

/* Whoever has a use of it may read the first three members without the lock. */
struct uct_ze_ipc_grant {
    uct_ze_ipc_key_t key;    /* a range's has all of the registration */
    uct_ze_memory_t memory;  /* of no driver for a range */
    uct_ze_ipc_memh_t *memh; /* NULL once it has ended */
    unsigned uses;           /* by the threads that serve peers */
    unsigned enders;         /* threads that wait for its end */
    ucs_hlist_link_t link;   /* among those at its base, or the spares */
    ucs_hlist_link_t in_object;
};

extern pthread_mutex_t uct_ze_ipc_grant_lock;

/* Any thread may read it, without the lock. */
extern uct_ze_ipc_table_t uct_ze_ipc_grant_table;

/* From then on, whoever serves a peer must not call the driver. */
extern atomic_int uct_ze_ipc_is_exiting;

/* Makes the table, and what all keys share. Returns whether it could. */
int uct_ze_ipc_grant_start(uint64_t id, uint64_t password, int connected_fd);

/* Ends all grants and tells importers that we are gone. No grant is in use. */
void uct_ze_ipc_grant_stop(void);

/* In a forked child, with the lock: ends all, sparing the parent's table. */
void uct_ze_ipc_grant_disown(void);

/*
 * Keeps the grant's memory from being deregistered or freed until the use ends.
 * NULL unless the ticket is right in all its parts, and still holds.
 */
uct_ze_ipc_grant_t *uct_ze_ipc_grant_use(const uct_ze_ipc_ticket_t *ticket);
void uct_ze_ipc_grant_end_use(uct_ze_ipc_grant_t *grant);

/* Whether the driver still has that allocation there */
int uct_ze_ipc_memory_lasts(const uct_ze_memory_t *memory);

/* The one way in which ze_ipc learns of a free, as a listener of the record */
void uct_ze_ipc_grant_on_free(const uct_ze_memory_t *memory);

/* The caller of the rest holds the lock. */

/* For a range, `memory` has only the registration's base and size. */
uct_ze_error_t
uct_ze_ipc_grant_create(uct_ze_ipc_memh_t *memh, const uct_ze_memory_t *memory,
                        uint64_t object, uct_ze_ipc_grant_t **grant_p);

/* From now on, no access begins. */
void uct_ze_ipc_grant_withdraw(const uct_ze_ipc_grant_t *grant);

/*
 * Withdraws it, and lets go of the lock while it waits for the accesses that
 * have begun. It gives up on peers' puts at a deadline, which starts as 0.
 */
ucs_status_t uct_ze_ipc_grant_end(uct_ze_ipc_grant_t *grant,
                                  double *deadline_p);

static inline int uct_ze_ipc_grant_holds(const uct_ze_ipc_grant_t *grant)
{
    return uct_ze_ipc_grant_table.entries[grant->key.ticket.entry] != 0;
}

#endif
