/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_iface.h"
#include "ze_drain.h"
#include "ze_ep.h"
#include "ze_md.h"
#include "ze_trace.h"

#include <uct/ze/engine/check/ze_probe.h>

#include <ucs/sys/uid.h>
#include <ucs/vfs/base/vfs_obj.h>

#include <ze_version.h>

#include <string.h>
#include <unistd.h>

atomic_int uct_ze_ipc_presence;

static unsigned uct_ze_iface_progress(uct_iface_h tl_iface)
{
    uct_ze_iface_t *iface = ucs_derived_of(tl_iface, uct_ze_iface_t);
    UCT_ZE_GATE_SCOPE(&iface->engine);
    uct_ze_sequence_t *sequence;
    unsigned count;

    if (uct_ze_engine_is_idle(&iface->engine) ||
        uct_ze_wakeup_naps_on(&iface->wakeup)) {
        return 0;
    }

    count = uct_ze_engine_progress(&iface->engine);
    while ((sequence = uct_ze_failures_next(&iface->engine.failures)) != NULL) {
        uct_ze_ep_t *ep = ucs_container_of(sequence, uct_ze_ep_t, sequence);

        UCT_ZE_GATE_CALL_OUT(&iface->engine,
                             uct_iface_handle_ep_err(tl_iface, &ep->super.super,
                                                     sequence->status));
        ++count;
    }

    if (uct_ze_engine_is_idle(&iface->engine)) {
        uct_ze_wakeup_end_run(&iface->wakeup);
    }
    return count;
}

static ucs_status_t uct_ze_iface_flush(uct_iface_h tl_iface, unsigned flags,
                                       uct_completion_t *comp)
{
    uct_ze_iface_t *iface = ucs_derived_of(tl_iface, uct_ze_iface_t);
    UCT_ZE_GATE_SCOPE(&iface->engine);

    uct_ze_wakeup_end_run(&iface->wakeup);
    return uct_ze_engine_flush(&iface->engine, NULL, comp);
}

static ucs_status_t uct_ze_iface_fence(uct_iface_h tl_iface, unsigned flags)
{
    uct_ze_iface_t *iface = ucs_derived_of(tl_iface, uct_ze_iface_t);
    UCT_ZE_GATE_SCOPE(&iface->engine);

    uct_ze_engine_fence(&iface->engine);
    return UCS_OK;
}

static ucs_status_t uct_ze_iface_ep_fence(uct_ep_h ep, unsigned flags)
{
    return uct_ze_iface_fence(ep->iface, flags);
}

/* No operation is ever refused for lack of resources. */
static ucs_status_t uct_ze_iface_pending_add(uct_ep_h ep,
                                             uct_pending_req_t *request,
                                             unsigned flags)
{
    return UCS_ERR_BUSY;
}

static ucs_status_t uct_ze_iface_event_fd_get(uct_iface_h tl_iface, int *fd_p)
{
    return uct_ze_wakeup_get_fd(
            &ucs_derived_of(tl_iface, uct_ze_iface_t)->wakeup, fd_p);
}

static ucs_status_t uct_ze_iface_event_arm(uct_iface_h tl_iface,
                                           unsigned events)
{
    uct_ze_iface_t *iface = ucs_derived_of(tl_iface, uct_ze_iface_t);
    UCT_ZE_GATE_SCOPE(&iface->engine);

    return uct_ze_wakeup_arm(&iface->wakeup,
                             uct_ze_engine_is_idle(&iface->engine));
}

static ucs_status_t uct_ze_iface_get_device_address(uct_iface_h tl_iface,
                                                    uct_device_addr_t *addr)
{
    uint64_t machine = ucs_get_system_id();

    memcpy(addr, &machine, sizeof(machine));
    return UCS_OK;
}

static ucs_status_t uct_ze_iface_get_address(uct_iface_h tl_iface,
                                             uct_iface_addr_t *tl_addr)
{
    uct_ze_iface_addr_t *addr = (uct_ze_iface_addr_t *)tl_addr;

    *addr = (uct_ze_iface_addr_t){.version       = UCT_ZE_ADDRESS_VERSION,
                                  .id            = uct_ze_iface_id(tl_iface),
                                  .pid           = getpid(),
                                  .pid_namespace = uct_ze_namespace("pid")};
    memcpy(addr->release, UCT_ZE_VERSION,
           ucs_min(sizeof(addr->release), sizeof(UCT_ZE_VERSION)));
    if (uct_ze_may_have_devices()) {
        addr->flags |= UCT_ZE_ADDRESS_SEES_GPU;
    }
    if (uct_ze_ipc_presence == UCT_ZE_IPC_LEFT_OUT) {
        addr->flags |= UCT_ZE_ADDRESS_LACKS_IPC;
    }
    addr->checksum = uct_ze_address_checksum(addr);
    return UCS_OK;
}

