#include "ze_batch.h"
#include "ze_objects.h"

#include <string.h>

/* Host memory through which a batch is relayed, with one leg's segments */
typedef struct uct_ze_bounce {
    ucs_list_link_t link;
    const uct_ze_device_t *device; /* whose driver allocated it */
    void *data;
    uct_ze_segment_t segments[];
} uct_ze_bounce_t;

static void uct_ze_run_check_access(const uct_ze_run_t *run)
{
    if ((run->hold != NULL) && !uct_ze_hold_is_valid(run->hold) &&
        (run->sequence->status == UCS_OK)) {
        ucs_error("ze_ipc: the peer exited, or deregistered or freed a buffer "
                  "during a transfer");
        uct_ze_sequence_fail(run->sequence, UCS_ERR_CONNECTION_RESET);
    }
}

static size_t uct_ze_segments_length(const uct_ze_segment_t *segments,
                                     unsigned count)
{
    size_t length = 0;

    while (count-- > 0) {
        length += segments[count].length;
    }
    return length;
}

/*
 * A failed sequence writes nothing more: the peer may have reused the memory,
 * or take a flag that lands for a sign that the data before it did.
 */
static void uct_ze_batch_drop_failed(uct_ze_batch_t *batch,
                                     uct_ze_segment_t *segments)
{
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

static void uct_ze_batch_copy_on_cpu(const uct_ze_batch_t *batch)
{
    for (unsigned i = 0; i < batch->num_segments; ++i) {
        const uct_ze_segment_t *segment = &batch->segments[i];

        memmove((void *)segment->dst, (const void *)segment->src,
                segment->length);
    }
}

static ucs_status_t uct_ze_batch_submit(uct_ze_runner_t *runner,
                                        uct_ze_batch_t *batch,
                                        const uct_ze_segment_t *segments,
                                        const uct_ze_method_t *method)
{
    uct_ze_dispatcher_t **dispatcher =
            &runner->dispatchers[method->device->index];
    ucs_status_t status;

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

    runner->counters.segments += batch->num_segments;
    runner->counters.batches += 1;
    return UCS_INPROGRESS;
}

static uct_ze_bounce_t *uct_ze_bounce_get(uct_ze_runner_t *runner,
                                          const uct_ze_device_t *device)
{
    uct_ze_bounce_t *bounce;

    if (!ucs_list_is_empty(&runner->bounces)) {
        return ucs_list_extract_head(&runner->bounces, uct_ze_bounce_t, link);
    }

    bounce = ucs_calloc(1,
                        sizeof(*bounce) + (runner->config->batch_size *
                                           sizeof(uct_ze_segment_t)),
                        "ze_bounce");
    if ((bounce == NULL) ||
        (uct_ze_need_host_memory(device, UCT_ZE_RELAY_SIZE, &bounce->data) !=
         UCS_OK)) {
        ucs_free(bounce);
        return NULL;
    }
    bounce->device = device;
    return bounce;
}

void uct_ze_runner_init(uct_ze_runner_t *runner, const uct_ze_config_t *config)
{
    runner->config = config;
    ucs_list_head_init(&runner->bounces);
}

void uct_ze_runner_cleanup(uct_ze_runner_t *runner)
{
    uct_ze_bounce_t *bounce, *next;

    for (unsigned i = 0; i < UCT_ZE_MAX_DEVICES; ++i) {
        if (runner->dispatchers[i] != NULL) {
            uct_ze_dispatcher_destroy(runner->dispatchers[i]);
        }
    }
    ucs_list_for_each_safe (bounce, next, &runner->bounces, link) {
        uct_ze_free_memory(bounce->device, bounce->data);
        ucs_free(bounce);
    }
}

/* The first leg packs the sources into host memory, and the second unpacks. */
static ucs_status_t uct_ze_batch_start_leg(uct_ze_runner_t *runner,
                                           uct_ze_batch_t *batch)
{
    uct_ze_bounce_t *bounce = batch->bounce;
    uintptr_t host          = (uintptr_t)bounce->data;
    uct_ze_method_t leg     = {.device = batch->is_on_second_leg ?
                                                 batch->method.relay_to :
                                                 batch->method.device};

    leg.kind = (leg.device->driver == bounce->device->driver) ?
                       UCT_ZE_KIND_PINNED :
                       UCT_ZE_KIND_PAGEABLE;
    for (unsigned i = 0; i < batch->num_segments; ++i) {
        uct_ze_segment_t *segment = &bounce->segments[i];

        *segment = batch->segments[i];
        *(batch->is_on_second_leg ? &segment->src : &segment->dst) = host;
        host += segment->length;
    }
    ucs_assert(host - (uintptr_t)bounce->data <= UCT_ZE_RELAY_SIZE);

    /* The second leg waits for progress, which may come much later. */
    if (batch->is_on_second_leg) {
        uct_ze_batch_drop_failed(batch, bounce->segments);
    }
    return (batch->num_segments == 0) ?
                   UCS_OK :
                   uct_ze_batch_submit(runner, batch, bounce->segments, &leg);
}

static void uct_ze_batch_count_puts(const uct_ze_batch_t *batch, int change)
{
    for (unsigned i = 0; (i < batch->num_runs) && !uct_ze_is_inherited; ++i) {
        const uct_ze_run_t *run = &batch->runs[i];

        if (run->hold == NULL) {
            continue;
        }

        run->hold->num_accesses += change;
        if (!run->is_get && (run->hold->count_puts != NULL)) {
            run->hold->count_puts(run->hold, change);
        }
    }
}

static ucs_status_t uct_ze_batch_run(uct_ze_runner_t *runner,
                                     uct_ze_batch_t *batch)
{
    uct_ze_batch_drop_failed(batch, batch->segments);
    if (batch->num_segments == 0) {
        return UCS_OK;
    }

    if (batch->method.device == NULL) {
        uct_ze_batch_copy_on_cpu(batch);
        return UCS_OK;
    }
    if (batch->method.relay_to == NULL) {
        return uct_ze_batch_submit(runner, batch, batch->segments,
                                   &batch->method);
    }

    batch->bounce = uct_ze_bounce_get(runner, batch->method.device);
    return (batch->bounce != NULL) ? uct_ze_batch_start_leg(runner, batch) :
                                     UCS_ERR_NO_MEMORY;
}

ucs_status_t uct_ze_batch_start(uct_ze_runner_t *runner, uct_ze_batch_t *batch)
{
    if (uct_ze_is_inherited) {
        return UCS_ERR_CANCELED;
    }

    /* Before access is checked: a peer that revokes it later sees the puts. */
    uct_ze_batch_count_puts(batch, 1);
    return uct_ze_batch_run(runner, batch);
}

ucs_status_t uct_ze_batch_test(uct_ze_runner_t *runner, uct_ze_batch_t *batch)
{
    int is_launch = batch->slot->mode == UCT_ZE_MODE_KERNEL;
    ucs_status_t status =
            uct_ze_is_inherited ?
                    UCS_ERR_CANCELED :
                    uct_ze_dispatcher_test(batch->dispatcher, batch->slot);

    if (status == UCS_ERR_BUSY) {
        ++runner->counters.kernel_held_up;
        batch->method.kind = UCT_ZE_KIND_PINNED;
        return uct_ze_batch_run(runner, batch);
    }

    runner->counters.kernel_launches += is_launch && (status == UCS_OK);
    if ((status != UCS_OK) || (batch->bounce == NULL) ||
        batch->is_on_second_leg) {
        return status;
    }

    batch->is_on_second_leg = 1;
    return uct_ze_batch_start_leg(runner, batch);
}

void uct_ze_batch_finish(uct_ze_runner_t *runner, uct_ze_batch_t *batch)
{
    /* What a hung GPU may yet touch stays for good. */
    int is_over = batch->status != UCS_ERR_TIMED_OUT;

    if (is_over) {
        uct_ze_batch_count_puts(batch, -1);
    }
    for (unsigned i = 0; i < batch->num_runs; ++i) {
        const uct_ze_run_t *run = &batch->runs[i];

        /* Not for a put, whose target may deregister once it has the data */
        if (batch->status != UCS_OK) {
            uct_ze_sequence_fail(run->sequence, batch->status);
        } else if (run->is_get) {
            uct_ze_run_check_access(run);
        }
        if ((run->hold != NULL) && is_over) {
            uct_ze_hold_release(run->hold);
        }
    }

    if ((batch->bounce != NULL) && is_over) {
        ucs_list_add_head(&runner->bounces, &batch->bounce->link);
    }
    if (batch->status == UCS_OK) {
        *((batch->method.relay_to != NULL) ? &runner->counters.relayed_bytes :
                                             &runner->counters.bytes) +=
                batch->bytes;
    }
}
