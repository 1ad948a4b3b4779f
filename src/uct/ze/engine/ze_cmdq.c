#include "ze_cmdq.h"
#include "ze_objects.h"
#include "ze_region.h"

#include <string.h>

struct uct_ze_cmdq {
    const uct_ze_device_t *device;
    uct_ze_config_t config;
    uct_ze_gather_t gather;
    uint32_t group;
    uint32_t index;
    int uses_regions;
    ze_event_pool_handle_t events;
    ze_command_list_handle_t immediate;
    ze_command_queue_handle_t queue;
    unsigned num_free;
    uct_ze_slot_t *free;      /* the last used first, so that few get objects */
    uct_ze_slot_t *cancelled; /* and still in the GPU's ring */
    uct_ze_slot_t slots[];
};

static void uct_ze_slot_release(uct_ze_slot_t *slot)
{
    slot->next_free  = slot->cmdq->free;
    slot->cmdq->free = slot;
    ++slot->cmdq->num_free;
}

uct_ze_cmdq_t *uct_ze_cmdq_create(const uct_ze_device_t *device, uint32_t group,
                                  uint32_t index, const uct_ze_config_t *config)
{
    uct_ze_cmdq_t *cmdq = ucs_calloc(
            1, sizeof(*cmdq) + (config->max_cmd_lists * sizeof(uct_ze_slot_t)),
            "ze_cmdq");

    if (cmdq == NULL) {
        return NULL;
    }

    cmdq->device = device;
    cmdq->config = *config;
    cmdq->group  = group;
    cmdq->index  = index;
    for (unsigned i = 0; i < config->max_cmd_lists; ++i) {
        cmdq->slots[i].cmdq = cmdq;
        uct_ze_slot_release(&cmdq->slots[i]);
    }
    return cmdq;
}

uct_ze_cmdq_t *uct_ze_cmdq_create_for_kernel(uct_ze_gather_t *gather,
                                             const uct_ze_config_t *config)
{
    uct_ze_cmdq_t *cmdq = uct_ze_cmdq_create(
            gather->device, gather->device->compute_group, 0, config);

    if (cmdq == NULL) {
        uct_ze_gather_cleanup(gather);
    } else {
        cmdq->gather = *gather;
    }
    return cmdq;
}

void uct_ze_cmdq_use_regions(uct_ze_cmdq_t *cmdq)
{
    cmdq->uses_regions = 1;
}

void uct_ze_cmdq_destroy(uct_ze_cmdq_t *cmdq)
{
    /* An immediate list goes first: it may still refer to its last event. */
    UCT_ZE_DESTROY(zeCommandListDestroy, cmdq->immediate);
    for (unsigned i = 0; i < cmdq->config.max_cmd_lists; ++i) {
        uct_ze_slot_t *slot = &cmdq->slots[i];

        UCT_ZE_DESTROY(zeCommandListDestroy, slot->list);
        UCT_ZE_DESTROY(zeFenceDestroy, slot->fence);
        UCT_ZE_DESTROY(zeEventDestroy, slot->event);
        UCT_ZE_DESTROY(zeEventDestroy, slot->end);
        uct_ze_free_memory(cmdq->device, slot->table);
    }
    UCT_ZE_DESTROY(zeCommandQueueDestroy, cmdq->queue);
    UCT_ZE_DESTROY(zeEventPoolDestroy, cmdq->events);
    uct_ze_gather_cleanup(&cmdq->gather);
    ucs_free(cmdq);
}

/* Waits for the copies that were appended before one failed. */
static ucs_status_t uct_ze_cmdq_drain(uct_ze_cmdq_t *cmdq, ucs_status_t failure)
{
    double timeout_ns  = cmdq->config.copy_timeout * 1e9;
    ze_result_t result = zeCommandListHostSynchronize(
            cmdq->immediate, (timeout_ns < (double)INT64_MAX) ?
                                     (uint64_t)timeout_ns :
                                     UINT64_MAX);

    return ((result == ZE_RESULT_SUCCESS) ||
            (result == ZE_RESULT_ERROR_DEVICE_LOST)) ?
                   failure :
                   UCS_ERR_TIMED_OUT;
}

