/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Peers' puts and gets by rendezvous, as UCX 1.23 makes the large ones. Their
 * memory may go at any time, and UCP then aborts or ignores the failed copy. So
 * we keep a list of them, by which we tell whose copy that was. Any thread that
 * holds a worker may call these functions.
 */

#ifndef UCT_ZE_ABI_RENDEZVOUS_H
#define UCT_ZE_ABI_RENDEZVOUS_H

#include "ucp.h"

/* Takes UCP's own handler of puts, and returns whether it could. */
int uct_ze_abi_rendezvous_start(uct_am_callback_t put);

/* Whether the endpoint's peer has any that has not ended */
int uct_ze_abi_rendezvous_is_busy(const void *ep);

/* The get that a fragment with this header is packed for, or NULL */
struct uct_ze_abi_rendezvous *
uct_ze_abi_rendezvous_of_reply(const void *worker, uint64_t address,
                               const ucp_request_data_hdr_t *header);

/*
 * A put that covers the address, or NULL. Unless *is_sure_p is set, the
 * fragment with this header may be for a receive of the application's.
 */
struct uct_ze_abi_rendezvous *
uct_ze_abi_rendezvous_of_data(const void *worker, uint64_t address,
                              const ucp_request_data_hdr_t *header,
                              int *is_sure_p);

/* As the endpoint is destroyed */
void uct_ze_abi_rendezvous_forget(const void *ep);

#endif
