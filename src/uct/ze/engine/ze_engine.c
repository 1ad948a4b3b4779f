/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_engine.h"

#include <uct/ze/base/ze_pair.h>
#include <uct/ze/base/ze_pinned.h>

#include <ucs/sys/math.h>
#include <ucs/sys/string.h>

#include <string.h>

/* The pieces of a copy are whole pages, and so as well aligned as it is. */
#define UCT_ZE_PAGE_SIZE 4096

/*
 * An idle relay starts with this much, so that its second half soon has work.
 */
#define UCT_ZE_FIRST_RELAYED_BYTES (512UL << 10)

/*
 * A block that keeps the link busy for this long hides what a copy engine and
 * its driver spend on it, so the kernel would take compute units for nothing.
 */
#define UCT_ZE_BLOCK_SECONDS 5e-6

ucs_status_t uct_ze_engine_init(uct_ze_engine_t *engine,
                                const uct_ze_config_t *config)
{
    static const ucs_mpool_ops_t ops = {.chunk_alloc   = ucs_mpool_chunk_malloc,
                                        .chunk_release = ucs_mpool_chunk_free};
    size_t entry = sizeof(uct_ze_segment_t) + sizeof(uct_ze_run_t) +
                   sizeof(uct_ze_waiter_t);
    UCT_ZE_ABI_PADDED(ucs_mpool_params_t) params;

    engine->config = *config;
    ucs_list_head_init(&engine->waiting);
    ucs_list_head_init(&engine->running);
    ucs_list_head_init(&engine->done);
    ucs_list_head_init(&engine->failures.sequences);
    engine->runner.config = &engine->config;
    engine->relay_limit   = UCT_ZE_FIRST_RELAYED_BYTES;

    ucs_mpool_params_reset(&params.known);
    params.known.elem_size =
            sizeof(uct_ze_batch_t) + (config->batch_size * entry);
    params.known.elems_per_chunk = 4;
    params.known.ops             = &ops;
    params.known.name            = "ze_batches";
    return ucs_mpool_init(&params.known, &engine->batch_pool.known);
}

static void uct_ze_engine_forget_buffers(uct_ze_engine_t *engine)
{
    engine->located[UCT_ZE_LOCAL].size  = 0;
    engine->located[UCT_ZE_REMOTE].size = 0;
}

/*
 * Starts the second halves of those behind a batch, while that one still runs.
 */
static void uct_ze_engine_poll_behind(uct_ze_engine_t *engine,
                                      uct_ze_batch_t *batch)
{
    while ((batch->half == 2) && (batch->link.next != &engine->running)) {
        batch = ucs_list_next(&batch->link, uct_ze_batch_t, link);
        if ((batch->half == 1) && (batch->status == UCS_INPROGRESS)) {
            batch->status = uct_ze_batch_test(&engine->runner, batch);
        }
    }
}

static void uct_ze_engine_poll(uct_ze_engine_t *engine)
{
    while (!ucs_list_is_empty(&engine->running)) {
        uct_ze_batch_t *batch =
                ucs_list_head(&engine->running, uct_ze_batch_t, link);

        if (batch->status == UCS_INPROGRESS) {
            batch->status = uct_ze_batch_test(&engine->runner, batch);
        }
        if (batch->status == UCS_INPROGRESS) {
            uct_ze_engine_poll_behind(engine, batch);
            return;
        }

        ucs_list_del(&batch->link);
        ucs_list_add_tail(&engine->done, &batch->link);
        --engine->num_running;
        uct_ze_batch_finish(&engine->runner, batch);
        uct_ze_engine_forget_buffers(engine);
    }
}

static int uct_ze_engine_has_room(const uct_ze_engine_t *engine,
                                  const uct_ze_batch_t *batch)
{
    return (engine->num_running <
            (batch->is_fenced ? 1 : engine->config.max_cmd_lists)) &&
           ((batch->method.relay == NULL) ||
            uct_ze_relay_has_room(batch->method.relay, batch));
}

/*
 * While a launch waits in a busy ring, the next ones join it there. Else each
 * round of max_cmd_lists would wait for the application's work anew.
 */
