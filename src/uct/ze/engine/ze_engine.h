/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Gathers copies into batches, runs them, and completes operations in the order
 * they were posted. Each interface owns one engine, and only the thread that
 * holds its worker may call it, from inside its gate; see ze_gate.h.
 * A thread that serves a relay has an engine too, which nobody borrows.
 *
 * A batch is open, then waits for room on the GPU, then runs, then is done.
 * Callbacks come only from uct_ze_engine_progress() and
 * uct_ze_engine_remove_sequence(), and may call the engine.
 */

#ifndef UCT_ZE_ENGINE_H
#define UCT_ZE_ENGINE_H

#include "ze_gate.h"
#include "ze_streak.h"

#include <uct/ze/base/ze_memory.h>

#include <ucs/datastruct/mpool.h>

typedef enum {
    UCT_ZE_LOCAL,
    UCT_ZE_REMOTE
} uct_ze_side_t;

typedef struct {
    uct_ze_segment_t segment;
    uct_ze_method_t method;
    /* The allocation on each side, as no copy may span two */
    uintptr_t dst_base;
    uintptr_t src_base;
    uct_ze_key_ref_t *ref; /* NULL if both sides are local */
    int is_get;
} uct_ze_copy_t;

typedef struct {
    uct_ze_gate_t gate;
    uct_ze_config_t config;
    uct_ze_batch_t *open;
    uct_ze_streak_t streak;
    uct_ze_batch_t *_Atomic newest; /* NULL when there is no batch at all */
    ucs_list_link_t waiting;
    ucs_list_link_t running;
    ucs_list_link_t done;
    uct_ze_failures_t failures;
    unsigned long num_closed; /* waiting, running or done */
    unsigned long num_running;
    unsigned long open_limit; /* operations after which the open batch starts */
    size_t relay_limit;       /* bytes that the next relayed batch may have */
    uint64_t last_opened;     /* batches are numbered from 1 */
    uint64_t last_retired;
    int fence_next;
    int is_drained; /* by other threads; see tl/ze_drain.h */
    uct_ze_memory_t located[2];
    UCT_ZE_ABI_PADDED(ucs_mpool_t) batch_pool;
    uct_ze_runner_t runner;
} uct_ze_engine_t;

/* Stands in a streak for the reference that a local copy lacks. */
extern const uct_ze_key_ref_t uct_ze_no_key;

/* The engine must be zeroed. */
ucs_status_t uct_ze_engine_init(uct_ze_engine_t *engine,
                                const uct_ze_config_t *config);
void uct_ze_engine_cleanup(uct_ze_engine_t *engine);

/* Waits for the sequence's copies, and completes its operations. */
void uct_ze_engine_remove_sequence(uct_ze_engine_t *engine,
                                   uct_ze_sequence_t *sequence);

/*
 * An operation is any number of copies, then a commit or an abort. An abort
 * waits for the GPU, so that the caller's buffers are free when it sees the
 * error. Adding returns how long a start of the copy it took, which is all of
 * one that is not relayed, or else a negative status.
 */
ssize_t uct_ze_engine_add(uct_ze_engine_t *engine, uct_ze_sequence_t *sequence,
                          const uct_ze_copy_t *copy);
void uct_ze_engine_commit(uct_ze_engine_t *engine, uct_ze_sequence_t *sequence,
                          uct_completion_t *comp);
void uct_ze_engine_abort(uct_ze_engine_t *engine);

/*
 * Starts a streak with the copy that was just added, if others can follow it.
 * Its key covers `remote_size` bytes from `remote_base`, which the copy reaches
 * `import_shift` higher.
 */
void uct_ze_engine_start_streak(uct_ze_engine_t *engine, size_t length,
                                const uct_ze_memory_t *local,
                                uint64_t remote_base, size_t remote_size,
                                uintptr_t import_shift);

/*
 * Covers all that the sequence has posted. With NULL it covers all sequences,
 * and reports a failure once.
 */
ucs_status_t uct_ze_engine_flush(uct_ze_engine_t *engine,
                                 uct_ze_sequence_t *sequence,
                                 uct_completion_t *comp);

