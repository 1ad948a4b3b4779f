/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "tuned.h"
#include "exchange.h"
#include "nodes.h"
#include "operation.h"

#include <openmpi/base/cache.h>
#include <openmpi/base/peers.h>
#include <openmpi/base/redirect.h>
#include <openmpi/base/stage.h>

#include <sys/param.h>

/* From this many bytes, an exchange takes less time than two copies do. */
#define MCA_ZE_LARGE (512UL << 10)

static mca_ze_coll_t mca_ze_tuned, mca_ze_han;

static int mca_ze_pass(const mca_ze_collective_t *call)
{
    return mca_ze_call_pass(call, call->coll, call->input, call->output);
}

/* Copies down once and up once. The other ranks cannot tell. */
static int mca_ze_run_on_host(const mca_ze_collective_t *call, bool moves_input,
                              bool moves_output)
{
    const opal_datatype_t *type = call->type;
    size_t span                 = mca_ze_span(type, call->count);
    size_t room                 = roundup(span, sizeof(max_align_t));
    char *memory                = malloc(2 * room);
    void *input = (void *)call->input, *output = call->output;
    int result;

    if (memory == NULL) {
        return mca_ze_pass(call);
    }

    if (moves_input) {
        input = memory - mca_ze_lowest_offset(type, call->count);
        mca_ze_stage_elements(type, (int)call->count, input, call->input);
    }
    if (call->is_in_place) {
        output = input;
    } else if (moves_output) {
        output = memory + room - mca_ze_lowest_offset(type, call->count);
        if (mca_ze_has_padding(type)) {
            mca_ze_stage_elements(type, (int)call->output_count, output,
                                  call->output);
        }
    }

    result = mca_ze_call_pass(call, call->coll, input, output);
    if (moves_output && (result == OPAL_SUCCESS)) {
        mca_ze_stage_elements(type, (int)call->output_count, call->output,
                              output);
    }
    free(memory);
    return result;
}

static int mca_ze_run_short(const mca_ze_collective_t *call)
{
    bool moves_input =
            mca_ze_has_gpu_bytes(call->input, call->count, call->type);
    bool moves_output =
            mca_ze_has_gpu_bytes(call->output, call->output_count, call->type);

    if (!moves_input && !moves_output) {
        return mca_ze_pass(call);
    }
    return mca_ze_run_on_host(call, moves_input, moves_output);
}

/*
 * The ranks vote, as each knows only its own memory. Whether a kernel is ready
 * has no say, so the order of a sum is the same on every run.
 */
static int mca_ze_run_on_node(const mca_ze_collective_t *call,
                              const uct_ze_job_operands_t *operands)
{
    mca_ze_exchange_t exchange;
    int all_can = mca_ze_exchange_init(&exchange, call, operands);
    int result  = mca_ze_call_vote(call, &all_can);

    if ((result == OPAL_SUCCESS) && all_can) {
        result = mca_ze_exchange_run(&exchange);
    }
    mca_ze_exchange_cleanup(&exchange);

    if ((result == OPAL_SUCCESS) && !all_can) {
        return mca_ze_pass(call);
    }
    return result;
}

static void *mca_ze_find_spread(void *comm)
{
    mca_ze_spread_t spread = mca_ze_peers_spread(comm);

    if ((spread == MCA_ZE_SHARED_NODES) && !mca_ze_nodes_can_run()) {
        spread = MCA_ZE_APART;
    }
    return (void *)(uintptr_t)spread;
}

/*
 * Within a node coll/han goes on to coll/tuned, and across nodes the reverse.
 */
static int mca_ze_run_large(const mca_ze_collective_t *call)
{
    bool is_han                    = call->coll == &mca_ze_han;
    uct_ze_job_operands_t operands = {0};
    mca_ze_spread_t spread;

    if (!mca_ze_operation_describe(call->op, call->type, &operands)) {
        return mca_ze_pass(call);
    }

    spread = (uintptr_t)mca_ze_cache_get(call->module, mca_ze_find_spread,
                                         call->comm, NULL);
    if ((spread == MCA_ZE_ONE_NODE) && !is_han) {
        return mca_ze_run_on_node(call, &operands);
    }
    if ((spread == MCA_ZE_SHARED_NODES) && is_han) {
        return mca_ze_nodes_run_whole(call);
    }
    if ((spread == MCA_ZE_SHARED_NODES) && (call->place != MCA_ZE_TO_ALL)) {
        return mca_ze_nodes_run_as_allreduce(call);
    }
    return mca_ze_pass(call);
}

