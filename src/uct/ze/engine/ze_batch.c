/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_batch.h"
#include "ze_poll.h"

#include <uct/ze/base/ze_pinned.h>

#include <string.h>

static void uct_ze_run_check_access(const uct_ze_run_t *run)
{
    if ((run->ref != NULL) && !uct_ze_key_ref_is_valid(run->ref) &&
        (run->sequence->status == UCS_OK)) {
        ucs_error("ze: the peer exited, or deregistered or freed a buffer "
                  "during a transfer");
        uct_ze_sequence_fail(run->sequence, UCS_ERR_CONNECTION_RESET);
    }
}

static void uct_ze_segments_copy_by_cpu(const uct_ze_segment_t *segments,
                                        unsigned count)
{
    for (unsigned i = 0; i < count; ++i) {
        memmove((void *)segments[i].dst, (const void *)segments[i].src,
                segments[i].length);
    }
}

/*
 * A failed sequence writes nothing more: the peer may have reused the memory,
 * or take a flag that lands for a sign that the data before it did.
 */
static void uct_ze_batch_drop_failed(uct_ze_batch_t *batch)
{
    uct_ze_segment_t *segments = batch->segments;
    unsigned from = 0, to = 0;

    for (unsigned i = 0; i < batch->num_runs; ++i) {
        uct_ze_run_t *run = &batch->runs[i];
        unsigned count    = run->count;

        uct_ze_run_check_access(run);
        if (run->sequence->status != UCS_OK) {
            batch->bytes -= uct_ze_segments_length(&segments[from], count);
            run->count = 0;
        } else if (to != from) {
            memmove(&segments[to], &segments[from], count * sizeof(*segments));
        }
        to += run->count;
        from += count;
    }
    batch->num_segments = to;
}

