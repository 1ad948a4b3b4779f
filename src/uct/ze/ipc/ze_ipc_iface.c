/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_ipc.h"

#include <uct/ze/base/ze_pair.h>
#include <uct/ze/engine/kernel/ze_run.h>
#include <uct/ze/ipc/relay/ze_ipc_service.h>
#include <uct/ze/tl/ze_iface.h>

#include <ucs/sys/string.h>

/* UCP posts a longer list in pieces. */
#define UCT_ZE_IPC_MAX_SGL_COUNT 1024

#define UCT_ZE_IPC_RELAY_LATENCY    20e-6
#define UCT_ZE_IPC_MEMCPY_BANDWIDTH 10e9

/*
 * Wire-up drops each lane that has under a quarter of the best one's bandwidth,
 * for host memory too. This is within that of cma and of an 800 Gb/s NIC.
 */
#define UCT_ZE_IPC_WIREUP_BANDWIDTH 30e9

/* A lone copy takes longer, but UCP weighs LAT against a NIC's loopback. */
static ucs_config_field_t uct_ze_ipc_iface_config_table[] = {
        UCT_ZE_CONFIG_FIELDS("2us", "200ns"),

        {"MAX_BATCHES", "512",
         "Most unfinished batches that keep the memory for BATCH_SIZE\n"
         "operations. Further ones are copied to just the memory they need.",
         offsetof(uct_ze_config_t, max_batches), UCT_ZE_TYPE_COUNT_FROM(1)},

        UCT_ZE_BATCHING_FIELDS,

        {.name = NULL}};

/* Whether a peer's memory can be mapped shows only as its key is unpacked. */
static int
uct_ze_ipc_iface_is_reachable(uct_iface_h iface,
                              const uct_iface_is_reachable_params_t *params)
{
    const uct_ze_iface_addr_t *peer = uct_ze_iface_local_peer(iface, params);

    /* So a job that has no GPU never packs our keys into its messages. */
    if ((peer != NULL) && !(peer->flags & UCT_ZE_ADDRESS_SEES_GPU) &&
        !uct_ze_may_have_devices()) {
        uct_iface_fill_info_str_buf(params, "neither side sees a GPU");
        return 0;
    }
    return peer != NULL;
}

static ucs_status_t uct_ze_ipc_iface_query(uct_iface_h iface,
                                           uct_iface_attr_t *attr)
{
    ucs_status_t status =
            uct_ze_iface_query(iface, UCT_ZE_IPC_WIREUP_BANDWIDTH, attr);

    /* No wait for a peer that is stopped is longer than PEER_TIMEOUT. */
    attr->cap.flags |= UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE;
    return status;
}

static ucs_status_t uct_ze_ipc_iface_query_v2(uct_iface_h iface,
                                              uct_iface_attr_v2_t *attr)
{
    return uct_ze_abi_iface_query_v2(iface, attr, UCT_ZE_IPC_MAX_SGL_COUNT);
}

/* The GPU would copy between two host buffers too, but no faster than cma. */
static int uct_ze_ipc_is_one_gpu_copy(const uct_perf_attr_t *attr)
{
    if (!(attr->field_mask & UCT_PERF_ATTR_FIELD_REMOTE_MEMORY_TYPE)) {
        return 1;
    }
    if (attr->remote_memory_type == UCS_MEMORY_TYPE_ZE_HOST) {
        return (attr->field_mask & UCT_PERF_ATTR_FIELD_LOCAL_MEMORY_TYPE) &&
               (attr->local_memory_type == UCS_MEMORY_TYPE_ZE_DEVICE);
    }
    return (attr->remote_memory_type == UCS_MEMORY_TYPE_ZE_DEVICE) ||
           (attr->remote_memory_type == UCS_MEMORY_TYPE_UNKNOWN);
}

/*
 * A rendezvous from host memory can also have its sender put the data, which
 * may then go direct. The owner's half is a memcpy, after its thread has woken.
 */
static ucs_status_t uct_ze_ipc_estimate_perf(uct_iface_h iface,
                                             uct_perf_attr_t *attr)
{
    ucs_status_t status = uct_ze_iface_estimate_perf(
            iface,
            uct_ze_abi_has_nic() ? UCT_ZE_BANDWIDTH_OVER_NICS :
                                   uct_ze_pair_bandwidth(),
            attr);

    if (uct_ze_ipc_is_one_gpu_copy(attr)) {
        return status;
    }

    if (attr->field_mask & UCT_PERF_ATTR_FIELD_LATENCY) {
        attr->latency.c += UCT_ZE_IPC_RELAY_LATENCY;
    }
    uct_ze_iface_limit_bandwidth(attr, UCT_ZE_IPC_MEMCPY_BANDWIDTH);
    return status;
}

static ucs_status_t uct_ze_ipc_iface_open(uct_md_h md, uct_worker_h worker,
                                          const uct_iface_params_t *params,
                                          const uct_iface_config_t *config,
                                          uct_iface_h *iface_p)
{
    uct_iface_ops_t ops = {.iface_query = uct_ze_ipc_iface_query};
    uct_iface_internal_ops_t internal_ops = {
            .iface_query_v2        = uct_ze_ipc_iface_query_v2,
            .iface_estimate_perf   = uct_ze_ipc_estimate_perf,
            .iface_is_reachable_v2 = uct_ze_ipc_iface_is_reachable,
    };
    const uct_ze_config_t *own = ucs_derived_of(config, uct_ze_config_t);
    ucs_status_t status;

    uct_ze_ipc_ep_set_ops(&ops, &internal_ops);
    uct_ze_settings_check_costs(own);

    status = uct_ze_iface_open(ops, internal_ops, &uct_ze_ipc_tl, md, worker,
                               params, config, iface_p);
    if (status == UCS_OK) {
        uct_ze_ipc_service_configure(own);
        uct_ze_run_configure(own);
        uct_ze_ipc_presence |= UCT_ZE_IPC_OPENED;
    }
    return status;
}

/* One device for all GPUs, as the pointer chooses among them. */
static ucs_status_t uct_ze_ipc_query_devices(uct_md_h md,
                                             uct_tl_device_resource_t **list_p,
                                             unsigned *count_p)
{
    return uct_single_device_resource(md, "ze_ipc", UCT_DEVICE_TYPE_SHM,
                                      UCS_SYS_DEVICE_ID_UNKNOWN, list_p,
                                      count_p);
}

uct_tl_t uct_ze_ipc_tl = {
        .name          = "ze_ipc",
        .query_devices = uct_ze_ipc_query_devices,
        .iface_open    = uct_ze_ipc_iface_open,
        .config        = {.name   = "ze_ipc transport",
                          .prefix = UCT_ZE_IPC_PREFIX,
                          .table  = uct_ze_ipc_iface_config_table,
                          .size   = sizeof(uct_ze_config_t)},
};
