/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * A streak is the end of the open batch, for as long as its blocks have one
 * endpoint, key, direction, length and local allocation. All that was found out
 * for the first of them holds for the next, which therefore needs only its
 * bounds checked. Nothing that it names can be freed, as its copies are in
 * flight. See ze_engine.h for who may call these functions.
 */

#ifndef UCT_ZE_STREAK_H
#define UCT_ZE_STREAK_H

#include "ze_batch.h"

/* The addresses at which a block may start */
typedef struct {
    uint64_t base;
    size_t max_offset;
} uct_ze_bounds_t;

typedef struct {
    uct_ze_sequence_t *sequence; /* NULL while there is no streak */
    const void *refs[2];         /* by is_get; the other one points to none */
    size_t length;
    uct_ze_bounds_t local;
    uct_ze_bounds_t remote; /* in the peer's addresses */
    uintptr_t import_shift; /* from those to ours */
    uct_ze_run_t *run;
    long room; /* for operations, before one that may start the batch */
} uct_ze_streak_t;

static UCS_F_ALWAYS_INLINE int
uct_ze_streak_takes(const uct_ze_streak_t *streak,
                    const uct_ze_sequence_t *sequence,
                    const uct_ze_key_ref_t *ref, int is_get, uintptr_t local,
                    uint64_t remote, size_t length)
{
    return (streak->sequence == sequence) && (streak->refs[is_get] == ref) &&
           (streak->length == length) &&
           (local - streak->local.base <= streak->local.max_offset) &&
           (remote - streak->remote.base <= streak->remote.max_offset) &&
           uct_ze_key_ref_is_valid(ref);
}

#endif