static ucs_status_t uct_ze_slot_need_events(uct_ze_slot_t *slot)
{
    uct_ze_cmdq_t *cmdq = slot->cmdq;
    unsigned index      = 2 * (slot - cmdq->slots);
    ucs_status_t status = uct_ze_need_event_pool(
            cmdq->device, 2 * cmdq->config.max_cmd_lists, &cmdq->events);

    if (status == UCS_OK) {
        status = uct_ze_need_event(cmdq->events, index, &slot->event);
    }
    if ((status == UCS_OK) && (slot->mode == UCT_ZE_MODE_KERNEL)) {
        status = uct_ze_need_event(cmdq->events, index + 1, &slot->end);
    }
    return status;
}

static UCS_F_ALWAYS_INLINE ucs_status_t uct_ze_append_copies(
        ze_command_list_handle_t list, const uct_ze_segment_t *segments,
        unsigned count, ze_event_handle_t event)
{
    ucs_status_t status = UCS_OK;

    for (unsigned i = 0; (i < count) && (status == UCS_OK); ++i) {
        status = UCT_ZE_CALL(zeCommandListAppendMemoryCopy, list,
                             (void *)segments[i].dst,
                             (const void *)segments[i].src, segments[i].length,
                             event, 0, NULL);
    }
    return status;
}

static ucs_status_t uct_ze_append_region(ze_command_list_handle_t list,
                                         const uct_ze_segment_t *first,
                                         unsigned rows)
{
    ze_copy_region_t region = {
            .width = first->length, .height = rows, .depth = 1};

    return UCT_ZE_CALL(zeCommandListAppendMemoryCopyRegion, list,
                       (void *)first->dst, &region, first[1].dst - first->dst,
                       0, (const void *)first->src, &region,
                       first[1].src - first->src, 0, NULL, 0, NULL);
}

static ucs_status_t uct_ze_slot_append_to_list(uct_ze_slot_t *slot,
                                               const uct_ze_segment_t *segments,
                                               unsigned count)
{
    uct_ze_region_side_t dst = {0}, src = {0};
    ucs_status_t status = UCS_OK;

    if (!slot->cmdq->uses_regions) {
        return uct_ze_append_copies(slot->list, segments, count, NULL);
    }

    for (unsigned i = 0, rows; (i < count) && (status == UCS_OK); i += rows) {
        rows = uct_ze_region_rows(&dst, &src, &segments[i], count - i);
        if (rows == 1) {
            status = uct_ze_append_copies(slot->list, &segments[i], 1, NULL);
        } else {
            status = uct_ze_append_region(slot->list, &segments[i], rows);
            slot->region_segments += rows;
        }
    }
    return status;
}

static ucs_status_t uct_ze_slot_run_immediate(uct_ze_slot_t *slot,
                                              const uct_ze_segment_t *segments,
                                              unsigned count)
{
    uct_ze_cmdq_t *cmdq = slot->cmdq;
    ucs_status_t status;

    status = uct_ze_need_immediate_list(cmdq->device, cmdq->group, cmdq->index,
                                        &cmdq->immediate);
    if (status == UCS_OK) {
        status = uct_ze_slot_need_events(slot);
    }
    if (status != UCS_OK) {
        return status;
    }

    if (count == 1) {
        return uct_ze_append_copies(cmdq->immediate, segments, 1, slot->event);
    }

    /* The last copy's event would say nothing about the earlier ones. */
    status = uct_ze_append_copies(cmdq->immediate, segments, count, NULL);
    if (status == UCS_OK) {
        status = UCT_ZE_CALL(zeCommandListAppendBarrier, cmdq->immediate,
                             slot->event, 0, NULL);
    }
    return (status == UCS_OK) ? UCS_OK : uct_ze_cmdq_drain(cmdq, status);
}

