/*
 * The gather kernel: building it for a GPU, and launching it. A module serves
 * all threads, and an instance one thread at a time.
 */

#ifndef UCT_ZE_GATHER_H
#define UCT_ZE_GATHER_H

#include "ze_segment.h"

#include <uct/ze/base/ze_base.h>

typedef struct {
    const uct_ze_device_t *device;
    ze_kernel_handle_t kernel;
    uint32_t group_size;
    size_t max_groups;  /* in one launch */
    size_t bound_bytes; /* of the segments that were bound last */
} uct_ze_gather_t;

/* Why this GPU can never have the kernel, or NULL */
const char *uct_ze_gather_obstacle(const uct_ze_device_t *device);

/* Runs the driver's compiler, which takes tenths of a second. */
ucs_status_t uct_ze_gather_build(const uct_ze_device_t *device,
                                 ze_module_handle_t *module_p);

/* A launch takes at most `share` percent of what the GPU can run at once. */
ucs_status_t uct_ze_gather_init(uct_ze_gather_t *gather,
                                const uct_ze_device_t *device,
                                ze_module_handle_t module, unsigned long share);
void uct_ze_gather_cleanup(uct_ze_gather_t *gather);

/* Makes the segments' memory resident, as a launch needs it. */
ucs_status_t uct_ze_gather_bind(uct_ze_gather_t *gather,
                                const uct_ze_segment_t *segments,
                                unsigned count);

/*
 * The table has the segments that were bound last. It is Level Zero host
 * memory, which the GPU reads only once the launch runs. A row of length 0
 * touches nothing.
 *
 * Only for a launch that signals the host, as with `end`, does GPU Max wait
 * until its writes have arrived beyond the card.
 */
ucs_status_t uct_ze_gather_append(uct_ze_gather_t *gather,
                                  ze_command_list_handle_t list,
                                  const uct_ze_segment_t *table, unsigned count,
                                  ze_event_handle_t end);

#endif
