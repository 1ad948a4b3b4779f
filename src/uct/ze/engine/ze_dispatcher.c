/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_dispatcher.h"
#include "ze_setup.h"
#include "ze_shared.h"

#include <uct/ze/engine/check/ze_region_test.h>
#include <uct/ze/engine/kernel/ze_gather.h>

/*
 * Intel's driver appends to a regular list in a third of the time that it takes
 * for an immediate one, which repays executing the list from about here.
 */
#define UCT_ZE_DISPATCHER_MIN_LIST_COPIES 4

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
            uct_ze_setup_retire(dispatcher->cmdqs[i]);
        }
    }
    ucs_free(dispatcher);
}

/* Returns NULL where the kernel is not wanted, or not ready. */
static uct_ze_cmdq_t *
uct_ze_dispatcher_kernel_cmdq(uct_ze_dispatcher_t *dispatcher, unsigned count,
                              int is_cross_card)
{
    const uct_ze_config_t *config = dispatcher->config;
    ze_module_handle_t module;
    uct_ze_kernel_t gather;

    /* A GPU that never has the kernel is warned of only with GATHER=y. */
    if ((config->gather == UCS_NO) ||
        ((config->gather != UCS_YES) &&
         ((count < config->gather_min_count) ||
          !uct_ze_device_can_rebind(dispatcher->device)))) {
        return NULL;
    }

    module = uct_ze_setup_module(&uct_ze_gather_program, dispatcher->device,
                                 is_cross_card, config);
    if (module == NULL) {
        int will_come =
                !uct_ze_setup_has_failed(dispatcher->device, is_cross_card);

        uct_ze_count(dispatcher->counters, UCT_ZE_COUNT_KERNEL_NOT_READY,
                     will_come);
        return NULL;
    }

    if ((dispatcher->kernel_cmdq == NULL) &&
        (uct_ze_kernel_init(&gather, &uct_ze_gather_program, dispatcher->device,
                            module, config->gather_share) == UCS_OK)) {
        dispatcher->kernel_cmdq =
                uct_ze_cmdq_create_for_kernel(&gather, config);
    }
    return dispatcher->kernel_cmdq;
}

static uct_ze_mode_t uct_ze_dispatcher_mode(unsigned count, uct_ze_kind_t kind)
{
    /* Only an immediate list can copy pageable memory without pinning it. */
    if ((kind == UCT_ZE_KIND_PAGEABLE) ||
        (count < UCT_ZE_DISPATCHER_MIN_LIST_COPIES)) {
        return UCT_ZE_MODE_IMMEDIATE;
    }
    return UCT_ZE_MODE_LIST;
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
uct_ze_cmdq_t *uct_ze_dispatcher_cmdq(uct_ze_dispatcher_t *dispatcher,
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

void uct_ze_dispatcher_count_held_up(uct_ze_dispatcher_t *dispatcher)
{
    uct_ze_count(dispatcher->counters, UCT_ZE_COUNT_KERNEL_HELD_UP, 1);
}

static int uct_ze_dispatcher_launch(uct_ze_dispatcher_t *dispatcher,
                                    const uct_ze_segment_t *segments,
                                    unsigned count, int is_cross_card,
                                    uct_ze_slot_t **slot_p)
{
    uct_ze_cmdq_t *cmdq =
            uct_ze_dispatcher_kernel_cmdq(dispatcher, count, is_cross_card);
    ucs_status_t status;

    if (cmdq == NULL) {
        return 0;
    }

    /* This frees the slots of the empty launches that have run by now. */
    uct_ze_cmdq_blocker(cmdq);
    status = uct_ze_cmdq_submit(cmdq, UCT_ZE_MODE_KERNEL, segments, count,
                                slot_p);
    if (status == UCS_OK) {
        (*slot_p)->race.is_cross_card = is_cross_card;
    } else if (status == UCS_ERR_NO_RESOURCE) {
        uct_ze_dispatcher_count_held_up(dispatcher);
    }
    return status == UCS_OK;
}

ucs_status_t uct_ze_dispatcher_copy(uct_ze_dispatcher_t *dispatcher,
                                    uct_ze_cmdq_t *cmdq, uct_ze_mode_t mode,
                                    const uct_ze_segment_t *segments,
                                    unsigned count, uct_ze_slot_t **slot_p)
{
    ucs_status_t status;

    if ((mode == UCT_ZE_MODE_LIST) && dispatcher->config->regions &&
        uct_ze_region_test_allows(dispatcher->device, segments, count)) {
        uct_ze_cmdq_use_regions(cmdq);
    }

    status = uct_ze_cmdq_submit(cmdq, mode, segments, count, slot_p);
    if (status == UCS_OK) {
        uct_ze_count(dispatcher->counters, UCT_ZE_COUNT_REGION_SEGMENTS,
                     (*slot_p)->region_segments);
    }
    return status;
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

    if ((kind == UCT_ZE_KIND_SMALL) &&
        uct_ze_dispatcher_launch(dispatcher, segments, count, is_cross_card,
                                 slot_p)) {
        return UCS_OK;
    }

    cmdq = uct_ze_dispatcher_cmdq(dispatcher, is_cross_card);
    if (cmdq == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    status = uct_ze_dispatcher_copy(dispatcher, cmdq, mode, segments, count,
                                    slot_p);
    if (status == UCS_ERR_TIMED_OUT) {
        ucs_error("ze: %s has not finished the start of a batch that failed. "
                  "Restart the process to use it again.",
                  dispatcher->device->name);
        dispatcher->status = status;
    }
    uct_ze_device_note_status(dispatcher->device, status);
    return status;
}
