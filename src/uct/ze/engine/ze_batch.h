/* One submission's worth of copies, and its way over the GPU. For the engine.
 */

#ifndef UCT_ZE_BATCH_H
#define UCT_ZE_BATCH_H

#include "ze_engine.h"

/* The most that a relayed batch holds */
#define UCT_ZE_RELAY_SIZE (4UL << 20)

/* Consecutive segments of one channel, through one key, in one direction */
typedef struct {
    uct_ze_channel_t *channel;
    uct_ze_hold_t *hold;
    unsigned count;
    int is_get;
} uct_ze_run_t;

typedef struct {
    uct_completion_t *comp; /* NULL once it was called */
    uct_ze_channel_t *channel;
} uct_ze_waiter_t;

/* Each of the three arrays has room for batch_size entries. */
struct uct_ze_batch {
    ucs_list_link_t link;
    uint64_t number;
    uct_ze_way_t way;
    size_t bytes;
    size_t max_bytes;
    int is_bulk;
    int is_fenced;
    ucs_status_t status;
    uct_ze_queue_t *queue; /* with the slot, while a GPU has it */
    uct_ze_slot_t *slot;
    struct uct_ze_bounce *bounce; /* while it is relayed */
    int is_on_second_leg;
    uintptr_t dst_base; /* of the last segment */
    uintptr_t src_base;
    unsigned num_segments;
    unsigned num_runs;
    unsigned num_waiters;
    unsigned next_waiter;
    uct_ze_run_t *runs;
    uct_ze_waiter_t *waiters;
    uct_ze_segment_t segments[];
};

/* Both return the batch's new status, which is UCS_INPROGRESS until it ends. */
ucs_status_t uct_ze_batch_start(uct_ze_engine_t *engine, uct_ze_batch_t *batch);
ucs_status_t uct_ze_batch_test(uct_ze_engine_t *engine, uct_ze_batch_t *batch);

/* Passes its status on to its channels, and lets go of what it held. */
void uct_ze_batch_finish(uct_ze_engine_t *engine, uct_ze_batch_t *batch);

void uct_ze_batch_free_bounces(uct_ze_engine_t *engine);

#endif
