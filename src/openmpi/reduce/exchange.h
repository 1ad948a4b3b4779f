/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * A reduction among the GPUs of one node. Each rank gets its share of every
 * other rank's input, from all at once, combines those in the order of the
 * ranks, and sends the result to whoever needs it. So each element is computed
 * once, and always in the same way. The messages are MPI's own, and thus take
 * the best path that each pair has. Any thread may run an exchange.
 */

#ifndef MCA_ZE_EXCHANGE_H
#define MCA_ZE_EXCHANGE_H

#include "call.h"

#include <openmpi/accelerator/plugin.h>

typedef struct {
    const mca_ze_collective_t *call;
    const uct_ze_device_t *device;
    uct_ze_job_operands_t operands;
    int rank, num_ranks;
    size_t *starts; /* of each rank's share, and the end */
    size_t step;    /* elements of a share that one round takes */
    size_t longest; /* share */
    char *slots;    /* one for each rank, on the GPU */
    ompi_request_t **requests;
    int num_requests;
    int result; /* the first error */
} mca_ze_exchange_t;

/*
 * Returns whether this rank can take part: it has its input in device memory,
 * and room beside it. Either way the exchange needs its clean-up.
 */
bool mca_ze_exchange_init(mca_ze_exchange_t *exchange,
                          const mca_ze_collective_t *call,
                          const uct_ze_job_operands_t *operands);
void mca_ze_exchange_cleanup(mca_ze_exchange_t *exchange);

/* For all ranks, once they know that each can. Returns a status of Open MPI. */
int mca_ze_exchange_run(mca_ze_exchange_t *exchange);

#endif
