/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Writes the process's status page. Any thread may call these functions, under
 * any lock. They do nothing while there is no page, as in a forked child.
 */

#ifndef UCT_ZE_STATUS_H
#define UCT_ZE_STATUS_H

#include "ze_status_page.h"

#include <abi/abi.h>

/* A peer, as its keys or its requests name it */
typedef struct {
    uint64_t id; /* 0 for a request */
    uint32_t pid;
    uint32_t pid_namespace;
} uct_ze_status_name_t;

extern uct_ze_status_page_t *uct_ze_status_page;

/* This process's namespace of a kind, such as "pid"; 0 if it cannot tell. */
uint32_t uct_ze_namespace(const char *kind);

/* A name of the full length has no end. */
void uct_ze_host_name(char name[UCT_ZE_HOST_NAME_MAX]);

/* Called as the shared state gets its first user and loses its last */
void uct_ze_status_start(void);
void uct_ze_status_stop(void);

/* Takes no lock, so the caller must be a user of the shared state. */
static inline void uct_ze_status_add(uct_ze_status_counter_t counter,
                                     uint64_t change)
{
    if (uct_ze_status_page != NULL) {
        __atomic_add_fetch(&uct_ze_status_page->counters[counter], change,
                           __ATOMIC_RELAXED);
    }
}

/* Shows a counter, an unsigned long, in UCX's virtual file system. */
void uct_ze_status_publish(void *folder, const char *name, void *counter);

/* Counts a failed operation likewise. */
void uct_ze_status_note_failure(ucs_status_t status);

/* Takes what an operation gives its caller, and returns it. */
static inline ucs_status_t uct_ze_status_note_result(ucs_status_t status)
{
    if (ucs_unlikely(UCS_STATUS_IS_ERR(status))) {
        uct_ze_status_note_failure(status);
    }
    return status;
}

/* Logs a line the first time that the peer's memory takes the path. */
void uct_ze_status_note_path(uct_ze_status_name_t peer, const char *host,
                             uct_ze_status_counter_t path);

/* Adds to the bytes that are mapped, or with a negative number takes away. */
void uct_ze_status_note_mapped(uct_ze_status_name_t peer, int64_t bytes);

void uct_ze_status_note_client(uct_ze_status_name_t peer, const char *host);

/*
 * Adds to our endpoints to it. INT_MIN takes all away, for one that has died.
 */
void uct_ze_status_note_endpoints(uct_ze_status_name_t peer, int change);

/* Of the peers to which we have endpoints. Reading takes no lock. */
typedef struct {
    int staged;    /* whose memory we have to stage */
    int unreached; /* in other containers, with whom no key has worked */
} uct_ze_status_peer_counts_t;

uct_ze_status_peer_counts_t uct_ze_status_peer_counts(void);

/*
 * Lists a fallback with its message. A repeat only counts, if the cause was
 * listed from the same format. It leaves errno as it is.
 */
void uct_ze_status_note_fallback(const char *cause, int is_repeat,
                                 const char *format, ...) UCS_F_PRINTF(3, 4);

#endif
