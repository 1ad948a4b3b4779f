#include "ze_queue.h"
#include "ze_gather.h"
#include "ze_objects.h"

#include <string.h>
#include <time.h>

/*
 * Intel's driver appends to a regular list in a third of the time that it takes
 * for an immediate one, which repays executing the list from about here.
 */
#define UCT_ZE_QUEUE_MIN_LIST_COPIES 4

#define UCT_ZE_QUEUE_HEALTH_INTERVAL_MS 50

typedef enum {
    UCT_ZE_ROUTE_IMMEDIATE,
    UCT_ZE_ROUTE_LIST,
    UCT_ZE_ROUTE_KERNEL
} uct_ze_route_t;

struct uct_ze_slot {
    uct_ze_queue_t *queue;
    uct_ze_route_t route;
    ze_event_handle_t event;
    ze_command_list_handle_t list;
    ze_fence_handle_t fence; /* unlike an event, says the list is reusable */
    void *table;
};

struct uct_ze_queue {
    const uct_ze_device_t *device;
    const uct_ze_config_t *config;
    ucs_status_t status; /* an error once the GPU is lost */
    uint64_t next_health_ms;
    ze_event_pool_handle_t events;
    ze_command_list_handle_t immediate;
    ze_command_queue_handle_t copy_queue;
    uct_ze_gather_t gather;
    int gather_tried;
    unsigned next_slot;
    uct_ze_slot_t slots[];
};

uct_ze_queue_t *uct_ze_queue_create(const uct_ze_device_t *device,
                                    const uct_ze_config_t *config)
{
    uct_ze_queue_t *queue = ucs_calloc(
            1, sizeof(*queue) + (config->max_cmd_lists * sizeof(uct_ze_slot_t)),
            "ze_queue");

    if (queue == NULL) {
        return NULL;
    }

    queue->device = device;
    queue->config = config;
    for (unsigned i = 0; i < config->max_cmd_lists; ++i) {
        queue->slots[i].queue = queue;
    }
    return queue;
}

void uct_ze_queue_destroy(uct_ze_queue_t *queue)
{
    /* Immediate lists go first: they may still refer to their last events. */
    uct_ze_gather_cleanup(&queue->gather);
    UCT_ZE_DESTROY(zeCommandListDestroy, queue->immediate);
    for (unsigned i = 0; i < queue->config->max_cmd_lists; ++i) {
        uct_ze_slot_t *slot = &queue->slots[i];

        UCT_ZE_DESTROY(zeCommandListDestroy, slot->list);
        UCT_ZE_DESTROY(zeFenceDestroy, slot->fence);
        UCT_ZE_DESTROY(zeEventDestroy, slot->event);
        uct_ze_free_memory(queue->device, slot->table);
    }
    UCT_ZE_DESTROY(zeCommandQueueDestroy, queue->copy_queue);
    UCT_ZE_DESTROY(zeEventPoolDestroy, queue->events);
    ucs_free(queue);
}

static int uct_ze_queue_has_kernel(uct_ze_queue_t *queue)
{
    if (!queue->gather_tried) {
        const char *reason = uct_ze_gather_init(&queue->gather, queue->device);
        ucs_log_level_t level = (queue->config->gather == UCS_YES) ?
                                        UCS_LOG_LEVEL_WARN :
                                        UCS_LOG_LEVEL_DIAG;

        queue->gather_tried = 1;
        if (reason != NULL) {
            ucs_log(level,
                    "ze_ipc: copy engines carry small blocks on %s, as the "
                    "gather kernel cannot: %s",
                    queue->device->name, reason);
        }
    }
    return queue->gather.kernel != NULL;
}