/*
 * All of a process's lists share the compute ring, and one list is not cut in
 * two there. So once the barrier has signalled, nothing precedes the launch.
 */
static ucs_status_t uct_ze_slot_append_launch(uct_ze_slot_t *slot,
                                              const uct_ze_segment_t *segments,
                                              unsigned count)
{
    uct_ze_cmdq_t *cmdq = slot->cmdq;
    ucs_status_t status;

    status = uct_ze_need_host_memory(
            cmdq->device, cmdq->config.batch_size * sizeof(*segments),
            &slot->table);
    if (status == UCS_OK) {
        status = uct_ze_slot_need_events(slot);
    }
    if (status == UCS_OK) {
        status = UCT_ZE_CALL(zeCommandListAppendBarrier, slot->list,
                             slot->event, 0, NULL);
    }

    /*
     * Each tile signals for itself, and the event shows only once all have. A
     * second barrier keeps each from the table until then.
     */
    if ((status == UCS_OK) && (cmdq->device->num_tiles > 1)) {
        status = UCT_ZE_CALL(zeCommandListAppendBarrier, slot->list, NULL, 0,
                             NULL);
    }
    if (status != UCS_OK) {
        return status;
    }

    memcpy(slot->table, segments, count * sizeof(*segments));
    slot->num_rows = count;
    return uct_ze_gather_append(&cmdq->gather, slot->list, slot->table, count,
                                slot->end);
}

static ucs_status_t uct_ze_slot_run_list(uct_ze_slot_t *slot,
                                         const uct_ze_segment_t *segments,
                                         unsigned count)
{
    uct_ze_cmdq_t *cmdq = slot->cmdq;
    ucs_status_t status;

    status = uct_ze_need_queue(cmdq->device, cmdq->group, cmdq->index,
                               &cmdq->queue);
    if (status == UCS_OK) {
        status = uct_ze_need_fence(cmdq->queue, &slot->fence);
    }
    if (status == UCS_OK) {
        status = uct_ze_need_list(cmdq->device, cmdq->group, &slot->list);
    }
    if (status != UCS_OK) {
        return status;
    }

    status = (slot->mode == UCT_ZE_MODE_KERNEL) ?
                     uct_ze_slot_append_launch(slot, segments, count) :
                     uct_ze_slot_append_to_list(slot, segments, count);
    if (status == UCS_OK) {
        status = UCT_ZE_CALL(zeCommandListClose, slot->list);
    }
    if (status == UCS_OK) {
        status = UCT_ZE_CALL(zeCommandQueueExecuteCommandLists, cmdq->queue, 1,
                             &slot->list, slot->fence);
    }
    if (status != UCS_OK) {
        /* Whatever was appended must not run with a later batch. */
        UCT_ZE_DESTROY(zeCommandListDestroy, slot->list);
    }
    return status;
}

ucs_status_t uct_ze_cmdq_submit(uct_ze_cmdq_t *cmdq, uct_ze_mode_t mode,
                                const uct_ze_segment_t *segments,
                                unsigned count, uct_ze_slot_t **slot_p)
{
    uct_ze_slot_t *slot = cmdq->free;
    ucs_status_t status =
            (mode == UCT_ZE_MODE_KERNEL) ?
                    uct_ze_gather_bind(&cmdq->gather, segments, count) :
                    UCS_OK;

    ucs_assert((slot != NULL) && (count <= cmdq->config.batch_size));
    if (status != UCS_OK) {
        return status;
    }

    slot->mode            = mode;
    slot->region_segments = 0;
    status = (mode == UCT_ZE_MODE_IMMEDIATE) ?
                     uct_ze_slot_run_immediate(slot, segments, count) :
                     uct_ze_slot_run_list(slot, segments, count);
    if (status == UCS_OK) {
        --cmdq->num_free;
        cmdq->free         = slot->next_free;
        slot->waited       = 0;
        slot->unanswered   = 0;
        slot->give_up_at   = 0;
        slot->is_cancelled = 0;
        *slot_p            = slot;
    }
    return status;
}

