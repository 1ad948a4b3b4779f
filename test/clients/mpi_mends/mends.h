/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The cases of mpi_mends. Each is a correct program that Open MPI gets wrong on
 * UCX or on GPU memory unless it is mended, and checks its own results.
 */

#ifndef MPI_MENDS_H
#define MPI_MENDS_H

#include "../mpi_calls/calls.h"
#include "../mpi_calls/memory.h"

#define WORLD MPI_COMM_WORLD

typedef struct {
    const char *name;
    void (*run)(void);
} mend_t;

#define MEND(_name) {#_name, _name}

/* Each ends with a null name. */
extern const mend_t window_mends[], other_mends[];

/* The kind that the command line names; see memory.h. */
extern const char *memory;

/* A buffer of that kind, with a copy of some bytes */
void *place(const void *bytes, size_t length);

/* Word `index` of the numbered buffer `seed` */
long word(long seed, size_t index);
long *numbered(const char *kind, long seed, size_t count);

/* Requires the words of a buffer to be those from `first` on. */
void expect(const long *buffer, long seed, size_t first, size_t count);

#endif
