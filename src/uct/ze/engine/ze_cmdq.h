/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Submissions to one engine of a GPU, with the driver's objects for each. Those
 * are made when they are first needed. One thread at a time may use a command
 * queue.
 */

#ifndef UCT_ZE_CMDQ_H
#define UCT_ZE_CMDQ_H

#include "ze_config.h"

#include <uct/ze/engine/kernel/ze_kernel.h>

/* Launches that may wait in a busy ring, beyond a worker's max_cmd_lists */
#define UCT_ZE_EXTRA_LAUNCHES 64

typedef enum {
    UCT_ZE_MODE_IMMEDIATE,
    UCT_ZE_MODE_LIST,
    UCT_ZE_MODE_KERNEL
} uct_ze_mode_t;

typedef struct uct_ze_cmdq uct_ze_cmdq_t;

/* A copy engine's part in a launch that waits. It starts zeroed. */
typedef struct {
    double starts_at;
    int is_cross_card;
    unsigned num_probes;      /* since the start, or the last rows */
    uct_ze_cmdq_t *cmdq;      /* NULL until the race starts */
    struct uct_ze_slot *rows; /* that the copy engine has now, or NULL */
    int has_taken_rows;
} uct_ze_race_t;

/* One submission. The members from `cmdq` on are the command queue's own. */
typedef struct uct_ze_slot {
    uct_ze_mode_t mode;
    unsigned region_segments; /* that region copies moved */
    uct_ze_segment_t *table;  /* of a launch */
    unsigned num_rows;        /* its segments, less those taken from it */
    uct_ze_race_t race;
    uct_ze_cmdq_t *cmdq;
    ucs_list_link_t link;
    size_t bytes;
    double next_check; /* this and the next three are 0 at the submission */
    double overdue_at;
    double waited;
    double unanswered;       /* the end of that wait, in which queries failed */
    ze_event_handle_t event; /* of a launch, its start */
    ze_event_handle_t end;   /* of a launch */
    ze_command_list_handle_t list;
    ze_fence_handle_t fence; /* unlike an event, says the list is reusable */
} uct_ze_slot_t;

uct_ze_cmdq_t *uct_ze_cmdq_create(const uct_ze_device_t *device, uint32_t group,
                                  uint32_t index,
                                  const uct_ze_config_t *config);

/*
 * A command queue for the kernel's mode. It takes the instance, even if it
 * fails.
 */
uct_ze_cmdq_t *uct_ze_cmdq_create_for_kernel(uct_ze_kernel_t *kernel,
                                             const uct_ze_config_t *config);

/* From now on, its regular lists use region copies. */
void uct_ze_cmdq_use_regions(uct_ze_cmdq_t *cmdq);

/* The driver would wait for the submissions that the GPU has not finished. */
void uct_ze_cmdq_destroy(uct_ze_cmdq_t *cmdq);

/*
 * Takes at most batch_size segments. A regular list may have none, and then
 * only shows when the ring gets to it. After an error none of the segments is
 * still being copied, unless it is UCS_ERR_TIMED_OUT.
 *
 * There are slots for all of a worker's batches and one more, so only those
 * that were abandoned can make it return UCS_ERR_NO_RESOURCE.
 */
ucs_status_t uct_ze_cmdq_submit(uct_ze_cmdq_t *cmdq, uct_ze_mode_t mode,
                                const uct_ze_segment_t *segments,
                                unsigned count, uct_ze_slot_t **slot_p);

static inline size_t uct_ze_segments_length(const uct_ze_segment_t *segments,
                                            unsigned count)
{
    size_t length = 0;

    while (count-- > 0) {
        length += segments[count].length;
    }
    return length;
}

unsigned uct_ze_cmdq_in_flight(const uct_ze_cmdq_t *cmdq);

/* Success gives the slot back. */
ze_result_t uct_ze_slot_query(uct_ze_slot_t *slot);

/*
 * Looks for a lost or hung GPU, given what the slot's query said. It gives
 * UCS_INPROGRESS, UCS_ERR_IO_ERROR for a loss, or UCS_ERR_TIMED_OUT.
 */
ucs_status_t uct_ze_slot_check_health(uct_ze_slot_t *slot, ze_result_t result,
                                      double timeout);

/* True once, if a copy engine has taken far longer than the slot's own work */
int uct_ze_slot_becomes_overdue(uct_ze_slot_t *slot);

/* For a launch: whether the work before it in the GPU's ring is done */
int uct_ze_slot_has_started(const uct_ze_slot_t *slot);

/* Takes a launch's last rows. If it has yet to start, it will skip them. */
void uct_ze_slot_take_rows(uct_ze_slot_t *slot, unsigned count);

/* Leaves a slot that touches no buffer to the command queue. */
void uct_ze_slot_abandon(uct_ze_slot_t *slot);

/* The oldest abandoned slot that the GPU has yet to get past, or NULL */
uct_ze_slot_t *uct_ze_cmdq_blocker(uct_ze_cmdq_t *cmdq);

static inline int uct_ze_cmdq_is_blocked(uct_ze_cmdq_t *cmdq)
{
    return uct_ze_cmdq_blocker(cmdq) != NULL;
}

#endif
