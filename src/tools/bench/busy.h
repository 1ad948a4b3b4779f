/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * A model that is being served: steps of 20 ms, back to back on the process's
 * compute ring, each queued while the one before runs. A step holds the ring as
 * a model's kernels do, but computes nothing, so it takes as long on any GPU.
 * Failures are fatal.
 */

#ifndef BENCH_BUSY_H
#define BENCH_BUSY_H

#define BENCH_BUSY_STEP 0.02 /* seconds */

/* Returns once the first step runs. */
void bench_busy_start(unsigned gpu);

/* Waits so that successive transfers start at all points of a step alike. */
void bench_busy_stagger(void);

/* Returns the share of the time that the model had the ring. */
double bench_busy_stop(void);

#endif
