/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Hands out parts of an address range, always the lowest that fits, so that a
 * freed address comes back at once. Each call takes logarithmic time. The
 * caller does the locking.
 */

#ifndef SIM_RANGES_H
#define SIM_RANGES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uintptr_t start;
    uintptr_t end;
} sim_range_t;

typedef struct {
    sim_range_t whole;
    struct sim_range_node *taken;
} sim_ranges_t;

/* Returns 0 if nothing fits. */
uintptr_t sim_ranges_take(sim_ranges_t *ranges, size_t size, size_t alignment);

/* Notes a part that was chosen elsewhere, and overlaps no other. */
bool sim_ranges_add(sim_ranges_t *ranges, uintptr_t start, size_t size);

void sim_ranges_give_back(sim_ranges_t *ranges, uintptr_t start);

static inline bool sim_ranges_are_empty(const sim_ranges_t *ranges)
{
    return ranges->taken == NULL;
}

/* The part that holds the address, or NULL */
const sim_range_t *sim_ranges_find(const sim_ranges_t *ranges,
                                   uintptr_t address);

#endif
