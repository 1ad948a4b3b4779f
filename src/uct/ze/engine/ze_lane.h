/*
 * Submissions to one engine of a GPU, with the driver's objects for each. Those
 * are made when they are first needed. One thread at a time may use a lane.
 */

#ifndef UCT_ZE_LANE_H
#define UCT_ZE_LANE_H

#include "ze_config.h"
#include "ze_gather.h"

typedef enum {
    UCT_ZE_ROUTE_IMMEDIATE,
    UCT_ZE_ROUTE_LIST,
    UCT_ZE_ROUTE_KERNEL
} uct_ze_route_t;

typedef struct uct_ze_lane uct_ze_lane_t;

/* One submission. The members from `lane` on are the lane's own. */
typedef struct uct_ze_slot {
    uct_ze_route_t route;
    double waited;     /* seconds, from 0 at the submission */
    double unanswered; /* the last of those, in which queries gave errors */
    double give_up_at; /* for a launch; 0 at the submission */
    int is_cancelled;  /* the launch may have left out any segment */
    uct_ze_lane_t *lane;
    struct uct_ze_slot *next_free;
    ze_event_handle_t event;
    ze_command_list_handle_t list;
    ze_fence_handle_t fence; /* unlike an event, says the list is reusable */
    void *table;
    unsigned num_rows;
} uct_ze_slot_t;

uct_ze_lane_t *uct_ze_lane_create(const uct_ze_device_t *device, uint32_t group,
                                  uint32_t index,
                                  const uct_ze_config_t *config);

/* A lane for the kernel's route. It takes the instance, even if it fails. */
uct_ze_lane_t *uct_ze_lane_create_for_kernel(uct_ze_gather_t *gather,
                                             const uct_ze_config_t *config);

/* The driver would wait for the submissions that the GPU has not finished. */
void uct_ze_lane_destroy(uct_ze_lane_t *lane);

/*
 * At most max_cmd_lists submissions may be in flight, of at most batch_size
 * segments each, and none is made while the lane is blocked. After an error
 * none of the segments is still being copied, unless it is UCS_ERR_TIMED_OUT.
 */
ucs_status_t uct_ze_lane_submit(uct_ze_lane_t *lane, uct_ze_route_t route,
                                const uct_ze_segment_t *segments,
                                unsigned count, uct_ze_slot_t **slot_p);

/* Tells the user that the GPU has not finished its copies in time. */
void uct_ze_lane_report_timeout(const uct_ze_device_t *device, double seconds);

/* Success gives the slot back. */
ze_result_t uct_ze_slot_query(uct_ze_slot_t *slot);

/* For a launch: whether the work before it in the GPU's ring is done */
int uct_ze_slot_has_started(const uct_ze_slot_t *slot);

/*
 * Gives up a launch. If this returns true, it will never touch its segments,
 * and the slot is the lane's again. Otherwise it has started, and ends as
 * usual.
 */
int uct_ze_slot_cancel(uct_ze_slot_t *slot);

/* Whether the GPU has yet to get past a launch that was given up */
int uct_ze_lane_is_blocked(uct_ze_lane_t *lane);

#endif