static int uct_ze_engine_may_queue_launch(const uct_ze_engine_t *engine,
                                          const uct_ze_batch_t *batch)
{
    const uct_ze_batch_t *oldest;

    if ((batch->method.kind != UCT_ZE_KIND_SMALL) || batch->is_fenced ||
        (batch->method.relay != NULL) || (engine->num_running == 0) ||
        (engine->num_running >=
         engine->config.max_cmd_lists + UCT_ZE_EXTRA_LAUNCHES)) {
        return 0;
    }

    oldest = ucs_list_head(&engine->running, uct_ze_batch_t, link);
    return (oldest->status == UCS_INPROGRESS) && (oldest->half == 0) &&
           (oldest->slot->mode == UCT_ZE_MODE_KERNEL) &&
           (oldest->slot->race.cmdq != NULL);
}

static int uct_ze_pin_meets_batch(const uct_ze_pinned_t *pin, void *batch)
{
    return uct_ze_batch_meets(batch, pin->base, pin->size);
}

/* The driver must not find a pin that is about to go. */
static int uct_ze_engine_awaits_unpin(const uct_ze_engine_t *engine,
                                      uct_ze_batch_t *batch)
{
    return ucs_unlikely(uct_ze_pinned_num_ending > 0) && engine->is_drained &&
           !uct_ze_is_inherited &&
           uct_ze_pinned_find_ending(uct_ze_pin_meets_batch, batch);
}

static void uct_ze_engine_submit(uct_ze_engine_t *engine)
{
    while (!ucs_list_is_empty(&engine->waiting)) {
        uct_ze_batch_t *batch =
                ucs_list_head(&engine->waiting, uct_ze_batch_t, link);

        if (uct_ze_engine_awaits_unpin(engine, batch)) {
            return;
        }

        /* Keeps the GPU fed while the application posts without progress. */
        if (!uct_ze_engine_has_room(engine, batch)) {
            uct_ze_engine_poll(engine);
        }
        if (!uct_ze_engine_has_room(engine, batch) &&
            !uct_ze_engine_may_queue_launch(engine, batch)) {
            return;
        }

        ucs_list_del(&batch->link);
        ucs_list_add_tail(&engine->running, &batch->link);
        ++engine->num_running;
        batch->status = uct_ze_batch_start(&engine->runner, batch);
    }
}

static size_t uct_ze_gather_max_size(const uct_ze_config_t *config)
{
    if (config->gather_max_size == UCS_MEMUNITS_AUTO) {
        return (size_t)(uct_ze_pair_bandwidth() * UCT_ZE_BLOCK_SECONDS);
    }
    return config->gather_max_size;
}

/* Over a link, copy engines keep up with large blocks. */
static void uct_ze_batch_spare_kernel(uct_ze_batch_t *batch,
                                      const uct_ze_config_t *config)
{
    uct_ze_method_t *method = &batch->method;

    if ((method->kind != UCT_ZE_KIND_SMALL_HOST) &&
        ((method->kind != UCT_ZE_KIND_SMALL) || !method->is_cross_card)) {
        return;
    }

    if ((config->gather == UCS_YES) || (batch->bytes / batch->num_segments <=
                                        uct_ze_gather_max_size(config))) {
        method->kind = UCT_ZE_KIND_SMALL;
    } else {
        method->kind = UCT_ZE_KIND_PINNED;
    }
}

/*
 * We take every operation, as one that UCP kept would start after its buffer's
 * deregistration. So a long queue must take no more memory than it needs.
 */
static UCS_F_NOINLINE void uct_ze_engine_trim_open(uct_ze_engine_t *engine)
{
    uct_ze_batch_t *trimmed = uct_ze_batch_trim(engine->open);

    if (trimmed != NULL) {
        ucs_mpool_put(engine->open);
        engine->open   = trimmed;
        engine->newest = trimmed;
    }
}

static void uct_ze_engine_close(uct_ze_engine_t *engine)
{
    if (engine->open != NULL) {
        if (ucs_unlikely(engine->num_closed >= engine->config.max_batches)) {
            uct_ze_engine_trim_open(engine);
        }
        uct_ze_batch_spare_kernel(engine->open, &engine->config);
        ucs_list_add_tail(&engine->waiting, &engine->open->link);
        engine->open            = NULL;
        engine->streak.sequence = NULL;
        ++engine->num_closed;
    }
    uct_ze_engine_submit(engine);
}

