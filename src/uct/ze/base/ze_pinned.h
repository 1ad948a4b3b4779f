/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The ranges of the application's host memory that a driver has pinned for us;
 * see tl/ze_pin.h. The driver calls those its own host memory, and we must not.
 *
 * Any thread may call these functions, also from a hook inside malloc().
 */

#ifndef UCT_ZE_PINNED_H
#define UCT_ZE_PINNED_H

#include "ze_base.h"

#include <stdatomic.h>

typedef struct {
    ucs_list_link_t link;
    uintptr_t base;
    size_t size;
    int is_ending;
} uct_ze_pinned_t;

/* Ranges that are about to be released. Meanwhile no batch may start. */
extern atomic_uint uct_ze_pinned_num_ending;

/* Changes as a range leaves the list. */
extern atomic_uint uct_ze_pinned_epoch;

/* Fails if it overlaps another, or if all would be larger than `max_size`. */
int uct_ze_pinned_add(uct_ze_pinned_t *range, size_t max_size);
void uct_ze_pinned_remove(uct_ze_pinned_t *range);

int uct_ze_pinned_contains(uintptr_t address);

/* Marks all that overlap these bytes as ending. Returns whether any does. */
int uct_ze_pinned_end(uintptr_t address, size_t length);

/* One of those that are ending, or NULL */
uct_ze_pinned_t *uct_ze_pinned_next_ending(void);

static inline int uct_ze_ranges_overlap(uintptr_t first, size_t first_size,
                                        uintptr_t second, size_t second_size)
{
    return (first - second < second_size) || (second - first < first_size);
}

#endif