static uct_ze_route_t uct_ze_queue_route(uct_ze_queue_t *queue, unsigned count,
                                         uct_ze_kind_t kind)
{
    const uct_ze_config_t *config = queue->config;
    int wants_kernel =
            (config->gather == UCS_YES) ||
            ((config->gather != UCS_NO) && (count >= config->gather_min_count));

    if ((kind == UCT_ZE_KIND_SMALL) && wants_kernel &&
        uct_ze_queue_has_kernel(queue)) {
        return UCT_ZE_ROUTE_KERNEL;
    }

    /* Only an immediate list can copy pageable memory without pinning it. */
    if ((kind == UCT_ZE_KIND_PAGEABLE) ||
        (count < UCT_ZE_QUEUE_MIN_LIST_COPIES)) {
        return UCT_ZE_ROUTE_IMMEDIATE;
    }
    return UCT_ZE_ROUTE_LIST;
}

static ucs_status_t uct_ze_slot_need_event(uct_ze_slot_t *slot)
{
    uct_ze_queue_t *queue = slot->queue;
    ucs_status_t status   = uct_ze_need_event_pool(
            queue->device, queue->config->max_cmd_lists, &queue->events);

    if (status != UCS_OK) {
        return status;
    }
    return uct_ze_need_event(queue->events, slot - queue->slots, &slot->event);
}

static ucs_status_t uct_ze_append_copies(ze_command_list_handle_t list,
                                         const uct_ze_segment_t *segments,
                                         unsigned count,
                                         ze_event_handle_t event)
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

static ucs_status_t uct_ze_slot_run_immediate(uct_ze_slot_t *slot,
                                              const uct_ze_segment_t *segments,
                                              unsigned count)
{
    uct_ze_queue_t *queue = slot->queue;
    ucs_status_t status;

    status = uct_ze_need_immediate_list(
            queue->device, queue->device->copy_group, &queue->immediate);
    if (status == UCS_OK) {
        status = uct_ze_slot_need_event(slot);
    }
    if (status != UCS_OK) {
        return status;
    }

    if (count == 1) {
        return uct_ze_append_copies(queue->immediate, segments, 1, slot->event);
    }

    /* The last copy's event would say nothing about the earlier ones. */
    status = uct_ze_append_copies(queue->immediate, segments, count, NULL);
    if (status == UCS_OK) {
        status = UCT_ZE_CALL(zeCommandListAppendBarrier, queue->immediate,
                             slot->event, 0, NULL);
    }
    if (status != UCS_OK) {
        UCT_ZE_TRY(zeCommandListHostSynchronize, queue->immediate, UINT64_MAX);
    }
    return status;
}

static ucs_status_t uct_ze_slot_run_list(uct_ze_slot_t *slot,
                                         const uct_ze_segment_t *segments,
                                         unsigned count)
{
    uct_ze_queue_t *queue = slot->queue;
    ucs_status_t status;

    status = uct_ze_need_copy_queue(queue->device, &queue->copy_queue);
    if (status == UCS_OK) {
        status = uct_ze_need_fence(queue->copy_queue, &slot->fence);
    }
    if (status == UCS_OK) {
        status = uct_ze_need_copy_list(queue->device, &slot->list);
    }
    if (status != UCS_OK) {
        return status;
    }

    status = uct_ze_append_copies(slot->list, segments, count, NULL);
    if (status == UCS_OK) {
        status = UCT_ZE_CALL(zeCommandListClose, slot->list);
    }
    if (status == UCS_OK) {
        status = UCT_ZE_CALL(zeCommandQueueExecuteCommandLists,
                             queue->copy_queue, 1, &slot->list, slot->fence);
    }
    if (status != UCS_OK) {
        /* Whatever was appended must not run with a later batch. */
        UCT_ZE_TRY(zeCommandListDestroy, slot->list);
        slot->list = NULL;
    }
    return status;
}

