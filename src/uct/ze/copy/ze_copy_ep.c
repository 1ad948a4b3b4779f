#include "ze_copy_ep.h"
#include "ze_copy_cpu.h"
#include "ze_copy_staging.h"

#include <uct/ze/tl/ze_drain.h>
#include <uct/ze/tl/ze_local.h>

static ssize_t uct_ze_copy_ep_add(uct_ze_ep_t *ep,
                                  const uct_ze_transfer_t *transfer)
{
    return uct_ze_local_add(ep, transfer, NULL);
}

static ucs_status_t uct_ze_copy_ep_run(uct_ze_ep_t *ep,
                                       uct_ze_transfer_t transfer)
{
    UCT_ZE_GATE_SCOPE(&uct_ze_ep_iface(ep)->engine);
    ucs_status_t status;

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
    return ucs_likely(status == UCS_OK) ? UCS_OK :
                                          uct_ze_copy_ep_fail(ep, status);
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

/*
 * UCP's rendezvous staging, which alone passes no key, ignores every error and
 * would hand the fragment on as if it had been copied.
 */
static ucs_status_t
uct_ze_copy_ep_zcopy(uct_ep_h tl_ep, const uct_iov_t *iov, size_t iovcnt,
                     uct_ze_transfer_t transfer, uct_completion_t *comp)
{
    uct_ze_sequence_t *sequence = &ucs_derived_of(tl_ep, uct_ze_ep_t)->sequence;
    UCT_ZE_GATE_SCOPE(&ucs_derived_of(tl_ep->iface, uct_ze_iface_t)->engine);
    ucs_status_t status;

    if (transfer.rkey == UCT_INVALID_RKEY) {
        sequence->is_unwatched = 1;
        uct_ze_copy_note_staging(ucs_derived_of(tl_ep, uct_ze_ep_t),
                                 (iovcnt > 0) ? iov->length : 0);
    }
    status = uct_ze_ep_post_iov(tl_ep, uct_ze_copy_ep_add, iov, iovcnt,
                                transfer, comp);
    if (UCS_STATUS_IS_ERR(status)) {
        uct_ze_status_note_failure(status);
        uct_ze_sequence_stop_if_unwatched(sequence, status);
    }
    return status;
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
