#include "ze_dispatcher.h"
#include "ze_setup.h"
#include "ze_shared.h"

#include <uct/ze/engine/check/ze_region_test.h>

#include <math.h>

/*
 * Intel's driver appends to a regular list in a third of the time that it takes
 * for an immediate one, which repays executing the list from about here.
 */
#define UCT_ZE_DISPATCHER_MIN_LIST_COPIES 4

/* In seconds: between checks of the GPU, and for a driver that gives errors */
#define UCT_ZE_DISPATCHER_HEALTH_INTERVAL 0.05
#define UCT_ZE_DISPATCHER_ERROR_TIMEOUT   1.0

struct uct_ze_dispatcher {
    const uct_ze_device_t *device;
    const uct_ze_config_t *config;
    uct_ze_counters_t *counters;
    ucs_status_t status; /* an error once the GPU is lost or hung */
    double next_health_check;
    uct_ze_cmdq_t *kernel_cmdq;
    uct_ze_cmdq_t *cmdqs[1 + UCT_ZE_MAX_LINK_ENGINES]; /* the main one first */
};

uct_ze_dispatcher_t *uct_ze_dispatcher_create(const uct_ze_device_t *device,
                                              const uct_ze_config_t *config,
                                              uct_ze_counters_t *counters)
{
    uct_ze_dispatcher_t *dispatcher =
            ucs_calloc(1, sizeof(*dispatcher), "ze_dispatcher");

    if (dispatcher != NULL) {
        dispatcher->device   = device;
        dispatcher->config   = config;
        dispatcher->counters = counters;
    }
    return dispatcher;
}

void uct_ze_dispatcher_destroy(uct_ze_dispatcher_t *dispatcher)
{
    /* Destroying what a hung GPU uses could block, and so could its context. */
    if (dispatcher->status == UCS_ERR_TIMED_OUT) {
        uct_ze_shared_open();
        return;
    }

    if (dispatcher->kernel_cmdq != NULL) {
        uct_ze_setup_retire(dispatcher->kernel_cmdq);
    }
    for (size_t i = 0; i < ucs_static_array_size(dispatcher->cmdqs); ++i) {
        if (dispatcher->cmdqs[i] != NULL) {
            uct_ze_cmdq_destroy(dispatcher->cmdqs[i]);
        }
    }
    ucs_free(dispatcher);
}

/* Returns NULL while the kernel is not ready, or would wait in its ring. */
static uct_ze_cmdq_t *
uct_ze_dispatcher_kernel_cmdq(uct_ze_dispatcher_t *dispatcher, unsigned count,
                              int is_cross_card)
{
    const uct_ze_config_t *config = dispatcher->config;
    ze_module_handle_t module;
    uct_ze_gather_t gather;

    /* A GPU that never has the kernel gets a warning only if it is asked for.
     */
    if ((config->gather == UCS_NO) ||
        ((config->gather != UCS_YES) &&
         ((count < config->gather_min_count) ||
          !uct_ze_device_can_rebind(dispatcher->device)))) {
        return NULL;
    }

    module = uct_ze_setup_module(dispatcher->device, is_cross_card, config);
    if (module == NULL) {
        int will_come =
                !uct_ze_setup_has_failed(dispatcher->device, is_cross_card);

        dispatcher->counters->kernel_not_ready += will_come;
        uct_ze_status_add(UCT_ZE_STATUS_KERNEL_NOT_READY, will_come);
        return NULL;
    }

    if ((dispatcher->kernel_cmdq == NULL) &&
        (uct_ze_gather_init(&gather, dispatcher->device, module,
                            config->gather_share) == UCS_OK)) {
        dispatcher->kernel_cmdq =
                uct_ze_cmdq_create_for_kernel(&gather, config);
    }
    if ((dispatcher->kernel_cmdq != NULL) &&
        uct_ze_cmdq_is_blocked(dispatcher->kernel_cmdq)) {
        ++dispatcher->counters->kernel_held_up;
        uct_ze_status_add(UCT_ZE_STATUS_KERNEL_HELD_UP, 1);
        return NULL;
    }
    return dispatcher->kernel_cmdq;
}

