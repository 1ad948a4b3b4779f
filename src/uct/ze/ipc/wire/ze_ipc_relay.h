/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What travels on a channel: the packet socket over which a worker has the
 * owner of memory run the remote halves of a relay (see ze_relay.h). The data
 * itself goes through the channel's buffer.
 *
 * The initiator sends an order for a slot that has none, and the owner sends a
 * report when it has carried that out. Either ends the channel by closing it.
 * An owner that wants the buffer back sends a report of UCT_ZE_IPC_LATER.
 */

#ifndef UCT_ZE_IPC_RELAY_H
#define UCT_ZE_IPC_RELAY_H

#include "ze_ipc_key.h"

/* The limits of a relayed batch, which are thus part of the format */
#define UCT_ZE_IPC_ORDER_SLOTS    4
#define UCT_ZE_IPC_ORDER_MAX_RUNS 256
#define UCT_ZE_IPC_ORDER_MAX_ROWS 2048

/* A block of the owner's memory. Blocks lie in the slot in this order. */
typedef struct {
    uint64_t address;
    uint64_t length;
} UCS_S_PACKED uct_ze_ipc_row_t;

/* Consecutive rows that one key gives access to */
typedef struct {
    uct_ze_ipc_ticket_t ticket;
    uint32_t num_rows;
} UCS_S_PACKED uct_ze_ipc_run_t;

/* The runs follow it, and then the rows. */
typedef struct {
    uint8_t slot;
    uint8_t is_get;
    uint16_t num_runs;
    uint32_t num_rows;
} UCS_S_PACKED uct_ze_ipc_order_t;

typedef union {
    uct_ze_ipc_order_t order;
    char bytes[sizeof(uct_ze_ipc_order_t) +
               (UCT_ZE_IPC_ORDER_MAX_RUNS * sizeof(uct_ze_ipc_run_t)) +
               (UCT_ZE_IPC_ORDER_MAX_ROWS * sizeof(uct_ze_ipc_row_t))];
} uct_ze_ipc_order_space_t;

typedef struct {
    uint8_t answer;
    uint8_t slot;
} UCS_S_PACKED uct_ze_ipc_report_t;

static inline uct_ze_ipc_run_t *uct_ze_ipc_order_runs(uct_ze_ipc_order_t *order)
{
    return (uct_ze_ipc_run_t *)(order + 1);
}

static inline uct_ze_ipc_row_t *uct_ze_ipc_order_rows(uct_ze_ipc_order_t *order)
{
    return (uct_ze_ipc_row_t *)(uct_ze_ipc_order_runs(order) + order->num_runs);
}

static inline size_t uct_ze_ipc_order_size(const uct_ze_ipc_order_t *order)
{
    return sizeof(*order) + (order->num_runs * sizeof(uct_ze_ipc_run_t)) +
           (order->num_rows * sizeof(uct_ze_ipc_row_t));
}

#endif
