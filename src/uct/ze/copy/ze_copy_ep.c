/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_copy_ep.h"
#include "ze_copy_cpu.h"
#include "ze_copy_staging.h"

#include <uct/ze/tl/ze_drain.h>
#include <uct/ze/tl/ze_local.h>

#include <stdlib.h>
#include <string.h>

static ssize_t uct_ze_copy_ep_add(uct_ze_ep_t *ep,
                                  const uct_ze_transfer_t *transfer)
{
    return uct_ze_local_add(ep, transfer, NULL);
}

/* For the application's own operations, which may be many alike */
static ssize_t uct_ze_copy_ep_add_keyed(uct_ze_ep_t *ep,
                                        const uct_ze_transfer_t *transfer)
{
    ssize_t added = uct_ze_local_add(ep, transfer, NULL);

    if ((added > 0) && (transfer->rkey != UCT_INVALID_RKEY)) {
        uct_ze_local_start_streak(ep, added, 0, 0);
    }
    return added;
}

static ucs_status_t uct_ze_copy_ep_run(uct_ze_ep_t *ep,
                                       uct_ze_transfer_t transfer)
{
    UCT_ZE_GATE_SCOPE(&uct_ze_ep_iface(ep)->engine);
    ucs_status_t status;

    /* The caller learns how this one ends, whatever came before. */
    if (ucs_unlikely(ep->sequence.on_failure != NULL)) {
        uct_ze_engine_wait(&uct_ze_ep_iface(ep)->engine);
        ep->sequence.on_failure = NULL;
    }

    uct_ze_copy_note_staging(ep, transfer.length);
    if (uct_ze_copy_cpu_try(ep, &transfer)) {
        return UCS_OK;
    }

    status = uct_ze_ep_end(ep,
                           uct_ze_ep_add(ep, uct_ze_copy_ep_add, transfer,
                                         ep->sequence.status),
                           NULL);
    if (status != UCS_INPROGRESS) {
        return status;
    }

    uct_ze_engine_wait(&uct_ze_ep_iface(ep)->engine);
    return ep->sequence.status;
}

/* The endpoint is UCP's own, and must go on for other peers. */
static UCS_F_NOINLINE ucs_status_t uct_ze_copy_ep_fail(uct_ze_ep_t *ep,
                                                       ucs_status_t status)
{
    UCT_ZE_GATE_SCOPE(&uct_ze_ep_iface(ep)->engine);

    uct_ze_status_note_failure(status);
    if (!uct_ze_abi_blame_request(status)) {
        return status;
    }
    uct_ze_sequence_revive(&ep->sequence);
    return UCS_OK;
}

static ucs_status_t uct_ze_copy_ep_short(uct_ep_h tl_ep,
                                         uct_ze_transfer_t transfer)
{
    uct_ze_ep_t *ep     = ucs_derived_of(tl_ep, uct_ze_ep_t);
    ucs_status_t status = uct_ze_copy_ep_run(ep, transfer);

    if (uct_ze_ep_iface(ep)->may_be_ucps) {
        uct_ze_drain_note_short_copy(transfer.remote, transfer.length);
    }
    if (ucs_likely(status == UCS_OK)) {
        return UCS_OK;
    }
    return uct_ze_copy_ep_fail(ep, status);
}

ucs_status_t uct_ze_copy_ep_put_short(uct_ep_h ep, const void *buffer,
                                      unsigned length, uint64_t remote_addr,
                                      uct_rkey_t rkey)
{
    return uct_ze_copy_ep_short(ep,
                                (uct_ze_transfer_t){.local  = (uintptr_t)buffer,
                                                    .remote = remote_addr,
                                                    .length = length});
}

ucs_status_t uct_ze_copy_ep_get_short(uct_ep_h ep, void *buffer,
                                      unsigned length, uint64_t remote_addr,
                                      uct_rkey_t rkey)
{
    return uct_ze_copy_ep_short(ep,
                                (uct_ze_transfer_t){.local  = (uintptr_t)buffer,
                                                    .remote = remote_addr,
                                                    .length = length,
                                                    .is_get = 1});
}

