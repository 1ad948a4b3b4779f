/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "call.h"

int mca_ze_call_pass(const mca_ze_collective_t *call, const mca_ze_coll_t *coll,
                     MCA_ZE_BUFFERS)
{
    if (call->is_in_place) {
        input = MCA_ZE_IN_PLACE;
    }

    if (call->place == MCA_ZE_TO_ALL) {
        return coll->allreduce(input, output, (int)call->count, call->type,
                               call->op, call->comm, call->module);
    }
    if (call->place == MCA_ZE_TO_ROOT) {
        return coll->reduce(input, output, (int)call->count, call->type,
                            call->op, call->root, call->comm, call->module);
    }
    if (call->shares != NULL) {
        return coll->scatter(input, output, call->shares, call->type, call->op,
                             call->comm, call->module);
    }
    return coll->scatter_block(input, output, (int)call->output_count,
                               call->type, call->op, call->comm, call->module);
}

int mca_ze_call_vote(const mca_ze_collective_t *call, int *flag_p)
{
    return call->coll->allreduce(
            MCA_ZE_IN_PLACE, flag_p, 1, mca_ze_ompi.ompi_mpi_int,
            mca_ze_ompi.ompi_mpi_op_min, call->comm, call->module);
}
