/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "exchange.h"
#include "combine.h"

#include <openmpi/accelerator/memory.h>
#include <openmpi/accelerator/scratch.h>
#include <openmpi/datatype/local.h>
#include <openmpi/datatype/pml.h>

#include <ucs/sys/math.h>

#include <sys/param.h>

/* Shares start at multiples of so many elements, which keeps copies aligned. */
#define MCA_ZE_GRAIN 64

/* What one round takes of a rank's share */
typedef struct {
    size_t first; /* among all elements */
    size_t count;
} mca_ze_slice_t;

static size_t mca_ze_share(const mca_ze_exchange_t *exchange, int rank)
{
    const mca_ze_collective_t *call = exchange->call;
    size_t even = ucs_div_round_up(call->count, exchange->num_ranks);

    if (call->shares != NULL) {
        return call->shares[rank];
    }
    if (call->place == MCA_ZE_SCATTERED) {
        return even;
    }
    return ucs_min(roundup(even, MCA_ZE_GRAIN),
                   call->count - exchange->starts[rank]);
}

static void mca_ze_exchange_divide(mca_ze_exchange_t *exchange)
{
    size_t extent = mca_ze_extent(exchange->call->type);
    size_t most   = MCA_ZE_ROUND_SIZE / (exchange->num_ranks * extent);

    for (int rank = 0; rank < exchange->num_ranks; ++rank) {
        size_t share = mca_ze_share(exchange, rank);

        exchange->starts[rank + 1] = exchange->starts[rank] + share;
        exchange->longest          = ucs_max(exchange->longest, share);
    }

    most           = ucs_max(most - (most % MCA_ZE_GRAIN), MCA_ZE_GRAIN);
    exchange->step = ucs_min(exchange->longest, most);
    exchange->operands.own_index    = exchange->rank;
    exchange->operands.num_operands = exchange->num_ranks;
    exchange->operands.stride =
            roundup(exchange->step * extent, MCA_ZE_SCRATCH_ALIGNMENT);
}

static const uct_ze_device_t *mca_ze_owner_of(const mca_ze_collective_t *call,
                                              const void *buffer, size_t count)
{
    return mca_ze_owner(buffer, mca_ze_span(call->type, count));
}

bool mca_ze_exchange_init(mca_ze_exchange_t *exchange,
                          const mca_ze_collective_t *call,
                          const uct_ze_job_operands_t *operands)
{
    *exchange = (mca_ze_exchange_t){
            .call     = call,
            .device   = mca_ze_owner_of(call, call->input, call->count),
            .operands = *operands};
    if (exchange->device == NULL) {
        return false;
    }

    mca_ze_ompi.PMPI_Comm_rank(call->comm, &exchange->rank);
    mca_ze_ompi.PMPI_Comm_size(call->comm, &exchange->num_ranks);
    exchange->starts = calloc(exchange->num_ranks + 1, sizeof(size_t));
    exchange->requests =
            (ompi_request_t **)calloc(exchange->num_ranks, 2 * sizeof(void *));
    if ((exchange->starts == NULL) || (exchange->requests == NULL)) {
        return false;
    }

    mca_ze_exchange_divide(exchange);
    exchange->slots = mca_ze_scratch_get(
            exchange->device, exchange->num_ranks * exchange->operands.stride);
    return exchange->slots != NULL;
}

/* After an error, a peer's message may yet land in a slot. */
void mca_ze_exchange_cleanup(mca_ze_exchange_t *exchange)
{
    if (exchange->result == OPAL_SUCCESS) {
        mca_ze_scratch_put(exchange->slots);
    }
    free((void *)exchange->requests);
    free(exchange->starts);
}

/* `done` elements of each share are behind us. */
static mca_ze_slice_t mca_ze_slice(const mca_ze_exchange_t *exchange, int rank,
                                   size_t done)
{
    size_t end   = exchange->starts[rank + 1];
    size_t first = ucs_min(exchange->starts[rank] + done, end);

    return (mca_ze_slice_t){first, ucs_min(end - first, exchange->step)};
}

static void *mca_ze_element(const mca_ze_exchange_t *exchange,
                            const void *buffer, size_t index)
{
    return UCS_PTR_BYTE_OFFSET(buffer,
                               index * mca_ze_extent(exchange->call->type));
}

static void *mca_ze_slot(const mca_ze_exchange_t *exchange, int rank)
{
    return exchange->slots + (rank * exchange->operands.stride);
}