static int
uct_ze_iface_addresses_fit(const uct_iface_is_reachable_params_t *params)
{
    uint64_t mask = params->field_mask;

    return (mask & UCT_IFACE_IS_REACHABLE_FIELD_DEVICE_ADDR) &&
           (params->device_addr != NULL) &&
           (mask & UCT_IFACE_IS_REACHABLE_FIELD_IFACE_ADDR) &&
           (params->iface_addr != NULL) &&
           (!(mask & UCT_IFACE_IS_REACHABLE_FIELD_DEVICE_ADDR_LENGTH) ||
            (params->device_addr_length >= sizeof(uint64_t))) &&
           (!(mask & UCT_IFACE_IS_REACHABLE_FIELD_IFACE_ADDR_LENGTH) ||
            (params->iface_addr_length >= sizeof(uct_ze_iface_addr_t)));
}

const uct_ze_iface_addr_t *
uct_ze_iface_local_peer(uct_iface_h tl_iface,
                        const uct_iface_is_reachable_params_t *params)
{
    const uct_ze_iface_addr_t *addr = (const void *)params->iface_addr;
    uint64_t machine                = ucs_get_system_id();

    if (!uct_ze_iface_addresses_fit(params)) {
        uct_iface_fill_info_str_buf(params, "not an address of this plugin");
    } else if (!uct_ze_address_is_valid(addr)) {
        uct_iface_fill_info_str_buf(
                params, "address is damaged, or of version %u", addr->version);
    } else if (memcmp(params->device_addr, &machine, sizeof(machine)) != 0) {
        uct_iface_fill_info_str_buf(params, "another machine");
    } else if (uct_iface_scope_is_reachable(tl_iface, params)) {
        return addr;
    }
    return NULL;
}

double uct_ze_iface_bandwidth(uct_iface_h tl_iface, double if_auto)
{
    double setting =
            ucs_derived_of(tl_iface, uct_ze_iface_t)->engine.config.bandwidth;

    return UCS_CONFIG_DBL_IS_AUTO(setting) ? if_auto : setting;
}

ucs_status_t uct_ze_iface_query(uct_iface_h tl_iface, double bandwidth,
                                uct_iface_attr_t *attr)
{
    uct_ze_iface_t *iface         = ucs_derived_of(tl_iface, uct_ze_iface_t);
    const uct_ze_config_t *config = &iface->engine.config;

    uct_base_iface_query(&iface->super, attr);
    attr->device_addr_len = sizeof(uint64_t);
    attr->iface_addr_len  = sizeof(uct_ze_iface_addr_t);
    attr->cap.flags = UCT_IFACE_FLAG_CONNECT_TO_IFACE |
                      UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_GET_ZCOPY |
                      UCT_IFACE_FLAG_PENDING;

    /* Nothing is ever received, but UCP's wake-up mode asks for both. */
    attr->cap.event_flags = UCT_IFACE_FLAG_EVENT_SEND_COMP |
                            UCT_IFACE_FLAG_EVENT_RECV | UCT_IFACE_FLAG_EVENT_FD;

    attr->cap.put.max_zcopy = attr->cap.get.max_zcopy = SIZE_MAX;
    attr->cap.put.max_iov = attr->cap.get.max_iov = UCT_ZE_MAX_IOV;
    attr->cap.put.opt_zcopy_align = attr->cap.get.opt_zcopy_align = 1;
    attr->cap.put.align_mtu = attr->cap.get.align_mtu = 1;

    /*
     * Ranks have GPUs of their own. UCP would divide a shared bandwidth by
     * their number, and soon prefer shared memory.
     */
    attr->bandwidth.dedicated = bandwidth;
    attr->latency.c           = config->latency;
    attr->overhead            = config->overhead;
    return UCS_OK;
}

void uct_ze_iface_set_bandwidth(uct_perf_attr_t *attr, double bandwidth)
{
    if (attr->field_mask & UCT_PERF_ATTR_FIELD_BANDWIDTH) {
        attr->bandwidth.dedicated = bandwidth;
    }
    if (attr->field_mask & UCT_PERF_ATTR_FIELD_PATH_BANDWIDTH) {
        attr->path_bandwidth.dedicated = bandwidth;
    }
}

ucs_status_t uct_ze_iface_estimate_perf(uct_iface_h tl_iface,
                                        double auto_bandwidth,
                                        uct_perf_attr_t *attr)
{
    uint64_t both       = UCT_PERF_ATTR_FIELD_LOCAL_MEMORY_TYPE |
                          UCT_PERF_ATTR_FIELD_REMOTE_MEMORY_TYPE;
    ucs_status_t status = uct_base_iface_estimate_perf(tl_iface, attr);

    /* Traffic that involves no GPU stays with UCX's own transports. */
    if (ucs_test_all_flags(attr->field_mask, both) &&
        (attr->local_memory_type == UCS_MEMORY_TYPE_HOST) &&
        (attr->remote_memory_type == UCS_MEMORY_TYPE_HOST)) {
        return UCS_ERR_UNSUPPORTED;
    }

    /* The figure that UCX took from the interface is wire-up's. */
    uct_ze_iface_set_bandwidth(
            attr, uct_ze_iface_bandwidth(tl_iface, auto_bandwidth));

    /* The target takes no part. */
    if (attr->field_mask & UCT_PERF_ATTR_FIELD_RECV_OVERHEAD) {
        attr->recv_overhead = 0;
    }
    return status;
}

