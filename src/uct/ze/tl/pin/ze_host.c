/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_host.h"
#include "ze_pages.h"
#include "ze_pin.h"

#include <uct/ze/base/ze_pinned.h>

#include <ucs/sys/math.h>
#include <ucs/sys/string.h>

#include <pthread.h>
#include <search.h>
#include <unistd.h>

#define UCT_ZE_HOST_PAGE 4096UL

/*
 * Pinning a piece takes a copy's time for as many bytes, and so does fetching
 * it anew after Linux has moved one of its pages.
 */
#define UCT_ZE_HOST_PIECE (2 * UCT_ZE_PIN_MAX_KEPT)

/* A smaller registration has to show by these many copies that a pin repays. */
#define UCT_ZE_HOST_SMALL        (1UL << 20)
#define UCT_ZE_HOST_SMALL_COPIES 16

/*
 * Unless a setting says otherwise, pins take this share of the machine's RAM.
 */
#define UCT_ZE_HOST_RAM_SHARE 4

/* Whole pages */
struct uct_ze_host {
    uintptr_t base;
    size_t size;
    unsigned copies;  /* that found no pin */
    unsigned pinning; /* threads that are at it */
    uint64_t tried;   /* a bit for each piece */
};

static struct {
    pthread_mutex_t lock;
    void *tree; /* no two overlap */
    unsigned users;
    atomic_size_t count;
    atomic_size_t max_size;
} uct_ze_hosts = {.lock = PTHREAD_MUTEX_INITIALIZER};

static size_t uct_ze_round_down(size_t number, size_t unit)
{
    return number - (number % unit);
}

static size_t uct_ze_round_up(size_t number, size_t unit)
{
    return uct_ze_round_down(number + unit - 1, unit);
}

static void uct_ze_hosts_lock(void)
{
    pthread_mutex_lock(&uct_ze_hosts.lock);
}

static void uct_ze_hosts_unlock(void)
{
    pthread_mutex_unlock(&uct_ze_hosts.lock);
}

/* A child that is forked before Level Zero starts may register and pin. */
static void uct_ze_hosts_prepare_for_fork(void)
{
    if (pthread_atfork(uct_ze_hosts_lock, uct_ze_hosts_unlock,
                       uct_ze_hosts_unlock) != 0) {
        ucs_warn("ze: cannot register for fork");
    }
}

void uct_ze_host_open(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, uct_ze_hosts_prepare_for_fork);
    pthread_mutex_lock(&uct_ze_hosts.lock);
    ++uct_ze_hosts.users;
    pthread_mutex_unlock(&uct_ze_hosts.lock);
}

static void uct_ze_host_free(void *host)
{
    ucs_free(host);
}

void uct_ze_host_close(void)
{
    int is_last;

    pthread_mutex_lock(&uct_ze_hosts.lock);
    is_last = --uct_ze_hosts.users == 0;
    if (is_last) {
        tdestroy(uct_ze_hosts.tree, uct_ze_host_free);
        uct_ze_hosts.tree  = NULL;
        uct_ze_hosts.count = 0;
    }
    pthread_mutex_unlock(&uct_ze_hosts.lock);

    if (is_last && !uct_ze_is_inherited) {
        uct_ze_unpin(0, SIZE_MAX);
    }
}

void uct_ze_host_set_limit(size_t max_size)
{
    uct_ze_hosts.max_size = max_size;
}

static size_t uct_ze_host_limit(void)
{
    size_t max_size = uct_ze_hosts.max_size;

    if (max_size != UCS_MEMUNITS_AUTO) {
        return max_size;
    }
    if (uct_ze_pages_wander()) {
        return 0;
    }
    return sysconf(_SC_PHYS_PAGES) * UCT_ZE_HOST_PAGE / UCT_ZE_HOST_RAM_SHARE;
}

static int uct_ze_host_compare(const void *first, const void *second)
{
    const uct_ze_host_t *left = first, *right = second;

    if (uct_ze_ranges_overlap(left->base, left->size, right->base,
                              right->size)) {
        return 0;
    }
    return (left->base < right->base) ? -1 : 1;
}

/* Under the lock */
static uct_ze_host_t *uct_ze_host_find(uintptr_t address)
{
    const uct_ze_host_t byte = {.base = address, .size = 1};
    uct_ze_host_t **found = (uct_ze_host_t **)tfind(&byte, &uct_ze_hosts.tree,
                                                    uct_ze_host_compare);

    return (found != NULL) ? *found : NULL;
}

/* Under the lock. A page that it shares with a neighbour stays that one's. */
static int uct_ze_host_insert(uct_ze_host_t *host, uintptr_t start,
                              uintptr_t end)
{
    uct_ze_host_t **node;

    if (uct_ze_host_find(start) != NULL) {
        start += UCT_ZE_HOST_PAGE;
    }
    if (uct_ze_host_find(end - 1) != NULL) {
        end -= UCT_ZE_HOST_PAGE;
    }
    if (start >= end) {
        return 0;
    }

    *host = (uct_ze_host_t){.base = start, .size = end - start};
    node  = (uct_ze_host_t **)tsearch(host, &uct_ze_hosts.tree,
                                      uct_ze_host_compare);
    return (node != NULL) && (*node == host);
}

