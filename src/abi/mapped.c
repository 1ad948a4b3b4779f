/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "mapped.h"
#include "ranges.h"

#include <pthread.h>

/* Ranges that are kept for good are this coarse, so that few of them differ. */
#define UCT_ZE_ABI_GRAIN (64UL << 10)

static struct {
    pthread_mutex_t lock;
    uct_ze_abi_ranges_t ours;      /* with a type of Level Zero's */
    uct_ze_abi_ranges_t others;    /* with any other, whatever the memory is */
    uct_ze_abi_ranges_t ever_host; /* once ze-host or managed */
    _Atomic int is_complete;       /* whether no range is missing */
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

static int uct_ze_abi_mapped_remember(uint64_t start, uint64_t length)
{
    uct_ze_abi_ranges_t *set = &uct_ze_abi_mapped.ever_host;
    uint64_t first           = start & ~(UCT_ZE_ABI_GRAIN - 1);
    uint64_t size = ((start + length - 1) | (UCT_ZE_ABI_GRAIN - 1)) - first + 1;

    return uct_ze_abi_ranges_cover(set, first, size) ||
           uct_ze_abi_ranges_add(set, first, size);
}

void uct_ze_abi_mapped_add(uint64_t start, uint64_t length,
                           ucs_memory_type_t type)
{
    int may_be_host = (type == uct_ze_abi_safe_type(UCS_MEMORY_TYPE_ZE_HOST)) ||
                      (type == UCS_MEMORY_TYPE_ZE_MANAGED);
    uct_ze_abi_ranges_t *set = uct_ze_abi_is_ours(type) ?
                                       &uct_ze_abi_mapped.ours :
                                       &uct_ze_abi_mapped.others;

    uct_ze_abi_mapped_lock();
    if (!uct_ze_abi_ranges_add(set, start, length) ||
        (may_be_host && !uct_ze_abi_mapped_remember(start, length))) {
        uct_ze_abi_mapped.is_complete = 0;
    }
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
                uct_ze_abi_ranges_cover(&uct_ze_abi_mapped.ever_host, address,
                                        length) &&
                !uct_ze_abi_ranges_cover(&uct_ze_abi_mapped.others, address,
                                         length);
    uct_ze_abi_mapped_unlock();
    return was_freed;
}