static uct_ze_mode_t uct_ze_dispatcher_mode(unsigned count, uct_ze_kind_t kind)
{
    /* Only an immediate list can copy pageable memory without pinning it. */
    return ((kind == UCT_ZE_KIND_PAGEABLE) ||
            (count < UCT_ZE_DISPATCHER_MIN_LIST_COPIES)) ?
                   UCT_ZE_MODE_IMMEDIATE :
                   UCT_ZE_MODE_LIST;
}

/*
 * The first of those that have the least to do. The driver stops a ring that
 * idles for some milliseconds, so in turns each message would restart one.
 */
static uint32_t
uct_ze_dispatcher_link_engine(const uct_ze_dispatcher_t *dispatcher)
{
    unsigned least  = UINT_MAX;
    uint32_t chosen = 0;

    for (uint32_t i = 0;
         (least > 0) && (i < dispatcher->device->num_link_engines); ++i) {
        const uct_ze_cmdq_t *cmdq = dispatcher->cmdqs[1 + i];
        unsigned load = (cmdq != NULL) ? uct_ze_cmdq_in_flight(cmdq) : 0;

        if (load < least) {
            least  = load;
            chosen = i;
        }
    }
    return chosen;
}

/* Link engines leave the main one to the card's own traffic. */
static uct_ze_cmdq_t *uct_ze_dispatcher_cmdq(uct_ze_dispatcher_t *dispatcher,
                                             int is_cross_card)
{
    const uct_ze_device_t *device = dispatcher->device;
    uint32_t group = device->copy_group, index = 0;
    uct_ze_cmdq_t **cmdq = &dispatcher->cmdqs[0];

    if (is_cross_card && (device->num_link_engines > 0)) {
        group = device->link_group;
        index = uct_ze_dispatcher_link_engine(dispatcher);
        cmdq  = &dispatcher->cmdqs[1 + index];
    }
    if (*cmdq == NULL) {
        *cmdq = uct_ze_cmdq_create(device, group, index, dispatcher->config);
    }
    return *cmdq;
}

