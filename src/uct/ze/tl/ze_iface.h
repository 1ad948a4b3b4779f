/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What the interfaces of ze_copy and ze_ipc share: progress, flush, wake-up and
 * error reports, on top of one engine. See ze_tl.h for who may call in.
 */

#ifndef UCT_ZE_IFACE_H
#define UCT_ZE_IFACE_H

#include "ze_settings.h"
#include "ze_tl.h"

#define UCT_ZE_MAX_IOV 16

/*
 * UCP shares a transfer among all lanes that have a quarter of the best one's
 * bandwidth, whatever their latency. This keeps any NIC's loopback out.
 */
#define UCT_ZE_BANDWIDTH_OVER_NICS 500e9

/*
 * UCP opens every memory domain, and then only the interfaces that it may use.
 */
enum {
    UCT_ZE_IPC_LEFT_OUT = UCS_BIT(0), /* if no other bit is set */
    UCT_ZE_IPC_OPENED   = UCS_BIT(1)
};

/*
 * ze_ipc sets the first bit with a memory domain, and the second with an
 * interface.
 */
extern atomic_int uct_ze_ipc_presence;

/* A transport gives the operations that are its own, and we add the others. */
ucs_status_t
uct_ze_iface_open(uct_iface_ops_t ops, uct_iface_internal_ops_t internal_ops,
                  const uct_tl_t *tl, uct_md_h md, uct_worker_h worker,
                  const uct_iface_params_t *params,
                  const uct_iface_config_t *config, uct_iface_h *iface_p);

/* The attributes that both transports have */
/* The GPUs may be found after the interface opens, so `auto` stays in its
 * settings. */
double uct_ze_iface_bandwidth(uct_iface_h tl_iface, double if_auto);

ucs_status_t uct_ze_iface_query(uct_iface_h tl_iface, double bandwidth,
                                uct_iface_attr_t *attr);

ucs_status_t uct_ze_iface_estimate_perf(uct_iface_h tl_iface,
                                        double auto_bandwidth,
                                        uct_perf_attr_t *attr);

/* Lowers an estimate, and with it that of one path, which may not exceed it. */
void uct_ze_iface_set_bandwidth(uct_perf_attr_t *attr, double bandwidth);
void uct_ze_iface_limit_bandwidth(uct_perf_attr_t *attr, double limit);

/* The peer's address if it is on this machine and readable, or else NULL */
const uct_ze_iface_addr_t *
uct_ze_iface_local_peer(uct_iface_h tl_iface,
                        const uct_iface_is_reachable_params_t *params);

/* What its address holds */
static inline uint64_t uct_ze_iface_id(uct_iface_h iface)
{
    return uct_ze_process_id() + (uintptr_t)iface;
}

#endif