/* No later copy starts before all earlier ones are done. */
void uct_ze_engine_fence(uct_ze_engine_t *engine);

/*
 * Moves all that was posted on, without a wait or a callback. Returns the
 * number of the oldest batch that is not done, or UINT64_MAX.
 */
uint64_t uct_ze_engine_step(uct_ze_engine_t *engine);

/* Blocks, outside the gate, until the GPU has done all that was posted. */
void uct_ze_engine_wait(uct_ze_engine_t *engine);

unsigned uct_ze_engine_progress(uct_ze_engine_t *engine);

/*
 * Describes a local buffer of the operation being posted.
 * The answer is kept until some batch is done: until then the operation that
 * asked is in flight, so the application cannot have freed the buffer.
 */
static inline ucs_status_t
uct_ze_engine_locate(uct_ze_engine_t *engine, uct_ze_side_t side,
                     uintptr_t address, const uct_ze_memory_t **memory_p)
{
    uct_ze_memory_t *memory = &engine->located[side];

    *memory_p = memory;
    if (ucs_likely(address - memory->base < memory->size)) {
        return UCS_OK;
    }
    return uct_ze_memory_query(address, memory);
}

/* Adds a block that the streak takes, and for which the batch has a place. */
static UCS_F_ALWAYS_INLINE void
uct_ze_engine_extend(uct_ze_engine_t *engine, int is_get, uintptr_t local,
                     uint64_t remote)
{
    const uct_ze_streak_t *streak = &engine->streak;
    uct_ze_batch_t *batch         = engine->open;
    uct_ze_segment_t *end         = &batch->segments[batch->num_segments];
    uintptr_t import              = remote + streak->import_shift;
    uct_ze_segment_t segment      = {is_get ? local : import,
                                     is_get ? import : local, streak->length};

    batch->bytes += segment.length;
    if (!uct_ze_segment_join(end - 1, &segment, engine->config.bulk_thresh)) {
        *end = segment;
        ++batch->num_segments;
        ++streak->run->count;
    }
}

/* Adds a block if it continues the streak, and else does nothing. */
static UCS_F_ALWAYS_INLINE int
uct_ze_engine_try_add(uct_ze_engine_t *engine,
                      const uct_ze_sequence_t *sequence,
                      const uct_ze_key_ref_t *ref, int is_get, uintptr_t local,
                      uint64_t remote, size_t length)
{
    if (!uct_ze_streak_takes(&engine->streak, sequence, ref, is_get, local,
                             remote, length) ||
        (engine->open->num_segments == engine->config.batch_size)) {
        return 0;
    }

    --engine->streak.room;
    uct_ze_engine_extend(engine, is_get, local, remote);
    return 1;
}

/* Likewise for an operation of one block, which it also commits. */
static UCS_F_ALWAYS_INLINE int
uct_ze_engine_try_post(uct_ze_engine_t *engine, uct_ze_sequence_t *sequence,
                       const uct_ze_key_ref_t *ref, int is_get, uintptr_t local,
                       uint64_t remote, size_t length, uct_completion_t *comp)
{
    if (ucs_unlikely(!uct_ze_streak_takes(&engine->streak, sequence, ref,
                                          is_get, local, remote, length) ||
                     (--engine->streak.room < 0))) {
        return 0;
    }

    uct_ze_batch_add_waiter(engine->open, sequence, comp);
    uct_ze_engine_extend(engine, is_get, local, remote);
    return 1;
}

/* Makes each side source or destination, as copy->is_get says. */
static inline void uct_ze_copy_set_sides(uct_ze_copy_t *copy, uintptr_t local,
                                         uintptr_t local_base, uintptr_t remote,
                                         uintptr_t remote_base, size_t length)
{
    int is_get = copy->is_get;

    copy->segment  = (uct_ze_segment_t){is_get ? local : remote,
                                        is_get ? remote : local, length};
    copy->dst_base = is_get ? local_base : remote_base;
    copy->src_base = is_get ? remote_base : local_base;
}

static inline int uct_ze_engine_is_idle(const uct_ze_engine_t *engine)
{
    return (engine->newest == NULL) &&
           ucs_list_is_empty(&engine->failures.sequences);
}

#endif
