/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The interface, endpoint and address of both transports. As everywhere in UCT,
 * only the thread that holds the worker uses them.
 */

#ifndef UCT_ZE_TL_H
#define UCT_ZE_TL_H

#include "ze_wakeup.h"

#include <uct/ze/engine/ze_engine.h>

#include <ucs/algorithm/crc.h>

typedef struct uct_ze_ep uct_ze_ep_t;

typedef struct {
    uct_base_iface_t super;
    uct_iface_internal_ops_t internal_ops;
    uct_ze_engine_t engine;
    uct_ze_wakeup_t wakeup;
    int may_be_ucps; /* UCP gives each of its interfaces an error handler */

    unsigned long num_eps;
    ucs_list_link_t channels; /* only ze_ipc has any */

    /* The transport's own operations, where tracing has taken their places */
    uct_iface_ops_t untraced;
} uct_ze_iface_t;

struct uct_ze_ep {
    uct_base_ep_t super;
    uct_ze_sequence_t sequence;
    uint64_t peer;                  /* from the interface address */
    uct_ze_status_name_t peer_name; /* likewise */
};

/* The interface address of both transports */
typedef struct {
    uint8_t version;
    char release[24]; /* later versions keep it here; it may have no end */
    uint8_t flags;
    uint64_t id;
    uint32_t pid;
    uint32_t pid_namespace;
    uint32_t checksum;
} UCS_S_PACKED uct_ze_iface_addr_t;

/* A peer of another version is out of reach, so UCP stages its data. */
#define UCT_ZE_ADDRESS_VERSION 3

/* Of the address's process */
enum {
    UCT_ZE_ADDRESS_SEES_GPU  = UCS_BIT(0),
    UCT_ZE_ADDRESS_LACKS_IPC = UCS_BIT(1)
};

static inline uint32_t uct_ze_address_checksum(const uct_ze_iface_addr_t *addr)
{
    return ucs_crc32(0, addr, offsetof(uct_ze_iface_addr_t, checksum));
}

static inline int uct_ze_address_is_valid(const uct_ze_iface_addr_t *addr)
{
    return (addr != NULL) && (addr->version == UCT_ZE_ADDRESS_VERSION) &&
           (addr->checksum == uct_ze_address_checksum(addr));
}

static inline uct_ze_iface_t *uct_ze_ep_iface(const uct_ze_ep_t *ep)
{
    return ucs_derived_of(ep->super.super.iface, uct_ze_iface_t);
}

#endif
