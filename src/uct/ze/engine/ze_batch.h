/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * One submission's worth of copies, from its start on a GPU to its end. Only
 * the thread that holds the worker may call these functions.
 */

#ifndef UCT_ZE_BATCH_H
#define UCT_ZE_BATCH_H

#include "ze_dispatcher.h"
#include "ze_relay.h"
#include "ze_sequence.h"

#include <stdatomic.h>

/* Keeps a peer's memory mapped, and shows whether the peer still allows it. */
typedef struct uct_ze_key_ref {
    atomic_uint refcount;
    const _Atomic uint64_t *entry;
    uint64_t valid; /* the entry's value until the peer revokes access */
    void (*destroy)(struct uct_ze_key_ref *ref);

    /* Where the peer sees the runs of puts that our GPUs have; may be NULL */
    atomic_uint *puts;

    /* Runs that have started and not ended. Any keeps the memory mapped. */
    atomic_ulong num_accesses;
    int is_host;     /* the memory need not be a GPU's */
    const void *key; /* for a relay's callbacks to show the owner */
} uct_ze_key_ref_t;

/* How a copy is carried out. All copies of a batch have one method. */
typedef struct {
    const uct_ze_device_t *device; /* that copies, or NULL for the CPU */
    uct_ze_relay_t *relay; /* if set, the rest describes the local half */
    uct_ze_kind_t kind;
    int is_cross_card; /* one side is on another card than `device` */
} uct_ze_method_t;

/* Consecutive segments of one sequence, through one key, in one direction */
typedef struct {
    uct_ze_sequence_t *sequence;
    uct_ze_key_ref_t *ref;
    unsigned count;
    uint8_t is_get;
    uint8_t is_shown; /* in the reference's count of puts */
} uct_ze_run_t;

typedef struct {
    uct_completion_t *comp; /* NULL if it was called ahead of its turn */
    uct_ze_sequence_t *sequence;
} uct_ze_waiter_t;

/*
 * Until the batch is trimmed, each of the three arrays has room for batch_size
 * entries. The runs of a relayed batch have one sequence and one direction.
 */
typedef struct uct_ze_batch {
    ucs_list_link_t link;
    uint64_t number;
    uct_ze_method_t method;
    size_t bytes;
    size_t max_bytes;
    int is_bulk;
    int is_fenced;
    int is_trimmed;
    ucs_status_t status;
    uct_ze_dispatcher_t *dispatcher; /* with the slot, while a GPU has it */
    uct_ze_slot_t *slot;
    unsigned half; /* 1 or 2 while it has a slot of its relay, and else 0 */
    unsigned relay_slot;
    uintptr_t dst_base; /* of the last segment */
    uintptr_t src_base;
    size_t num_segments;
    unsigned num_runs;
    size_t num_waiters;
    size_t max_waiters;
    size_t next_waiter;
    uct_ze_run_t *runs;
    uct_ze_waiter_t *waiters;
    uct_ze_segment_t segments[];
} uct_ze_batch_t;

/* What the batches of one engine run on */
typedef struct {
    const uct_ze_config_t *config;
    uct_ze_counters_t counters;
    uct_ze_segment_t *half; /* room for the segments of one */
    uct_ze_relay_t relays[UCT_ZE_MAX_DEVICES]; /* by the remote half's GPU */
    uct_ze_dispatcher_t *dispatchers[UCT_ZE_MAX_DEVICES];
} uct_ze_runner_t;

/* A runner starts zeroed, but for a configuration that outlives it. */
void uct_ze_runner_cleanup(uct_ze_runner_t *runner);

/* The method for a copy through host memory, between two GPUs of ours */
uct_ze_method_t uct_ze_runner_relay(uct_ze_runner_t *runner,
                                    const uct_ze_device_t *near,
                                    const uct_ze_device_t *far);

/*
 * Both return the batch's new status, which is UCS_INPROGRESS until it ends. In
 * a forked child it is cancelled, and the parent carries it out.
 */
ucs_status_t uct_ze_batch_start(uct_ze_runner_t *runner, uct_ze_batch_t *batch);
ucs_status_t uct_ze_batch_test(uct_ze_runner_t *runner, uct_ze_batch_t *batch);

/* Whether it copies to or from that range of this process */
int uct_ze_batch_meets(const uct_ze_batch_t *batch, uintptr_t address,
                       size_t length);

/* A copy that has no room to grow, for ucs_free(), or NULL */
uct_ze_batch_t *uct_ze_batch_trim(const uct_ze_batch_t *batch);

/* Passes its status on to its sequences, and lets go of what it held. */
void uct_ze_batch_finish(uct_ze_runner_t *runner, uct_ze_batch_t *batch);

/*
 * Lengthens a segment by its neighbour on either side, in the same allocations.
 * It stays below `limit`, so that the kernel never gets a bulk segment.
 */
static inline int uct_ze_segment_join(uct_ze_segment_t *last,
                                      const uct_ze_segment_t *next,
                                      size_t limit)
{
    size_t step = next->dst - last->dst;

    if (ucs_likely(step != next->src - last->src) ||
        (last->length + next->length >= limit)) {
        return 0;
    }

    if (step == -next->length) {
        last->dst = next->dst;
        last->src = next->src;
    } else if (step != last->length) {
        return 0;
    }
    last->length += next->length;
    return 1;
}

static inline void uct_ze_batch_add_waiter(uct_ze_batch_t *batch,
                                           uct_ze_sequence_t *sequence,
                                           uct_completion_t *comp)
{
    if (comp != NULL) {
        batch->waiters[batch->num_waiters++] =
                (uct_ze_waiter_t){comp, sequence};
    }
}

static inline int uct_ze_key_ref_is_valid(const uct_ze_key_ref_t *ref)
{
    return *ref->entry == ref->valid;
}

static inline void uct_ze_key_ref_release(uct_ze_key_ref_t *ref)
{
    ucs_assert(ref->refcount > 0);
    if (--ref->refcount == 0) {
        ref->destroy(ref);
    }
}

#endif