static int mca_ze_run(mca_ze_collective_t *call, MCA_ZE_BUFFERS, MCA_ZE_WHAT,
                      MCA_ZE_WHERE)
{
    call->is_in_place = input == MCA_ZE_IN_PLACE;
    call->input       = call->is_in_place ? output : input;
    call->output      = output;
    call->type        = type;
    call->op          = op;
    call->comm        = comm;
    call->module      = module;

    if ((mca_ze_plugin == NULL) || (call->count == 0) || (type->size == 0)) {
        return mca_ze_pass(call);
    }
    if (mca_ze_span(type, call->count) < MCA_ZE_LARGE) {
        return mca_ze_run_short(call);
    }
    return mca_ze_run_large(call);
}

static int mca_ze_allreduce(const mca_ze_coll_t *coll, MCA_ZE_BUFFERS,
                            int count, MCA_ZE_WHAT, MCA_ZE_WHERE)
{
    mca_ze_collective_t call = {.place        = MCA_ZE_TO_ALL,
                                .count        = count,
                                .output_count = count,
                                .coll         = coll};

    return mca_ze_run(&call, input, output, type, op, comm, module);
}

static int mca_ze_reduce(const mca_ze_coll_t *coll, MCA_ZE_BUFFERS, int count,
                         MCA_ZE_WHAT, int root, MCA_ZE_WHERE)
{
    mca_ze_collective_t call = {.place = MCA_ZE_TO_ROOT,
                                .count = count,
                                .root  = root,
                                .coll  = coll};
    int rank;

    mca_ze_ompi.PMPI_Comm_rank(comm, &rank);
    call.output_count = (rank == root) ? count : 0;
    return mca_ze_run(&call, input, output, type, op, comm, module);
}

#define MCA_ZE_DEFINE_ENTRIES(_coll) \
    static int _coll##_allreduce(MCA_ZE_BUFFERS, int count, MCA_ZE_WHAT, \
                                 MCA_ZE_WHERE) \
    { \
        return mca_ze_allreduce(&(_coll), input, output, count, type, op, \
                                comm, module); \
    } \
    static int _coll##_reduce(MCA_ZE_BUFFERS, int count, MCA_ZE_WHAT, \
                              int root, MCA_ZE_WHERE) \
    { \
        return mca_ze_reduce(&(_coll), input, output, count, type, op, root, \
                             comm, module); \
    }

MCA_ZE_DEFINE_ENTRIES(mca_ze_tuned)
MCA_ZE_DEFINE_ENTRIES(mca_ze_han)

static int mca_ze_scatter(MCA_ZE_BUFFERS, const int *counts, MCA_ZE_WHAT,
                          MCA_ZE_WHERE)
{
    mca_ze_collective_t call = {
            .place = MCA_ZE_SCATTERED, .shares = counts, .coll = &mca_ze_tuned};
    int rank, size;

    mca_ze_ompi.PMPI_Comm_rank(comm, &rank);
    mca_ze_ompi.PMPI_Comm_size(comm, &size);
    call.output_count = counts[rank];
    for (int i = 0; i < size; ++i) {
        call.count += counts[i];
    }
    return mca_ze_run(&call, input, output, type, op, comm, module);
}

static int mca_ze_scatter_block(MCA_ZE_BUFFERS, int count, MCA_ZE_WHAT,
                                MCA_ZE_WHERE)
{
    mca_ze_collective_t call = {.place        = MCA_ZE_SCATTERED,
                                .output_count = count,
                                .coll         = &mca_ze_tuned};
    int size;

    mca_ze_ompi.PMPI_Comm_size(comm, &size);
    call.count = (size_t)count * size;
    return mca_ze_run(&call, input, output, type, op, comm, module);
}

void mca_ze_tuned_redirect(void)
{
    mca_ze_operations_bind();
    mca_ze_nodes_bind();
    MCA_ZE_REDIRECT_IF_FOUND(mca_coll_han_allreduce_intra_dynamic,
                             mca_ze_han.allreduce, mca_ze_han_allreduce);
    MCA_ZE_REDIRECT_IF_FOUND(mca_coll_han_reduce_intra_dynamic,
                             mca_ze_han.reduce, mca_ze_han_reduce);
    MCA_ZE_REDIRECT_IF_FOUND(ompi_coll_tuned_allreduce_intra_dec_fixed,
                             mca_ze_tuned.allreduce, mca_ze_tuned_allreduce);
    MCA_ZE_REDIRECT_IF_FOUND(ompi_coll_tuned_reduce_intra_dec_fixed,
                             mca_ze_tuned.reduce, mca_ze_tuned_reduce);
    MCA_ZE_REDIRECT_IF_FOUND(ompi_coll_tuned_reduce_scatter_intra_dec_fixed,
                             mca_ze_tuned.scatter, mca_ze_scatter);
    MCA_ZE_REDIRECT_IF_FOUND(
            ompi_coll_tuned_reduce_scatter_block_intra_dec_fixed,
            mca_ze_tuned.scatter_block, mca_ze_scatter_block);
}
