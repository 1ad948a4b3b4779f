/*
 * A stream of compute kernels that fills the initiator's GPU, as a model's
 * layers would. It is for NVIDIA, where it shares the test driver's CUDA
 * context.
 */

#ifndef BENCH_BUSY_H
#define BENCH_BUSY_H

/* Returns once it has measured the stream's rate with the GPU to itself. */
void bench_busy_start(void);

/* Returns its rate since the start, where 1 is that rate. */
double bench_busy_stop(void);

#endif
