/* Counts what the process asks of Level Zero, with the loader's tracing layer.
 */

#ifndef MPI_KERNELS_TRACE_H
#define MPI_KERNELS_TRACE_H

#include <stdbool.h>

enum {
    SUBMISSIONS,
    LAUNCHES,
    COPIES,
    HOST_BYTES, /* that were copied to or from anything but device memory */
    NUM_COUNTS
};

extern _Atomic unsigned long counts[NUM_COUNTS];
extern _Atomic bool is_counting;

/* Needs ZE_ENABLE_TRACING_LAYER=1, and comes before the first command list. */
void trace_start(void);

#endif
