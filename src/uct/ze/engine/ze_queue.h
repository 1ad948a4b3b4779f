/*
 * Runs lists of segments on one GPU, by the cheapest route for each list.
 * Driver objects are made when a route is first taken. One thread at a time may
 * use a queue, and it must see its submissions finish in the order it made
 * them.
 */

#ifndef UCT_ZE_QUEUE_H
#define UCT_ZE_QUEUE_H

#include "ze_config.h"
#include "ze_segment.h"

#include <uct/ze/base/ze_base.h>

typedef enum {
    UCT_ZE_KIND_SMALL,  /* short, and between GPU buffers: fit for the kernel */
    UCT_ZE_KIND_PINNED, /* other memory that the driver allocated */
    UCT_ZE_KIND_PAGEABLE /* one side is ordinary host memory */
} uct_ze_kind_t;

typedef struct uct_ze_queue uct_ze_queue_t;

/* One submission in flight */
typedef struct uct_ze_slot uct_ze_slot_t;

/* The configuration must outlive the queue. */
uct_ze_queue_t *uct_ze_queue_create(const uct_ze_device_t *device,
                                    const uct_ze_config_t *config);
void uct_ze_queue_destroy(uct_ze_queue_t *queue);

/*
 * At most max_cmd_lists submissions may be in flight, of at most batch_size
 * segments each. After an error none of the segments is still being copied.
 */
ucs_status_t
uct_ze_queue_submit(uct_ze_queue_t *queue, const uct_ze_segment_t *segments,
                    unsigned count, uct_ze_kind_t kind, uct_ze_slot_t **slot_p);

/* Any result but UCS_INPROGRESS ends the submission. */
ucs_status_t uct_ze_slot_test(uct_ze_slot_t *slot);

int uct_ze_slot_is_kernel(const uct_ze_slot_t *slot);

#endif
