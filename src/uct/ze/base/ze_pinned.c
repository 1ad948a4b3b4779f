/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_pinned.h"

#include <pthread.h>

/* Each costs the process a call at every munmap(). */
#define UCT_ZE_PINNED_MAX_RANGES 512

atomic_uint uct_ze_pinned_num_ending;
atomic_uint uct_ze_pinned_epoch;

static struct {
    pthread_mutex_t lock; /* nothing is allocated or freed under it */
    ucs_list_link_t ranges;
    atomic_uint count;
    size_t size;
} uct_ze_pinned = {.lock   = PTHREAD_MUTEX_INITIALIZER,
                   .ranges = UCS_LIST_INITIALIZER(&uct_ze_pinned.ranges,
                                                  &uct_ze_pinned.ranges)};

/* Under the lock */
static int uct_ze_pinned_overlaps(uintptr_t address, size_t length)
{
    uct_ze_pinned_t *range;

    ucs_list_for_each (range, &uct_ze_pinned.ranges, link) {
        if (uct_ze_ranges_overlap(range->base, range->size, address, length)) {
            return 1;
        }
    }
    return 0;
}

int uct_ze_pinned_add(uct_ze_pinned_t *range, size_t max_size)
{
    int fits;

    pthread_mutex_lock(&uct_ze_pinned.lock);
    fits = (uct_ze_pinned.count < UCT_ZE_PINNED_MAX_RANGES) &&
           (uct_ze_pinned.size + range->size <= max_size) &&
           !uct_ze_pinned_overlaps(range->base, range->size);
    if (fits) {
        ucs_list_add_head(&uct_ze_pinned.ranges, &range->link);
        uct_ze_pinned.size += range->size;
        ++uct_ze_pinned.count;
    }
    pthread_mutex_unlock(&uct_ze_pinned.lock);
    return fits;
}

void uct_ze_pinned_remove(uct_ze_pinned_t *range)
{
    pthread_mutex_lock(&uct_ze_pinned.lock);
    ++uct_ze_pinned_epoch;
    ucs_list_del(&range->link);
    uct_ze_pinned.size -= range->size;
    --uct_ze_pinned.count;
    uct_ze_pinned_num_ending -= range->is_ending;
    pthread_mutex_unlock(&uct_ze_pinned.lock);
}

/* A forked child may have the lock for good, and makes no copies. */
int uct_ze_pinned_contains(uintptr_t address)
{
    int contains;

    if ((uct_ze_pinned.count == 0) || uct_ze_is_inherited) {
        return 0;
    }

    pthread_mutex_lock(&uct_ze_pinned.lock);
    contains = uct_ze_pinned_overlaps(address, 1);
    pthread_mutex_unlock(&uct_ze_pinned.lock);
    return contains;
}

int uct_ze_pinned_end(uintptr_t address, size_t length)
{
    uct_ze_pinned_t *range;
    int overlaps = 0;

    pthread_mutex_lock(&uct_ze_pinned.lock);
    ucs_list_for_each (range, &uct_ze_pinned.ranges, link) {
        if (uct_ze_ranges_overlap(range->base, range->size, address, length)) {
            uct_ze_pinned_num_ending += !range->is_ending;
            range->is_ending = 1;
            overlaps         = 1;
        }
    }
    pthread_mutex_unlock(&uct_ze_pinned.lock);
    return overlaps;
}

uct_ze_pinned_t *uct_ze_pinned_next_ending(void)
{
    uct_ze_pinned_t *range, *found = NULL;

    pthread_mutex_lock(&uct_ze_pinned.lock);
    ucs_list_for_each (range, &uct_ze_pinned.ranges, link) {
        if (range->is_ending) {
            found = range;
        }
    }
    pthread_mutex_unlock(&uct_ze_pinned.lock);
    return found;
}
