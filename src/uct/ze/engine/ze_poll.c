/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_poll.h"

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

/* For a slot whose query did not succeed */
static ucs_status_t uct_ze_poll_health(uct_ze_dispatcher_t *dispatcher,
                                       uct_ze_slot_t *slot, ze_result_t result)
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
static void uct_ze_poll_ring(uct_ze_dispatcher_t *dispatcher,
                             uct_ze_slot_t *slot)
{
    if (ucs_likely(!uct_ze_slot_becomes_overdue(slot))) {
        return;
    }

    if (dispatcher->counters->of[UCT_ZE_COUNT_COPY_RING_HELD_UP] == 0) {
        ucs_diag("ze: copies on %s wait behind other work of its copy engine. "
                 "SYCL queues its own copies there, behind its kernels, unless "
                 "UR_L0_V2_FORCE_DISABLE_COPY_OFFLOAD=1 is set.",
                 dispatcher->device->name);
    }
    uct_ze_count(dispatcher->counters, UCT_ZE_COUNT_COPY_RING_HELD_UP, 1);
}

static ucs_status_t uct_ze_poll_copy(uct_ze_dispatcher_t *dispatcher,
                                     uct_ze_slot_t *slot)
{
    ze_result_t result = uct_ze_slot_query(slot);

    if (result == ZE_RESULT_SUCCESS) {
        return UCS_OK;
    }
    uct_ze_poll_ring(dispatcher, slot);
    return uct_ze_poll_health(dispatcher, slot, result);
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
        uct_ze_poll_ring(dispatcher, probe);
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
 * table from the end, until the launch starts and copies what is left. Rows
 * taken just as it starts are copied by both, so the batch waits for both.
 */
static ucs_status_t uct_ze_poll_launch(uct_ze_dispatcher_t *dispatcher,
                                       uct_ze_slot_t *launch)
{
    uct_ze_race_t *race = &launch->race;
    ze_result_t result;

    if (race->rows != NULL) {
        ucs_status_t status = uct_ze_poll_copy(dispatcher, race->rows);

        if (status != UCS_OK) {
            return status;
        }
        race->rows     = NULL;
        launch->waited = 0;
    }

    result = uct_ze_slot_query(launch);
    if (result == ZE_RESULT_SUCCESS) {
        dispatcher->rows_taken = 0;
        uct_ze_count(dispatcher->counters, UCT_ZE_COUNT_LAUNCHES,
                     launch->num_rows > 0);
        return UCS_OK;
    }

    if (uct_ze_race_step(dispatcher, launch)) {
        uct_ze_slot_abandon(launch);
        return UCS_OK;
    }
    return uct_ze_poll_health(dispatcher, launch, result);
}

ucs_status_t uct_ze_poll(uct_ze_dispatcher_t *dispatcher, uct_ze_slot_t *slot)
{
    if (dispatcher->status != UCS_OK) {
        return dispatcher->status;
    }
    if (slot->mode == UCT_ZE_MODE_KERNEL) {
        return uct_ze_poll_launch(dispatcher, slot);
    }
    return uct_ze_poll_copy(dispatcher, slot);
}
