/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Starts lists of segments on one GPU, by the cheapest mode and on the engine
 * that suits each. One thread at a time may use a dispatcher.
 */

#ifndef UCT_ZE_DISPATCHER_H
#define UCT_ZE_DISPATCHER_H

#include "ze_cmdq.h"

#include <uct/ze/status/ze_counters.h>

/* Each allows fewer modes than those before it. */
typedef enum {
    UCT_ZE_KIND_SMALL, /* short, and between GPU buffers: fit for the kernel */

    /* Short, with pinned host memory. Its batch becomes SMALL or PINNED. */
    UCT_ZE_KIND_SMALL_HOST,
    UCT_ZE_KIND_PINNED,  /* other memory that the driver allocated */
    UCT_ZE_KIND_PAGEABLE /* one side is ordinary host memory */
} uct_ze_kind_t;

typedef struct {
    const uct_ze_device_t *device;
    const uct_ze_config_t *config;
    uct_ze_counters_t *counters;
    ucs_status_t status; /* an error once the GPU is lost or hung */
    size_t rows_taken;   /* from launches, since one last ran */
    uct_ze_cmdq_t *kernel_cmdq;
    uct_ze_cmdq_t *cmdqs[1 + UCT_ZE_MAX_LINK_ENGINES]; /* the main one first */
} uct_ze_dispatcher_t;

/* The configuration and the counters must outlive the dispatcher. */
uct_ze_dispatcher_t *uct_ze_dispatcher_create(const uct_ze_device_t *device,
                                              const uct_ze_config_t *config,
                                              uct_ze_counters_t *counters);
void uct_ze_dispatcher_destroy(uct_ze_dispatcher_t *dispatcher);

/*
 * `is_cross_card` says that one side is on another card. See
 * uct_ze_cmdq_submit().
 */
ucs_status_t uct_ze_dispatcher_submit(uct_ze_dispatcher_t *dispatcher,
                                      const uct_ze_segment_t *segments,
                                      unsigned count, uct_ze_kind_t kind,
                                      int is_cross_card,
                                      uct_ze_slot_t **slot_p);

/* The command queue of the copy engine that is next, or NULL */
uct_ze_cmdq_t *uct_ze_dispatcher_cmdq(uct_ze_dispatcher_t *dispatcher,
                                      int is_cross_card);

/* Submits to such a command queue, with region copies where they serve. */
ucs_status_t uct_ze_dispatcher_copy(uct_ze_dispatcher_t *dispatcher,
                                    uct_ze_cmdq_t *cmdq, uct_ze_mode_t mode,
                                    const uct_ze_segment_t *segments,
                                    unsigned count, uct_ze_slot_t **slot_p);

void uct_ze_dispatcher_count_held_up(uct_ze_dispatcher_t *dispatcher);

#endif
