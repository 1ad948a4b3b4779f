#include "ze_ipc_ep.h"
#include "ze_ipc_rkey.h"

/* Runs before anything is queued, so that a refused operation moves no byte. */
static ucs_status_t uct_ze_ipc_check_remote(uct_rkey_t tl_rkey,
                                            uint64_t address, size_t length)
{
    const uct_ze_ipc_rkey_t *rkey = (const uct_ze_ipc_rkey_t *)tl_rkey;

    if (length == 0) {
        return UCS_OK;
    }
    if (ucs_unlikely((rkey == NULL) || (tl_rkey == UCT_INVALID_RKEY))) {
        ucs_error("ze_ipc: no key was given for 0x%lx", address);
        return UCS_ERR_INVALID_PARAM;
    }
    if (ucs_unlikely(!uct_ze_range_contains(rkey->key.base, rkey->key.size,
                                            address, length))) {
        ucs_error("ze_ipc: %zu bytes at 0x%lx are outside the peer's "
                  "allocation of %lu bytes at 0x%lx",
                  length, address, rkey->key.size, rkey->key.base);
        return UCS_ERR_INVALID_ADDR;
    }
    if (ucs_unlikely(!uct_ze_hold_is_valid(&rkey->hold))) {
        UCT_ZE_WARN_ONCE("ze_ipc: process %u has deregistered or freed the "
                         "buffer at 0x%lx. Get a new key from it.",
                         rkey->key.exporter.pid, rkey->key.base);
        return UCT_ZE_IPC_ERR_WITHDRAWN;
    }
    return UCS_OK;
}

static uct_ze_kind_t uct_ze_ipc_kind(const uct_ze_memory_t *local,
                                     const uct_ze_device_t *device)
{
    if (local->type == UCS_MEMORY_TYPE_ZE_DEVICE) {
        return UCT_ZE_KIND_SMALL;
    }
    return (local->driver == device->driver) ? UCT_ZE_KIND_PINNED :
                                               UCT_ZE_KIND_PAGEABLE;
}

static ssize_t uct_ze_ipc_ep_add(uct_ze_ep_t *ep,
                                 const uct_ze_transfer_t *transfer)
{
    uct_ze_ipc_rkey_t *rkey = (uct_ze_ipc_rkey_t *)transfer->rkey;
    uct_ze_copy_t copy      = {.hold = &rkey->hold, .is_get = transfer->is_get};
    size_t length           = transfer->length;
    const uct_ze_memory_t *local;
    uintptr_t view, remote;
    ucs_status_t status;

    status = uct_ze_ep_locate(ep, 0, transfer->local, &length, &local);
    if (ucs_unlikely(status != UCS_OK)) {
        return status;
    }

    copy.device = (local->device != NULL) ? local->device : rkey->device;
    copy.kind   = uct_ze_ipc_kind(local, copy.device);
    if (ucs_unlikely(rkey->mapping->views[copy.device->index] == 0)) {
        /* Unpacking guessed wrong; later keys need not. */
        uct_ze_memory_note_use(local);
        status = uct_ze_ipc_cache_add_view(rkey->mapping, &rkey->key,
                                           copy.device);
        if (status != UCS_OK) {
            ucs_error("ze_ipc: a key unpacked for %s does not work on %s. Set "
                      "UCX_ZE_IPC_DEVICE_ORDINAL=%u, so that UCX can fall back "
                      "in time.",
                      rkey->device->name, copy.device->name,
                      copy.device->ordinal);
            return status;
        }
    }

    view   = rkey->mapping->views[copy.device->index];
    remote = view + (transfer->remote - rkey->key.object.base);
    if (transfer->is_get) {
        copy.segment  = (uct_ze_segment_t){transfer->local, remote, length};
        copy.dst_base = local->base;
        copy.src_base = view;
    } else {
        copy.segment  = (uct_ze_segment_t){remote, transfer->local, length};
        copy.dst_base = view;
        copy.src_base = local->base;
    }

    status = uct_ze_engine_add(&uct_ze_ep_iface(ep)->engine, &ep->channel,
                               &copy);
    return (status == UCS_OK) ? (ssize_t)length : status;
}

