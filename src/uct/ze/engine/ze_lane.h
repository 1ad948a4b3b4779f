/*
 * Submissions to one copy engine, with the driver's objects for each. Those are
 * made when they are first needed. One thread at a time may use a lane.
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

/* One submission. Only the first three members are for use outside the lane. */
typedef struct uct_ze_slot {
    uct_ze_route_t route;
    double waited;     /* seconds, from 0 at the submission */
    double unanswered; /* the last of those, in which queries gave errors */
    uct_ze_lane_t *lane;
    struct uct_ze_slot *next_free;
    ze_event_handle_t event;
    ze_command_list_handle_t list;
    ze_fence_handle_t fence; /* unlike an event, says the list is reusable */
    void *table;
} uct_ze_slot_t;

/* The configuration must outlive the lane. */
uct_ze_lane_t *uct_ze_lane_create(const uct_ze_device_t *device, uint32_t group,
                                  uint32_t index,
                                  const uct_ze_config_t *config);
void uct_ze_lane_destroy(uct_ze_lane_t *lane);

/*
 * At most max_cmd_lists submissions may be in flight, of at most batch_size
 * segments each. `gather` is for the kernel's route. After an error none of the
 * segments is still being copied, unless it is UCS_ERR_TIMED_OUT.
 */
ucs_status_t uct_ze_lane_submit(uct_ze_lane_t *lane, uct_ze_route_t route,
                                uct_ze_gather_t *gather,
                                const uct_ze_segment_t *segments,
                                unsigned count, uct_ze_slot_t **slot_p);

/* Success gives the slot back. */
ze_result_t uct_ze_slot_query(uct_ze_slot_t *slot);

#endif
