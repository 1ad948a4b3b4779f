/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The ranges of the application's host memory that a driver has pinned for us;
 * see tl/pin/ze_pin.h. The driver calls those its own host memory, and we must
 * not.
 *
 * Any thread may call these functions, also from a hook inside malloc().
 */

#ifndef UCT_ZE_PINNED_H
#define UCT_ZE_PINNED_H

#include "ze_base.h"

#include <stdatomic.h>

typedef struct {
    uintptr_t base;
    size_t size;
    const uct_ze_driver_t *driver; /* NULL while the pin is being made */
    int is_ending;
} uct_ze_pinned_t;

extern atomic_uint uct_ze_pinned_count;

/* Ranges that are about to be released. No batch may start on one of those. */
extern atomic_uint uct_ze_pinned_num_ending;

/* Changes as a range is removed. */
extern atomic_uint uct_ze_pinned_epoch;

/* Fails if it overlaps another, or if all would be larger than `max_size`. */
int uct_ze_pinned_add(uintptr_t base, size_t size, size_t max_size);
void uct_ze_pinned_set_driver(uintptr_t base, const uct_ze_driver_t *driver);
void uct_ze_pinned_remove(uintptr_t base);

/* A forked child may call this one alone. */
int uct_ze_pinned_contains(uintptr_t address);

/* Marks all that overlap these bytes as ending. Returns whether any does. */
int uct_ze_pinned_end(uintptr_t address, size_t length);

typedef int (*uct_ze_pinned_test_func_t)(const uct_ze_pinned_t *range,
                                         void *arg);

/* Whether one that is ending passes the test, which runs under a lock */
int uct_ze_pinned_find_ending(uct_ze_pinned_test_func_t test, void *arg);

static inline int uct_ze_ranges_overlap(uintptr_t first, size_t first_size,
                                        uintptr_t second, size_t second_size)
{
    return (first - second < second_size) || (second - first < first_size);
}

#endif
