/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The GPU's clock, and the pace at which memory is polled. Any thread may
 * call these.
 */

#ifndef XE_CLOCK_H
#define XE_CLOCK_H

#include <stdint.h>
#include <time.h>

#define XE_CLOCK_HZ 19200000

uint64_t xe_clock_ns(clockid_t clock);

uint64_t xe_clock_ticks(void);

/*
 * Sleeps between two polls of a wait that began at the CLOCK_MONOTONIC time
 * start_ns.
 */
void xe_clock_pause(uint64_t start_ns);

/* Asks the scheduler to end the calling thread's pauses on time. */
void xe_clock_wake_promptly(void);

#endif
