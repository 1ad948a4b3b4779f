/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "nodes.h"

#include <openmpi/accelerator/memory.h>
#include <openmpi/accelerator/scratch.h>
#include <openmpi/base/settings.h>
#include <openmpi/datatype/local.h>

#include <ucs/sys/math.h>

static mca_ze_coll_t mca_ze_han_simple;

/* Where coll/han stays out, an allreduce may be a reduce and a broadcast. */
static _Thread_local bool mca_ze_is_in_allreduce;

void mca_ze_nodes_bind(void)
{
    mca_ze_han_simple.allreduce =
            mca_ze_lookup("mca_coll_han_allreduce_intra_simple");
    mca_ze_han_simple.reduce =
            mca_ze_lookup("mca_coll_han_reduce_intra_simple");
}

bool mca_ze_nodes_can_run(void)
{
    return (mca_ze_han_simple.allreduce != NULL) &&
           (mca_ze_han_simple.reduce != NULL) &&
           mca_ze_setting_is_default(
                   mca_ze_setting_find("coll_han_priority")) &&
           mca_ze_setting_is_default(
                   mca_ze_setting_find("coll_han_reproducible"));
}

static const uct_ze_device_t *mca_ze_input_gpu(const mca_ze_collective_t *call)
{
    return mca_ze_owner(call->input, mca_ze_span(call->type, call->count));
}

int mca_ze_nodes_run_whole(const mca_ze_collective_t *call)
{
    int all_can = mca_ze_input_gpu(call) != NULL;
    int result  = mca_ze_call_vote(call, &all_can);

    if (result != OPAL_SUCCESS) {
        return result;
    }
    return mca_ze_call_pass(call, all_can ? &mca_ze_han_simple : call->coll,
                            call->input, call->output);
}

/* Where this rank's output starts, among all elements */
static size_t mca_ze_output_start(const mca_ze_collective_t *call)
{
    size_t start = 0;
    int rank;

    if (call->place != MCA_ZE_SCATTERED) {
        return 0;
    }

    mca_ze_ompi.PMPI_Comm_rank(call->comm, &rank);
    if (call->shares == NULL) {
        return rank * call->output_count;
    }
    while (rank-- > 0) {
        start += call->shares[rank];
    }
    return start;
}

/* In place, a round overwrites only input that has been used by then. */
static int mca_ze_nodes_round(const mca_ze_collective_t *call, char *all,
                              size_t done, size_t count)
{
    size_t extent = mca_ze_extent(call->type);
    size_t start  = mca_ze_output_start(call);
    size_t first  = ucs_max(start, done);
    size_t end    = ucs_min(start + call->output_count, done + count);
    int result;

    mca_ze_is_in_allreduce = true;
    result                 = mca_ze_ompi.PMPI_Allreduce(
            (const char *)call->input + (done * extent), all, (int)count,
            call->type, call->op, call->comm);
    mca_ze_is_in_allreduce = false;
    if ((result != OPAL_SUCCESS) || (first >= end)) {
        return result;
    }
    return mca_ze_local_copy(UCS_PTR_BYTE_OFFSET(all, (first - done) * extent),
                             (int)(end - first), call->type,
                             (char *)call->output + ((first - start) * extent),
                             (int)(end - first), call->type);
}

int mca_ze_nodes_run_as_allreduce(const mca_ze_collective_t *call)
{
    const uct_ze_device_t *device = mca_ze_input_gpu(call);
    size_t extent                 = mca_ze_extent(call->type);
    size_t step = ucs_min(call->count, MCA_ZE_ROUND_SIZE / extent);
    char *all   = NULL;
    int all_can, result;

    if ((device != NULL) && !mca_ze_is_in_allreduce) {
        all = mca_ze_scratch_get(device, step * extent);
    }
    all_can = all != NULL;
    result  = mca_ze_call_vote(call, &all_can);
    if ((result == OPAL_SUCCESS) && !all_can) {
        mca_ze_scratch_put(all);
        return mca_ze_call_pass(call, call->coll, call->input, call->output);
    }

    for (size_t done = 0; (done < call->count) && (result == OPAL_SUCCESS);
         done += step) {
        result = mca_ze_nodes_round(call, all, done,
                                    ucs_min(step, call->count - done));
    }

    /* After an error, a peer's message may yet land there. */
    if (result == OPAL_SUCCESS) {
        mca_ze_scratch_put(all);
    }
    return result;
}
