/*
 * CUDA memory on the first NVIDIA GPU, for the comparison with cuda_ipc. The
 * driver is opened at run time. Any failure here ends the process.
 */

#ifndef BENCH_CUDA_H
#define BENCH_CUDA_H

#include <stddef.h>

/* Also gives this thread the context that UCX needs. */
/* Calls the driver, given the types of the parameters in parentheses. */
#define BENCH_CUDA(_name, _types, ...) \
    bench_cuda_check(#_name, \
                     ((int(*) _types)bench_cuda_find(#_name))(__VA_ARGS__))

void *bench_cuda_find(const char *name);
void bench_cuda_check(const char *name, int result);

/* Each thread calls this first. */
void bench_cuda_start(void);

void *bench_cuda_alloc(size_t size);
void bench_cuda_free(void *address);
void bench_cuda_copy(void *dst, const void *src, size_t length);

#endif
