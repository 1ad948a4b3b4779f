/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "mapped.h"
#include "ranges.h"

#include <pthread.h>
#include <search.h>

/* Addresses that were freed, and neither allocated nor mapped since */
typedef struct {
    uint64_t first;
    uint64_t last;
} uct_ze_abi_mark_t;

static struct {
    pthread_mutex_t lock;
    uct_ze_abi_ranges_t ours;   /* with a type of Level Zero's */
    uct_ze_abi_ranges_t others; /* with any other, whatever the memory is */
    void *marks;                /* a tree, in which none overlap */
    _Atomic int is_complete;    /* whether no range is missing */
} uct_ze_abi_mapped = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void uct_ze_abi_mapped_lock(void)
{
    pthread_mutex_lock(&uct_ze_abi_mapped.lock);
}

static void uct_ze_abi_mapped_unlock(void)
{
    pthread_mutex_unlock(&uct_ze_abi_mapped.lock);
}

void uct_ze_abi_mapped_start(void)
{
    uct_ze_abi_mapped.is_complete =
            pthread_atfork(uct_ze_abi_mapped_lock, uct_ze_abi_mapped_unlock,
                           uct_ze_abi_mapped_unlock) == 0;
}

/* Those that overlap are equal. */
static int uct_ze_abi_compare_marks(const void *left, const void *right)
{
    const uct_ze_abi_mark_t *a = left, *b = right;

    return (a->first > b->last) - (a->last < b->first);
}

static uct_ze_abi_mark_t *uct_ze_abi_find_mark(uint64_t first, uint64_t last)
{
    void *node = tfind(&(uct_ze_abi_mark_t){first, last},
                       &uct_ze_abi_mapped.marks, uct_ze_abi_compare_marks);

    return (node != NULL) ? *(uct_ze_abi_mark_t **)node : NULL;
}

/* A mark that is lost only lets a request through. */
static void uct_ze_abi_mark(uint64_t first, uint64_t last)
{
    uct_ze_abi_mark_t *mark = ucs_malloc(sizeof(*mark), "ze_mark");

    if (mark == NULL) {
        return;
    }

    *mark = (uct_ze_abi_mark_t){first, last};
    if (tsearch(mark, &uct_ze_abi_mapped.marks, uct_ze_abi_compare_marks) ==
        NULL) {
        ucs_free(mark);
    }
}

static void uct_ze_abi_unmark(uint64_t first, uint64_t last)
{
    uct_ze_abi_mark_t *mark;

    while ((mark = uct_ze_abi_find_mark(first, last)) != NULL) {
        tdelete(mark, &uct_ze_abi_mapped.marks, uct_ze_abi_compare_marks);
        if (mark->first < first) {
            uct_ze_abi_mark(mark->first, first - 1);
        }
        if (mark->last > last) {
            uct_ze_abi_mark(last + 1, mark->last);
        }
        ucs_free(mark);
    }
}

/* Neighbours join, so that none pile up. Address 0 never has a mark. */
void uct_ze_abi_note_free(uint64_t start, uint64_t length)
{
    uint64_t first = start, last = start + length - 1;
    const uct_ze_abi_mark_t *below, *above;

    uct_ze_abi_mapped_lock();
    below = uct_ze_abi_find_mark(first - 1, first - 1);
    above = uct_ze_abi_find_mark(last + 1, last + 1);
    first = (below != NULL) ? below->first : first;
    last  = (above != NULL) ? above->last : last;
    uct_ze_abi_unmark(first, last);
    uct_ze_abi_mark(first, last);
    uct_ze_abi_mapped_unlock();
}

void uct_ze_abi_note_allocation(uint64_t start, uint64_t length)
{
    uct_ze_abi_mapped_lock();
    uct_ze_abi_unmark(start, start + length - 1);
    uct_ze_abi_mapped_unlock();
}

void uct_ze_abi_mapped_add(uint64_t start, uint64_t length,
                           ucs_memory_type_t type)
{
    uct_ze_abi_ranges_t *set = uct_ze_abi_is_ours(type) ?
                                       &uct_ze_abi_mapped.ours :
                                       &uct_ze_abi_mapped.others;

    uct_ze_abi_mapped_lock();
    if (!uct_ze_abi_ranges_add(set, start, length)) {
        uct_ze_abi_mapped.is_complete = 0;
    }
    uct_ze_abi_unmark(start, start + length - 1);
    uct_ze_abi_mapped_unlock();
}

/* If both sets have the range, the one that stays allows more requests. */
void uct_ze_abi_mapped_remove(uint64_t start, uint64_t length)
{
    uct_ze_abi_mapped_lock();
    if (!uct_ze_abi_ranges_remove(&uct_ze_abi_mapped.ours, start, length)) {
        uct_ze_abi_ranges_remove(&uct_ze_abi_mapped.others, start, length);
    }
    uct_ze_abi_mapped_unlock();
}

int uct_ze_abi_is_mapped(uint64_t address, size_t length)
{
    int is_mapped;

    uct_ze_abi_mapped_lock();
    is_mapped =
            !uct_ze_abi_mapped.is_complete ||
            uct_ze_abi_ranges_cover(&uct_ze_abi_mapped.ours, address, length) ||
            uct_ze_abi_ranges_cover(&uct_ze_abi_mapped.others, address, length);
    uct_ze_abi_mapped_unlock();
    return is_mapped;
}

int uct_ze_abi_was_freed(uint64_t address, size_t length)
{
    int was_freed;

    uct_ze_abi_mapped_lock();
    was_freed = uct_ze_abi_mapped.is_complete &&
                (uct_ze_abi_find_mark(address, address + length - 1) != NULL) &&
                !uct_ze_abi_ranges_cover(&uct_ze_abi_mapped.others, address,
                                         length);
    uct_ze_abi_mapped_unlock();
    return was_freed;
}