static uct_ze_batch_t *uct_ze_engine_open(uct_ze_engine_t *engine)
{
    size_t size = engine->config.batch_size;
    uct_ze_batch_t *batch;

    uct_ze_engine_close(engine);
    batch = ucs_mpool_get(&engine->batch_pool.known);
    if (batch == NULL) {
        return NULL;
    }

    /* An idle GPU gets work early, and the next batch while it does that. */
    if (engine->num_running == 0) {
        engine->open_limit = ucs_min(size, engine->config.first_batch_size);
    } else {
        engine->open_limit = ucs_min(size, 2 * engine->open_limit);
    }

    memset(batch, 0, sizeof(*batch));
    batch->number      = ++engine->last_opened;
    batch->is_fenced   = engine->fence_next;
    batch->max_waiters = size;
    batch->runs        = (uct_ze_run_t *)&batch->segments[size];
    batch->waiters     = (uct_ze_waiter_t *)&batch->runs[size];

    engine->fence_next = 0;
    engine->open       = batch;
    engine->newest     = batch;
    return batch;
}

/* The last run, if the copy can continue it */
static uct_ze_run_t *uct_ze_batch_run_for(uct_ze_batch_t *batch,
                                          const uct_ze_sequence_t *sequence,
                                          const uct_ze_copy_t *copy)
{
    uct_ze_run_t *run;

    if (batch->num_runs == 0) {
        return NULL;
    }

    run = &batch->runs[batch->num_runs - 1];
    if ((run->sequence == sequence) && (run->ref == copy->ref) &&
        (run->is_get == copy->is_get)) {
        return run;
    }
    return NULL;
}

static int uct_ze_method_is_spread(const uct_ze_method_t *method)
{
    return method->is_cross_card && (method->device->num_link_engines > 1) &&
           (method->kind != UCT_ZE_KIND_SMALL);
}

static int uct_ze_batch_takes(const uct_ze_batch_t *batch,
                              const uct_ze_copy_t *copy, size_t batch_size)
{
    return (batch->method.device == copy->method.device) &&
           (batch->method.relay == copy->method.relay) &&
           (batch->method.kind == copy->method.kind) &&
           (batch->method.is_cross_card == copy->method.is_cross_card) &&
           (batch->num_segments < batch_size) &&
           (batch->bytes + copy->segment.length <= batch->max_bytes);
}

static uct_ze_batch_t *uct_ze_engine_open_for(uct_ze_engine_t *engine,
                                              const uct_ze_method_t *method)
{
    uct_ze_batch_t *batch = uct_ze_engine_open(engine);

    if (batch == NULL) {
        return NULL;
    }

    batch->method    = *method;
    batch->max_bytes = SIZE_MAX;
    if (method->relay != NULL) {
        ++method->relay->users;
        batch->max_bytes    = ucs_min(engine->relay_limit,
                                      uct_ze_relay_capacity(method->relay));
        engine->relay_limit = 2 * batch->max_bytes;
    } else if (uct_ze_method_is_spread(method)) {
        batch->max_bytes = engine->config.split_size;
    }
    return batch;
}

/* A batch takes its first segment whatever its length. */
static UCS_F_ALWAYS_INLINE ucs_status_t
uct_ze_engine_push(uct_ze_engine_t *engine, uct_ze_sequence_t *sequence,
                   const uct_ze_copy_t *copy)
{
    uct_ze_batch_t *batch = engine->open;
    uct_ze_run_t *run;

    if (ucs_unlikely(
                (batch == NULL) ||
                !uct_ze_batch_takes(batch, copy, engine->config.batch_size))) {
        batch = uct_ze_engine_open_for(engine, &copy->method);
        if (batch == NULL) {
            return UCS_ERR_NO_MEMORY;
        }
    }

    batch->bytes += copy->segment.length;
    engine->streak.sequence = NULL;
    sequence->last_batch    = batch->number;
    run                     = uct_ze_batch_run_for(batch, sequence, copy);
    if (run == NULL) {
        run  = &batch->runs[batch->num_runs++];
        *run = (uct_ze_run_t){sequence, copy->ref, 0, copy->is_get, 0};
        if (copy->ref != NULL) {
            ++copy->ref->refcount;
        }
    } else if ((batch->dst_base == copy->dst_base) &&
               (batch->src_base == copy->src_base) &&
               uct_ze_segment_join(&batch->segments[batch->num_segments - 1],
                                   &copy->segment,
                                   engine->config.bulk_thresh)) {
        return UCS_OK;
    }

    batch->segments[batch->num_segments++] = copy->segment;
    batch->dst_base                        = copy->dst_base;
    batch->src_base                        = copy->src_base;
    ++run->count;
    return UCS_OK;
}

