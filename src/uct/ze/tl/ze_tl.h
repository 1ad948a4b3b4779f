/*
 * The interface, endpoint and address of both transports. As everywhere in UCT,
 * only the thread that holds the worker uses them.
 */

#ifndef UCT_ZE_TL_H
#define UCT_ZE_TL_H

#include "ze_wakeup.h"

#include <uct/ze/engine/ze_engine.h>

typedef struct uct_ze_ep uct_ze_ep_t;

typedef struct {
    uct_base_iface_t super;
    uct_iface_internal_ops_t internal_ops;
    uct_ze_engine_t engine;
    ucs_list_link_t pending;
    const uct_ze_ep_t *dispatching; /* whose pending request is being posted */
    uct_ze_wakeup_t wakeup;
    int may_be_ucps; /* UCP gives each of its interfaces an error handler */

    /* The transport's own operations, where tracing has taken their places */
    uct_iface_ops_t untraced;
} uct_ze_iface_t;

struct uct_ze_ep {
    uct_base_ep_t super;
    uct_ze_sequence_t sequence;
    unsigned long num_pending;
    uint64_t peer;                       /* from the interface address */
    struct uct_ze_ipc_channel *channels; /* only ze_ipc has any */
};

/* The interface address of both transports */
typedef struct {
    uint8_t version;
    uint64_t id;
    uint32_t checksum;
} UCS_S_PACKED uct_ze_iface_addr_t;

#define UCT_ZE_ADDRESS_VERSION 2

/* Of a process that sees no GPU, which releases without a relay cannot serve */
#define UCT_ZE_ADDRESS_VERSION_NO_GPU 0x81

static inline int uct_ze_address_is_known(const uct_ze_iface_addr_t *addr)
{
    return (addr->version == UCT_ZE_ADDRESS_VERSION) ||
           (addr->version == UCT_ZE_ADDRESS_VERSION_NO_GPU);
}

/* Changes with any one bit of the id. */
static inline uint32_t uct_ze_address_checksum(uint64_t id)
{
    return (~id * 0x9e3779b97f4a7c15UL) >> 32;
}

static inline int uct_ze_address_is_valid(const uct_ze_iface_addr_t *addr)
{
    return (addr != NULL) && uct_ze_address_is_known(addr) &&
           (addr->checksum == uct_ze_address_checksum(addr->id));
}

static inline uct_ze_iface_t *uct_ze_ep_iface(const uct_ze_ep_t *ep)
{
    return ucs_derived_of(ep->super.super.iface, uct_ze_iface_t);
}

/* Whether the endpoint takes an operation now */
static inline ucs_status_t uct_ze_ep_can_post(const uct_ze_ep_t *ep)
{
    const uct_ze_iface_t *iface = uct_ze_ep_iface(ep);

    if (ucs_unlikely(ep->sequence.status != UCS_OK)) {
        return ep->sequence.status;
    }
    if (ucs_unlikely(uct_ze_engine_is_full(&iface->engine) ||
                     ((ep->num_pending > 0) && (iface->dispatching != ep)))) {
        return UCS_ERR_NO_RESOURCE;
    }
    return UCS_OK;
}

#endif
