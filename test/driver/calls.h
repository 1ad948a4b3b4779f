/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Counts the calls that reach the driver, and fails those that a test chose.
 * Any thread may call these functions.
 */

#ifndef SIM_CALLS_H
#define SIM_CALLS_H

#include "sim.h"

/* Reads the environment, once. Returns false after saying what is wrong. */
bool sim_calls_start(void);

/* Returns the error with which this call must fail, or success. */
ze_result_t sim_calls_enter(const char *function);

/* See control.h. */
bool sim_calls_fail(const sim_failure_t *failure);
const char *sim_calls_failed_function(void);

#endif
