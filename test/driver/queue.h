/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Command queues and lists. An immediate list is a list with its own queue. */

#ifndef SIM_QUEUE_H
#define SIM_QUEUE_H

#include "event.h"

typedef struct _ze_command_queue_handle_t {
    sim_device_t *device;
    sim_engine_t *engine;
    uint32_t group;
    bool is_synchronous;
    sim_stream_t *stream;
} sim_queue_t;

typedef struct _ze_command_list_handle_t {
    sim_device_t *device;
    uint32_t group;
    sim_queue_t *queue; /* only an immediate list has one */
    struct _ze_command_list_handle_t *offload; /* that takes its copies */
    sim_fence_t *baton; /* whose word counts the handovers between the two */
    uint32_t num_handovers;
    bool is_closed;
    bool is_stuck; /* on the memory of the command that it refused */
    sim_command_t refused;
    sim_command_t *commands;
    size_t count;
    size_t capacity;
} sim_list_t;

/* Adds the waits, the command and the signal, of which any may be missing. */
ze_result_t sim_list_append(sim_list_t *list, const sim_command_t *command,
                            sim_event_t *signal, uint32_t num_waits,
                            sim_event_t **waits);

#endif
