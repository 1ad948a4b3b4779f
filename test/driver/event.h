/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Events and fences: each is a word of host memory that streams can write.
 * SYCL's second adapter uses counter-based events, which nobody resets. Only
 * immediate lists signal those here, and each signal waits for the one before.
 */

#ifndef SIM_EVENT_H
#define SIM_EVENT_H

#include "backend.h"

typedef struct _ze_event_handle_t {
    _Atomic uint32_t *word;
    sim_device_t *_Atomic device; /* that was last told to signal it */
    struct _ze_event_pool_handle_t *pool;
} sim_event_t;

typedef struct _ze_fence_handle_t {
    sim_event_t event;
    ze_command_queue_handle_t queue;
} sim_fence_t;

/* Call before each signal is appended. Nobody resets a counter-based event. */
ze_result_t sim_event_rearm(sim_event_t *event, bool is_immediate);

/* Repeats a query until it gives anything but "not ready", or time is up. */
ze_result_t sim_wait(ze_result_t (*query)(void *), void *subject,
                     uint64_t timeout_ns);

#endif
