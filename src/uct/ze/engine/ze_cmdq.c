/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_cmdq.h"
#include "ze_objects.h"
#include "ze_region.h"

#include <math.h>
#include <string.h>

/* In seconds: between checks of the GPU, and for a driver that gives errors */
#define UCT_ZE_HEALTH_INTERVAL 0.05
#define UCT_ZE_ERROR_TIMEOUT   1.0

/* Slower than any copy engine that has only this work, by the coarse clock */
#define UCT_ZE_OVERDUE_SECONDS     10e-3
#define UCT_ZE_OVERDUE_PER_SEGMENT 30e-6
#define UCT_ZE_OVERDUE_PER_BYTE    1e-9

struct uct_ze_cmdq {
    const uct_ze_device_t *device;
    uct_ze_config_t config;
    uct_ze_kernel_t kernel;
    uint32_t group;
    uint32_t index;
    int uses_regions;
    ze_event_pool_handle_t events;
    ze_command_list_handle_t immediate;
    ze_command_queue_handle_t queue;
    unsigned num_slots;
    unsigned num_free;
    ucs_list_link_t free; /* the last used first, so that few get objects */
    ucs_list_link_t abandoned; /* in the order of the GPU's ring */
    uct_ze_slot_t slots[];
};

static void uct_ze_slot_release(uct_ze_slot_t *slot)
{
    ucs_list_add_head(&slot->cmdq->free, &slot->link);
    ++slot->cmdq->num_free;
}

uct_ze_cmdq_t *uct_ze_cmdq_create(const uct_ze_device_t *device, uint32_t group,
                                  uint32_t index, const uct_ze_config_t *config)
{
    unsigned num_slots  = config->max_cmd_lists + UCT_ZE_EXTRA_LAUNCHES + 1;
    uct_ze_cmdq_t *cmdq = ucs_calloc(
            1, sizeof(*cmdq) + (num_slots * sizeof(uct_ze_slot_t)), "ze_cmdq");

    if (cmdq == NULL) {
        return NULL;
    }

    cmdq->device    = device;
    cmdq->config    = *config;
    cmdq->group     = group;
    cmdq->index     = index;
    cmdq->num_slots = num_slots;
    ucs_list_head_init(&cmdq->free);
    ucs_list_head_init(&cmdq->abandoned);
    for (unsigned i = 0; i < num_slots; ++i) {
        cmdq->slots[i].cmdq = cmdq;
        uct_ze_slot_release(&cmdq->slots[i]);
    }
    return cmdq;
}

