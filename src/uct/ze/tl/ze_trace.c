/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_trace.h"

static const uct_ze_iface_t *uct_ze_trace_iface(uct_ep_h ep)
{
    return ucs_derived_of(ep->iface, uct_ze_iface_t);
}

static void uct_ze_trace(uct_ep_h ep, const char *operation, const void *local,
                         size_t length, uint64_t remote)
{
    ucs_trace_data("ze: ep %p: %s of %zu bytes, local %p, remote 0x%lx", ep,
                   operation, length, local, remote);
}

static void uct_ze_trace_iov(uct_ep_h ep, const char *operation,
                             const uct_iov_t *iov, size_t iovcnt,
                             uint64_t remote)
{
    for (size_t i = 0; i < iovcnt; ++i) {
        uct_ze_trace(ep, operation, iov[i].buffer, iov[i].length * iov[i].count,
                     remote);
        remote += iov[i].length * iov[i].count;
    }
}

static ucs_status_t
uct_ze_trace_put_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt,
                       uint64_t remote, uct_rkey_t rkey, uct_completion_t *comp)
{
    uct_ze_trace_iov(ep, "PUT_ZCOPY", iov, iovcnt, remote);
    return uct_ze_trace_iface(ep)->untraced.ep_put_zcopy(ep, iov, iovcnt,
                                                         remote, rkey, comp);
}

static ucs_status_t uct_ze_trace_put_short(uct_ep_h ep, const void *buffer,
                                           unsigned length, uint64_t remote,
                                           uct_rkey_t rkey)
{
    uct_ze_trace(ep, "PUT_SHORT", buffer, length, remote);
    return uct_ze_trace_iface(ep)->untraced.ep_put_short(ep, buffer, length,
                                                         remote, rkey);
}

static ucs_status_t
uct_ze_trace_get_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt,
                       uint64_t remote, uct_rkey_t rkey, uct_completion_t *comp)
{
    uct_ze_trace_iov(ep, "GET_ZCOPY", iov, iovcnt, remote);
    return uct_ze_trace_iface(ep)->untraced.ep_get_zcopy(ep, iov, iovcnt,
                                                         remote, rkey, comp);
}

static ucs_status_t uct_ze_trace_get_short(uct_ep_h ep, void *buffer,
                                           unsigned length, uint64_t remote,
                                           uct_rkey_t rkey)
{
    uct_ze_trace(ep, "GET_SHORT", buffer, length, remote);
    return uct_ze_trace_iface(ep)->untraced.ep_get_short(ep, buffer, length,
                                                         remote, rkey);
}

void uct_ze_trace_sgl(uct_ep_h ep, int is_get, void *const *buffers,
                      const size_t *lengths, const uint64_t *remotes,
                      size_t count)
{
    for (size_t i = 0;
         (i < count) && ucs_log_is_enabled(UCS_LOG_LEVEL_TRACE_DATA); ++i) {
        uct_ze_trace(ep, is_get ? "GET_SGL_ZCOPY" : "PUT_SGL_ZCOPY", buffers[i],
                     lengths[i], remotes[i]);
    }
}

void uct_ze_trace_install(uct_ze_iface_t *iface, uct_iface_ops_t *ops)
{
    /* Where UCX's own transports follow a level raised later, so do we. */
    if (!UCT_ZE_ABI_UCX_TRACES &&
        !ucs_log_is_enabled(UCS_LOG_LEVEL_TRACE_DATA)) {
        return;
    }

    iface->untraced   = *ops;
    ops->ep_put_zcopy = uct_ze_trace_put_zcopy;
    ops->ep_get_zcopy = uct_ze_trace_get_zcopy;
    if (ops->ep_put_short != NULL) {
        ops->ep_put_short = uct_ze_trace_put_short;
        ops->ep_get_short = uct_ze_trace_get_short;
    }
}
