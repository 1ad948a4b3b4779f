/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The operations of ze_ipc. See ze_tl.h for who may call them. */

#include "ze_ipc.h"

#include <uct/ze/ipc/import/ze_ipc_rkey.h>
#include <uct/ze/ipc/relay/ze_ipc_channel.h>
#include <uct/ze/record/ze_record.h>
#include <uct/ze/tl/ze_local.h>
#include <uct/ze/tl/ze_trace.h>

/* Tells the user, fails the endpoint if that follows, and gives the status. */
static UCS_F_NOINLINE ucs_status_t
uct_ze_ipc_ep_handle_error(uct_ze_ep_t *ep, const uct_ze_ipc_key_t *key,
                           uint64_t address, uct_ze_error_t error)
{
    static char has_warned_of_withdrawal;
    ucs_log_level_t level = UCS_LOG_LEVEL_ERROR;

    if (uct_ze_error_has_fallback(error)) {
        ucs_error(
                "ze_ipc: cannot map 0x%lx of process %u, and it is too late "
                "for UCX to stage it. Get a new key from it, and unpack that.",
                address, key->exporter.pid);
        return uct_ze_errors[error].status;
    }

    /* Applications expect both of a peer that has finished. */
    if (error == UCT_ZE_ERR_GONE) {
        level = UCS_LOG_LEVEL_DIAG;
    } else if (error == UCT_ZE_ERR_WITHDRAWN) {
        level = uct_ze_warning_level(&has_warned_of_withdrawal);
    }

    UCT_ZE_LOG_ERROR(level, error, "ze_ipc: cannot reach 0x%lx of process %u",
                     address, key->exporter.pid);
    if (uct_ze_errors[error].effect == UCT_ZE_FAIL_ENDPOINT) {
        uct_ze_sequence_fail(&ep->sequence, uct_ze_errors[error].status);
    }
    return uct_ze_errors[error].status;
}

/* It may wait for the peer, so it leaves the gate. */
static ucs_status_t
uct_ze_ipc_ep_find_piece(uct_ze_ep_t *ep, uct_ze_ipc_rkey_t *rkey,
                         uint64_t address, uct_ze_ipc_rkey_t **piece_p)
{
    uct_ze_error_t error;

    UCT_ZE_GATE_CALL_OUT(&uct_ze_ep_iface(ep)->engine,
                         error = uct_ze_ipc_rkey_piece(rkey, address, piece_p));
    if (error != UCT_ZE_OK) {
        return uct_ze_ipc_ep_handle_error(ep, &rkey->key, address, error);
    }
    return UCS_OK;
}

static ucs_status_t uct_ze_ipc_ep_map_pieces(uct_ze_ep_t *ep,
                                             uct_ze_ipc_rkey_t *rkey,
                                             uint64_t address, uint64_t end)
{
    uct_ze_ipc_rkey_t *piece;

    while (address < end) {
        ucs_status_t status =
                uct_ze_ipc_ep_find_piece(ep, rkey, address, &piece);

        if (status != UCS_OK) {
            return status;
        }
        address = piece->key.base + piece->key.size;
        uct_ze_key_ref_release(&piece->ref);
    }
    return UCS_OK;
}

/* Runs before anything is queued, so that a refused operation moves no byte. */
static UCS_F_ALWAYS_INLINE ucs_status_t uct_ze_ipc_ep_check_remote(
        uct_ze_ep_t *ep, uct_rkey_t tl_rkey, uint64_t address, size_t length)
{
    uct_ze_ipc_rkey_t *rkey = (uct_ze_ipc_rkey_t *)tl_rkey;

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
    if (ucs_unlikely(!uct_ze_key_ref_is_valid(&rkey->ref))) {
        return uct_ze_ipc_ep_map_pieces(ep, rkey, address, address + length);
    }
    return UCS_OK;
}