uct_ze_cmdq_t *uct_ze_cmdq_create_for_kernel(uct_ze_kernel_t *kernel,
                                             const uct_ze_config_t *config)
{
    uct_ze_cmdq_t *cmdq = uct_ze_cmdq_create(
            kernel->device, kernel->device->compute_group, 0, config);

    if (cmdq == NULL) {
        uct_ze_kernel_cleanup(kernel);
    } else {
        cmdq->kernel = *kernel;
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
    for (unsigned i = 0; i < cmdq->num_slots; ++i) {
        uct_ze_slot_t *slot = &cmdq->slots[i];

        UCT_ZE_DESTROY(zeCommandListDestroy, slot->list);
        UCT_ZE_DESTROY(zeFenceDestroy, slot->fence);
        UCT_ZE_DESTROY(zeEventDestroy, slot->event);
        UCT_ZE_DESTROY(zeEventDestroy, slot->end);
        uct_ze_free_memory(cmdq->device, slot->table);
    }
    UCT_ZE_DESTROY(zeCommandQueueDestroy, cmdq->queue);
    UCT_ZE_DESTROY(zeEventPoolDestroy, cmdq->events);
    uct_ze_kernel_cleanup(&cmdq->kernel);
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

    if ((result == ZE_RESULT_SUCCESS) ||
        (result == ZE_RESULT_ERROR_DEVICE_LOST)) {
        return failure;
    }
    return UCS_ERR_TIMED_OUT;
}

static ucs_status_t uct_ze_slot_need_events(uct_ze_slot_t *slot)
{
    uct_ze_cmdq_t *cmdq = slot->cmdq;
    unsigned index      = 2 * (slot - cmdq->slots);
    ucs_status_t status = uct_ze_need_event_pool(
            cmdq->device, 2 * cmdq->num_slots, &cmdq->events);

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
                                         const uct_ze_region_t *shape)
{
    ze_copy_region_t region = {
            .width = shape->width, .height = shape->rows, .depth = 1};

    return UCT_ZE_CALL(zeCommandListAppendMemoryCopyRegion, list,
                       (void *)first->dst, &region, shape->dst_pitch, 0,
                       (const void *)first->src, &region, shape->src_pitch, 0,
                       NULL, 0, NULL);
}

static ucs_status_t uct_ze_slot_append_to_list(uct_ze_slot_t *slot,
                                               const uct_ze_segment_t *segments,
                                               unsigned count)
{
    uct_ze_region_side_t dst = {0}, src = {0};
    ucs_status_t status = UCS_OK;
    uct_ze_region_t region;

    if (!slot->cmdq->uses_regions) {
        return uct_ze_append_copies(slot->list, segments, count, NULL);
    }

    for (unsigned i = 0; (i < count) && (status == UCS_OK);) {
        if (uct_ze_region_find(&dst, &src, &segments[i], count - i, &region)) {
            status = uct_ze_append_region(slot->list, &segments[i], &region);
            slot->region_segments += region.num_segments;
            i += region.num_segments;
        } else {
            status = uct_ze_append_copies(slot->list, &segments[i++], 1, NULL);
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
            (void **)&slot->table);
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
    return uct_ze_kernel_append(&cmdq->kernel, slot->list, slot->table, count,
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

    if (slot->mode == UCT_ZE_MODE_KERNEL) {
        status = uct_ze_slot_append_launch(slot, segments, count);
    } else {
        status = uct_ze_slot_append_to_list(slot, segments, count);
    }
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

static ucs_status_t uct_ze_slot_run(uct_ze_slot_t *slot,
                                    const uct_ze_segment_t *segments,
                                    unsigned count)
{
    ucs_status_t status;

    if (slot->mode == UCT_ZE_MODE_KERNEL) {
        slot->race = (uct_ze_race_t){0};
        status     = uct_ze_kernel_bind(&slot->cmdq->kernel, segments, count);
        if (status != UCS_OK) {
            return status;
        }
        return uct_ze_slot_run_list(slot, segments, count);
    }

    slot->bytes = uct_ze_segments_length(segments, count);
    if (slot->mode == UCT_ZE_MODE_IMMEDIATE) {
        return uct_ze_slot_run_immediate(slot, segments, count);
    }
    return uct_ze_slot_run_list(slot, segments, count);
}

ucs_status_t uct_ze_cmdq_submit(uct_ze_cmdq_t *cmdq, uct_ze_mode_t mode,
                                const uct_ze_segment_t *segments,
                                unsigned count, uct_ze_slot_t **slot_p)
{
    uct_ze_slot_t *slot;
    ucs_status_t status;

    ucs_assert(count <= cmdq->config.batch_size);
    if (cmdq->num_free == 0) {
        return UCS_ERR_NO_RESOURCE;
    }

    slot                  = ucs_list_head(&cmdq->free, uct_ze_slot_t, link);
    slot->mode            = mode;
    slot->region_segments = 0;
    status                = uct_ze_slot_run(slot, segments, count);
    if (status != UCS_OK) {
        return status;
    }

    ucs_list_del(&slot->link);
    --cmdq->num_free;
    slot->num_rows   = count;
    slot->next_check = 0;
    slot->overdue_at = 0;
    slot->waited     = 0;
    slot->unanswered = 0;
    *slot_p          = slot;
    return UCS_OK;
}

unsigned uct_ze_cmdq_in_flight(const uct_ze_cmdq_t *cmdq)
{
    return cmdq->num_slots - cmdq->num_free;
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

static ze_result_t uct_ze_slot_peek(const uct_ze_slot_t *slot)
{
    if (slot->mode == UCT_ZE_MODE_IMMEDIATE) {
        return zeEventQueryStatus(slot->event);
    }
    return zeFenceQueryStatus(slot->fence);
}

ze_result_t uct_ze_slot_query(uct_ze_slot_t *slot)
{
    ze_result_t result = uct_ze_slot_peek(slot);

    if (result == ZE_RESULT_SUCCESS) {
        uct_ze_slot_reset(slot);
        uct_ze_slot_release(slot);
    }
    return result;
}

/*
 * An event on a lost GPU stays "not ready" for ever, so ask the device too.
 * Time counts only while we poll, and not while the process is stopped.
 */
ucs_status_t uct_ze_slot_check_health(uct_ze_slot_t *slot, ze_result_t result,
                                      double timeout)
{
    double now = uct_ze_coarse_seconds();

    if (slot->next_check == 0) {
        slot->next_check = now + UCT_ZE_HEALTH_INTERVAL;
    }
    if (now < slot->next_check) {
        return UCS_INPROGRESS;
    }

    slot->next_check = now + UCT_ZE_HEALTH_INTERVAL;
    slot->waited += UCT_ZE_HEALTH_INTERVAL;
    if ((result == ZE_RESULT_ERROR_DEVICE_LOST) ||
        (uct_ze_device_status(slot->cmdq->device) ==
         ZE_RESULT_ERROR_DEVICE_LOST)) {
        return UCS_ERR_IO_ERROR;
    }

    /* Another error says nothing about the copies, which may still run. */
    if (result == ZE_RESULT_NOT_READY) {
        slot->unanswered = 0;
    } else {
        slot->unanswered += UCT_ZE_HEALTH_INTERVAL;
    }
    if ((slot->unanswered > UCT_ZE_ERROR_TIMEOUT) || (slot->waited > timeout)) {
        return UCS_ERR_TIMED_OUT;
    }
    return UCS_INPROGRESS;
}

int uct_ze_slot_becomes_overdue(uct_ze_slot_t *slot)
{
    double now = uct_ze_coarse_seconds();

    if (slot->overdue_at == 0) {
        slot->overdue_at = now + UCT_ZE_OVERDUE_SECONDS +
                           (slot->num_rows * UCT_ZE_OVERDUE_PER_SEGMENT) +
                           ((double)slot->bytes * UCT_ZE_OVERDUE_PER_BYTE);
    }
    if (now < slot->overdue_at) {
        return 0;
    }

    slot->overdue_at = INFINITY;
    return 1;
}

/* Where the driver gives no answer, it may have. */
int uct_ze_slot_has_started(const uct_ze_slot_t *slot)
{
    return zeEventQueryStatus(slot->event) != ZE_RESULT_NOT_READY;
}

/*
 * The GPU signals and then reads the table; we empty rows and later read the
 * signal. At least one of us sees what the other wrote.
 */
void uct_ze_slot_take_rows(uct_ze_slot_t *slot, unsigned count)
{
    while (count-- > 0) {
        __atomic_store_n(&slot->table[--slot->num_rows].length, 0,
                         __ATOMIC_RELAXED);
    }
    __sync_synchronize();
}

void uct_ze_slot_abandon(uct_ze_slot_t *slot)
{
    ucs_list_add_tail(&slot->cmdq->abandoned, &slot->link);
}

uct_ze_slot_t *uct_ze_cmdq_blocker(uct_ze_cmdq_t *cmdq)
{
    while (!ucs_list_is_empty(&cmdq->abandoned)) {
        uct_ze_slot_t *slot =
                ucs_list_head(&cmdq->abandoned, uct_ze_slot_t, link);

        if (uct_ze_slot_peek(slot) != ZE_RESULT_SUCCESS) {
            return slot;
        }
        ucs_list_del(&slot->link);
        uct_ze_slot_reset(slot);
        uct_ze_slot_release(slot);
    }
    return NULL;
}
