/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The buffers of the MPI clients, which last until the process ends. */

#ifndef MPI_CALLS_MEMORY_H
#define MPI_CALLS_MEMORY_H

#include <stddef.h>

/* Opens a rank's own GPU, and the next one. */
void open_gpus(int rank);

/*
 * `kind` is host, device, managed, virtual for a range of several mappings, or
 * two_gpus, for which the buffer of index 1 lies on the next GPU. The kind
 * malloc needs no open GPU.
 */
char *allocate(const char *kind, int index, size_t length);

#endif
