#include "ze_copy_ep.h"

/* The owner of device memory, else of managed memory, else none: the CPU */
static const uct_ze_device_t *
uct_ze_copy_choose_device(const uct_ze_memory_t *dst,
                          const uct_ze_memory_t *src)
{
    if ((dst->type == UCS_MEMORY_TYPE_ZE_DEVICE) ||
        ((src->type != UCS_MEMORY_TYPE_ZE_DEVICE) && (dst->device != NULL))) {
        return dst->device;
    }
    return src->device;
}

static ssize_t uct_ze_copy_ep_add(uct_ze_ep_t *ep,
                                  const uct_ze_transfer_t *transfer)
{
    uintptr_t dst = transfer->is_get ? transfer->local : transfer->remote;
    uintptr_t src = transfer->is_get ? transfer->remote : transfer->local;
    const uct_ze_memory_t *dst_memory, *src_memory;
    size_t length      = transfer->length;
    uct_ze_copy_t copy = {.kind = UCT_ZE_KIND_PAGEABLE};
    ucs_status_t status;

    status = uct_ze_ep_locate(ep, 0, dst, &length, &dst_memory);
    if (status == UCS_OK) {
        status = uct_ze_ep_locate(ep, 1, src, &length, &src_memory);
    }
    if (status != UCS_OK) {
        return status;
    }

    /* To one driver, another's memory is ordinary host memory. */
    if (dst_memory->driver == src_memory->driver) {
        copy.kind = (dst_memory->driver != NULL) ? UCT_ZE_KIND_PINNED :
                                                   UCT_ZE_KIND_PAGEABLE;
    } else if ((dst_memory->type == UCS_MEMORY_TYPE_ZE_DEVICE) &&
               (src_memory->type == UCS_MEMORY_TYPE_ZE_DEVICE)) {
        ucs_error("ze_copy: %s and %s belong to different drivers; copy "
                  "through host memory",
                  src_memory->device->name, dst_memory->device->name);
        return UCS_ERR_UNSUPPORTED;
    }

    copy.segment  = (uct_ze_segment_t){dst, src, length};
    copy.device   = uct_ze_copy_choose_device(dst_memory, src_memory);
    copy.dst_base = dst_memory->base;
    copy.src_base = src_memory->base;
    status = uct_ze_engine_add(&uct_ze_ep_iface(ep)->engine, &ep->channel,
                               &copy);
    return (status == UCS_OK) ? (ssize_t)length : status;
}

static ucs_status_t uct_ze_copy_ep_short(uct_ep_h tl_ep,
                                         uct_ze_transfer_t transfer)
{
    uct_ze_ep_t *ep = ucs_derived_of(tl_ep, uct_ze_ep_t);
    ucs_status_t status;

    status = uct_ze_ep_end(
            ep,
            uct_ze_ep_add(ep, uct_ze_copy_ep_add, transfer, ep->channel.status),
            NULL);
    if (status != UCS_INPROGRESS) {
        return status;
    }

    uct_ze_engine_wait(&uct_ze_ep_iface(ep)->engine);
    return ep->channel.status;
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
    uct_ze_channel_t *channel = &ucs_derived_of(tl_ep, uct_ze_ep_t)->channel;
    ucs_status_t status;

    channel->is_unwatched |= (transfer.rkey == UCT_INVALID_RKEY);
    status = uct_ze_ep_post_iov(tl_ep, uct_ze_copy_ep_add, iov, iovcnt,
                                transfer, comp);
    if (UCS_STATUS_IS_ERR(status)) {
        uct_ze_channel_stop_if_unwatched(channel, status);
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
