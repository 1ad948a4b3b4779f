/*
 * Submissions to one engine of a GPU, with the driver's objects for each. Those
 * are made when they are first needed. One thread at a time may use a command
 * queue.
 */

#ifndef UCT_ZE_CMDQ_H
#define UCT_ZE_CMDQ_H

#include "ze_config.h"
#include "ze_gather.h"

typedef enum {
    UCT_ZE_MODE_IMMEDIATE,
    UCT_ZE_MODE_LIST,
    UCT_ZE_MODE_KERNEL
} uct_ze_mode_t;

typedef struct uct_ze_cmdq uct_ze_cmdq_t;

/* One submission. The members from `cmdq` on are the command queue's own. */
typedef struct uct_ze_slot {
    uct_ze_mode_t mode;
    double waited;     /* seconds, from 0 at the submission */
    double unanswered; /* the last of those, in which queries gave errors */
    double give_up_at; /* for a launch; 0 at the submission */
    int is_cancelled;  /* the launch may have left out any segment */
    unsigned region_segments; /* that were rows of a region copy */
    uct_ze_cmdq_t *cmdq;
    struct uct_ze_slot *next_free;
    ze_event_handle_t event; /* of a launch, its start */
    ze_event_handle_t end;   /* of a launch */
    ze_command_list_handle_t list;
    ze_fence_handle_t fence; /* unlike an event, says the list is reusable */
    void *table;
    unsigned num_rows;
} uct_ze_slot_t;

uct_ze_cmdq_t *uct_ze_cmdq_create(const uct_ze_device_t *device, uint32_t group,
                                  uint32_t index,
                                  const uct_ze_config_t *config);

/*
 * A command queue for the kernel's mode. It takes the instance, even if it
 * fails.
 */
uct_ze_cmdq_t *uct_ze_cmdq_create_for_kernel(uct_ze_gather_t *gather,
                                             const uct_ze_config_t *config);

/* From now on, its regular lists join blocks at a constant stride. */
void uct_ze_cmdq_use_regions(uct_ze_cmdq_t *cmdq);

/* The driver would wait for the submissions that the GPU has not finished. */
void uct_ze_cmdq_destroy(uct_ze_cmdq_t *cmdq);

/*
 * At most max_cmd_lists submissions may be in flight, of at most batch_size
 * segments each, and none is made while the command queue is blocked. After an
 * error none of the segments is still being copied, unless it is
 * UCS_ERR_TIMED_OUT.
 */
ucs_status_t uct_ze_cmdq_submit(uct_ze_cmdq_t *cmdq, uct_ze_mode_t mode,
                                const uct_ze_segment_t *segments,
                                unsigned count, uct_ze_slot_t **slot_p);

unsigned uct_ze_cmdq_in_flight(const uct_ze_cmdq_t *cmdq);

/* Success gives the slot back. */
ze_result_t uct_ze_slot_query(uct_ze_slot_t *slot);

/* For a launch: whether the work before it in the GPU's ring is done */
int uct_ze_slot_has_started(const uct_ze_slot_t *slot);

/*
 * Gives up a launch. If this returns true, it will never touch its segments,
 * and the slot is the command queue's again. Otherwise it has started, and ends
 * as usual.
 */
int uct_ze_slot_cancel(uct_ze_slot_t *slot);

/* Whether the GPU has yet to get past a launch that was given up */
int uct_ze_cmdq_is_blocked(uct_ze_cmdq_t *cmdq);

/* Whether one of those has started, and not yet ended */
int uct_ze_cmdq_runs_cancelled(uct_ze_cmdq_t *cmdq);

#endif
