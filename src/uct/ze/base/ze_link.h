/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What joins two GPUs, and its nominal speed. It uses nothing of UCX. It never
 * asks about peer access, which makes the driver import a trial page, so a link
 * does not mean that there is access.
 *
 * Intel's driver finds its fabric on first use, without a lock: let one thread
 * make the first query between two cards.
 */

#ifndef UCT_ZE_LINK_H
#define UCT_ZE_LINK_H

#include <level_zero/ze_api.h>

/* The byte of a UUID that is tile + 1, or 0; those before it name the card. */
#define UCT_ZE_UUID_TILE (ZE_MAX_DEVICE_UUID_SIZE - 1)

typedef enum {
    UCT_ZE_LINK_UNKNOWN,
    UCT_ZE_LINK_SAME_DEVICE,
    UCT_ZE_LINK_TILES, /* two tiles of a card, or a card and its tile */
    UCT_ZE_LINK_XE_LINK,
    UCT_ZE_LINK_PCIE,
    UCT_ZE_LINK_LAST
} uct_ze_link_kind_t;

typedef struct {
    uct_ze_link_kind_t kind;
    double bandwidth; /* bytes a second; 0 if unknown, as within a card */
} uct_ze_link_t;

/* Takes root devices or sub-devices. */
uct_ze_link_t uct_ze_link_query(ze_device_handle_t from, ze_device_handle_t to);

/* Of the card's PCIe port, in bytes a second; 0 if unknown */
double uct_ze_link_pcie_bandwidth(ze_device_handle_t device);

#endif
