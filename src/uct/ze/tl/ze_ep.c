/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_ep.h"
#include "ze_drain.h"

#include <uct/ze/tl/pin/ze_host.h>

ucs_status_t uct_ze_ep_create(const uct_ep_params_t *params, uct_ep_h *ep_p)
{
    uct_ze_iface_t *iface = ucs_derived_of(params->iface, uct_ze_iface_t);
    const uct_ze_iface_addr_t *addr = (const void *)params->iface_addr;
    ucs_status_t status;
    uct_ze_ep_t *ep;

    if (!(params->field_mask & UCT_EP_PARAM_FIELD_IFACE_ADDR) ||
        !uct_ze_address_is_valid(addr)) {
        ucs_error("ze: an endpoint needs a valid interface address");
        return UCS_ERR_INVALID_PARAM;
    }

    ep = ucs_calloc(1, sizeof(*ep), "ze_ep");
    if (ep == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    status = uct_ze_abi_ep_init(&ep->super, &iface->super);
    if (status != UCS_OK) {
        ucs_free(ep);
        return status;
    }

    uct_ze_sequence_init(&ep->sequence, &iface->engine.failures);
    ep->peer      = addr->id;
    ep->peer_name = (uct_ze_status_name_t){0, addr->pid, addr->pid_namespace};
    uct_ze_status_note_endpoints(ep->peer_name, 1);
    ++iface->num_eps;
    *ep_p = &ep->super.super;
    return UCS_OK;
}

void uct_ze_ep_destroy(uct_ep_h tl_ep)
{
    uct_ze_ep_t *ep = ucs_derived_of(tl_ep, uct_ze_ep_t);
    UCT_ZE_GATE_SCOPE(&uct_ze_ep_iface(ep)->engine);

    --uct_ze_ep_iface(ep)->num_eps;
    uct_ze_engine_remove_sequence(&uct_ze_ep_iface(ep)->engine, &ep->sequence);
    uct_ze_status_note_endpoints(ep->peer_name, -1);
    uct_ze_abi_ep_cleanup(&ep->super);
    ucs_free(ep);
}

int uct_ze_ep_is_connected(uct_ep_h tl_ep,
                           const uct_ep_is_connected_params_t *params)
{
    const uct_ze_iface_addr_t *addr = (const void *)params->iface_addr;

    return (params->field_mask & UCT_EP_IS_CONNECTED_FIELD_IFACE_ADDR) &&
           uct_ze_address_is_valid(addr) &&
           (addr->id == ucs_derived_of(tl_ep, uct_ze_ep_t)->peer);
}

ucs_status_t uct_ze_ep_flush(uct_ep_h tl_ep, unsigned flags,
                             uct_completion_t *comp)
{
    uct_ze_ep_t *ep       = ucs_derived_of(tl_ep, uct_ze_ep_t);
    uct_ze_iface_t *iface = uct_ze_ep_iface(ep);
    UCT_ZE_GATE_SCOPE(&iface->engine);
    ucs_status_t status;

    uct_ze_wakeup_end_run(&iface->wakeup);

    /*
     * UCP shares one completion among its lanes. If another ends later, that
     * status replaces the error that we return.
     */
    status = uct_ze_engine_flush(&iface->engine, &ep->sequence, comp);
    if (UCS_STATUS_IS_ERR(status) && (comp != NULL)) {
        uct_completion_update_status(comp, status);
    }
    return status;
}

ucs_status_t uct_ze_ep_end(uct_ze_ep_t *ep, ucs_status_t status,
                           uct_completion_t *comp)
{
    uct_ze_iface_t *iface = uct_ze_ep_iface(ep);

    if (ucs_unlikely(UCS_STATUS_IS_ERR(status))) {
        uct_ze_engine_abort(&iface->engine);
    } else if (ucs_likely(status == UCS_INPROGRESS)) {
        uct_ze_drain_note_short_copy(0, 0);
        uct_ze_engine_commit(&iface->engine, &ep->sequence, comp);
    }
    uct_ze_wakeup_on_post(&iface->wakeup);
    return status;
}

ucs_status_t uct_ze_ep_try_pin(uct_ze_ep_t *ep,
                               const uct_ze_transfer_t *transfer,
                               uct_ze_side_t side,
                               const uct_ze_device_t *device, size_t *length_p)
{
    uintptr_t address =
            (side == UCT_ZE_LOCAL) ? transfer->local : transfer->remote;
    const uct_ze_memory_t *memory;

    if (!uct_ze_host_note_copy(address)) {
        return UCS_OK;
    }

    UCT_ZE_GATE_CALL_OUT(&uct_ze_ep_iface(ep)->engine,
                         uct_ze_host_pin(address, device));
    return uct_ze_ep_locate(ep, transfer, side, length_p, &memory);
}

ucs_status_t uct_ze_ep_post_iov(uct_ep_h tl_ep, uct_ze_add_func_t add,
                                const uct_iov_t *iov, size_t iovcnt,
                                uct_ze_transfer_t transfer,
                                uct_completion_t *comp)
{
    uct_ze_ep_t *ep     = ucs_derived_of(tl_ep, uct_ze_ep_t);
    ucs_status_t status = ep->sequence.status;

    if (status != UCS_OK) {
        return status;
    }

    for (size_t i = 0; i < iovcnt; ++i) {
        transfer.local  = (uintptr_t)iov[i].buffer;
        transfer.length = iov[i].length;
        for (unsigned block = 0; block < iov[i].count; ++block) {
            status = uct_ze_ep_add(ep, add, transfer, status);
            transfer.local += iov[i].stride;
            transfer.remote += iov[i].length;
        }
    }
    return uct_ze_ep_end(ep, status, comp);
}
