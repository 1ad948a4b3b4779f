/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "scratch.h"

#include <ucs/sys/math.h>

#include <pthread.h>
#include <stdlib.h>
#include <sys/param.h>

/* Each further allocation is at least as large as all before it. */
#define MCA_ZE_SCRATCH_FIRST (4UL << 20)

typedef struct mca_ze_piece {
    struct mca_ze_piece *next;
    uintptr_t start, end;
} mca_ze_piece_t;

typedef struct mca_ze_arena {
    struct mca_ze_arena *next;
    const uct_ze_device_t *device;
    uintptr_t base;
    size_t size;
    mca_ze_piece_t *taken; /* in the order of their addresses */
} mca_ze_arena_t;

static pthread_mutex_t mca_ze_scratch_lock = PTHREAD_MUTEX_INITIALIZER;
static mca_ze_arena_t *mca_ze_arenas;

/* Takes the first gap that is large enough. */
static void *mca_ze_arena_take(mca_ze_arena_t *arena, size_t size)
{
    mca_ze_piece_t **link = &arena->taken, *piece;
    uintptr_t start       = arena->base;

    while ((*link != NULL) && ((*link)->start - start < size)) {
        start = (*link)->end;
        link  = &(*link)->next;
    }
    if (arena->size - (start - arena->base) < size) {
        return NULL;
    }

    piece = malloc(sizeof(*piece));
    if (piece == NULL) {
        return NULL;
    }

    *piece = (mca_ze_piece_t){*link, start, start + size};
    *link  = piece;
    return (void *)start;
}

static mca_ze_arena_t *mca_ze_arena_create(const uct_ze_device_t *device,
                                           size_t needed, size_t in_use)
{
    size_t size = roundup(ucs_max(needed, in_use), MCA_ZE_SCRATCH_FIRST);
    mca_ze_arena_t *arena;

    size = ucs_min(size, MCA_ZE_SCRATCH_MAX - in_use);
    if (size < needed) {
        return NULL;
    }

    arena = calloc(1, sizeof(*arena));
    if (arena == NULL) {
        return NULL;
    }

    arena->device = device;
    arena->size   = size;
    arena->base   = (uintptr_t)mca_ze_plugin->alloc(device, size);
    if (arena->base == 0) {
        free(arena);
        return NULL;
    }
    return arena;
}

static void *mca_ze_scratch_find(const uct_ze_device_t *device, size_t size)
{
    mca_ze_arena_t **link = &mca_ze_arenas;
    size_t in_use         = 0;
    void *address;

    for (; *link != NULL; link = &(*link)->next) {
        if ((*link)->device != device) {
            continue;
        }

        address = mca_ze_arena_take(*link, size);
        if (address != NULL) {
            return address;
        }
        in_use += (*link)->size;
    }

    *link = mca_ze_arena_create(device, size, in_use);
    return (*link != NULL) ? mca_ze_arena_take(*link, size) : NULL;
}

void *mca_ze_scratch_get(const uct_ze_device_t *device, size_t size)
{
    void *address;

    if ((size == 0) || (size > MCA_ZE_SCRATCH_MAX)) {
        return NULL;
    }

    pthread_mutex_lock(&mca_ze_scratch_lock);
    address = mca_ze_scratch_find(device,
                                  roundup(size, MCA_ZE_SCRATCH_ALIGNMENT));
    pthread_mutex_unlock(&mca_ze_scratch_lock);
    return address;
}

static void mca_ze_arena_give_back(mca_ze_arena_t *arena, uintptr_t start)
{
    mca_ze_piece_t **link = &arena->taken, *piece;

    while ((*link)->start != start) {
        link = &(*link)->next;
    }
    piece = *link;
    *link = piece->next;
    free(piece);
}

void mca_ze_scratch_put(void *address)
{
    if (address == NULL) {
        return;
    }

    pthread_mutex_lock(&mca_ze_scratch_lock);
    for (mca_ze_arena_t *arena = mca_ze_arenas; arena != NULL;
         arena                 = arena->next) {
        if ((uintptr_t)address - arena->base < arena->size) {
            mca_ze_arena_give_back(arena, (uintptr_t)address);
        }
    }
    pthread_mutex_unlock(&mca_ze_scratch_lock);
}

void mca_ze_scratch_cleanup(void)
{
    while (mca_ze_arenas != NULL) {
        mca_ze_arena_t *arena = mca_ze_arenas;

        while (arena->taken != NULL) {
            mca_ze_arena_give_back(arena, arena->taken->start);
        }
        mca_ze_arenas = arena->next;
        mca_ze_plugin->free((void *)arena->base);
        free(arena);
    }
}
