/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The cases of mpi_kernels. Each checks its own bytes, on all ranks at once. */

#ifndef MPI_KERNELS_H
#define MPI_KERNELS_H

#include "../mpi_calls/calls.h"

#include <stdint.h>

#define WORLD MPI_COMM_WORLD

typedef struct {
    const char *name;
    void (*run)(void);
} kernel_case_t;

#define CASE(_name) {#_name, _name}

/* Each ends with a null name. */
extern const kernel_case_t datatype_cases[], request_cases[], reduction_cases[];

extern int num_ranks;

/* A buffer of the kind that this rank was given, with a copy of those bytes */
void *upload(const void *bytes, size_t length);
void require_bytes(const void *buffer, const void *expected, size_t length);

/* A buffer of words that tell their index and their origin, and its model */
typedef struct {
    long *buffer;
    long *expected; /* on the host */
    size_t count;
} field_t;

static inline long word(size_t index, int origin)
{
    return (long)(index * 16) + origin;
}

field_t make_field(size_t count, int origin);
void require_field(const field_t *field);

/* A committed type for `count` words, each `stride` words after the last */
MPI_Datatype column(int count, int stride);

/*
 * Runs a step twice, and counts what the second asks of the GPUs. With the
 * memory "busy", work that waits for that step holds the compute ring.
 */
void measure(void (*step)(void *arg), void *arg);

#endif
