/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Fails the endpoint of a peer whose emulated request cannot be carried out.
 * Only the thread that holds an endpoint's worker may name that endpoint.
 *
 * No reply has a status. So we tell the peer that our end is gone, at which its
 * UCP fails the endpoint. Its flush only counts replies, so from then on we
 * neither serve nor confirm any of its requests.
 */

#ifndef UCT_ZE_ABI_REFUSAL_H
#define UCT_ZE_ABI_REFUSAL_H

#include "abi.h"

/* A peer drops a fragment or an acknowledgement with this id. */
#define UCT_ZE_ABI_NO_REQUEST UINT64_MAX

/* UCP's own handler of puts, and the argument for it */
typedef struct {
    uct_am_callback_t put;
    void *arg;
} uct_ze_abi_receiver_t;

/* Of the staging copy that this thread is making for a peer, or NULL */
extern _Thread_local ucs_status_t *uct_ze_abi_outcome;

extern const uct_ze_abi_request_ops_t *_Atomic uct_ze_abi_request_ops;

/* Whether a peer may reach that range now */
static inline ucs_status_t uct_ze_abi_check(uint64_t address, size_t length,
                                            ucs_memory_type_t type)
{
    return uct_ze_abi_request_ops->check(address, length, type);
}

/*
 * Returns whether it could. If not, no endpoint is ever found. UCP handles the
 * failure of an endpoint badly in the middle of a rendezvous, so the peer is
 * not told while `is_busy` says that it has one.
 */
int uct_ze_abi_refusal_start(int (*is_busy)(const void *ep));

/* Returns NULL if the worker has no such endpoint. */
void *uct_ze_abi_find_ep(uct_ze_abi_receiver_t receiver, uint64_t ep_id);

/* Sends nothing before the next progress. It ignores NULL. */
void uct_ze_abi_refuse(void *ep);

/* After a get by rendezvous, for which the peer may have had to wait */
void uct_ze_abi_refusal_resume(void *ep);

int uct_ze_abi_is_refused(const void *ep);
int uct_ze_abi_id_is_refused(uct_ze_abi_receiver_t receiver, uint64_t ep_id);

/* As the endpoint is destroyed */
void uct_ze_abi_refusal_forget(const void *ep);

#endif