static uct_ze_kind_t uct_ze_ipc_kind(const uct_ze_memory_t *local,
                                     const uct_ze_device_t *device, int is_host)
{
    if (local->type == UCS_MEMORY_TYPE_ZE_DEVICE) {
        return is_host ? UCT_ZE_KIND_SMALL_HOST : UCT_ZE_KIND_SMALL;
    }
    if (!is_host && uct_ze_memory_is_pinned(local, device->driver)) {
        return UCT_ZE_KIND_SMALL_HOST;
    }
    return (local->driver == device->driver) ? UCT_ZE_KIND_PINNED :
                                               UCT_ZE_KIND_PAGEABLE;
}

static UCS_F_NOINLINE ssize_t uct_ze_ipc_ep_relay(
        uct_ze_ep_t *ep, const uct_ze_transfer_t *transfer,
        uct_ze_ipc_rkey_t *rkey, const uct_ze_memory_t *local, size_t length)
{
    uct_ze_copy_t copy    = {.ref = &rkey->ref, .is_get = transfer->is_get};
    uct_ze_iface_t *iface = uct_ze_ep_iface(ep);
    uct_ze_error_t error =
            uct_ze_ipc_channel_find(iface, rkey, local, &copy.method);
    ssize_t added;

    if (error != UCT_ZE_OK) {
        return uct_ze_ipc_ep_handle_error(ep, &rkey->key, transfer->remote,
                                          error);
    }

    /* The remote side keeps the owner's addresses. */
    uct_ze_copy_set_sides(&copy, transfer->local, local->base, transfer->remote,
                          rkey->key.base, length);
    added = uct_ze_engine_add(&iface->engine, &ep->sequence, &copy);
    --copy.method.relay->users;
    return added;
}

static UCS_F_NOINLINE uct_ze_error_t uct_ze_ipc_ep_import(
        uct_ze_ep_t *ep, uct_ze_ipc_rkey_t *rkey, const uct_ze_memory_t *local,
        const uct_ze_device_t *device)
{
    uct_ze_error_t error;

    if (uct_ze_ipc_imports_refuse(&rkey->mapping->imports, device)) {
        return UCT_ZE_ERR_NO_IMPORT;
    }

    /* Later keys need not guess. */
    uct_ze_memory_note_use(local);
    UCT_ZE_GATE_CALL_OUT(&uct_ze_ep_iface(ep)->engine,
                         error = uct_ze_ipc_rkey_import(rkey, device));
    return error;
}

/* For a peer's key whose reference was valid */
static UCS_F_ALWAYS_INLINE ssize_t
uct_ze_ipc_ep_add_remote(uct_ze_ep_t *ep, const uct_ze_transfer_t *transfer,
                         uct_ze_ipc_rkey_t *rkey, size_t length)
{
    uct_ze_copy_t copy      = {.ref = &rkey->ref, .is_get = transfer->is_get};
    uct_ze_engine_t *engine = &uct_ze_ep_iface(ep)->engine;
    const uct_ze_ipc_imports_t *imports;
    const uct_ze_device_t *device;
    const uct_ze_memory_t *local;
    ucs_status_t status;
    uintptr_t import;
    ssize_t added;

    status = uct_ze_ep_locate(ep, transfer, UCT_ZE_LOCAL, &length, &local);
    if (ucs_unlikely(status != UCS_OK)) {
        return status;
    }
    if (ucs_unlikely(rkey->kind == UCT_ZE_IPC_RKEY_RELAYED)) {
        return uct_ze_ipc_ep_relay(ep, transfer, rkey, local, length);
    }

    imports = &rkey->mapping->imports;
    device  = (local->device != NULL) ? local->device : rkey->device;
    import  = imports->at[device->index];
    if (ucs_unlikely(import == 0)) {
        uct_ze_error_t error = uct_ze_ipc_ep_import(ep, rkey, local, device);

        if (error == UCT_ZE_ERR_NO_IMPORT) {
            return uct_ze_ipc_ep_relay(ep, transfer, rkey, local, length);
        }
        if (error != UCT_ZE_OK) {
            return uct_ze_ipc_ep_handle_error(ep, &rkey->key, transfer->remote,
                                              error);
        }
        import = imports->at[device->index];
    }

    if (ucs_unlikely(local->driver == NULL)) {
        status = uct_ze_ep_try_pin(ep, transfer, UCT_ZE_LOCAL, device, &length);
        if (status != UCS_OK) {
            return status;
        }
    }

    copy.method = (uct_ze_method_t){
            .device        = device,
            .kind          = uct_ze_ipc_kind(local, device, rkey->ref.is_host),
            .is_cross_card = !rkey->ref.is_host &&
                             (device->card != imports->object.card)};
    uct_ze_copy_set_sides(&copy, transfer->local, local->base,
                          import + (transfer->remote - imports->object.base),
                          import, length);
    added = uct_ze_engine_add(engine, &ep->sequence, &copy);
    if (ucs_likely(added > 0)) {
        uct_ze_engine_start_streak(engine, length, local, rkey->key.base,
                                   rkey->key.size,
                                   import - imports->object.base);
    }
    return added;
}