ucs_status_t uct_ze_dispatcher_submit(uct_ze_dispatcher_t *dispatcher,
                                      const uct_ze_segment_t *segments,
                                      unsigned count, uct_ze_kind_t kind,
                                      int is_cross_card, uct_ze_slot_t **slot_p)
{
    uct_ze_mode_t mode = uct_ze_dispatcher_mode(count, kind);
    uct_ze_cmdq_t *cmdq;
    ucs_status_t status;

    /* The driver makes a short copy with the CPU, and would not notice. */
    if ((dispatcher->status == UCS_OK) && (mode == UCT_ZE_MODE_IMMEDIATE) &&
        uct_ze_device_seems_lost(dispatcher->device)) {
        UCT_ZE_LOG_ERROR(UCS_LOG_LEVEL_ERROR, UCT_ZE_ERR_LOST,
                         "ze: %s cannot copy", dispatcher->device->name);
        dispatcher->status = UCS_ERR_IO_ERROR;
    }

    /* Not a timeout: the GPU gets nothing of this. */
    if (dispatcher->status != UCS_OK) {
        return UCS_ERR_IO_ERROR;
    }

    cmdq = (kind == UCT_ZE_KIND_SMALL) ?
                   uct_ze_dispatcher_kernel_cmdq(dispatcher, count,
                                                 is_cross_card) :
                   NULL;
    if ((cmdq != NULL) &&
        (uct_ze_cmdq_submit(cmdq, UCT_ZE_MODE_KERNEL, segments, count,
                            slot_p) == UCS_OK)) {
        return UCS_OK;
    }

    cmdq = uct_ze_dispatcher_cmdq(dispatcher, is_cross_card);
    if (cmdq == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    if ((mode == UCT_ZE_MODE_LIST) && dispatcher->config->regions &&
        uct_ze_region_test_allows(dispatcher->device, segments, count)) {
        uct_ze_cmdq_use_regions(cmdq);
    }

    status = uct_ze_cmdq_submit(cmdq, mode, segments, count, slot_p);
    if (status == UCS_OK) {
        dispatcher->counters->region_segments += (*slot_p)->region_segments;
    } else if (status == UCS_ERR_TIMED_OUT) {
        ucs_error("ze: %s has not finished the start of a batch that failed. "
                  "Restart the process to use it again.",
                  dispatcher->device->name);
        dispatcher->status = status;
    }
    uct_ze_device_note_status(dispatcher->device, status);
    return status;
}

/*
 * An event on a lost GPU stays "not ready" for ever, so ask the device too.
 * Time counts only while we poll, and not while the process is stopped.
 */
static ucs_status_t
uct_ze_dispatcher_check_health(uct_ze_dispatcher_t *dispatcher,
                               uct_ze_slot_t *slot, ze_result_t result)
{
    double now = uct_ze_coarse_seconds();

    if (now < dispatcher->next_health_check) {
        return UCS_OK;
    }

    dispatcher->next_health_check = now + UCT_ZE_DISPATCHER_HEALTH_INTERVAL;
    slot->waited += UCT_ZE_DISPATCHER_HEALTH_INTERVAL;
    if ((result == ZE_RESULT_ERROR_DEVICE_LOST) ||
        (uct_ze_device_status(dispatcher->device) ==
         ZE_RESULT_ERROR_DEVICE_LOST)) {
        ucs_error("ze: %s was lost with copies in flight. The kernel log may "
                  "say why; restart the process to use it again.",
                  dispatcher->device->name);
        return UCS_ERR_IO_ERROR;
    }

    /* Another error says nothing about the copies, which may still run. */
    slot->unanswered =
            (result == ZE_RESULT_NOT_READY) ?
                    0 :
                    slot->unanswered + UCT_ZE_DISPATCHER_HEALTH_INTERVAL;
    if (slot->unanswered > UCT_ZE_DISPATCHER_ERROR_TIMEOUT) {
        ucs_error("ze: the driver cannot say whether %s has finished its "
                  "copies (error 0x%x). Restart the process to use it again.",
                  dispatcher->device->name, result);
        return UCS_ERR_TIMED_OUT;
    }
    if (slot->waited > dispatcher->config->copy_timeout) {
        UCT_ZE_LOG_ERROR(
                UCS_LOG_LEVEL_ERROR, UCT_ZE_ERR_HUNG,
                "ze: %s has not finished a batch of copies in %g seconds",
                dispatcher->device->name, dispatcher->config->copy_timeout);
        return UCS_ERR_TIMED_OUT;
    }
    return UCS_OK;
}

/*
 * A launch waits behind all that the application has put in the compute ring,
 * which may in turn wait for this transfer. Its time runs from the first test,
 * when the batches before it are done.
 */
static int uct_ze_dispatcher_gives_up(uct_ze_dispatcher_t *dispatcher,
                                      uct_ze_slot_t *slot)
{
    double now = uct_ze_seconds();

    if (slot->give_up_at == 0) {
        slot->give_up_at = uct_ze_cmdq_is_blocked(dispatcher->kernel_cmdq) ?
                                   now :
                                   now + dispatcher->config->gather_wait;
    }
    if (now < slot->give_up_at) {
        return 0;
    }

    slot->give_up_at = INFINITY;
    return !uct_ze_slot_has_started(slot) && uct_ze_slot_cancel(slot);
}

ucs_status_t uct_ze_dispatcher_test(uct_ze_dispatcher_t *dispatcher,
                                    uct_ze_slot_t *slot)
{
    ze_result_t result;

    if (dispatcher->status != UCS_OK) {
        return dispatcher->status;
    }

    /*
     * Arc B does not fence a launch's signal, which may thus have been under
     * way as we gave the launch up. It has arrived by now, and no batch ends
     * until such a launch has.
     */
    result = ((dispatcher->kernel_cmdq != NULL) &&
              uct_ze_cmdq_runs_cancelled(dispatcher->kernel_cmdq)) ?
                     ZE_RESULT_NOT_READY :
                     uct_ze_slot_query(slot);
    if (result == ZE_RESULT_SUCCESS) {
        return slot->is_cancelled ? UCS_ERR_BUSY : UCS_OK;
    }
    if ((slot->mode == UCT_ZE_MODE_KERNEL) &&
        uct_ze_dispatcher_gives_up(dispatcher, slot)) {
        return UCS_ERR_BUSY;
    }

    dispatcher->status =
            uct_ze_dispatcher_check_health(dispatcher, slot, result);
    uct_ze_device_note_status(dispatcher->device, dispatcher->status);
    return (dispatcher->status == UCS_OK) ? UCS_INPROGRESS : dispatcher->status;
}
