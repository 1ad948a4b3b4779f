/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * A range's level is the least n above 0 for which its length is at most 2^n.
 * Ranges of one level share a bucket if they start in the same block of that
 * size. So at each level, only two buckets can have a range that covers an
 * address.
 */

#include "ranges.h"

#include <search.h>

typedef struct uct_ze_abi_range {
    uint64_t start;
    uint64_t length;
    struct uct_ze_abi_range *next; /* in its bucket */
} uct_ze_abi_range_t;

static unsigned uct_ze_abi_level(uint64_t length)
{
    return 64 - __builtin_clzl(((length - 1) & INT64_MAX) | 1);
}

static int uct_ze_abi_compare_buckets(const void *first, const void *second)
{
    const uct_ze_abi_range_t *a = first, *b = second;
    unsigned level = uct_ze_abi_level(a->length);

    if (level != uct_ze_abi_level(b->length)) {
        return (a->length > b->length) ? 1 : -1;
    }
    return ((a->start >> level) > (b->start >> level)) -
           ((a->start >> level) < (b->start >> level));
}

/* The first range of that one's bucket, or NULL */
static uct_ze_abi_range_t *uct_ze_abi_bucket(const uct_ze_abi_ranges_t *set,
                                             uint64_t start, uint64_t length)
{
    const uct_ze_abi_range_t key = {start, length, NULL};
    void *node = tfind(&key, &set->tree, uct_ze_abi_compare_buckets);

    return (node != NULL) ? *(uct_ze_abi_range_t **)node : NULL;
}

int uct_ze_abi_ranges_add(uct_ze_abi_ranges_t *set, uint64_t start,
                          uint64_t length)
{
    uct_ze_abi_range_t *first = uct_ze_abi_bucket(set, start, length);
    uct_ze_abi_range_t *range = ucs_malloc(sizeof(*range), "ze_range");

    if (range == NULL) {
        return 0;
    }

    *range = (uct_ze_abi_range_t){start, length, NULL};
    if (first != NULL) {
        range->next = first->next;
        first->next = range;
    } else if (tsearch(range, &set->tree, uct_ze_abi_compare_buckets) == NULL) {
        ucs_free(range);
        return 0;
    }
    set->levels |= UCS_BIT(uct_ze_abi_level(length));
    return 1;
}

int uct_ze_abi_ranges_remove(uct_ze_abi_ranges_t *set, uint64_t start,
                             uint64_t length)
{
    uct_ze_abi_range_t *first = uct_ze_abi_bucket(set, start, length);
    uct_ze_abi_range_t *range = first, *spare;

    while ((range != NULL) &&
           ((range->start != start) || (range->length != length))) {
        range = range->next;
    }
    if (range == NULL) {
        return 0;
    }

    /* The tree points to the first, so the second moves into the gap. */
    spare = first->next;
    if (spare == NULL) {
        tdelete(first, &set->tree, uct_ze_abi_compare_buckets);
        spare = first;
    } else {
        range->start  = spare->start;
        range->length = spare->length;
        first->next   = spare->next;
    }
    ucs_free(spare);
    return 1;
}

static int uct_ze_abi_bucket_covers(const uct_ze_abi_range_t *range,
                                    uint64_t start, uint64_t length)
{
    for (; range != NULL; range = range->next) {
        uint64_t offset = start - range->start;

        if ((offset < range->length) && (length <= range->length - offset)) {
            return 1;
        }
    }
    return 0;
}

int uct_ze_abi_ranges_cover(const uct_ze_abi_ranges_t *set, uint64_t start,
                            uint64_t length)
{
    for (uint64_t left = set->levels; left != 0; left &= left - 1) {
        uint64_t block = UCS_BIT(__builtin_ctzl(left));

        if (uct_ze_abi_bucket_covers(uct_ze_abi_bucket(set, start, block),
                                     start, length) ||
            uct_ze_abi_bucket_covers(
                    uct_ze_abi_bucket(set, start - block, block), start,
                    length)) {
            return 1;
        }
    }
    return 0;
}
