#include "ze_queue.h"
#include "ze_setup.h"
#include "ze_shared.h"

#include <math.h>

/*
 * Intel's driver appends to a regular list in a third of the time that it takes
 * for an immediate one, which repays executing the list from about here.
 */
#define UCT_ZE_QUEUE_MIN_LIST_COPIES 4

/* In seconds: between looks at the GPU, and for a driver that gives errors */
#define UCT_ZE_QUEUE_HEALTH_INTERVAL 0.05
#define UCT_ZE_QUEUE_ERROR_TIMEOUT   1.0

struct uct_ze_queue {
    const uct_ze_device_t *device;
    const uct_ze_config_t *config;
    uct_ze_counters_t *counters;
    ucs_status_t status; /* an error once the GPU is lost or hung */
    double next_health_check;
    uct_ze_lane_t *kernel_lane;
    unsigned next_link_engine;
    uct_ze_lane_t *lanes[1 + UCT_ZE_MAX_LINK_ENGINES]; /* the main one first */
};

uct_ze_queue_t *uct_ze_queue_create(const uct_ze_device_t *device,
                                    const uct_ze_config_t *config,
                                    uct_ze_counters_t *counters)
{
    uct_ze_queue_t *queue = ucs_calloc(1, sizeof(*queue), "ze_queue");

    if (queue != NULL) {
        queue->device   = device;
        queue->config   = config;
        queue->counters = counters;
    }
    return queue;
}

void uct_ze_queue_destroy(uct_ze_queue_t *queue)
{
    /* Destroying what a hung GPU uses could block, and so could its context. */
    if (queue->status == UCT_ZE_ERR_HUNG) {
        uct_ze_shared_open();
        return;
    }

    if (queue->kernel_lane != NULL) {
        uct_ze_setup_retire(queue->kernel_lane);
    }
    for (size_t i = 0; i < ucs_static_array_size(queue->lanes); ++i) {
        if (queue->lanes[i] != NULL) {
            uct_ze_lane_destroy(queue->lanes[i]);
        }
    }
    ucs_free(queue);
}

/* Returns NULL while the kernel is not ready, or would wait in its ring. */
static uct_ze_lane_t *uct_ze_queue_kernel_lane(uct_ze_queue_t *queue,
                                               unsigned count, int is_far)
{
    const uct_ze_config_t *config = queue->config;
    ze_module_handle_t module;
    uct_ze_gather_t gather;

    if ((config->gather == UCS_NO) ||
        ((config->gather != UCS_YES) && (count < config->gather_min_count))) {
        return NULL;
    }

    module = uct_ze_setup_module(queue->device, is_far, config);
    if (module == NULL) {
        queue->counters->kernel_not_ready +=
                !uct_ze_setup_has_failed(queue->device, is_far);
        return NULL;
    }

    if ((queue->kernel_lane == NULL) &&
        (uct_ze_gather_init(&gather, queue->device, module,
                            config->gather_share) == UCS_OK)) {
        queue->kernel_lane = uct_ze_lane_create_for_kernel(&gather, config);
    }
    if ((queue->kernel_lane != NULL) &&
        uct_ze_lane_is_blocked(queue->kernel_lane)) {
        ++queue->counters->kernel_held_up;
        return NULL;
    }
    return queue->kernel_lane;
}

static uct_ze_route_t uct_ze_queue_route(unsigned count, uct_ze_kind_t kind)
{
    /* Only an immediate list can copy pageable memory without pinning it. */
    return ((kind == UCT_ZE_KIND_PAGEABLE) ||
            (count < UCT_ZE_QUEUE_MIN_LIST_COPIES)) ?
                   UCT_ZE_ROUTE_IMMEDIATE :
                   UCT_ZE_ROUTE_LIST;
}

/* Link engines take turns, and leave the main one to the card's own traffic. */
static uct_ze_lane_t *uct_ze_queue_lane(uct_ze_queue_t *queue, int is_far)
{
    const uct_ze_device_t *device = queue->device;
    uint32_t group = device->copy_group, index = 0;
    uct_ze_lane_t **lane = &queue->lanes[0];

    if (is_far && (device->num_link_engines > 0)) {
        group = device->link_group;
        index = queue->next_link_engine++ % device->num_link_engines;
        lane  = &queue->lanes[1 + index];
    }
    if (*lane == NULL) {
        *lane = uct_ze_lane_create(device, group, index, queue->config);
    }
    return *lane;
}

