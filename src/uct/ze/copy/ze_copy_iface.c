/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_copy.h"
#include "ze_copy_atomic.h"
#include "ze_copy_ep.h"
#include "ze_copy_staging.h"

#include <uct/ze/base/ze_pair.h>
#include <uct/ze/tl/ze_iface.h>

/* Between a GPU and pageable memory, which the driver has to pin or stage */
#define UCT_ZE_COPY_MAX_BANDWIDTH 10e9

/*
 * Intel's driver goes through the PCI window for up to 1 KiB or more. Reads
 * there are slow, and beyond that size it takes the round trip after all.
 */
#define UCT_ZE_COPY_CPU_OVERHEAD       100e-9
#define UCT_ZE_COPY_CPU_READ_BANDWIDTH 1.5e9

#define UCT_ZE_COPY_TYPE_CPU_MAX UCT_ZE_TYPE_SIZE(0, 0x1p20, "from 0 to 1m")

static ucs_config_field_t uct_ze_copy_batching_table[] = {
        UCT_ZE_BATCHING_FIELDS, {.name = NULL}};

/* A short copy blocks for a round trip to the GPU, hence the overhead. */
static ucs_config_field_t uct_ze_copy_iface_config_table[] = {
        UCT_ZE_CONFIG_FIELDS("1us", "10us"),

        {UCT_ZE_IPC_PREFIX, "", NULL, 0,
         UCS_CONFIG_TYPE_TABLE(uct_ze_copy_batching_table)},

        {"CPU_COPIES", "auto",
         "Whether the CPU makes a short copy, far below OVERHEAD, so that UCP\n"
         "should send short messages eagerly. 'auto' says so on Intel's "
         "driver.",
         offsetof(uct_ze_config_t, cpu_copies), UCT_ZE_TYPE_TERNARY},

        /* The defaults of these three are MPICH's. */
        {"CPU_MAX_TO_GPU", "4k",
         "Longest short copy from the host to a GPU that the CPU makes\n"
         "through a mapping of the GPU's memory. 0 leaves all to the driver.",
         offsetof(uct_ze_config_t, cpu_max_to_gpu), UCT_ZE_COPY_TYPE_CPU_MAX},

        {"CPU_MAX_FROM_GPU", "256", "The same from a GPU to the host.",
         offsetof(uct_ze_config_t, cpu_max_from_gpu), UCT_ZE_COPY_TYPE_CPU_MAX},

        {"CPU_MAX_GPU_TO_GPU", "128", "The same between two device buffers.",
         offsetof(uct_ze_config_t, cpu_max_gpu_to_gpu),
         UCT_ZE_COPY_TYPE_CPU_MAX},

        {.name = NULL}};

static int
uct_ze_copy_iface_is_reachable(uct_iface_h iface,
                               const uct_iface_is_reachable_params_t *params)
{
    const uct_ze_iface_addr_t *peer = uct_ze_iface_local_peer(iface, params);

    if (peer == NULL) {
        uct_ze_copy_meet_other(params);
        return 0;
    }
    if (peer->id != uct_ze_iface_id(iface)) {
        uct_ze_copy_meet_peer(peer);
        uct_iface_fill_info_str_buf(params, "another worker");
        return 0;
    }
    return 1;
}

static double uct_ze_copy_auto_bandwidth(void)
{
    return ucs_min(uct_ze_pair_bandwidth(), UCT_ZE_COPY_MAX_BANDWIDTH);
}

static ucs_status_t uct_ze_copy_iface_query(uct_iface_h iface,
                                            uct_iface_attr_t *attr)
{
    ucs_status_t status = uct_ze_iface_query(
            iface, uct_ze_iface_bandwidth(iface, uct_ze_copy_auto_bandwidth()),
            attr);

    attr->cap.flags |= UCT_IFACE_FLAG_PUT_SHORT | UCT_IFACE_FLAG_GET_SHORT;
    attr->cap.put.max_short = UINT_MAX;
    attr->cap.get.max_short = UINT_MAX;
    return status;
}