void uct_ze_iface_limit_bandwidth(uct_perf_attr_t *attr, double limit)
{
    if (attr->field_mask & UCT_PERF_ATTR_FIELD_BANDWIDTH) {
        attr->bandwidth.dedicated = ucs_min(attr->bandwidth.dedicated, limit);
    }
    if (attr->field_mask & UCT_PERF_ATTR_FIELD_PATH_BANDWIDTH) {
        attr->path_bandwidth.dedicated =
                ucs_min(attr->path_bandwidth.dedicated, limit);
    }
}

static void uct_ze_iface_close(uct_iface_h tl_iface)
{
    uct_ze_iface_t *iface = ucs_derived_of(tl_iface, uct_ze_iface_t);

    uct_base_iface_progress_disable(tl_iface,
                                    UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
    ucs_vfs_obj_remove(&iface->engine);
    uct_ze_drain_remove_engine(&iface->engine);
    uct_ze_engine_cleanup(&iface->engine);
    uct_ze_wakeup_cleanup(&iface->wakeup);
    uct_ze_abi_iface_cleanup(&iface->super);
    ucs_free(iface);
}

/* A peer is not asked whether it lives; its death fails the next operation. */
static ucs_status_t uct_ze_iface_ep_check(uct_ep_h ep, unsigned flags,
                                          uct_completion_t *comp)
{
    return UCS_ERR_UNSUPPORTED;
}

static void uct_ze_iface_complete_ops(uct_iface_ops_t *ops,
                                      uct_iface_internal_ops_t *internal)
{
    ops->ep_pending_add   = uct_ze_iface_pending_add;
    ops->ep_pending_purge = (uct_ep_pending_purge_func_t)ucs_empty_function;
    ops->ep_flush         = uct_ze_ep_flush;
    ops->ep_fence         = uct_ze_iface_ep_fence;
    ops->ep_check         = uct_ze_iface_ep_check;
    ops->iface_flush      = uct_ze_iface_flush;
    ops->iface_fence      = uct_ze_iface_fence;
    ops->iface_progress_enable    = uct_base_iface_progress_enable;
    ops->iface_progress_disable   = uct_base_iface_progress_disable;
    ops->iface_progress           = uct_ze_iface_progress;
    ops->iface_event_fd_get       = uct_ze_iface_event_fd_get;
    ops->iface_event_arm          = uct_ze_iface_event_arm;
    ops->iface_close              = uct_ze_iface_close;
    ops->iface_get_device_address = uct_ze_iface_get_device_address;
    ops->iface_get_address        = uct_ze_iface_get_address;
    ops->iface_is_reachable       = uct_base_iface_is_reachable;

    internal->ep_is_connected = uct_ze_ep_is_connected;
}

static void uct_ze_iface_publish_counters(uct_ze_engine_t *engine,
                                          const char *transport)
{
    ucs_vfs_obj_add_dir(NULL, engine, "uct/ze/%s/%p", transport, engine);
    uct_ze_counters_publish(engine, &engine->runner.counters);
}

ucs_status_t
uct_ze_iface_open(uct_iface_ops_t ops, uct_iface_internal_ops_t internal_ops,
                  const uct_tl_t *tl, uct_md_h md, uct_worker_h worker,
                  const uct_iface_params_t *params,
                  const uct_iface_config_t *config, uct_iface_h *iface_p)
{
    const uct_ze_config_t *ze_config = ucs_derived_of(config, uct_ze_config_t);
    uct_ze_iface_t *iface;
    ucs_status_t status;

    status = ucs_derived_of(md, uct_ze_md_t)->config_status;
    if (status == UCS_OK) {
        status = uct_ze_settings_check(&tl->config, config);
    }
    if (status != UCS_OK) {
        return status;
    }

    iface = ucs_calloc(1, sizeof(*iface), "ze_iface");
    if (iface == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    iface->internal_ops = internal_ops;
    uct_ze_iface_complete_ops(&ops, &iface->internal_ops);
    uct_ze_trace_install(iface, &ops);
    status = uct_ze_abi_iface_init(&iface->super, &ops, &iface->internal_ops,
                                   md, worker, params, config);
    if (status != UCS_OK) {
        goto err_free;
    }

    status = uct_ze_engine_init(&iface->engine, ze_config);
    if (status != UCS_OK) {
        goto err_cleanup_base;
    }

    iface->may_be_ucps =
            (params->field_mask & UCT_IFACE_PARAM_FIELD_ERR_HANDLER) != 0;
    uct_ze_probe_set_timeout(ze_config->copy_timeout);
    uct_ze_wakeup_init(&iface->wakeup);
    ucs_list_head_init(&iface->channels);
    uct_ze_iface_publish_counters(&iface->engine, tl->name);
    uct_ze_drain_add_engine(&iface->engine);
    *iface_p = &iface->super.super;
    return UCS_OK;

err_cleanup_base:
    uct_ze_abi_iface_cleanup(&iface->super);
err_free:
    ucs_free(iface);
    return status;
}
