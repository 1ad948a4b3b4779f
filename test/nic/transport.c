/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The interface and its endpoints. Each operation is done as it is posted. */

#include "nic.h"

#include <stdlib.h>

#define NIC_MAX_MESSAGE (1UL << 30)

static ucs_status_t nic_copy(const nic_region_t *to, uint64_t dst,
                             const nic_region_t *from, uint64_t src,
                             size_t length)
{
    void *wire = malloc(length);
    bool is_done =
            (length == 0) ||
            ((wire != NULL) && nic_access(from, src, wire, length, false) &&
             nic_access(to, dst, wire, length, true));

    free(wire);
    nic_counters.bytes += is_done ? length : 0;
    return is_done ? UCS_OK : UCS_ERR_IO_ERROR;
}

static ucs_status_t nic_put(uct_ep_h ep, const uct_iov_t *iov, size_t count,
                            uint64_t remote, uct_rkey_t rkey,
                            uct_completion_t *comp)
{
    return nic_copy((void *)rkey, remote, iov->memh, (uintptr_t)iov->buffer,
                    iov->length);
}

static ucs_status_t nic_get(uct_ep_h ep, const uct_iov_t *iov, size_t count,
                            uint64_t remote, uct_rkey_t rkey,
                            uct_completion_t *comp)
{
    return nic_copy(iov->memh, (uintptr_t)iov->buffer, (void *)rkey, remote,
                    iov->length);
}

static double nic_bandwidth(void)
{
    if (nic_is("slow")) {
        return 11.5e9;
    }
    return nic_is("fast") ? 92e9 : 23e9;
}

static ucs_status_t nic_iface_query(uct_iface_h iface, uct_iface_attr_t *attr)
{
    uct_base_iface_query((uct_base_iface_t *)iface, attr);
    attr->cap.flags = UCT_IFACE_FLAG_CONNECT_TO_IFACE |
                      UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_GET_ZCOPY |
                      UCT_IFACE_FLAG_PENDING | UCT_IFACE_FLAG_INTER_NODE |
                      UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE;

    /* It has no event to give, so a worker may always sleep. */
    attr->cap.event_flags = UCT_IFACE_FLAG_EVENT_SEND_COMP |
                            UCT_IFACE_FLAG_EVENT_RECV |
                            UCT_IFACE_FLAG_EVENT_ASYNC_CB;

    attr->cap.put.max_zcopy = attr->cap.get.max_zcopy = NIC_MAX_MESSAGE;
    attr->cap.put.max_iov = attr->cap.get.max_iov = 1;
    attr->cap.put.opt_zcopy_align = attr->cap.get.opt_zcopy_align = 1;
    attr->cap.put.align_mtu = attr->cap.get.align_mtu = 1;

    attr->bandwidth.shared = nic_bandwidth();
    attr->latency          = ucs_linear_func_make(600e-9, 1e-9);
    attr->overhead         = 40e-9;
    return UCS_OK;
}

static int nic_reaches(uct_iface_h iface,
                       const uct_iface_is_reachable_params_t *params)
{
    return 1;
}

static int nic_is_connected(uct_ep_h ep,
                            const uct_ep_is_connected_params_t *params)
{
    return 1;
}

static ucs_status_t nic_pending_add(uct_ep_h ep, uct_pending_req_t *request,
                                    unsigned flags)
{
    return UCS_ERR_BUSY;
}

static ucs_status_t nic_ep_create(const uct_ep_params_t *params, uct_ep_h *ep_p)
{
    uct_base_ep_t *ep = calloc(1, sizeof(*ep));

    if ((ep == NULL) ||
        (uct_ze_abi_ep_init(ep, (uct_base_iface_t *)params->iface) != UCS_OK)) {
        free(ep);
        return UCS_ERR_NO_MEMORY;
    }
    *ep_p = &ep->super;
    return UCS_OK;
}

static void nic_ep_destroy(uct_ep_h ep)
{
    uct_ze_abi_ep_cleanup((uct_base_ep_t *)ep);
    free(ep);
}

static void nic_iface_close(uct_iface_h iface)
{
    uct_ze_abi_iface_cleanup((uct_base_iface_t *)iface);
    free(iface);
}

#define NIC_SUCCEEDS(_slot) \
    UCT_ZE_ABI_STUB(uct_iface_ops_t, _slot, ucs_empty_function_return_success)

static const uct_iface_ops_t nic_ops = {.ep_put_zcopy   = nic_put,
                                        .ep_get_zcopy   = nic_get,
                                        .ep_pending_add = nic_pending_add,
                                        .ep_create      = nic_ep_create,
                                        .ep_destroy     = nic_ep_destroy,
                                        .iface_query    = nic_iface_query,
                                        .iface_close    = nic_iface_close,
                                        .iface_is_reachable =
                                                uct_base_iface_is_reachable,
                                        NIC_SUCCEEDS(ep_pending_purge),
                                        NIC_SUCCEEDS(ep_flush),
                                        NIC_SUCCEEDS(ep_fence),
                                        NIC_SUCCEEDS(ep_check),
                                        NIC_SUCCEEDS(iface_flush),
                                        NIC_SUCCEEDS(iface_fence),
                                        NIC_SUCCEEDS(iface_progress_enable),
                                        NIC_SUCCEEDS(iface_progress_disable),
                                        NIC_SUCCEEDS(iface_progress),
                                        NIC_SUCCEEDS(iface_event_arm),
                                        NIC_SUCCEEDS(iface_get_address),
                                        NIC_SUCCEEDS(iface_get_device_address)};

static ucs_status_t nic_iface_open(uct_md_h md, uct_worker_h worker,
                                   const uct_iface_params_t *params,
                                   const uct_iface_config_t *config,
                                   uct_iface_h *iface_p)
{
    struct {
        uct_base_iface_t super;
        uct_iface_internal_ops_t ops;
    } *iface = calloc(1, sizeof(*iface));
    ucs_status_t status;

    if (iface == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    iface->ops = (uct_iface_internal_ops_t){
            .iface_query_v2        = uct_iface_base_query_v2,
            .iface_estimate_perf   = uct_base_iface_estimate_perf,
            .iface_is_reachable_v2 = nic_reaches,
            .ep_is_connected       = nic_is_connected,
            UCT_ZE_ABI_STUB(uct_iface_internal_ops_t, ep_put_sgl_zcopy,
                            ucs_empty_function_return_unsupported)};
    status = uct_ze_abi_iface_init(&iface->super, &nic_ops, &iface->ops, md,
                                   worker, params, config);
    if (status != UCS_OK) {
        free(iface);
        return status;
    }
    *iface_p = &iface->super.super;
    return UCS_OK;
}

/* Not a network device, which UCX_NET_DEVICES=lo would leave out */
static ucs_status_t nic_devices(uct_md_h md, uct_tl_device_resource_t **list_p,
                                unsigned *count_p)
{
    return uct_single_device_resource(md, "nic0", UCT_DEVICE_TYPE_SHM,
                                      UCS_SYS_DEVICE_ID_UNKNOWN, list_p,
                                      count_p);
}

static ucs_config_field_t nic_settings[] = {UCT_ZE_ABI_IFACE_CONFIG_FIELD,
                                            {.name = NULL}};

uct_tl_t nic_tl = {.name          = "nic",
                   .query_devices = nic_devices,
                   .iface_open    = nic_iface_open,
                   .config        = {.name   = "a NIC's stand-in",
                                     .prefix = "NIC_",
                                     .table  = nic_settings,
                                     .size   = sizeof(uct_iface_config_t)}};