/* UCP keeps what it was told before the start, so expect Intel's driver. */
static int uct_ze_copy_expects_cpu_copies(uct_iface_h iface)
{
    ucs_ternary_auto_value_t setting =
            ucs_derived_of(iface, uct_ze_iface_t)->engine.config.cpu_copies;

    if ((setting == UCS_YES) || (setting == UCS_NO)) {
        return setting == UCS_YES;
    }
    return uct_ze_base_is_waiting ||
           ((uct_ze_num_devices() > 0) && uct_ze_device_at(0)->is_intel);
}

static void uct_ze_copy_estimate_cpu_copy(uct_perf_attr_t *attr)
{
    int reads = attr->operation == UCT_EP_OP_GET_SHORT;

    if (!reads && (attr->operation != UCT_EP_OP_PUT_SHORT)) {
        return;
    }
    if (attr->field_mask & UCT_PERF_ATTR_FIELD_SEND_PRE_OVERHEAD) {
        attr->send_pre_overhead = UCT_ZE_COPY_CPU_OVERHEAD;
    }
    if (attr->field_mask & UCT_PERF_ATTR_FIELD_LATENCY) {
        attr->latency.c = 0;
    }
    if (reads) {
        uct_ze_iface_limit_bandwidth(attr, UCT_ZE_COPY_CPU_READ_BANDWIDTH);
    }
}

static ucs_status_t uct_ze_copy_estimate_perf(uct_iface_h iface,
                                              uct_perf_attr_t *attr)
{
    ucs_status_t status = uct_ze_iface_estimate_perf(
            iface, uct_ze_copy_auto_bandwidth(), attr);

    if ((attr->field_mask & UCT_PERF_ATTR_FIELD_OPERATION) &&
        uct_ze_copy_expects_cpu_copies(iface)) {
        uct_ze_copy_estimate_cpu_copy(attr);
    }
    return status;
}

static ucs_status_t uct_ze_copy_iface_open(uct_md_h md, uct_worker_h worker,
                                           const uct_iface_params_t *params,
                                           const uct_iface_config_t *config,
                                           uct_iface_h *iface_p)
{
    uct_iface_ops_t ops = {
            .ep_put_short = uct_ze_copy_ep_put_short,
            .ep_get_short = uct_ze_copy_ep_get_short,
            .ep_put_zcopy = uct_ze_copy_ep_put_zcopy,
            .ep_get_zcopy = uct_ze_copy_ep_get_zcopy,
            .ep_create    = uct_ze_ep_create,
            .ep_destroy   = uct_ze_ep_destroy,
            .iface_query  = uct_ze_copy_iface_query,
    };
    uct_iface_internal_ops_t internal_ops = {
            .iface_query_v2        = uct_iface_base_query_v2,
            .iface_estimate_perf   = uct_ze_copy_estimate_perf,
            .iface_is_reachable_v2 = uct_ze_copy_iface_is_reachable,
            UCT_ZE_ABI_STUB(uct_iface_internal_ops_t, ep_put_sgl_zcopy,
                            ucs_empty_function_return_unsupported),
    };
    uct_ze_config_t own = *ucs_derived_of(config, uct_ze_config_t);

    uct_ze_copy_atomic_set_timeout(own.copy_timeout);

    own.max_batches = ULONG_MAX;
    return uct_ze_iface_open(ops, internal_ops, &uct_ze_copy_tl, md, worker,
                             params, &own.super, iface_p);
}

/* One device for all GPUs, as the pointer chooses among them. */
static ucs_status_t uct_ze_copy_query_devices(uct_md_h md,
                                              uct_tl_device_resource_t **list_p,
                                              unsigned *count_p)
{
    return uct_single_device_resource(md, "ze_cpy", UCT_DEVICE_TYPE_ACC,
                                      UCS_SYS_DEVICE_ID_UNKNOWN, list_p,
                                      count_p);
}

uct_tl_t uct_ze_copy_tl = {
        .name          = "ze_copy",
        .query_devices = uct_ze_copy_query_devices,
        .iface_open    = uct_ze_copy_iface_open,
        .config        = {.name   = "ze_copy transport",
                          .prefix = UCT_ZE_COPY_PREFIX,
                          .table  = uct_ze_copy_iface_config_table,
                          .size   = sizeof(uct_ze_config_t)},
};
