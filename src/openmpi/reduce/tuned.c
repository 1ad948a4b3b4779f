/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "tuned.h"
#include "exchange.h"
#include "operation.h"

#include <openmpi/base/cache.h>
#include <openmpi/base/peers.h>
#include <openmpi/base/redirect.h>
#include <openmpi/base/stage.h>

#include <sys/param.h>

/* From this many bytes, an exchange takes less time than two copies do. */
#define MCA_ZE_LARGE (256UL << 10)

#define MCA_ZE_IN_PLACE ((void *)1)

/* NOLINTBEGIN(bugprone-macro-parentheses): lists of parameters */
#define MCA_ZE_BUFFERS const void *input, void *output
#define MCA_ZE_WHAT    opal_datatype_t *type, ompi_op_t *op
#define MCA_ZE_WHERE   void *comm, opal_object_t *module
/* NOLINTEND(bugprone-macro-parentheses) */

static struct {
    int (*allreduce)(MCA_ZE_BUFFERS, int count, MCA_ZE_WHAT, MCA_ZE_WHERE);
    int (*reduce)(MCA_ZE_BUFFERS, int count, MCA_ZE_WHAT, int root,
                  MCA_ZE_WHERE);
    int (*scatter)(MCA_ZE_BUFFERS, const int *counts, MCA_ZE_WHAT,
                   MCA_ZE_WHERE);
    int (*scatter_block)(MCA_ZE_BUFFERS, int count, MCA_ZE_WHAT, MCA_ZE_WHERE);
} mca_ze_tuned;

/* Leaves the call to Open MPI, with these buffers. */
static int mca_ze_tuned_run(const mca_ze_collective_t *call, MCA_ZE_BUFFERS)
{
    if (call->is_in_place) {
        input = MCA_ZE_IN_PLACE;
    }

    if (call->place == MCA_ZE_TO_ALL) {
        return mca_ze_tuned.allreduce(input, output, (int)call->count,
                                      call->type, call->op, call->comm,
                                      call->module);
    }
    if (call->place == MCA_ZE_TO_ROOT) {
        return mca_ze_tuned.reduce(input, output, (int)call->count, call->type,
                                   call->op, call->root, call->comm,
                                   call->module);
    }
    if (call->shares != NULL) {
        return mca_ze_tuned.scatter(input, output, call->shares, call->type,
                                    call->op, call->comm, call->module);
    }
    return mca_ze_tuned.scatter_block(input, output, (int)call->output_count,
                                      call->type, call->op, call->comm,
                                      call->module);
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
        return mca_ze_tuned_run(call, input, output);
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

    result = mca_ze_tuned_run(call, input, output);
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
        return mca_ze_tuned_run(call, call->input, call->output);
    }
    return mca_ze_run_on_host(call, moves_input, moves_output);
}

static void *mca_ze_check_peers(void *comm)
{
    return (mca_ze_uses_pml_ucx() && mca_ze_peers_fill(comm)) ? comm : NULL;
}

/*
 * The ranks vote, as each knows only its own memory. Whether a kernel is ready
 * has no say, so the order of a sum is the same on every run.
 */
static int mca_ze_run_large(const mca_ze_collective_t *call)
{
    uct_ze_job_operands_t operands = {0};
    mca_ze_exchange_t exchange;
    int all_can, result;

    if (!mca_ze_operation_describe(call->op, call->type, &operands) ||
        (mca_ze_cache_get(call->module, mca_ze_check_peers, call->comm, NULL) ==
         NULL)) {
        return mca_ze_tuned_run(call, call->input, call->output);
    }

    all_can = mca_ze_exchange_init(&exchange, call, &operands);
    result  = mca_ze_tuned.allreduce(
            MCA_ZE_IN_PLACE, &all_can, 1, mca_ze_ompi.ompi_mpi_int,
            mca_ze_ompi.ompi_mpi_op_min, call->comm, call->module);
    if ((result == OPAL_SUCCESS) && all_can) {
        result = mca_ze_exchange_run(&exchange);
    }
    mca_ze_exchange_cleanup(&exchange);

    if ((result == OPAL_SUCCESS) && !all_can) {
        return mca_ze_tuned_run(call, call->input, call->output);
    }
    return result;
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
        return mca_ze_tuned_run(call, call->input, output);
    }
    if (mca_ze_span(type, call->count) < MCA_ZE_LARGE) {
        return mca_ze_run_short(call);
    }
    return mca_ze_run_large(call);
}

static int mca_ze_allreduce(MCA_ZE_BUFFERS, int count, MCA_ZE_WHAT,
                            MCA_ZE_WHERE)
{
    mca_ze_collective_t call = {
            .place = MCA_ZE_TO_ALL, .count = count, .output_count = count};

    return mca_ze_run(&call, input, output, type, op, comm, module);
}

static int mca_ze_reduce(MCA_ZE_BUFFERS, int count, MCA_ZE_WHAT, int root,
                         MCA_ZE_WHERE)
{
    mca_ze_collective_t call = {
            .place = MCA_ZE_TO_ROOT, .count = count, .root = root};
    int rank;

    mca_ze_ompi.PMPI_Comm_rank(comm, &rank);
    call.output_count = (rank == root) ? count : 0;
    return mca_ze_run(&call, input, output, type, op, comm, module);
}

static int mca_ze_scatter(MCA_ZE_BUFFERS, const int *counts, MCA_ZE_WHAT,
                          MCA_ZE_WHERE)
{
    mca_ze_collective_t call = {.place = MCA_ZE_SCATTERED, .shares = counts};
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
                                .output_count = count};
    int size;

    mca_ze_ompi.PMPI_Comm_size(comm, &size);
    call.count = (size_t)count * size;
    return mca_ze_run(&call, input, output, type, op, comm, module);
}

void mca_ze_tuned_redirect(void)
{
    mca_ze_operations_bind();
    MCA_ZE_REDIRECT_IF_FOUND(ompi_coll_tuned_allreduce_intra_dec_fixed,
                             mca_ze_tuned.allreduce, mca_ze_allreduce);
    MCA_ZE_REDIRECT_IF_FOUND(ompi_coll_tuned_reduce_intra_dec_fixed,
                             mca_ze_tuned.reduce, mca_ze_reduce);
    MCA_ZE_REDIRECT_IF_FOUND(ompi_coll_tuned_reduce_scatter_intra_dec_fixed,
                             mca_ze_tuned.scatter, mca_ze_scatter);
    MCA_ZE_REDIRECT_IF_FOUND(
            ompi_coll_tuned_reduce_scatter_block_intra_dec_fixed,
            mca_ze_tuned.scatter_block, mca_ze_scatter_block);
}
