/*
 * The gather kernel on one GPU: building it, checking it and launching it. One
 * thread at a time may use an instance.
 */

#ifndef UCT_ZE_GATHER_H
#define UCT_ZE_GATHER_H

#include "ze_segment.h"

#include <uct/ze/base/ze_base.h>

typedef struct {
    ze_module_handle_t module;
    ze_kernel_handle_t kernel;
    ze_command_list_handle_t list;
    uint32_t group_size;
    size_t max_groups; /* in one launch */
} uct_ze_gather_t;

/*
 * Returns NULL once the kernel has copied correctly on this GPU, or else the
 * reason, with nothing left to clean up. A launch takes at most `share` percent
 * of the work-items that the GPU can run at once.
 */
const char *uct_ze_gather_init(uct_ze_gather_t *gather,
                               const uct_ze_device_t *device,
                               unsigned long share);

void uct_ze_gather_cleanup(uct_ze_gather_t *gather);

/* The table is Level Zero host memory, and is read until the event fires. */
ucs_status_t uct_ze_gather_launch(uct_ze_gather_t *gather,
                                  const uct_ze_segment_t *table, unsigned count,
                                  ze_event_handle_t event);

#endif
