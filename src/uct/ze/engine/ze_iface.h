/*
 * What the interfaces and endpoints of ze_copy and ze_ipc share: progress,
 * flush, fence, pending requests, wake-up and error reports, on top of one
 * engine. As everywhere in UCT, only the thread that holds the worker calls in.
 */

#ifndef UCT_ZE_IFACE_H
#define UCT_ZE_IFACE_H

#include "ze_engine.h"
#include "ze_wakeup.h"

#define UCT_ZE_MAX_IOV 16

typedef struct uct_ze_ep uct_ze_ep_t;

typedef struct {
    uct_base_iface_t super;
    uct_iface_internal_ops_t internal_ops;
    uct_ze_engine_t engine;
    ucs_list_link_t pending;
    const uct_ze_ep_t *dispatching; /* whose pending request is being posted */
    uct_ze_wakeup_t wakeup;
} uct_ze_iface_t;

struct uct_ze_ep {
    uct_base_ep_t super;
    uct_ze_channel_t channel;
    unsigned long num_pending;
    uint64_t peer; /* from the interface address */
};

/* The interface address of both transports */
typedef struct {
    uint8_t version;
    uint64_t id;
    uint32_t seal;
} UCS_S_PACKED uct_ze_iface_addr_t;

#define UCT_ZE_ADDRESS_VERSION 2

/* Changes with any one bit of the id. */
static inline uint32_t uct_ze_address_seal(uint64_t id)
{
    return (~id * 0x9e3779b97f4a7c15UL) >> 32;
}

static inline int uct_ze_address_is_sound(const uct_ze_iface_addr_t *addr)
{
    return (addr != NULL) && (addr->version == UCT_ZE_ADDRESS_VERSION) &&
           (addr->seal == uct_ze_address_seal(addr->id));
}

/* A transport gives the operations that are its own, and we add the others. */
ucs_status_t
uct_ze_iface_open(uct_iface_ops_t ops, uct_iface_internal_ops_t internal_ops,
                  const uct_tl_t *tl, uct_md_h md, uct_worker_h worker,
                  const uct_iface_params_t *params,
                  const uct_iface_config_t *config, uct_iface_h *iface_p);

/* The attributes that both transports have */
ucs_status_t uct_ze_iface_query(uct_iface_h tl_iface, uct_iface_attr_t *attr);

ucs_status_t uct_ze_iface_estimate_perf(uct_iface_h tl_iface,
                                        uct_perf_attr_t *attr);

/* The peer's address if it is on this machine and readable, or else NULL */
const uct_ze_iface_addr_t *
uct_ze_iface_local_peer(uct_iface_h tl_iface,
                        const uct_iface_is_reachable_params_t *params);

/* What its address holds */
static inline uint64_t uct_ze_iface_id(uct_iface_h iface)
{
    return uct_ze_process_id() + (uintptr_t)iface;
}

static inline uct_ze_iface_t *uct_ze_ep_iface(const uct_ze_ep_t *ep)
{
    return ucs_derived_of(ep->super.super.iface, uct_ze_iface_t);
}

#endif
