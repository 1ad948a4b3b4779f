/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The benchmark's memory, and what an application would do with it by itself */

#ifndef MPI_BENCH_MEMORY_H
#define MPI_BENCH_MEMORY_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

static inline void require(bool condition, const char *complaint)
{
    if (!condition) {
        fprintf(stderr, "mpi_bench: %s\n", complaint);
        exit(EXIT_FAILURE);
    }
}

/* `kind` is "device" for Level Zero's, "cuda" or "host". */
void memory_open(const char *kind, int rank);
void *memory_allocate(size_t size);

/* Both have finished when they return. Strides count doubles. */
void memory_copy(void *dst, const void *src, size_t length);
void memory_copy_strided(double *dst, size_t dst_stride, const double *src,
                         size_t src_stride, size_t count);

#endif