static ucs_status_t
uct_ze_ipc_ep_post(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt,
                   uct_ze_transfer_t transfer, uct_completion_t *comp)
{
    size_t total = 0, length;
    ucs_status_t status;

    for (size_t i = 0; i < iovcnt; ++i) {
        if (__builtin_mul_overflow(iov[i].length, iov[i].count, &length) ||
            __builtin_add_overflow(total, length, &total)) {
            total = SIZE_MAX;
        }
    }

    status = uct_ze_ipc_check_remote(transfer.rkey, transfer.remote, total);
    if (ucs_unlikely(status != UCS_OK)) {
        return status;
    }
    return uct_ze_ep_post_iov(ep, uct_ze_ipc_ep_add, iov, iovcnt, transfer,
                              comp);
}

ucs_status_t uct_ze_ipc_ep_put_zcopy(uct_ep_h ep, const uct_iov_t *iov,
                                     size_t iovcnt, uint64_t remote_addr,
                                     uct_rkey_t rkey, uct_completion_t *comp)
{
    return uct_ze_ipc_ep_post(
            ep, iov, iovcnt,
            (uct_ze_transfer_t){.remote = remote_addr, .rkey = rkey}, comp);
}

ucs_status_t uct_ze_ipc_ep_get_zcopy(uct_ep_h ep, const uct_iov_t *iov,
                                     size_t iovcnt, uint64_t remote_addr,
                                     uct_rkey_t rkey, uct_completion_t *comp)
{
    return uct_ze_ipc_ep_post(ep, iov, iovcnt,
                              (uct_ze_transfer_t){.remote = remote_addr,
                                                  .rkey   = rkey,
                                                  .is_get = 1},
                              comp);
}

/* From the first byte of a repeated element to its last */
static size_t uct_ze_ipc_extent(size_t length, size_t repeats, size_t stride)
{
    size_t extent;

    if ((length == 0) || (repeats == 0)) {
        return 0;
    }
    return (__builtin_mul_overflow(repeats - 1, stride, &extent) ||
            __builtin_add_overflow(extent, length, &extent)) ?
                   SIZE_MAX :
                   extent;
}

ucs_status_t uct_ze_ipc_ep_put_sgl_zcopy(
        uct_ep_h tl_ep, void *const *buffers, const size_t *lengths,
        const uct_mem_h *memhs, const uint64_t *remote_addrs,
        const uct_rkey_t *rkeys, const size_t *counts, const size_t *strides,
        size_t count, uct_completion_t *comp)
{
    uct_ze_ep_t *ep     = ucs_derived_of(tl_ep, uct_ze_ep_t);
    ucs_status_t status = uct_ze_ep_can_post(ep);

    for (size_t i = 0; (i < count) && (status == UCS_OK); ++i) {
        status = uct_ze_ipc_check_remote(
                rkeys[i], remote_addrs[i],
                uct_ze_ipc_extent(lengths[i], (counts != NULL) ? counts[i] : 1,
                                  (strides != NULL) ? strides[i] : 0));
    }
    if (status != UCS_OK) {
        return status;
    }

    for (size_t i = 0; i < count; ++i) {
        uct_ze_transfer_t transfer = {.local  = (uintptr_t)buffers[i],
                                      .remote = remote_addrs[i],
                                      .length = lengths[i],
                                      .rkey   = rkeys[i]};
        size_t stride              = (strides != NULL) ? strides[i] : 0;

        for (size_t left = (counts != NULL) ? counts[i] : 1; left > 0; --left) {
            status = uct_ze_ep_add(ep, uct_ze_ipc_ep_add, transfer, status);
            transfer.local += stride;
            transfer.remote += stride;
        }
    }
    return uct_ze_ep_end(ep, status, comp);
}
