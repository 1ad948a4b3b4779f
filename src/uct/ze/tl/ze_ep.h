/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The endpoint of both transports. See ze_tl.h for who may call it. */

#ifndef UCT_ZE_EP_H
#define UCT_ZE_EP_H

#include "ze_tl.h"

#include <ucs/sys/math.h>

/* One stretch of an operation */
typedef struct {
    uintptr_t local;
    uint64_t remote;
    size_t length;
    uct_rkey_t rkey;
    int is_get;
    int is_rest; /* of a stretch whose start was added */
} uct_ze_transfer_t;

/*
 * Gives the engine a start of the transfer, and returns how long a start, or a
 * negative status. The transfer is not empty.
 */
typedef ssize_t (*uct_ze_add_func_t)(uct_ze_ep_t *ep,
                                     const uct_ze_transfer_t *transfer);

ucs_status_t uct_ze_ep_create(const uct_ep_params_t *params, uct_ep_h *ep_p);
void uct_ze_ep_destroy(uct_ep_h tl_ep);
int uct_ze_ep_is_connected(uct_ep_h tl_ep,
                           const uct_ep_is_connected_params_t *params);
ucs_status_t uct_ze_ep_flush(uct_ep_h tl_ep, unsigned flags,
                             uct_completion_t *comp);

/*
 * Adds all of a transfer to the operation being posted. `status` is that of the
 * operation so far, and the result is its new one: UCS_OK while it is empty,
 * UCS_INPROGRESS once it has a copy, or an error.
 */
static UCS_F_ALWAYS_INLINE ucs_status_t
uct_ze_ep_add(uct_ze_ep_t *ep, uct_ze_add_func_t add,
              uct_ze_transfer_t transfer, ucs_status_t status)
{
    while ((transfer.length > 0) && !UCS_STATUS_IS_ERR(status)) {
        ssize_t added = add(ep, &transfer);

        if (added < 0) {
            return (ucs_status_t)added;
        }
        transfer.local += added;
        transfer.remote += added;
        transfer.length -= added;
        transfer.is_rest = 1;
        status           = UCS_INPROGRESS;
    }
    return status;
}

/* Ends the operation being posted, and returns its status. */
ucs_status_t uct_ze_ep_end(uct_ze_ep_t *ep, ucs_status_t status,
                           uct_completion_t *comp);

/*
 * Posts an operation of one block if it continues the engine's streak, and
 * else does nothing. It calls no function, so that it need save few registers.
 */
static UCS_F_ALWAYS_INLINE int
uct_ze_ep_try_post(uct_ep_h tl_ep, const uct_iov_t *iov, uint64_t remote,
                   const uct_ze_key_ref_t *ref, int is_get,
                   uct_completion_t *comp)
{
    uct_ze_ep_t *ep       = ucs_derived_of(tl_ep, uct_ze_ep_t);
    uct_ze_iface_t *iface = uct_ze_ep_iface(ep);
    int is_posted;

    /* During a streak no thread sleeps for long. */
    is_posted = uct_ze_gate_try_enter(&iface->engine.gate) &&
                (iov->count == 1) && (ep->sequence.status == UCS_OK) &&
                uct_ze_engine_try_post(&iface->engine, &ep->sequence, ref,
                                       is_get, (uintptr_t)iov->buffer, remote,
                                       iov->length, comp);
    if (ucs_likely(is_posted)) {
        ++iface->wakeup.run;
    }
    uct_ze_gate_leave(&iface->engine.gate);
    return is_posted;
}

/* A whole operation between local vectors and one remote range */
ucs_status_t uct_ze_ep_post_iov(uct_ep_h tl_ep, uct_ze_add_func_t add,
                                const uct_iov_t *iov, size_t iovcnt,
                                uct_ze_transfer_t transfer,
                                uct_completion_t *comp);

/* Finds one side's allocation, and shortens *length_p to end within it. */
static inline ucs_status_t
uct_ze_ep_locate(uct_ze_ep_t *ep, const uct_ze_transfer_t *transfer,
                 uct_ze_side_t side, size_t *length_p,
                 const uct_ze_memory_t **memory_p)
{
    uintptr_t address =
            (side == UCT_ZE_LOCAL) ? transfer->local : transfer->remote;
    ucs_status_t status = uct_ze_engine_locate(&uct_ze_ep_iface(ep)->engine,
                                               side, address, memory_p);
    const uct_ze_memory_t *memory = *memory_p;

    if (ucs_unlikely(status != UCS_OK)) {
        ucs_error("ze: no buffer is allocated at 0x%lx", address);
        return status;
    }
    if (ucs_likely((memory->size == 0) ||
                   uct_ze_range_contains(memory->base, memory->size, address,
                                         transfer->length))) {
        return UCS_OK;
    }

    *length_p = ucs_min(*length_p, memory->base + memory->size - address);
    if (transfer->is_rest || (memory->type == UCS_MEMORY_TYPE_HOST)) {
        return UCS_OK;
    }
    return uct_ze_memory_check_span(memory, address, transfer->length);
}

/*
 * For a side in ordinary host memory that `device` is about to copy. If that
 * gets pinned, it is located anew, and the gate is left meanwhile.
 */
ucs_status_t uct_ze_ep_try_pin(uct_ze_ep_t *ep,
                               const uct_ze_transfer_t *transfer,
                               uct_ze_side_t side,
                               const uct_ze_device_t *device, size_t *length_p);

#endif