static ucs_status_t uct_ze_queue_try(uct_ze_queue_t *queue,
                                     const uct_ze_segment_t *segments,
                                     unsigned count, uct_ze_kind_t kind,
                                     int is_far, uct_ze_slot_t **slot_p)
{
    uct_ze_lane_t *lane = uct_ze_queue_lane(queue, is_far);
    ucs_status_t status;

    if (lane == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    status = uct_ze_lane_submit(lane, uct_ze_queue_route(count, kind), segments,
                                count, slot_p);
    if (status == UCT_ZE_ERR_HUNG) {
        ucs_error("ze: %s has not finished the start of a batch that failed. "
                  "Restart the process to use it again.",
                  queue->device->name);
        queue->status = status;
    }
    return status;
}

ucs_status_t uct_ze_queue_submit(uct_ze_queue_t *queue,
                                 const uct_ze_segment_t *segments,
                                 unsigned count, uct_ze_kind_t kind, int is_far,
                                 uct_ze_slot_t **slot_p)
{
    uct_ze_lane_t *lane;
    ucs_status_t status;

    /* Not "hung": the GPU gets nothing of this. */
    if (queue->status != UCS_OK) {
        return UCS_ERR_IO_ERROR;
    }

    lane = (kind == UCT_ZE_KIND_SMALL) ?
                   uct_ze_queue_kernel_lane(queue, count, is_far) :
                   NULL;
    if ((lane != NULL) &&
        (uct_ze_lane_submit(lane, UCT_ZE_ROUTE_KERNEL, segments, count,
                            slot_p) == UCS_OK)) {
        return UCS_OK;
    }

    status = uct_ze_queue_try(queue, segments, count, kind, is_far, slot_p);
    if ((status == UCS_OK) || (status == UCT_ZE_ERR_HUNG) ||
        uct_ze_device_is_lost(queue->device)) {
        return status;
    }

    /*
     * Nothing of it is running, and a copy may be made twice. An error would
     * end the endpoint, or in UCP's staging the process.
     */
    ucs_warn("ze: submitting a batch to %s once more", queue->device->name);
    return uct_ze_queue_try(queue, segments, count, kind, is_far, slot_p);
}

/*
 * An event on a lost GPU stays "not ready" for ever, so ask the device too.
 * Time counts only while we poll, and not while the process is stopped.
 */
static ucs_status_t uct_ze_queue_check_health(uct_ze_queue_t *queue,
                                              uct_ze_slot_t *slot,
                                              ze_result_t result)
{
    double now = uct_ze_coarse_seconds();

    if (now < queue->next_health_check) {
        return UCS_OK;
    }

    queue->next_health_check = now + UCT_ZE_QUEUE_HEALTH_INTERVAL;
    slot->waited += UCT_ZE_QUEUE_HEALTH_INTERVAL;
    if ((result == ZE_RESULT_ERROR_DEVICE_LOST) ||
        (zeDeviceGetStatus(queue->device->handle) ==
         ZE_RESULT_ERROR_DEVICE_LOST)) {
        ucs_error("ze: %s was lost with copies in flight. The kernel log may "
                  "say why; restart the process to use it again.",
                  queue->device->name);
        return UCS_ERR_IO_ERROR;
    }

    /* Another error says nothing about the copies, which may still run. */
    slot->unanswered = (result == ZE_RESULT_NOT_READY) ?
                               0 :
                               slot->unanswered + UCT_ZE_QUEUE_HEALTH_INTERVAL;
    if (slot->unanswered > UCT_ZE_QUEUE_ERROR_TIMEOUT) {
        ucs_error("ze: the driver cannot say whether %s has finished its "
                  "copies (error 0x%x). Restart the process to use it again.",
                  queue->device->name, result);
        return UCT_ZE_ERR_HUNG;
    }
    if (slot->waited > queue->config->copy_timeout) {
        uct_ze_lane_report_timeout(queue->device, queue->config->copy_timeout);
        return UCT_ZE_ERR_HUNG;
    }
    return UCS_OK;
}

/*
 * A launch waits behind all that the application has put in the compute ring,
 * which may in turn wait for this transfer. Its time runs from the first test,
 * when the batches before it are done.
 */
static int uct_ze_queue_gives_up(uct_ze_queue_t *queue, uct_ze_slot_t *slot)
{
    double now = uct_ze_seconds();

    if (slot->give_up_at == 0) {
        slot->give_up_at = uct_ze_lane_is_blocked(queue->kernel_lane) ?
                                   now :
                                   now + queue->config->gather_wait;
    }
    if (now < slot->give_up_at) {
        return 0;
    }

    slot->give_up_at = INFINITY;
    return !uct_ze_slot_has_started(slot) && uct_ze_slot_cancel(slot);
}

ucs_status_t uct_ze_queue_test(uct_ze_queue_t *queue, uct_ze_slot_t *slot)
{
    ze_result_t result;

    if (queue->status != UCS_OK) {
        return queue->status;
    }

    result = uct_ze_slot_query(slot);
    if (result == ZE_RESULT_SUCCESS) {
        return slot->is_cancelled ? UCT_ZE_ERR_GIVEN_UP : UCS_OK;
    }
    if ((slot->route == UCT_ZE_ROUTE_KERNEL) &&
        uct_ze_queue_gives_up(queue, slot)) {
        return UCT_ZE_ERR_GIVEN_UP;
    }

    queue->status = uct_ze_queue_check_health(queue, slot, result);
    return (queue->status == UCS_OK) ? UCS_INPROGRESS : queue->status;
}
