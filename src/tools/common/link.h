/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * A UCP connection between two processes that share a socket, over which they
 * exchange addresses and keys. One thread at a time may use a link.
 */

#ifndef ZE_TOOL_LINK_H
#define ZE_TOOL_LINK_H

#include <ucp/api/ucp.h>

BEGIN_C_DECLS

typedef struct {
    int sock;
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h ep;
    ucs_status_t failure; /* as told to the endpoint's error handler */
    int is_sibling;
    int sleeps; /* in barriers; may be set if it has UCP_FEATURE_WAKEUP */
} ze_tool_link_t;

/* A buffer of the peer */
typedef struct {
    uint64_t address;
    ucp_rkey_h rkey;
} ze_tool_remote_t;

/* Both sides call these two. The link must stay where it is. */
ucs_status_t ze_tool_link_open(ze_tool_link_t *link, int sock,
                               uint64_t features, ucp_err_handling_mode_t mode);
void ze_tool_link_close(ze_tool_link_t *link);

/* A link to another peer on the worker of `first`, to be closed before that */
ucs_status_t ze_tool_link_open_sibling(ze_tool_link_t *link,
                                       const ze_tool_link_t *first, int sock,
                                       ucp_err_handling_mode_t mode);

/* A link from that worker to itself, likewise. It has no socket. */
ucs_status_t ze_tool_link_open_own(ze_tool_link_t *link,
                                   const ze_tool_link_t *first,
                                   ucp_err_handling_mode_t mode);

/* Takes what a UCP call returned, and gives its final status. */
ucs_status_t ze_tool_link_wait(const ze_tool_link_t *link,
                               ucs_status_ptr_t request);

/* Over TCP it may need the peer's progress, after a keepalive for instance. */
ucs_status_t ze_tool_link_flush(const ze_tool_link_t *link);

/* Calls progress until the peer is here too. */
ucs_status_t ze_tool_link_barrier(const ze_tool_link_t *link);

/* Registers without naming a memory type, as NIXL does. */
ucs_status_t ze_tool_link_register(const ze_tool_link_t *link, void *address,
                                   size_t length, ucp_mem_h *memh_p);

/* One side offers a registered buffer, and the other accepts it. */
ucs_status_t ze_tool_link_offer(const ze_tool_link_t *link, const void *address,
                                ucp_mem_h memh);
ucs_status_t ze_tool_link_accept(const ze_tool_link_t *link,
                                 ze_tool_remote_t *remote);

/* Both in one, on a worker's link to itself */
ucs_status_t ze_tool_link_accept_own(const ze_tool_link_t *link,
                                     const void *address, ucp_mem_h memh,
                                     ze_tool_remote_t *remote);

/*
 * Whole messages on the socket. The receiver frees the data, and while it waits
 * calls progress on the worker, unless that is NULL.
 */
ucs_status_t ze_tool_send(int sock, const void *data, size_t length);
ucs_status_t ze_tool_receive(int sock, ucp_worker_h worker, void **data_p,
                             size_t *length_p);

END_C_DECLS

#endif