/* It waits for the copy, so that a failure is known before UCP goes on. */
static ucs_status_t
uct_ze_copy_ep_stage_for_peer(uct_ze_ep_t *ep,
                              struct uct_ze_abi_rendezvous *rendezvous,
                              uct_ze_transfer_t transfer)
{
    ucs_status_t status = uct_ze_abi_rendezvous_check(
            rendezvous, transfer.remote, transfer.length);

    if (status == UCS_OK) {
        status = uct_ze_copy_ep_run(ep, transfer);
    }
    if (status != UCS_OK) {
        UCT_ZE_GATE_SCOPE(&uct_ze_ep_iface(ep)->engine);

        /*
         * UCP sends the fragment, which has the bytes of some other transfer.
         */
        if (transfer.is_get && !uct_ze_memory_is_gpu_address(transfer.local)) {
            memset((void *)transfer.local, 0, transfer.length);
        }
        uct_ze_status_note_failure(status);
        uct_ze_sequence_revive(&ep->sequence);
        uct_ze_abi_rendezvous_fail(rendezvous);
    }
    return UCS_OK;
}

/*
 * UCP's rendezvous staging, which alone passes no key, ignores every error and
 * would hand the fragment on as if it had been copied.
 */
static void uct_ze_copy_stop_process(ucs_status_t status)
{
    ucs_error("ze_copy: a copy that UCP stages through the host failed (%s). "
              "UCP cannot report that and would deliver wrong bytes, so the "
              "process stops.",
              ucs_status_string(status));
    ucs_log_flush();
    abort();
}

static UCS_F_NOINLINE ucs_status_t
uct_ze_copy_ep_post(uct_ep_h tl_ep, const uct_iov_t *iov, size_t iovcnt,
                    uct_ze_transfer_t transfer, uct_completion_t *comp)
{
    uct_ze_sequence_t *sequence = &ucs_derived_of(tl_ep, uct_ze_ep_t)->sequence;
    UCT_ZE_GATE_SCOPE(&ucs_derived_of(tl_ep->iface, uct_ze_iface_t)->engine);
    ucs_status_t status;

    if (transfer.rkey == UCT_INVALID_RKEY) {
        sequence->on_failure = uct_ze_copy_stop_process;
        uct_ze_copy_note_staging(ucs_derived_of(tl_ep, uct_ze_ep_t),
                                 (iovcnt > 0) ? iov->length : 0);
    }
    status = uct_ze_ep_post_iov(tl_ep, uct_ze_copy_ep_add_keyed, iov, iovcnt,
                                transfer, comp);
    if (UCS_STATUS_IS_ERR(status)) {
        uct_ze_status_note_failure(status);
        uct_ze_sequence_announce(sequence, status);
    }
    return status;
}

static UCS_F_NOINLINE ucs_status_t
uct_ze_copy_ep_stage(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt,
                     uct_ze_transfer_t transfer, uct_completion_t *comp)
{
    struct uct_ze_abi_rendezvous *rendezvous = uct_ze_abi_rendezvous_of_copy(
            comp, transfer.remote, transfer.is_get);

    if ((rendezvous == NULL) || (iovcnt != 1)) {
        return uct_ze_copy_ep_post(ep, iov, iovcnt, transfer, comp);
    }

    transfer.local  = (uintptr_t)iov->buffer;
    transfer.length = iov->length;
    return uct_ze_copy_ep_stage_for_peer(ucs_derived_of(ep, uct_ze_ep_t),
                                         rendezvous, transfer);
}

static UCS_F_ALWAYS_INLINE ucs_status_t
uct_ze_copy_ep_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt,
                     uct_ze_transfer_t transfer, uct_completion_t *comp)
{
    if (transfer.rkey == UCT_INVALID_RKEY) {
        return uct_ze_copy_ep_stage(ep, iov, iovcnt, transfer, comp);
    }
    if ((iovcnt == 1) &&
        uct_ze_ep_try_post(ep, iov, transfer.remote, &uct_ze_no_key,
                           transfer.is_get, comp)) {
        return UCS_INPROGRESS;
    }
    return uct_ze_copy_ep_post(ep, iov, iovcnt, transfer, comp);
}

ucs_status_t uct_ze_copy_ep_put_zcopy(uct_ep_h ep, const uct_iov_t *iov,
                                      size_t iovcnt, uint64_t remote_addr,
                                      uct_rkey_t rkey, uct_completion_t *comp)
{
    return uct_ze_copy_ep_zcopy(
            ep, iov, iovcnt,
            (uct_ze_transfer_t){.remote = remote_addr, .rkey = rkey}, comp);
}

ucs_status_t uct_ze_copy_ep_get_zcopy(uct_ep_h ep, const uct_iov_t *iov,
                                      size_t iovcnt, uint64_t remote_addr,
                                      uct_rkey_t rkey, uct_completion_t *comp)
{
    return uct_ze_copy_ep_zcopy(ep, iov, iovcnt,
                                (uct_ze_transfer_t){.remote = remote_addr,
                                                    .rkey   = rkey,
                                                    .is_get = 1},
                                comp);
}