uct_ze_host_t *uct_ze_host_add(uintptr_t address, size_t length)
{
    uct_ze_host_t *host;
    int is_inserted;

    if ((length < UCT_ZE_HOST_PAGE) || (uct_ze_hosts.max_size == 0) ||
        uct_ze_is_inherited) {
        return NULL;
    }

    host = ucs_malloc(sizeof(*host), "ze_host");
    if (host == NULL) {
        return NULL;
    }

    pthread_mutex_lock(&uct_ze_hosts.lock);
    is_inserted = uct_ze_host_insert(
            host, uct_ze_round_down(address, UCT_ZE_HOST_PAGE),
            uct_ze_round_up(address + length, UCT_ZE_HOST_PAGE));
    uct_ze_hosts.count += is_inserted;
    pthread_mutex_unlock(&uct_ze_hosts.lock);
    if (!is_inserted) {
        ucs_free(host);
        return NULL;
    }
    return host;
}

void uct_ze_host_remove(uct_ze_host_t *host)
{
    if ((host == NULL) || uct_ze_is_inherited) {
        return;
    }

    pthread_mutex_lock(&uct_ze_hosts.lock);
    tdelete(host, &uct_ze_hosts.tree, uct_ze_host_compare);
    --uct_ze_hosts.count;
    while (host->pinning > 0) {
        pthread_mutex_unlock(&uct_ze_hosts.lock);
        sched_yield();
        pthread_mutex_lock(&uct_ze_hosts.lock);
    }
    pthread_mutex_unlock(&uct_ze_hosts.lock);

    if (host->tried != 0) {
        uct_ze_unpin(host->base, host->size);
    }
    ucs_free(host);
}

typedef struct {
    uintptr_t base;
    size_t size;
    uint64_t bit;
} uct_ze_host_piece_t;

/* The last whole piece is the longest, and the odd pages behind it are one. */
static uct_ze_host_piece_t uct_ze_host_piece(const uct_ze_host_t *host,
                                             uintptr_t address)
{
    size_t body   = uct_ze_round_down(host->size, UCT_ZE_PIN_LARGE_PAGE);
    size_t offset = address - host->base;
    size_t unit   = ucs_max(UCT_ZE_HOST_PIECE,
                            uct_ze_round_up(body / 63, UCT_ZE_PIN_LARGE_PAGE));
    size_t last   = ucs_max(body / unit, 1) - 1;
    size_t index  = ucs_min(offset / unit, last);

    if (offset >= body) {
        return (uct_ze_host_piece_t){host->base + body, host->size - body,
                                     UCS_BIT(63)};
    }
    return (uct_ze_host_piece_t){host->base + (index * unit),
                                 (index < last) ? unit : body - (last * unit),
                                 UCS_BIT(index)};
}

int uct_ze_host_note_copy(uintptr_t address)
{
    uct_ze_host_t *host;
    int is_due;

    if ((uct_ze_hosts.count == 0) || uct_ze_is_inherited) {
        return 0;
    }

    pthread_mutex_lock(&uct_ze_hosts.lock);
    host   = uct_ze_host_find(address);
    is_due = (host != NULL) &&
             !(host->tried & uct_ze_host_piece(host, address).bit) &&
             ((host->size >= UCT_ZE_HOST_SMALL) ||
              (++host->copies >= UCT_ZE_HOST_SMALL_COPIES));
    pthread_mutex_unlock(&uct_ze_hosts.lock);
    return is_due;
}

/* Each piece gets one try. One whose pages were replaced stays unpinned. */
void uct_ze_host_pin(uintptr_t address, const uct_ze_device_t *device)
{
    uct_ze_host_piece_t piece = {0};
    uct_ze_host_t *host;

    pthread_mutex_lock(&uct_ze_hosts.lock);
    host = uct_ze_host_find(address);
    if (host != NULL) {
        piece = uct_ze_host_piece(host, address);
    }
    if ((host == NULL) || (host->tried & piece.bit)) {
        pthread_mutex_unlock(&uct_ze_hosts.lock);
        return;
    }
    host->tried |= piece.bit;
    ++host->pinning;
    pthread_mutex_unlock(&uct_ze_hosts.lock);

    if (!uct_ze_pin(device, piece.base, piece.size, uct_ze_host_limit())) {
        ucs_debug("ze: %zu bytes of host memory at 0x%lx stay unpinned",
                  piece.size, piece.base);
    }

    pthread_mutex_lock(&uct_ze_hosts.lock);
    --host->pinning;
    pthread_mutex_unlock(&uct_ze_hosts.lock);
}