unsigned uct_ze_cmdq_in_flight(const uct_ze_cmdq_t *cmdq)
{
    return cmdq->config.max_cmd_lists - cmdq->num_free;
}

static void uct_ze_event_reset(ze_event_handle_t *event_p)
{
    if (UCT_ZE_TRY(zeEventHostReset, *event_p) != UCS_OK) {
        UCT_ZE_DESTROY(zeEventDestroy, *event_p);
    }
}

/* What cannot be reset is made anew for the next submission. */
static void uct_ze_slot_reset(uct_ze_slot_t *slot)
{
    /* Now and not at its next use: it names buffers that may be freed. */
    if (slot->mode != UCT_ZE_MODE_IMMEDIATE) {
        if (UCT_ZE_TRY(zeCommandListReset, slot->list) != UCS_OK) {
            UCT_ZE_DESTROY(zeCommandListDestroy, slot->list);
        }
        if (UCT_ZE_TRY(zeFenceReset, slot->fence) != UCS_OK) {
            UCT_ZE_DESTROY(zeFenceDestroy, slot->fence);
        }
    }
    if (slot->mode != UCT_ZE_MODE_LIST) {
        uct_ze_event_reset(&slot->event);
    }
    if (slot->mode == UCT_ZE_MODE_KERNEL) {
        uct_ze_event_reset(&slot->end);
    }
}

ze_result_t uct_ze_slot_query(uct_ze_slot_t *slot)
{
    ze_result_t result = (slot->mode == UCT_ZE_MODE_IMMEDIATE) ?
                                 zeEventQueryStatus(slot->event) :
                                 zeFenceQueryStatus(slot->fence);

    if (result == ZE_RESULT_SUCCESS) {
        uct_ze_slot_reset(slot);
        uct_ze_slot_release(slot);
    }
    return result;
}

/* Where the driver gives no answer, it may have. */
int uct_ze_slot_has_started(const uct_ze_slot_t *slot)
{
    return zeEventQueryStatus(slot->event) != ZE_RESULT_NOT_READY;
}

/*
 * The GPU signals and then reads the table; we empty the table and then read
 * the signal. At least one of us sees what the other wrote.
 */
int uct_ze_slot_cancel(uct_ze_slot_t *slot)
{
    volatile uct_ze_segment_t *table = slot->table;

    for (unsigned i = 0; i < slot->num_rows; ++i) {
        table[i].length = 0;
    }
    slot->is_cancelled = 1;
    __sync_synchronize();
    if (uct_ze_slot_has_started(slot)) {
        return 0;
    }

    slot->next_free       = slot->cmdq->cancelled;
    slot->cmdq->cancelled = slot;
    return 1;
}

int uct_ze_cmdq_is_blocked(uct_ze_cmdq_t *cmdq)
{
    while (cmdq->cancelled != NULL) {
        uct_ze_slot_t *next = cmdq->cancelled->next_free;

        if (uct_ze_slot_query(cmdq->cancelled) != ZE_RESULT_SUCCESS) {
            return 1;
        }
        cmdq->cancelled = next;
    }
    return 0;
}

int uct_ze_cmdq_runs_cancelled(uct_ze_cmdq_t *cmdq)
{
    const uct_ze_slot_t *slot =
            uct_ze_cmdq_is_blocked(cmdq) ? cmdq->cancelled : NULL;

    while ((slot != NULL) &&
           (!uct_ze_slot_has_started(slot) ||
            (zeFenceQueryStatus(slot->fence) == ZE_RESULT_SUCCESS))) {
        slot = slot->next_free;
    }
    return slot != NULL;
}
