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

/*
 * What a copy engine takes of a waiting launch at once: so many rows, and that
 * share of all that it has taken since a launch last ran. So a short wait costs
 * little, and a long one hardly slows the copy engine.
 */
#define UCT_ZE_RACE_MIN_ROWS 32
#define UCT_ZE_RACE_SHARE    16

/* A row counts once more for each of these. */
#define UCT_ZE_RACE_ROW_BYTES (64UL << 10)

/* In seconds, after the driver has refused a submission of the race */
#define UCT_ZE_RACE_MIN_PAUSE 0.01

struct uct_ze_dispatcher {
    const uct_ze_device_t *device;
    const uct_ze_config_t *config;
    uct_ze_counters_t *counters;
    ucs_status_t status; /* an error once the GPU is lost or hung */
    size_t rows_taken;   /* from launches, since one last ran */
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

    /* A GPU that never has the kernel gets a warning only if it is asked for.
     */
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

        dispatcher->counters->kernel_not_ready += will_come;
        uct_ze_status_add(UCT_ZE_STATUS_KERNEL_NOT_READY, will_come);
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

static void uct_ze_dispatcher_count_held_up(uct_ze_dispatcher_t *dispatcher)
{
    ++dispatcher->counters->kernel_held_up;
    uct_ze_status_add(UCT_ZE_STATUS_KERNEL_HELD_UP, 1);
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

static ucs_status_t
uct_ze_dispatcher_copy(uct_ze_dispatcher_t *dispatcher, uct_ze_cmdq_t *cmdq,
                       uct_ze_mode_t mode, const uct_ze_segment_t *segments,
                       unsigned count, uct_ze_slot_t **slot_p)
{
    ucs_status_t status;

    if ((mode == UCT_ZE_MODE_LIST) && dispatcher->config->regions &&
        uct_ze_region_test_allows(dispatcher->device, segments, count)) {
        uct_ze_cmdq_use_regions(cmdq);
    }

    status = uct_ze_cmdq_submit(cmdq, mode, segments, count, slot_p);
    if (status == UCS_OK) {
        dispatcher->counters->region_segments += (*slot_p)->region_segments;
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

/* For a slot whose query did not succeed */
static ucs_status_t uct_ze_dispatcher_wait(uct_ze_dispatcher_t *dispatcher,
                                           uct_ze_slot_t *slot,
                                           ze_result_t result)
{
    const char *name    = dispatcher->device->name;
    double timeout      = dispatcher->config->copy_timeout;
    ucs_status_t status = uct_ze_slot_check_health(slot, result, timeout);

    if (ucs_likely(status == UCS_INPROGRESS)) {
        return status;
    }

    if (status == UCS_ERR_IO_ERROR) {
        ucs_error("ze: %s was lost with copies in flight. The kernel log may "
                  "say why; restart the process to use it again.",
                  name);
    } else if (result != ZE_RESULT_NOT_READY) {
        ucs_error("ze: the driver cannot say whether %s has finished its "
                  "copies (error 0x%x). Restart the process to use it again.",
                  name, result);
    } else {
        UCT_ZE_LOG_ERROR(
                UCS_LOG_LEVEL_ERROR, UCT_ZE_ERR_HUNG,
                "ze: %s has not finished a batch of copies in %g seconds", name,
                timeout);
    }
    dispatcher->status = status;
    uct_ze_device_note_status(dispatcher->device, status);
    return status;
}

/* For a copy engine's oldest slot, which has not ended */
static void uct_ze_dispatcher_watch_ring(uct_ze_dispatcher_t *dispatcher,
                                         uct_ze_slot_t *slot)
{
    if (ucs_likely(!uct_ze_slot_becomes_overdue(slot))) {
        return;
    }

    if (dispatcher->counters->copy_ring_held_up++ == 0) {
        ucs_diag("ze: copies on %s wait behind other work of its copy engine. "
                 "SYCL queues its own copies there, behind its kernels, unless "
                 "UR_L0_V2_FORCE_DISABLE_COPY_OFFLOAD=1 is set.",
                 dispatcher->device->name);
    }
    uct_ze_status_add(UCT_ZE_STATUS_COPY_RING_HELD_UP, 1);
}

static ucs_status_t uct_ze_dispatcher_test_copy(uct_ze_dispatcher_t *dispatcher,
                                                uct_ze_slot_t *slot)
{
    ze_result_t result = uct_ze_slot_query(slot);

    if (result == ZE_RESULT_SUCCESS) {
        return UCS_OK;
    }
    uct_ze_dispatcher_watch_ring(dispatcher, slot);
    return uct_ze_dispatcher_wait(dispatcher, slot, result);
}

/*
 * A launch's time runs from its first test, when the batches before it are
 * done. It gets none while an earlier launch is still in the ring.
 */
static int uct_ze_race_is_on(uct_ze_dispatcher_t *dispatcher,
                             uct_ze_slot_t *launch)
{
    uct_ze_race_t *race = &launch->race;
    double now          = uct_ze_seconds();

    if (race->starts_at == 0) {
        race->starts_at = now;
        if (!uct_ze_cmdq_is_blocked(dispatcher->kernel_cmdq)) {
            race->starts_at += dispatcher->config->gather_wait;
        }
    }
    if ((now < race->starts_at) || uct_ze_slot_has_started(launch)) {
        return 0;
    }

    if (race->cmdq == NULL) {
        race->cmdq = uct_ze_dispatcher_cmdq(dispatcher, race->is_cross_card);
    }
    return race->cmdq != NULL;
}

/* The pauses grow, as each refusal is logged. */
static void uct_ze_race_pause(uct_ze_slot_t *launch)
{
    launch->race.starts_at =
            uct_ze_seconds() + UCT_ZE_RACE_MIN_PAUSE + launch->waited;
}

/*
 * Rows that a copy engine has cannot be called back, so it gets them only right
 * after an empty list has passed its ring. The first of those may have waited
 * for one step of the application, which has queued the next behind it.
 */
static int uct_ze_race_finds_ring_free(uct_ze_dispatcher_t *dispatcher,
                                       uct_ze_slot_t *launch)
{
    uct_ze_race_t *race  = &launch->race;
    uct_ze_slot_t *probe = uct_ze_cmdq_blocker(race->cmdq);

    if (probe != NULL) {
        uct_ze_dispatcher_watch_ring(dispatcher, probe);
        return 0;
    }
    if (race->num_probes >= (race->has_taken_rows ? 1 : 2)) {
        return 1;
    }

    if (uct_ze_cmdq_submit(race->cmdq, UCT_ZE_MODE_LIST, NULL, 0, &probe) ==
        UCS_OK) {
        uct_ze_slot_abandon(probe);
        ++race->num_probes;
    } else {
        uct_ze_race_pause(launch);
    }
    return 0;
}

/* Rows that the copy engine refuses stay with the launch. */
static void uct_ze_race_take_rows(uct_ze_dispatcher_t *dispatcher,
                                  uct_ze_slot_t *launch)
{
    const uct_ze_segment_t *end = &launch->table[launch->num_rows];
    uct_ze_race_t *race         = &launch->race;
    size_t limit =
            UCT_ZE_RACE_MIN_ROWS + (dispatcher->rows_taken / UCT_ZE_RACE_SHARE);
    unsigned count = 0;
    size_t weight  = 0;

    while ((count < launch->num_rows) && (weight < limit)) {
        ++count;
        weight += 1 + ((end - count)->length / UCT_ZE_RACE_ROW_BYTES);
    }

    race->num_probes = 0;
    if (uct_ze_dispatcher_copy(dispatcher, race->cmdq, UCT_ZE_MODE_LIST,
                               end - count, count, &race->rows) != UCS_OK) {
        uct_ze_race_pause(launch);
        return;
    }

    uct_ze_slot_take_rows(launch, count);
    dispatcher->rows_taken += weight;
    if (!race->has_taken_rows) {
        race->has_taken_rows = 1;
        uct_ze_dispatcher_count_held_up(dispatcher);
    }
}

/*
 * Returns whether the launch has lost all its rows, and will never see one.
 * Arc B does not fence a launch's signal, but one that was under way as we took
 * the last rows has arrived before the empty list that follows them.
 */
static int uct_ze_race_step(uct_ze_dispatcher_t *dispatcher,
                            uct_ze_slot_t *launch)
{
    if (!uct_ze_race_is_on(dispatcher, launch) ||
        !uct_ze_race_finds_ring_free(dispatcher, launch) ||
        uct_ze_slot_has_started(launch)) {
        return 0;
    }
    if (launch->num_rows == 0) {
        return 1;
    }
    uct_ze_race_take_rows(dispatcher, launch);
    return 0;
}

/*
 * A launch waits behind all that the application has put in the compute ring,
 * which may in turn wait for this transfer. So a copy engine works through its
 * table from the end, until the launch starts and copies what is left.
 */
static ucs_status_t
uct_ze_dispatcher_test_launch(uct_ze_dispatcher_t *dispatcher,
                              uct_ze_slot_t *launch)
{
    uct_ze_race_t *race = &launch->race;
    ze_result_t result;

    if (race->rows != NULL) {
        ucs_status_t status =
                uct_ze_dispatcher_test_copy(dispatcher, race->rows);

        if (status != UCS_OK) {
            return status;
        }
        race->rows     = NULL;
        launch->waited = 0;
    }

    result = uct_ze_slot_query(launch);
    if (result == ZE_RESULT_SUCCESS) {
        dispatcher->rows_taken = 0;
        dispatcher->counters->kernel_launches += launch->num_rows > 0;
        uct_ze_status_add(UCT_ZE_STATUS_KERNEL_LAUNCHES, launch->num_rows > 0);
        return UCS_OK;
    }

    if (uct_ze_race_step(dispatcher, launch)) {
        uct_ze_slot_abandon(launch);
        return UCS_OK;
    }
    return uct_ze_dispatcher_wait(dispatcher, launch, result);
}

ucs_status_t uct_ze_dispatcher_test(uct_ze_dispatcher_t *dispatcher,
                                    uct_ze_slot_t *slot)
{
    if (dispatcher->status != UCS_OK) {
        return dispatcher->status;
    }
    if (slot->mode == UCT_ZE_MODE_KERNEL) {
        return uct_ze_dispatcher_test_launch(dispatcher, slot);
    }
    return uct_ze_dispatcher_test_copy(dispatcher, slot);
}