static UCS_F_NOINLINE ssize_t
uct_ze_ipc_ep_add_piece(uct_ze_ep_t *ep, const uct_ze_transfer_t *transfer,
                        uct_ze_ipc_rkey_t *rkey)
{
    uct_ze_ipc_rkey_t *piece;
    ssize_t added =
            uct_ze_ipc_ep_find_piece(ep, rkey, transfer->remote, &piece);

    if (added != UCS_OK) {
        return added;
    }

    added = uct_ze_ipc_ep_add_remote(
            ep, transfer, piece,
            ucs_min(transfer->length,
                    piece->key.base + piece->key.size - transfer->remote));
    uct_ze_key_ref_release(&piece->ref);
    return added;
}

static UCS_F_NOINLINE ssize_t
uct_ze_ipc_ep_add_own(uct_ze_ep_t *ep, const uct_ze_transfer_t *transfer,
                      uct_ze_ipc_rkey_t *rkey)
{
    ssize_t added = uct_ze_local_add(ep, transfer, &rkey->ref);

    if (added > 0) {
        uct_ze_local_start_streak(ep, added, rkey->key.base, rkey->key.size);
    }
    return added;
}

static inline ssize_t uct_ze_ipc_ep_add(uct_ze_ep_t *ep,
                                        const uct_ze_transfer_t *transfer)
{
    uct_ze_ipc_rkey_t *rkey = (uct_ze_ipc_rkey_t *)transfer->rkey;

    if (ucs_unlikely(!uct_ze_key_ref_is_valid(&rkey->ref))) {
        return uct_ze_ipc_ep_add_piece(ep, transfer, rkey);
    }
    if (ucs_unlikely(rkey->kind == UCT_ZE_IPC_RKEY_OWN)) {
        return uct_ze_ipc_ep_add_own(ep, transfer, rkey);
    }
    return uct_ze_ipc_ep_add_remote(ep, transfer, rkey, transfer->length);
}

static UCS_F_NOINLINE ucs_status_t
uct_ze_ipc_ep_post_iov(uct_ze_ep_t *ep, const uct_iov_t *iov, size_t iovcnt,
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

    status = uct_ze_ipc_ep_check_remote(ep, transfer.rkey, transfer.remote,
                                        total);
    if (status != UCS_OK) {
        return status;
    }
    return uct_ze_ep_post_iov(&ep->super.super, uct_ze_ipc_ep_add, iov, iovcnt,
                              transfer, comp);
}

static UCS_F_ALWAYS_INLINE ucs_status_t uct_ze_ipc_ep_post(
        uct_ep_h tl_ep, const uct_iov_t *iov, size_t iovcnt, uint64_t remote,
        uct_rkey_t rkey, int is_get, uct_completion_t *comp)
{
    uct_ze_transfer_t transfer = {
            .remote = remote, .rkey = rkey, .is_get = is_get};
    uct_ze_ep_t *ep = ucs_derived_of(tl_ep, uct_ze_ep_t);
    UCT_ZE_GATE_SCOPE(&uct_ze_ep_iface(ep)->engine);
    ucs_status_t status = ep->sequence.status;

    if (ucs_unlikely(status != UCS_OK)) {
        return status;
    }
    if (ucs_unlikely((iovcnt != 1) || (iov->count != 1))) {
        return uct_ze_ipc_ep_post_iov(ep, iov, iovcnt, transfer, comp);
    }

    status = uct_ze_ipc_ep_check_remote(ep, rkey, remote, iov->length);
    if (ucs_unlikely(status != UCS_OK)) {
        return status;
    }

    transfer.local  = (uintptr_t)iov->buffer;
    transfer.length = iov->length;
    return uct_ze_ep_end(
            ep, uct_ze_ep_add(ep, uct_ze_ipc_ep_add, transfer, UCS_OK), comp);
}

