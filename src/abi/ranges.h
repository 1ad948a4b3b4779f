/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Ranges of addresses, which may overlap and repeat. A set starts zeroed, and
 * has no lock of its own.
 */

#ifndef UCT_ZE_ABI_RANGES_H
#define UCT_ZE_ABI_RANGES_H

#include "abi.h"

typedef struct {
    void *tree;
    uint64_t levels; /* a bit for each that any range has had */
} uct_ze_abi_ranges_t;

/* Each of the three returns whether it succeeded. No length is 0. */
int uct_ze_abi_ranges_add(uct_ze_abi_ranges_t *set, uint64_t start,
                          uint64_t length);
int uct_ze_abi_ranges_remove(uct_ze_abi_ranges_t *set, uint64_t start,
                             uint64_t length);

/* Looks for one range that has all of this. */
int uct_ze_abi_ranges_cover(const uct_ze_abi_ranges_t *set, uint64_t start,
                            uint64_t length);

#endif