/* How much of a bulk copy goes into one batch */
static size_t uct_ze_engine_piece_size(const uct_ze_engine_t *engine,
                                       const uct_ze_copy_t *copy)
{
    size_t length = copy->segment.length;
    size_t pieces = length / engine->config.split_size;

    if (!uct_ze_method_is_spread(&copy->method) || (pieces < 2)) {
        return length;
    }
    pieces = ucs_min(pieces, copy->method.device->num_link_engines);
    return ucs_div_round_up(length, pieces * UCT_ZE_PAGE_SIZE) *
           UCT_ZE_PAGE_SIZE;
}

static ucs_status_t uct_ze_engine_push_bulk(uct_ze_engine_t *engine,
                                            uct_ze_sequence_t *sequence,
                                            uct_ze_copy_t copy)
{
    size_t left = copy.segment.length, piece;

    copy.method.kind = ucs_max(copy.method.kind, UCT_ZE_KIND_PINNED);
    for (piece = uct_ze_engine_piece_size(engine, &copy); left > 0;
         left -= copy.segment.length) {
        copy.segment.length = ucs_min(left, piece);
        if (uct_ze_engine_push(engine, sequence, &copy) != UCS_OK) {
            return UCS_ERR_NO_MEMORY;
        }
        copy.segment.dst += copy.segment.length;
        copy.segment.src += copy.segment.length;
        engine->open->is_bulk = 1;
    }
    return UCS_OK;
}

static int uct_ze_batch_relays(const uct_ze_batch_t *batch,
                               const uct_ze_sequence_t *sequence, int is_get)
{
    return (batch->runs[0].sequence == sequence) &&
           (batch->runs[0].is_get == is_get) &&
           (batch->num_runs < UCT_ZE_RELAY_MAX_RUNS) &&
           (batch->num_segments < UCT_ZE_RELAY_MAX_SEGMENTS);
}

/* Takes as much of the copy as one batch can. */
static UCS_F_NOINLINE ssize_t
uct_ze_engine_add_relayed(uct_ze_engine_t *engine, uct_ze_sequence_t *sequence,
                          uct_ze_copy_t copy)
{
    int is_bulk = copy.segment.length >= engine->config.bulk_thresh;

    if (engine->newest == NULL) {
        engine->relay_limit = UCT_ZE_FIRST_RELAYED_BYTES;
    } else if ((engine->open != NULL) && (engine->open->method.relay != NULL) &&
               !uct_ze_batch_relays(engine->open, sequence, copy.is_get)) {
        uct_ze_engine_close(engine);
    }

    if (is_bulk) {
        copy.method.kind = ucs_max(copy.method.kind, UCT_ZE_KIND_PINNED);
    }
    copy.segment.length =
            ucs_min(ucs_min(copy.segment.length, engine->relay_limit),
                    uct_ze_relay_capacity(copy.method.relay));
    if (uct_ze_engine_push(engine, sequence, &copy) != UCS_OK) {
        return UCS_ERR_NO_MEMORY;
    }

    engine->open->is_bulk |= is_bulk;
    return (ssize_t)copy.segment.length;
}

ssize_t uct_ze_engine_add(uct_ze_engine_t *engine, uct_ze_sequence_t *sequence,
                          const uct_ze_copy_t *copy)
{
    size_t length = copy->segment.length;
    ucs_status_t status;

    if (ucs_unlikely(copy->method.relay != NULL)) {
        return uct_ze_engine_add_relayed(engine, sequence, *copy);
    }

    if (ucs_likely(length < engine->config.bulk_thresh)) {
        status = uct_ze_engine_push(engine, sequence, copy);
    } else {
        status = uct_ze_engine_push_bulk(engine, sequence, *copy);
    }
    return (status == UCS_OK) ? (ssize_t)length : status;
}

static const _Atomic uint64_t uct_ze_never_withdrawn;
const uct_ze_key_ref_t uct_ze_no_key = {.entry = &uct_ze_never_withdrawn};