static UCS_F_NOINLINE ucs_status_t
uct_ze_ipc_ep_put_any(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt,
                      uint64_t remote, uct_rkey_t rkey, uct_completion_t *comp)
{
    return uct_ze_status_note_result(
            uct_ze_ipc_ep_post(ep, iov, iovcnt, remote, rkey, 0, comp));
}

static UCS_F_NOINLINE ucs_status_t
uct_ze_ipc_ep_get_any(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt,
                      uint64_t remote, uct_rkey_t rkey, uct_completion_t *comp)
{
    return uct_ze_status_note_result(
            uct_ze_ipc_ep_post(ep, iov, iovcnt, remote, rkey, 1, comp));
}

/* Valid even for a key that is not, as long as it is only compared */
static const uct_ze_key_ref_t *uct_ze_ipc_ref(uct_rkey_t rkey)
{
    return (const void *)(rkey + offsetof(uct_ze_ipc_rkey_t, ref));
}

static ucs_status_t uct_ze_ipc_ep_put_zcopy(uct_ep_h ep, const uct_iov_t *iov,
                                            size_t iovcnt, uint64_t remote_addr,
                                            uct_rkey_t rkey,
                                            uct_completion_t *comp)
{
    if (ucs_likely((iovcnt == 1) &&
                   uct_ze_ep_try_post(ep, iov, remote_addr,
                                      uct_ze_ipc_ref(rkey), 0, comp))) {
        return UCS_INPROGRESS;
    }
    return uct_ze_ipc_ep_put_any(ep, iov, iovcnt, remote_addr, rkey, comp);
}

static ucs_status_t uct_ze_ipc_ep_get_zcopy(uct_ep_h ep, const uct_iov_t *iov,
                                            size_t iovcnt, uint64_t remote_addr,
                                            uct_rkey_t rkey,
                                            uct_completion_t *comp)
{
    if (ucs_likely((iovcnt == 1) &&
                   uct_ze_ep_try_post(ep, iov, remote_addr,
                                      uct_ze_ipc_ref(rkey), 1, comp))) {
        return UCS_INPROGRESS;
    }
    return uct_ze_ipc_ep_get_any(ep, iov, iovcnt, remote_addr, rkey, comp);
}

/* From the first byte of a repeated element to its last */
static size_t uct_ze_ipc_extent(size_t length, size_t repeats, size_t stride)
{
    size_t extent;

    if ((length == 0) || (repeats == 0)) {
        return 0;
    }
    if (__builtin_mul_overflow(repeats - 1, stride, &extent) ||
        __builtin_add_overflow(extent, length, &extent)) {
        return SIZE_MAX;
    }
    return extent;
}

/* As uct_ze_ep_add(), for all repeats of an element of a scatter list */
static UCS_F_NOINLINE ucs_status_t
uct_ze_ipc_ep_add_element(uct_ze_ep_t *ep, uct_ze_transfer_t transfer,
                          size_t repeats, size_t stride, ucs_status_t status)
{
    for (; repeats > 0; --repeats) {
        status = uct_ze_ep_add(ep, uct_ze_ipc_ep_add, transfer, status);
        transfer.local += stride;
        transfer.remote += stride;
    }
    return status;
}