static ucs_status_t uct_ze_batch_submit(uct_ze_runner_t *runner,
                                        uct_ze_batch_t *batch,
                                        const uct_ze_segment_t *segments,
                                        const uct_ze_method_t *method)
{
    uct_ze_dispatcher_t **dispatcher;
    ucs_status_t status;

    if (method->device == NULL) {
        uct_ze_segments_copy_by_cpu(segments, batch->num_segments);
        return UCS_OK;
    }

    dispatcher = &runner->dispatchers[method->device->index];
    if (*dispatcher == NULL) {
        *dispatcher = uct_ze_dispatcher_create(method->device, runner->config,
                                               &runner->counters);
    }
    if (*dispatcher == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    batch->dispatcher = *dispatcher;
    status = uct_ze_dispatcher_submit(*dispatcher, segments,
                                      batch->num_segments, method->kind,
                                      method->is_cross_card, &batch->slot);
    if (status != UCS_OK) {
        return status;
    }

    uct_ze_count(&runner->counters, UCT_ZE_COUNT_SEGMENTS, batch->num_segments);
    uct_ze_count(&runner->counters, UCT_ZE_COUNT_BATCHES, 1);
    return UCS_INPROGRESS;
}

uct_ze_method_t uct_ze_runner_relay(uct_ze_runner_t *runner,
                                    const uct_ze_device_t *near,
                                    const uct_ze_device_t *far)
{
    uct_ze_relay_t *relay  = &runner->relays[far->index];
    uct_ze_method_t method = {near, relay, UCT_ZE_KIND_PINNED, 0};

    /* The buffer is the far driver's, and ordinary memory to any other. */
    if (near->driver != far->driver) {
        method.kind = UCT_ZE_KIND_PAGEABLE;
    }
    uct_ze_relay_init_local(relay, far);
    return method;
}

void uct_ze_runner_cleanup(uct_ze_runner_t *runner)
{
    for (unsigned i = 0; i < UCT_ZE_MAX_DEVICES; ++i) {
        if (runner->dispatchers[i] != NULL) {
            uct_ze_dispatcher_destroy(runner->dispatchers[i]);
        }
    }
    for (unsigned i = 0; i < UCT_ZE_MAX_DEVICES; ++i) {
        uct_ze_relay_cleanup_local(&runner->relays[i]);
    }
    ucs_free(runner->half);
}

static int uct_ze_batch_is_on_remote_half(const uct_ze_batch_t *batch)
{
    return batch->half == (batch->runs[0].is_get ? 1 : 2);
}

static int uct_ze_batch_is_with_owner(const uct_ze_batch_t *batch)
{
    return (batch->half != 0) && (batch->method.relay->far == NULL) &&
           uct_ze_batch_is_on_remote_half(batch);
}

/* The first half packs the sources into the slot, and the second unpacks. */
static ucs_status_t uct_ze_batch_start_half(uct_ze_runner_t *runner,
                                            uct_ze_batch_t *batch)
{
    uct_ze_relay_t *relay = batch->method.relay;
    uct_ze_method_t far   = {.device = relay->far, .kind = UCT_ZE_KIND_PINNED};
    uintptr_t at = relay->buffer + (batch->relay_slot * relay->slot_size);

    if (uct_ze_batch_is_with_owner(batch)) {
        return relay->ask_owner(relay, batch);
    }

    if (runner->half == NULL) {
        runner->half = ucs_calloc(UCT_ZE_RELAY_MAX_SEGMENTS,
                                  sizeof(*runner->half), "ze_half");
    }
    if (runner->half == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    for (unsigned i = 0; i < batch->num_segments; ++i) {
        uct_ze_segment_t *segment = &runner->half[i];

        *segment = batch->segments[i];
        if (batch->half == 1) {
            segment->dst = at;
        } else {
            segment->src = at;
        }
        at += uct_ze_relay_space(segment->length);
    }
    return uct_ze_batch_submit(
            runner, batch, runner->half,
            uct_ze_batch_is_on_remote_half(batch) ? &far : &batch->method);
}

/*
 * We count and then read the grant, and its owner withdraws it and then reads
 * the count. A grant that is withdrawn already may have a successor by now.
 */
static void uct_ze_batch_begin_access(uct_ze_batch_t *batch)
{
    for (unsigned i = 0; i < batch->num_runs; ++i) {
        uct_ze_run_t *run     = &batch->runs[i];
        uct_ze_key_ref_t *ref = run->ref;

        if (ref == NULL) {
            continue;
        }

        ++ref->num_accesses;
        run->is_shown = !run->is_get && (ref->puts != NULL) &&
                        (batch->method.relay == NULL) &&
                        uct_ze_key_ref_is_valid(ref);
        if (run->is_shown) {
            ++*ref->puts;
        }
    }
}

/* In a forked child, the counts are the parent's. */
static void uct_ze_run_end_access(const uct_ze_run_t *run)
{
    if (!uct_ze_is_inherited) {
        --run->ref->num_accesses;
    }
    if (!uct_ze_is_inherited && run->is_shown) {
        --*run->ref->puts;
    }
    uct_ze_key_ref_release(run->ref);
}

static int uct_ze_batch_may_retry(const uct_ze_batch_t *batch)
{
    for (unsigned i = 0; i < batch->num_runs; ++i) {
        if (batch->runs[i].sequence->retries) {
            return 1;
        }
    }
    return 0;
}

static ucs_status_t uct_ze_batch_start_direct(uct_ze_runner_t *runner,
                                              uct_ze_batch_t *batch)
{
    ucs_status_t status =
            uct_ze_batch_submit(runner, batch, batch->segments, &batch->method);

    if (ucs_likely(!UCS_STATUS_IS_ERR(status)) ||
        (status == UCS_ERR_TIMED_OUT) || !uct_ze_batch_may_retry(batch)) {
        return status;
    }
    return uct_ze_batch_submit(runner, batch, batch->segments, &batch->method);
}

/* Starts the batch, or its half, which may come long after the one before. */
static ucs_status_t uct_ze_batch_run(uct_ze_runner_t *runner,
                                     uct_ze_batch_t *batch)
{
    uct_ze_batch_drop_failed(batch);
    if (batch->num_segments == 0) {
        return UCS_OK;
    }
    if (batch->half == 0) {
        return uct_ze_batch_start_direct(runner, batch);
    }

    /* Runs lie in the slot by their order, so none may go without the rest. */
    if (batch->runs[0].sequence->status == UCS_OK) {
        return uct_ze_batch_start_half(runner, batch);
    }
    return UCS_ERR_CANCELED;
}

/* Takes the status of what has run so far, and returns that of the batch. */
static ucs_status_t uct_ze_batch_go_on(uct_ze_runner_t *runner,
                                       uct_ze_batch_t *batch,
                                       ucs_status_t status)
{
    if ((status != UCS_OK) || (batch->half != 1)) {
        return status;
    }

    batch->half = 2;
    return uct_ze_batch_run(runner, batch);
}

ucs_status_t uct_ze_batch_start(uct_ze_runner_t *runner, uct_ze_batch_t *batch)
{
    ucs_status_t status;

    if (uct_ze_is_inherited) {
        return UCS_ERR_CANCELED;
    }

    uct_ze_batch_begin_access(batch);
    if (batch->method.relay != NULL) {
        status = uct_ze_relay_take(batch->method.relay, &batch->relay_slot);
        if (status != UCS_OK) {
            return status;
        }
        batch->half = 1;
    }
    return uct_ze_batch_go_on(runner, batch, uct_ze_batch_run(runner, batch));
}

ucs_status_t uct_ze_batch_test(uct_ze_runner_t *runner, uct_ze_batch_t *batch)
{
    ucs_status_t status;

    if (uct_ze_is_inherited) {
        return UCS_ERR_CANCELED;
    }

    if (uct_ze_batch_is_with_owner(batch)) {
        status = batch->method.relay->ask_owner(batch->method.relay, batch);
    } else {
        status = uct_ze_poll(batch->dispatcher, batch->slot);
    }
    return uct_ze_batch_go_on(runner, batch, status);
}

/* Where the owner relays, the remote side has that process's addresses. */
int uct_ze_batch_meets(const uct_ze_batch_t *batch, uintptr_t address,
                       size_t length)
{
    const uct_ze_relay_t *relay = batch->method.relay;
    int is_one_sided            = (relay != NULL) && (relay->far == NULL);

    for (unsigned i = 0; i < batch->num_segments; ++i) {
        const uct_ze_segment_t *segment = &batch->segments[i];
        int is_get                      = batch->runs[0].is_get;
        uintptr_t local                 = is_get ? segment->dst : segment->src;
        uintptr_t remote                = is_get ? segment->src : segment->dst;

        if (uct_ze_ranges_overlap(address, length, local, segment->length) ||
            (!is_one_sided &&
             uct_ze_ranges_overlap(address, length, remote, segment->length))) {
            return 1;
        }
    }
    return 0;
}

uct_ze_batch_t *uct_ze_batch_trim(const uct_ze_batch_t *batch)
{
    size_t head =
            sizeof(*batch) + (batch->num_segments * sizeof(*batch->segments));
    size_t runs          = batch->num_runs * sizeof(*batch->runs);
    size_t waiters       = batch->num_waiters * sizeof(*batch->waiters);
    uct_ze_batch_t *copy = ucs_malloc(head + runs + waiters, "ze_batch");

    if (copy == NULL) {
        return NULL;
    }

    memcpy(copy, batch, head);
    copy->runs    = memcpy((char *)copy + head, batch->runs, runs);
    copy->waiters = memcpy((char *)copy->runs + runs, batch->waiters, waiters);
    copy->max_waiters = batch->num_waiters;
    copy->is_trimmed  = 1;
    return copy;
}

void uct_ze_batch_finish(uct_ze_runner_t *runner, uct_ze_batch_t *batch)
{
    /* What a hung GPU may yet touch stays for good. */
    int is_over = batch->status != UCS_ERR_TIMED_OUT;

    for (unsigned i = 0; i < batch->num_runs; ++i) {
        const uct_ze_run_t *run = &batch->runs[i];

        /* Not for a put, whose target may deregister once it has the data */
        if (batch->status != UCS_OK) {
            uct_ze_sequence_fail(run->sequence, batch->status);
        } else if (run->is_get) {
            uct_ze_run_check_access(run);
        }
        if ((run->ref != NULL) && is_over) {
            uct_ze_run_end_access(run);
        }
    }

    if (batch->half != 0) {
        batch->method.relay->is_stuck |= !is_over;
        uct_ze_relay_give_back(batch->method.relay, batch->relay_slot);
    }
    if (batch->method.relay != NULL) {
        --batch->method.relay->users;
    }
    if ((batch->status != UCS_OK) || (batch->num_runs == 0)) {
        return;
    }
    if (batch->method.relay != NULL) {
        uct_ze_count(&runner->counters, UCT_ZE_COUNT_RELAYED_BYTES,
                     batch->bytes);
    } else {
        uct_ze_count_bytes(&runner->counters, batch->runs[0].sequence->counter,
                           batch->bytes);
    }
}