static ucs_status_t uct_ze_slot_run_kernel(uct_ze_slot_t *slot,
                                           const uct_ze_segment_t *segments,
                                           unsigned count)
{
    uct_ze_queue_t *queue = slot->queue;
    ucs_status_t status;

    status = uct_ze_need_host_memory(
            queue->device, queue->config->batch_size * sizeof(*segments),
            &slot->table);
    if (status == UCS_OK) {
        status = uct_ze_slot_need_event(slot);
    }
    if (status != UCS_OK) {
        return status;
    }

    memcpy(slot->table, segments, count * sizeof(*segments));
    return uct_ze_gather_launch(&queue->gather, slot->table, count,
                                slot->event);
}

ucs_status_t
uct_ze_queue_submit(uct_ze_queue_t *queue, const uct_ze_segment_t *segments,
                    unsigned count, uct_ze_kind_t kind, uct_ze_slot_t **slot_p)
{
    uct_ze_slot_t *slot = &queue->slots[queue->next_slot];
    ucs_status_t status;

    if (queue->status != UCS_OK) {
        return queue->status;
    }

    slot->route = uct_ze_queue_route(queue, count, kind);
    if (slot->route == UCT_ZE_ROUTE_KERNEL) {
        status = uct_ze_slot_run_kernel(slot, segments, count);
    } else if (slot->route == UCT_ZE_ROUTE_LIST) {
        status = uct_ze_slot_run_list(slot, segments, count);
    } else {
        status = uct_ze_slot_run_immediate(slot, segments, count);
    }

    if (status == UCS_OK) {
        queue->next_slot =
                (queue->next_slot + 1) % queue->config->max_cmd_lists;
        *slot_p = slot;
    }
    return status;
}

/* An event on a lost GPU stays "not ready" for ever, so ask the device too. */
static ucs_status_t uct_ze_queue_check_health(uct_ze_queue_t *queue)
{
    struct timespec now;
    uint64_t now_ms;

    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    now_ms = (now.tv_sec * 1000UL) + (now.tv_nsec / 1000000);
    if (now_ms < queue->next_health_ms) {
        return UCS_OK;
    }

    queue->next_health_ms = now_ms + UCT_ZE_QUEUE_HEALTH_INTERVAL_MS;
    if (zeDeviceGetStatus(queue->device->handle) ==
        ZE_RESULT_ERROR_DEVICE_LOST) {
        ucs_error("ze: %s was lost with copies in flight. The kernel log may "
                  "say why; restart the process to use it again.",
                  queue->device->name);
        return UCS_ERR_IO_ERROR;
    }
    return UCS_OK;
}

static ucs_status_t uct_ze_slot_recycle(uct_ze_slot_t *slot)
{
    ucs_status_t status;

    if (slot->route != UCT_ZE_ROUTE_LIST) {
        return UCT_ZE_CALL(zeEventHostReset, slot->event);
    }

    /* Now and not at its next use: it names buffers that may be freed. */
    status = UCT_ZE_CALL(zeCommandListReset, slot->list);
    return (status == UCS_OK) ? UCT_ZE_CALL(zeFenceReset, slot->fence) : status;
}

ucs_status_t uct_ze_slot_test(uct_ze_slot_t *slot)
{
    uct_ze_queue_t *queue = slot->queue;
    ze_result_t result;

    if (queue->status != UCS_OK) {
        return queue->status;
    }

    result = (slot->route == UCT_ZE_ROUTE_LIST) ?
                     zeFenceQueryStatus(slot->fence) :
                     zeEventQueryStatus(slot->event);
    if (result == ZE_RESULT_NOT_READY) {
        queue->status = uct_ze_queue_check_health(queue);
        return (queue->status == UCS_OK) ? UCS_INPROGRESS : queue->status;
    }

    queue->status = uct_ze_check(UCS_LOG_LEVEL_ERROR, "a GPU copy", result);
    if (queue->status == UCS_OK) {
        queue->status = uct_ze_slot_recycle(slot);
    }
    return queue->status;
}

int uct_ze_slot_is_kernel(const uct_ze_slot_t *slot)
{
    return slot->route == UCT_ZE_ROUTE_KERNEL;
}