void uct_ze_engine_start_streak(uct_ze_engine_t *engine, size_t length,
                                const uct_ze_memory_t *local,
                                uint64_t remote_base, size_t remote_size,
                                uintptr_t import_shift)
{
    uct_ze_batch_t *batch   = engine->open;
    uct_ze_run_t *run       = &batch->runs[batch->num_runs - 1];
    uct_ze_streak_t *streak = &engine->streak;

    /* Ordinary host memory has no size. */
    if (batch->is_bulk || (batch->max_bytes != SIZE_MAX) ||
        (local->size < length) || (remote_size < length)) {
        return;
    }

    /* The operation being posted has yet to add its waiter. */
    streak->room = (long)engine->open_limit - 1 -
                   (long)ucs_max(batch->num_waiters + 1, batch->num_segments);

    streak->sequence           = run->sequence;
    streak->refs[run->is_get]  = (run->ref != NULL) ? run->ref : &uct_ze_no_key;
    streak->refs[!run->is_get] = streak;
    streak->length             = length;
    streak->local        = (uct_ze_bounds_t){local->base, local->size - length};
    streak->remote       = (uct_ze_bounds_t){remote_base, remote_size - length};
    streak->import_shift = import_shift;
    streak->run          = run;
}

void uct_ze_engine_commit(uct_ze_engine_t *engine, uct_ze_sequence_t *sequence,
                          uct_completion_t *comp)
{
    uct_ze_batch_t *batch = engine->open;

    /* An open batch has room: it is closed as its last place is taken. */
    ucs_assert(batch->num_waiters < engine->config.batch_size);
    uct_ze_batch_add_waiter(batch, sequence, comp);
    if (batch->is_bulk || (batch->num_waiters >= engine->open_limit) ||
        (batch->num_segments >= engine->open_limit)) {
        uct_ze_engine_close(engine);
    }
}

void uct_ze_engine_abort(uct_ze_engine_t *engine)
{
    uct_ze_engine_wait(engine);
    uct_ze_engine_forget_buffers(engine);
}

/*
 * UCP flushes after each put of a rendezvous, with the put's own completion.
 * That says nothing of what follows, so the batch may go on growing.
 */
static int uct_ze_engine_flush_ends_operation(const uct_ze_engine_t *engine,
                                              const uct_ze_sequence_t *sequence,
                                              const uct_completion_t *comp)
{
    const uct_ze_batch_t *batch = engine->open;
    const uct_ze_waiter_t *last;

    if ((batch == NULL) || (batch->num_waiters == 0) || (comp == NULL)) {
        return 0;
    }

    last = &batch->waiters[batch->num_waiters - 1];
    return (last->comp == comp) && (last->sequence == sequence);
}

ucs_status_t uct_ze_engine_flush(uct_ze_engine_t *engine,
                                 uct_ze_sequence_t *sequence,
                                 uct_completion_t *comp)
{
    uct_ze_batch_t *batch = engine->newest;

    if (sequence == NULL) {
        if (uct_ze_engine_is_idle(engine) ||
            ((batch == NULL) && (comp != NULL))) {
            return uct_ze_failures_report(&engine->failures);
        }
    } else if ((batch == NULL) ||
               (sequence->last_batch <= engine->last_retired)) {
        return sequence->status;
    }

    if (uct_ze_engine_flush_ends_operation(engine, sequence, comp)) {
        --engine->streak.room;
        uct_ze_engine_commit(engine, sequence, comp);
        return UCS_INPROGRESS;
    }

    if (comp != NULL) {
        if (batch->num_waiters == batch->max_waiters) {
            batch = uct_ze_engine_open(engine);
        }
        if (batch == NULL) {
            return UCS_ERR_NO_MEMORY;
        }

        uct_ze_batch_add_waiter(batch, sequence, comp);
        if (sequence != NULL) {
            sequence->last_batch = batch->number;
        }
    }

    uct_ze_engine_close(engine);
    return UCS_INPROGRESS;
}

void uct_ze_engine_fence(uct_ze_engine_t *engine)
{
    uct_ze_engine_close(engine);
    engine->fence_next = 1;
}

static UCS_F_ALWAYS_INLINE void uct_ze_waiter_complete(uct_ze_engine_t *engine,
                                                       uct_ze_waiter_t waiter)
{
    uct_completion_t *comp = waiter.comp;
    ucs_status_t status;

    if (ucs_unlikely(comp == NULL)) {
        return;
    }

    /* Only a flush of all has no sequence. */
    if (ucs_likely(waiter.sequence != NULL)) {
        status = uct_ze_status_note_result(waiter.sequence->status);
    } else {
        status = uct_ze_failures_report(&engine->failures);
    }
    uct_completion_update_status(comp, status);
    if (--comp->count == 0) {
        UCT_ZE_GATE_CALL_OUT(engine, comp->func(comp));
    }
}

