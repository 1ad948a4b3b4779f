/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * CUDA memory on the first NVIDIA GPU, for the comparison with cuda_ipc. The
 * driver is opened at run time. Any failure here ends the process.
 */

#ifndef BENCH_CUDA_H
#define BENCH_CUDA_H

#include <stddef.h>

/* Also gives this thread the context that UCX needs. */
void bench_cuda_start(void);

void *bench_cuda_alloc(size_t size);
void bench_cuda_free(void *address);
void bench_cuda_copy(void *dst, const void *src, size_t length);

#endif