static void mca_ze_post(mca_ze_exchange_t *exchange, bool is_send, void *buffer,
                        size_t count, int peer)
{
    const mca_ze_collective_t *call = exchange->call;
    ompi_request_t **request_p = &exchange->requests[exchange->num_requests];

    if ((count == 0) || (exchange->result != OPAL_SUCCESS)) {
        return;
    }

    if (is_send) {
        exchange->result = mca_ze_isend(
                buffer, count, call->type, peer, MCA_COLL_BASE_TAG_ALLREDUCE,
                MCA_PML_BASE_SEND_STANDARD, call->comm, request_p);
    } else {
        exchange->result = mca_ze_irecv(buffer, count, call->type, peer,
                                        MCA_COLL_BASE_TAG_ALLREDUCE, call->comm,
                                        request_p);
    }
    exchange->num_requests += (exchange->result == OPAL_SUCCESS);
}

static void mca_ze_wait(mca_ze_exchange_t *exchange)
{
    if (exchange->result == OPAL_SUCCESS) {
        exchange->result = mca_ze_ompi.PMPI_Waitall(
                exchange->num_requests, (void **)exchange->requests, NULL);
    }
    exchange->num_requests = 0;
}

/* Each rank starts with its neighbour, so that no link is everyone's first. */
static int mca_ze_peer(const mca_ze_exchange_t *exchange, int distance)
{
    return (exchange->rank + distance) % exchange->num_ranks;
}

static void mca_ze_collect(mca_ze_exchange_t *exchange, size_t done)
{
    mca_ze_slice_t own = mca_ze_slice(exchange, exchange->rank, done);

    for (int i = 1; i < exchange->num_ranks; ++i) {
        int from              = mca_ze_peer(exchange, exchange->num_ranks - i);
        int to                = mca_ze_peer(exchange, i);
        mca_ze_slice_t theirs = mca_ze_slice(exchange, to, done);

        mca_ze_post(exchange, false, mca_ze_slot(exchange, from), own.count,
                    from);
        mca_ze_post(
                exchange, true,
                mca_ze_element(exchange, exchange->call->input, theirs.first),
                theirs.count, to);
    }
    mca_ze_wait(exchange);
}

/*
 * Returns where the result lies. In place it goes to our slot first, so that a
 * launch which was given up half-way has spoilt no operand.
 */
static void *mca_ze_compute(mca_ze_exchange_t *exchange, size_t done)
{
    const mca_ze_collective_t *call = exchange->call;
    mca_ze_slice_t own = mca_ze_slice(exchange, exchange->rank, done);
    void *output       = mca_ze_element(
            exchange, call->output,
            (call->place == MCA_ZE_SCATTERED) ? done : own.first);
    void *result = mca_ze_slot(exchange, exchange->rank);

    if ((own.count == 0) || (exchange->result != OPAL_SUCCESS)) {
        return NULL;
    }
    if ((call->output_count > 0) && !call->is_in_place &&
        (mca_ze_owner_of(call, output, own.count) == exchange->device)) {
        result = output;
    }

    exchange->operands.own =
            (uintptr_t)mca_ze_element(exchange, call->input, own.first);
    mca_ze_combine(exchange->device, &exchange->operands, result,
                   exchange->slots, own.count, call->type);
    if ((call->output_count > 0) && (result != output)) {
        mca_ze_local_copy(result, (int)own.count, call->type, output,
                          (int)own.count, call->type);
    }
    return result;
}

static void mca_ze_distribute(mca_ze_exchange_t *exchange, size_t done,
                              void *result)
{
    const mca_ze_collective_t *call = exchange->call;
    mca_ze_slice_t own = mca_ze_slice(exchange, exchange->rank, done);

    for (int i = 1; i < exchange->num_ranks; ++i) {
        int from              = mca_ze_peer(exchange, exchange->num_ranks - i);
        int to                = mca_ze_peer(exchange, i);
        mca_ze_slice_t theirs = mca_ze_slice(exchange, from, done);

        if (call->output_count > 0) {
            mca_ze_post(exchange, false,
                        mca_ze_element(exchange, call->output, theirs.first),
                        theirs.count, from);
        }
        if ((call->place == MCA_ZE_TO_ALL) || (to == call->root)) {
            mca_ze_post(exchange, true, result, own.count, to);
        }
    }
    mca_ze_wait(exchange);
}

/* In place, a round overwrites only input that has been used by then. */
int mca_ze_exchange_run(mca_ze_exchange_t *exchange)
{
    for (size_t done = 0;
         (done < exchange->longest) && (exchange->result == OPAL_SUCCESS);
         done += exchange->step) {
        void *result;

        mca_ze_collect(exchange, done);
        result = mca_ze_compute(exchange, done);
        if (exchange->call->place != MCA_ZE_SCATTERED) {
            mca_ze_distribute(exchange, done, result);
        }
    }
    return exchange->result;
}
