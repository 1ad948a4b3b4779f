/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The cases of mpi_calls. A case makes some MPI calls on two buffers, and knows
 * nothing of where they are. All ranks run it together.
 */

#ifndef MPI_CALLS_H
#define MPI_CALLS_H

#include <mpi.h>

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define RANKS 4

/* A case's variants. It is run in each combination of those that it lists. */
enum {
    NONBLOCKING  = 1 << 0,
    PERSISTENT   = 1 << 1, /* never together with NONBLOCKING */
    IN_PLACE     = 1 << 2,
    USER_OP      = 1 << 3,
    GAPS         = 1 << 4, /* a datatype with gaps and a lower bound */
    ALL_VARIANTS = (1 << 5) - 1
};

typedef struct {
    /* Each has room for RANKS messages, or for twice that with GAPS. */
    char *in;
    char *out;
    int size; /* of a message in bytes, a multiple of 16 */
    unsigned variant;

    /* A message, as the variant describes it */
    int count;
    MPI_Datatype type;
    MPI_Aint extent;
    MPI_Op op;
} call_t;

typedef struct {
    const char *name;
    void (*run)(const call_t *call);
    unsigned variants;
} case_t;

/* Each ends with a null name. */
extern const case_t point_cases[], collective_cases[], window_cases[],
        file_cases[];

extern int rank, next, previous;

/* Gives up the core while it waits, as the ranks may outnumber the cores. */
void wait_for(MPI_Request *request);
void barrier(void);

static inline void require(bool condition, const char *complaint)
{
    if (!condition) {
        fprintf(stderr, "mpi_calls: %s\n", complaint);
        exit(EXIT_FAILURE);
    }
}

/* Copies between any two kinds of memory, without MPI. */
void copy(void *dst, const void *src, size_t length);

/* A committed type for one message at that address, for use with MPI_BOTTOM */
MPI_Datatype absolute_type(const call_t *call, const void *address);

#endif
