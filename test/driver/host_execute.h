/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Carries out commands on the CPU. Any thread may call this. */

#ifndef SIM_HOST_EXECUTE_H
#define SIM_HOST_EXECUTE_H

#include "backend.h"

typedef enum {
    SIM_FINISHED,
    SIM_UNFINISHED, /* the command now describes the rest */
    SIM_HANGING,    /* nothing was done */
    SIM_FAULTED
} sim_outcome_t;

/* Does about *budget bytes of work at most, and subtracts what it did. */
sim_outcome_t sim_host_execute(sim_device_t *device, sim_engine_t *engine,
                               sim_command_t *command, long *budget);

#endif
