/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_pinned.h"

#include <pthread.h>

/* Each costs the process a comparison at every munmap(). */
#define UCT_ZE_PINNED_MAX_RANGES 512

atomic_uint uct_ze_pinned_count;
atomic_uint uct_ze_pinned_num_ending;
atomic_uint uct_ze_pinned_epoch;

static struct {
    pthread_mutex_t lock; /* nothing is allocated or freed under it */
    size_t size;
    uct_ze_pinned_t ranges[UCT_ZE_PINNED_MAX_RANGES];
} uct_ze_pinned = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Under the lock */
static uct_ze_pinned_t *uct_ze_pinned_find(uintptr_t address, size_t length)
{
    uct_ze_pinned_t *range;

    ucs_carray_for_each (range, uct_ze_pinned.ranges, uct_ze_pinned_count) {
        if (uct_ze_ranges_overlap(range->base, range->size, address, length)) {
            return range;
        }
    }
    return NULL;
}

int uct_ze_pinned_add(uintptr_t base, size_t size, size_t max_size)
{
    int fits;

    pthread_mutex_lock(&uct_ze_pinned.lock);
    fits = (uct_ze_pinned_count < UCT_ZE_PINNED_MAX_RANGES) &&
           (uct_ze_pinned.size + size <= max_size) &&
           (uct_ze_pinned_find(base, size) == NULL);
    if (fits) {
        uct_ze_pinned.ranges[uct_ze_pinned_count] =
                (uct_ze_pinned_t){.base = base, .size = size};
        uct_ze_pinned.size += size;
        ++uct_ze_pinned_count;
    }
    pthread_mutex_unlock(&uct_ze_pinned.lock);
    return fits;
}

void uct_ze_pinned_set_driver(uintptr_t base, const uct_ze_driver_t *driver)
{
    pthread_mutex_lock(&uct_ze_pinned.lock);
    uct_ze_pinned_find(base, 1)->driver = driver;
    pthread_mutex_unlock(&uct_ze_pinned.lock);
}

void uct_ze_pinned_remove(uintptr_t base)
{
    uct_ze_pinned_t *range;

    pthread_mutex_lock(&uct_ze_pinned.lock);
    range = uct_ze_pinned_find(base, 1);
    ++uct_ze_pinned_epoch;
    uct_ze_pinned.size -= range->size;
    uct_ze_pinned_num_ending -= range->is_ending;
    *range = uct_ze_pinned.ranges[uct_ze_pinned_count - 1];
    --uct_ze_pinned_count;
    pthread_mutex_unlock(&uct_ze_pinned.lock);
}

int uct_ze_pinned_contains(uintptr_t address)
{
    int contains;

    if (uct_ze_pinned_count == 0) {
        return 0;
    }

    /* A forked child may have the lock for good, and changes no range. */
    if (uct_ze_is_inherited) {
        return uct_ze_pinned_find(address, 1) != NULL;
    }

    pthread_mutex_lock(&uct_ze_pinned.lock);
    contains = uct_ze_pinned_find(address, 1) != NULL;
    pthread_mutex_unlock(&uct_ze_pinned.lock);
    return contains;
}

int uct_ze_pinned_end(uintptr_t address, size_t length)
{
    uct_ze_pinned_t *range;
    int overlaps = 0;

    pthread_mutex_lock(&uct_ze_pinned.lock);
    ucs_carray_for_each (range, uct_ze_pinned.ranges, uct_ze_pinned_count) {
        if (uct_ze_ranges_overlap(range->base, range->size, address, length)) {
            uct_ze_pinned_num_ending += !range->is_ending;
            range->is_ending = 1;
            overlaps         = 1;
        }
    }
    pthread_mutex_unlock(&uct_ze_pinned.lock);
    return overlaps;
}

int uct_ze_pinned_find_ending(uct_ze_pinned_test_func_t test, void *arg)
{
    const uct_ze_pinned_t *range;
    int is_found = 0;

    pthread_mutex_lock(&uct_ze_pinned.lock);
    ucs_carray_for_each (range, uct_ze_pinned.ranges, uct_ze_pinned_count) {
        is_found = is_found || (range->is_ending && test(range, arg));
    }
    pthread_mutex_unlock(&uct_ze_pinned.lock);
    return is_found;
}