static UCS_F_ALWAYS_INLINE ucs_status_t uct_ze_ipc_ep_post_sgl(
        uct_ep_h tl_ep, void *const *buffers, const size_t *lengths,
        const uint64_t *remotes, const uct_rkey_t *rkeys, const size_t *counts,
        const size_t *strides, size_t count, int is_get, uct_completion_t *comp)
{
    uct_ze_ep_t *ep         = ucs_derived_of(tl_ep, uct_ze_ep_t);
    uct_ze_engine_t *engine = &uct_ze_ep_iface(ep)->engine;
    UCT_ZE_GATE_SCOPE(engine);
    ucs_status_t status = ep->sequence.status;

    uct_ze_trace_sgl(tl_ep, is_get, buffers, lengths, remotes, count);
    for (size_t i = 0; (i < count) && (status == UCS_OK); ++i) {
        size_t length = lengths[i];

        if (counts != NULL) {
            length = uct_ze_ipc_extent(length, counts[i],
                                       strides ? strides[i] : 0);
        }
        status = uct_ze_ipc_ep_check_remote(ep, rkeys[i], remotes[i], length);
    }
    if (status != UCS_OK) {
        return status;
    }

    for (size_t i = 0; (i < count) && !UCS_STATUS_IS_ERR(status); ++i) {
        uintptr_t local = (uintptr_t)buffers[i];

        if ((counts == NULL) &&
            uct_ze_engine_try_add(engine, &ep->sequence,
                                  uct_ze_ipc_ref(rkeys[i]), is_get, local,
                                  remotes[i], lengths[i])) {
            status = UCS_INPROGRESS;
        } else {
            status = uct_ze_ipc_ep_add_element(
                    ep,
                    (uct_ze_transfer_t){local, remotes[i], lengths[i], rkeys[i],
                                        is_get, 0},
                    counts ? counts[i] : 1, strides ? strides[i] : 0, status);
        }
    }
    return uct_ze_ep_end(ep, status, comp);
}

static ucs_status_t
uct_ze_ipc_ep_put_sgl_zcopy(uct_ep_h ep, void *const *buffers,
                            const size_t *lengths, const uct_mem_h *memhs,
                            const uint64_t *remotes, const uct_rkey_t *rkeys,
                            const size_t *counts, const size_t *strides,
                            size_t count, uct_completion_t *comp)
{
    return uct_ze_status_note_result(
            uct_ze_ipc_ep_post_sgl(ep, buffers, lengths, remotes, rkeys, counts,
                                   strides, count, 0, comp));
}

static ucs_status_t
uct_ze_ipc_ep_get_sgl_zcopy(uct_ep_h ep, void *const *buffers,
                            const size_t *lengths, const uct_mem_h *memhs,
                            const uint64_t *remotes, const uct_rkey_t *rkeys,
                            const size_t *counts, const size_t *strides,
                            size_t count, uct_completion_t *comp)
{
    return uct_ze_status_note_result(
            uct_ze_ipc_ep_post_sgl(ep, buffers, lengths, remotes, rkeys, counts,
                                   strides, count, 1, comp));
}

static ucs_status_t uct_ze_ipc_ep_create(const uct_ep_params_t *params,
                                         uct_ep_h *ep_p)
{
    uct_ze_record_need_watch();
    return uct_ze_ep_create(params, ep_p);
}

static void uct_ze_ipc_ep_destroy(uct_ep_h ep)
{
    uct_ze_iface_t *iface = ucs_derived_of(ep->iface, uct_ze_iface_t);

    uct_ze_ep_destroy(ep);
    if (iface->num_eps == 0) {
        UCT_ZE_GATE_SCOPE(&iface->engine);

        uct_ze_ipc_channel_close_all(iface);
    }
}

void uct_ze_ipc_ep_set_ops(uct_iface_ops_t *ops,
                           uct_iface_internal_ops_t *internal_ops)
{
    ops->ep_put_zcopy              = uct_ze_ipc_ep_put_zcopy;
    ops->ep_get_zcopy              = uct_ze_ipc_ep_get_zcopy;
    ops->ep_create                 = uct_ze_ipc_ep_create;
    ops->ep_destroy                = uct_ze_ipc_ep_destroy;
    internal_ops->ep_put_sgl_zcopy = uct_ze_ipc_ep_put_sgl_zcopy;
    uct_ze_abi_set_get_sgl(internal_ops, uct_ze_ipc_ep_get_sgl_zcopy);
}
