/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_local.h"

#include <uct/ze/base/ze_pair.h>
#include <uct/ze/engine/check/ze_probe.h>
#include <uct/ze/handle/ze_handle.h>

/* The owner of device memory, else of managed memory, else none: the CPU */
static int uct_ze_local_dst_copies(const uct_ze_memory_t *dst,
                                   const uct_ze_memory_t *src)
{
    return (dst->type == UCS_MEMORY_TYPE_ZE_DEVICE) ||
           ((src->type != UCS_MEMORY_TYPE_ZE_DEVICE) && (dst->device != NULL));
}

static int uct_ze_local_is_offload(const uct_ze_memory_t *on_gpu,
                                   const uct_ze_memory_t *on_host)
{
    return (on_gpu->type == UCS_MEMORY_TYPE_ZE_DEVICE) &&
           uct_ze_memory_is_pinned(on_host, on_gpu->driver);
}

static uct_ze_kind_t uct_ze_local_kind(const uct_ze_memory_t *dst,
                                       const uct_ze_memory_t *src)
{
    /* To one driver, another's memory is ordinary host memory. */
    if ((dst->driver != src->driver) || (dst->driver == NULL)) {
        return UCT_ZE_KIND_PAGEABLE;
    }

    if (uct_ze_local_is_offload(dst, src) ||
        uct_ze_local_is_offload(src, dst)) {
        return UCT_ZE_KIND_SMALL_HOST;
    }

    /* The driver makes another GPU's memory resident for a copy only. */
    if ((dst->type == UCS_MEMORY_TYPE_ZE_DEVICE) &&
        (src->type == UCS_MEMORY_TYPE_ZE_DEVICE) &&
        (dst->device == src->device)) {
        return UCT_ZE_KIND_SMALL;
    }
    return UCT_ZE_KIND_PINNED;
}

/* Whether `device` may copy to and from memory of another GPU */
static uct_ze_error_t uct_ze_local_check(const uct_ze_device_t *device,
                                         const uct_ze_memory_t *memory)
{
    const uct_ze_device_t *owner = memory->device;
    uct_ze_error_t error;

    if (device->driver != owner->driver) {
        return UCT_ZE_ERR_TWO_DRIVERS;
    }

    error = uct_ze_pair_check(device, owner->card, owner);
    if ((error != UCT_ZE_OK) || (device->card == owner->card)) {
        return error;
    }

    error = uct_ze_handle_check_for_peer(memory);
    if (error != UCT_ZE_OK) {
        return error;
    }
    return uct_ze_probe_check_local(device, owner);
}

uct_ze_method_t uct_ze_local_method(uct_ze_engine_t *engine,
                                    const uct_ze_memory_t *local,
                                    const uct_ze_memory_t *remote, int is_get)
{
    const uct_ze_memory_t *dst    = is_get ? local : remote;
    const uct_ze_memory_t *src    = is_get ? remote : local;
    int dst_copies                = uct_ze_local_dst_copies(dst, src);
    const uct_ze_device_t *device = dst_copies ? dst->device : src->device;
    const uct_ze_device_t *other  = dst_copies ? src->device : dst->device;
    uct_ze_method_t method        = {.device = device,
                                     .kind   = uct_ze_local_kind(dst, src)};
    uct_ze_error_t error;

    if ((device == NULL) || (other == NULL) || (device == other)) {
        return method;
    }

    error = uct_ze_local_check(device, dst_copies ? src : dst);
    if (error != UCT_ZE_OK) {
        uct_ze_pair_report(device, other->card, error);
        return uct_ze_runner_relay(&engine->runner, local->device,
                                   remote->device);
    }

    method.is_cross_card = device->card != other->card;
    return method;
}

/* Pins ordinary host memory that a GPU copies, if that is due. */
static ucs_status_t
uct_ze_local_pin(uct_ze_ep_t *ep, const uct_ze_transfer_t *transfer,
                 const uct_ze_memory_t *local, const uct_ze_memory_t *remote,
                 size_t *length_p)
{
    if ((local->driver == NULL) && (remote->device != NULL)) {
        return uct_ze_ep_try_pin(ep, transfer, UCT_ZE_LOCAL, remote->device,
                                 length_p);
    }
    if ((remote->driver == NULL) && (local->device != NULL)) {
        return uct_ze_ep_try_pin(ep, transfer, UCT_ZE_REMOTE, local->device,
                                 length_p);
    }
    return UCS_OK;
}

void uct_ze_local_start_streak(uct_ze_ep_t *ep, size_t length, uint64_t base,
                               uint64_t size)
{
    uct_ze_engine_t *engine       = &uct_ze_ep_iface(ep)->engine;
    const uct_ze_memory_t *remote = &engine->located[UCT_ZE_REMOTE];
    uint64_t first                = ucs_max(base, remote->base);
    uint64_t last = ucs_min(base + size - 1, remote->base + remote->size - 1);

    if (remote->size > 0) {
        uct_ze_engine_start_streak(engine, length,
                                   &engine->located[UCT_ZE_LOCAL], first,
                                   last + 1 - first, 0);
    }
}

ssize_t uct_ze_local_add(uct_ze_ep_t *ep, const uct_ze_transfer_t *transfer,
                         uct_ze_key_ref_t *ref)
{
    const uct_ze_memory_t *local, *remote;
    uct_ze_engine_t *engine = &uct_ze_ep_iface(ep)->engine;
    uct_ze_copy_t copy      = {.ref = ref, .is_get = transfer->is_get};
    size_t length           = transfer->length;
    ucs_status_t status;

    status = uct_ze_ep_locate(ep, transfer, UCT_ZE_LOCAL, &length, &local);
    if (status == UCS_OK) {
        status =
                uct_ze_ep_locate(ep, transfer, UCT_ZE_REMOTE, &length, &remote);
    }
    if (status == UCS_OK) {
        status = uct_ze_local_pin(ep, transfer, local, remote, &length);
    }
    if (status != UCS_OK) {
        return status;
    }

    /* A hole in virtual memory looks like host memory. */
    if ((ref != NULL) && !ref->is_host &&
        (remote->type != UCS_MEMORY_TYPE_ZE_DEVICE)) {
        ucs_error("ze_ipc: the peer has no memory mapped at 0x%lx",
                  transfer->remote);
        return UCS_ERR_INVALID_ADDR;
    }

    copy.method = uct_ze_local_method(engine, local, remote, transfer->is_get);
    uct_ze_copy_set_sides(&copy, transfer->local, local->base, transfer->remote,
                          remote->base, length);
    return uct_ze_engine_add(engine, &ep->sequence, &copy);
}
