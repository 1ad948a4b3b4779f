#include "ze_local.h"
#include "ze_probe.h"

#include <uct/ze/base/ze_compression.h>
#include <uct/ze/base/ze_handle.h>
#include <uct/ze/base/ze_pair.h>

/* The owner of device memory, else of managed memory, else none: the CPU */
static int uct_ze_local_dst_copies(const uct_ze_memory_t *dst,
                                   const uct_ze_memory_t *src)
{
    return (dst->type == UCS_MEMORY_TYPE_ZE_DEVICE) ||
           ((src->type != UCS_MEMORY_TYPE_ZE_DEVICE) && (dst->device != NULL));
}

static uct_ze_kind_t uct_ze_local_kind(const uct_ze_memory_t *dst,
                                       const uct_ze_memory_t *src)
{
    /* To one driver, another's memory is ordinary host memory. */
    if ((dst->driver != src->driver) || (dst->driver == NULL)) {
        return UCT_ZE_KIND_PAGEABLE;
    }

    /* The driver makes another GPU's memory resident for a copy only. */
    return ((dst->type == UCS_MEMORY_TYPE_ZE_DEVICE) &&
            (src->type == UCS_MEMORY_TYPE_ZE_DEVICE) &&
            (dst->device == src->device)) ?
                   UCT_ZE_KIND_SMALL :
                   UCT_ZE_KIND_PINNED;
}

static uct_ze_pair_t uct_ze_local_pair(const uct_ze_device_t *device,
                                       const uct_ze_memory_t *far)
{
    const uct_ze_device_t *other = far->device;
    uct_ze_pair_t pair = (device->driver == other->driver) ?
                                 uct_ze_pair_check(device, other->card, other) :
                                 UCT_ZE_PAIR_TWO_DRIVERS;
    ucs_status_t status;

    if ((pair != UCT_ZE_PAIR_DIRECT) || (device->card == other->card)) {
        return pair;
    }
    if (!uct_ze_compression_spares_peers(other)) {
        return UCT_ZE_PAIR_COMPRESSED;
    }
    if (uct_ze_handle_may_be_partial(far)) {
        return UCT_ZE_PAIR_PARTIAL;
    }

    status = uct_ze_probe_check_local(device, other);
    if (status == UCT_ZE_ERR_CORRUPT) {
        return UCT_ZE_PAIR_CORRUPT;
    }
    return (status == UCS_OK) ? UCT_ZE_PAIR_DIRECT : UCT_ZE_PAIR_UNCHECKED;
}

static uct_ze_way_t uct_ze_local_way(const uct_ze_memory_t *dst,
                                     const uct_ze_memory_t *src)
{
    int dst_copies                = uct_ze_local_dst_copies(dst, src);
    const uct_ze_device_t *device = dst_copies ? dst->device : src->device;
    const uct_ze_device_t *other  = dst_copies ? src->device : dst->device;
    uct_ze_way_t way = {.device = device, .kind = uct_ze_local_kind(dst, src)};
    uct_ze_pair_t pair;

    if ((device == NULL) || (other == NULL) || (device == other)) {
        return way;
    }

    pair = uct_ze_local_pair(device, dst_copies ? src : dst);
    if (pair != UCT_ZE_PAIR_DIRECT) {
        uct_ze_pair_report(device, other->card, pair);
        return uct_ze_way_relayed(src->device, dst->device);
    }

    way.is_far = device->card != other->card;
    return way;
}

ssize_t uct_ze_local_add(uct_ze_ep_t *ep, const uct_ze_transfer_t *transfer,
                         uct_ze_hold_t *hold)
{
    const uct_ze_memory_t *local, *remote, *dst, *src;
    uct_ze_copy_t copy = {.hold = hold, .is_get = transfer->is_get};
    size_t length      = transfer->length;
    ucs_status_t status;

    status = uct_ze_ep_locate(ep, transfer, UCT_ZE_LOCAL, &length, &local);
    if (status == UCS_OK) {
        status =
                uct_ze_ep_locate(ep, transfer, UCT_ZE_REMOTE, &length, &remote);
    }
    if (status != UCS_OK) {
        return status;
    }

    /* A hole in virtual memory looks like host memory. */
    if ((hold != NULL) && (remote->type != UCS_MEMORY_TYPE_ZE_DEVICE)) {
        ucs_error("ze_ipc: the peer has no memory mapped at 0x%lx",
                  transfer->remote);
        return UCS_ERR_INVALID_ADDR;
    }

    dst      = transfer->is_get ? local : remote;
    src      = transfer->is_get ? remote : local;
    copy.way = uct_ze_local_way(dst, src);
    uct_ze_copy_set_sides(&copy, transfer->local, local->base, transfer->remote,
                          remote->base, length);
    return uct_ze_engine_add(&uct_ze_ep_iface(ep)->engine, &ep->channel, &copy);
}