/* Frees a batch that is done and has nobody left to complete. */
static void uct_ze_engine_retire(uct_ze_engine_t *engine, uct_ze_batch_t *batch)
{
    int is_oldest = ucs_list_is_first(&engine->done, &batch->link);

    ucs_assert(batch->status != UCS_INPROGRESS);
    if ((engine->newest == batch) && is_oldest) {
        engine->newest = NULL;
    } else if (engine->newest == batch) {
        engine->newest = ucs_list_prev(&batch->link, uct_ze_batch_t, link);
    }
    if (is_oldest) {
        engine->last_retired = batch->number;
    }
    ucs_list_del(&batch->link);
    --engine->num_closed;
    if (ucs_unlikely(batch->is_trimmed)) {
        ucs_free(batch);
    } else {
        ucs_mpool_put(batch);
    }
}

uint64_t uct_ze_engine_step(uct_ze_engine_t *engine)
{
    ucs_list_link_t *unfinished = &engine->running;

    uct_ze_engine_poll(engine);
    uct_ze_engine_close(engine);
    if (ucs_list_is_empty(unfinished)) {
        unfinished = &engine->waiting;
    }
    if (ucs_list_is_empty(unfinished)) {
        return UINT64_MAX;
    }
    return ucs_list_head(unfinished, uct_ze_batch_t, link)->number;
}

void uct_ze_engine_wait(uct_ze_engine_t *engine)
{
    /* The wait may be long, and a borrower may need no more than a look. */
    while (uct_ze_engine_step(engine) != UINT64_MAX) {
        uct_ze_gate_leave(&engine->gate);
        uct_ze_gate_enter(&engine->gate);
    }

    /* Blocking copies must not pile up if nobody calls progress. */
    if ((engine->newest != NULL) && (engine->newest->num_waiters == 0)) {
        uct_ze_engine_retire(engine, engine->newest);
    }
}

/* Stops early if a callback's own progress has retired the batch. */
static void uct_ze_engine_complete_oldest(uct_ze_engine_t *engine,
                                          uct_ze_batch_t *batch)
{
    do {
        uct_ze_waiter_complete(engine, batch->waiters[batch->next_waiter++]);
    } while (ucs_likely((engine->done.next == &batch->link) &&
                        (batch->next_waiter < batch->num_waiters)));
}

unsigned uct_ze_engine_progress(uct_ze_engine_t *engine)
{
    unsigned long retired = 0;

    /* While the GPU has no room, the open batch may as well grow. */
    uct_ze_engine_poll(engine);
    uct_ze_engine_submit(engine);
    if ((engine->open != NULL) && ucs_list_is_empty(&engine->waiting) &&
        uct_ze_engine_has_room(engine, engine->open)) {
        uct_ze_engine_close(engine);
    }

    /* A callback may change anything, so each turn starts from the head. */
    while (!ucs_list_is_empty(&engine->done) &&
           (retired < engine->config.max_poll)) {
        uct_ze_batch_t *batch =
                ucs_list_head(&engine->done, uct_ze_batch_t, link);

        if (batch->next_waiter < batch->num_waiters) {
            uct_ze_engine_complete_oldest(engine, batch);
        } else {
            uct_ze_engine_retire(engine, batch);
            ++retired;
        }
    }
    return retired;
}

void uct_ze_engine_remove_sequence(uct_ze_engine_t *engine,
                                   uct_ze_sequence_t *sequence)
{
    uct_ze_batch_t *batch;

    /* A copy cannot be called back, and its buffers are about to be freed. */
    if (sequence->last_batch > engine->last_retired) {
        uct_ze_engine_wait(engine);
        ucs_list_for_each (batch, &engine->done, link) {
            for (size_t i = batch->next_waiter; i < batch->num_waiters; ++i) {
                uct_ze_waiter_t waiter = batch->waiters[i];

                if ((waiter.sequence == sequence) &&
                    (i >= batch->next_waiter)) {
                    batch->waiters[i].comp = NULL;
                    uct_ze_waiter_complete(engine, waiter);
                }
            }
        }
    }
    ucs_list_del(&sequence->link);
}

void uct_ze_engine_cleanup(uct_ze_engine_t *engine)
{
    uct_ze_engine_wait(engine);
    while (!ucs_list_is_empty(&engine->done)) {
        uct_ze_engine_retire(
                engine, ucs_list_head(&engine->done, uct_ze_batch_t, link));
    }
    uct_ze_runner_cleanup(&engine->runner);
    ucs_mpool_cleanup(&engine->batch_pool.known, 0);
}
