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

static ucs_status_t
uct_ze_trace_put_sgl_zcopy(uct_ep_h ep, void *const *buffers,
                           const size_t *lengths, const uct_mem_h *memhs,
                           const uint64_t *remotes, const uct_rkey_t *rkeys,
                           const size_t *counts, const size_t *strides,
                           size_t count, uct_completion_t *comp)
{
    for (size_t i = 0; i < count; ++i) {
        uct_ze_trace(ep, "PUT_SGL_ZCOPY", buffers[i], lengths[i], remotes[i]);
    }
    return uct_ze_trace_iface(ep)->untraced_internal.ep_put_sgl_zcopy(
            ep, buffers, lengths, memhs, remotes, rkeys, counts, strides, count,
            comp);
}

void uct_ze_trace_install(uct_ze_iface_t *iface, uct_iface_ops_t *ops)
{
    if (!ucs_log_is_enabled(UCS_LOG_LEVEL_TRACE_DATA)) {
        return;
    }

    iface->untraced          = *ops;
    iface->untraced_internal = iface->internal_ops;

    ops->ep_put_zcopy = uct_ze_trace_put_zcopy;
    ops->ep_get_zcopy = uct_ze_trace_get_zcopy;
    if (ops->ep_put_short != NULL) {
        ops->ep_put_short = uct_ze_trace_put_short;
        ops->ep_get_short = uct_ze_trace_get_short;
    }
    iface->internal_ops.ep_put_sgl_zcopy = uct_ze_trace_put_sgl_zcopy;
}
