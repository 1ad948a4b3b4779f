/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Counts what the process asks of Level Zero, with the loader's tracing layer.
 */

#ifndef MPI_KERNELS_TRACE_H
#define MPI_KERNELS_TRACE_H

#include <stdbool.h>

enum {
    SUBMISSIONS,
    LAUNCHES,
    COPIES,
    HOST_BYTES,   /* relayed, or copied to or from anything but device memory */
    DIRECT_BYTES, /* by the count of ze_ipc */
    PACKS,        /* this and the next are among the launches */
    REDUCTIONS,
    NUM_COUNTS
};

extern _Atomic unsigned long counts[NUM_COUNTS];

/* Needs ZE_ENABLE_TRACING_LAYER=1, and comes before the first command list. */
void trace_start(void);

void trace_count(bool is_on);

#endif
