/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Every collective that takes a buffer. */

#include "calls.h"

/* NOLINTBEGIN(clang-analyzer-optin.mpi.*): it knows only MPI_Wait */

#define ROOT  1
#define MODES (NONBLOCKING | PERSISTENT | GAPS)

/* Makes a call in the variant's mode, with all its arguments but the last. */
#define RUN(_blocking, _nonblocking, ...) \
    do { \
        MPI_Request _request = MPI_REQUEST_NULL; \
        if (call->variant & NONBLOCKING) { \
            _nonblocking(__VA_ARGS__, &_request); \
        } else if (call->variant & PERSISTENT) { \
            _blocking##_init(__VA_ARGS__, MPI_INFO_NULL, &_request); \
        } else { \
            _blocking(__VA_ARGS__); \
        } \
        finish(call, &_request); \
    } while (0)

#define WORLD(_blocking, _nonblocking, ...) \
    RUN(_blocking, _nonblocking, __VA_ARGS__, MPI_COMM_WORLD)

#define MESSAGE(_buffer) _buffer, call->count, call->type
#define REDUCTION(_in)   _in, MESSAGE(call->out), call->op

/* One message for each rank, in the reverse order of the ranks */
typedef struct {
    int counts[RANKS];
    int places[RANKS];
    int offsets[RANKS];
    MPI_Aint wide_offsets[RANKS];
    MPI_Datatype types[RANKS];
} layout_t;

static void finish(const call_t *call, MPI_Request *request)
{
    if (!(call->variant & PERSISTENT)) {
        wait_for(request);
        return;
    }

    /* A second all-to-all in place would undo the first. */
    for (int round = (call->variant & IN_PLACE) != 0; round < 2; ++round) {
        MPI_Start(request);
        wait_for(request);
    }
    MPI_Request_free(request);
}

static layout_t layout_of(const call_t *call, int num_ranks)
{
    layout_t layout;

    for (int i = 0; i < num_ranks; ++i) {
        layout.counts[i]       = call->count;
        layout.places[i]       = (num_ranks - 1 - i) * call->count;
        layout.offsets[i]      = (num_ranks - 1 - i) * (int)call->extent;
        layout.wide_offsets[i] = layout.offsets[i];
        layout.types[i]        = call->type;
    }
    return layout;
}

static void *input(const call_t *call)
{
    return (call->variant & IN_PLACE) ? MPI_IN_PLACE : call->in;
}

static void *at_root(const call_t *call, void *buffer)
{
    return ((call->variant & IN_PLACE) && (rank == ROOT)) ? MPI_IN_PLACE :
                                                            buffer;
}

static void bcast(const call_t *call)
{
    WORLD(MPI_Bcast, MPI_Ibcast, MESSAGE(call->out), ROOT);
}

static void bcast_bottom(const call_t *call)
{
    MPI_Datatype type = absolute_type(call, call->out);

    WORLD(MPI_Bcast, MPI_Ibcast, MPI_BOTTOM, 1, type, ROOT);
    MPI_Type_free(&type);
}

static void gather(const call_t *call)
{
    WORLD(MPI_Gather, MPI_Igather, MESSAGE(at_root(call, call->in)),
          MESSAGE(call->out), ROOT);
}

static void gatherv(const call_t *call)
{
    layout_t all = layout_of(call, RANKS);

    WORLD(MPI_Gatherv, MPI_Igatherv, MESSAGE(at_root(call, call->in)),
          call->out, all.counts, all.places, call->type, ROOT);
}

static void scatter(const call_t *call)
{
    WORLD(MPI_Scatter, MPI_Iscatter, MESSAGE(call->in),
          MESSAGE(at_root(call, call->out)), ROOT);
}

static void scatterv(const call_t *call)
{
    layout_t all = layout_of(call, RANKS);

    WORLD(MPI_Scatterv, MPI_Iscatterv, call->in, all.counts, all.places,
          call->type, MESSAGE(at_root(call, call->out)), ROOT);
}

static void allgather(const call_t *call)
{
    WORLD(MPI_Allgather, MPI_Iallgather, MESSAGE(input(call)),
          MESSAGE(call->out));
}

static void allgatherv(const call_t *call)
{
    layout_t all = layout_of(call, RANKS);

    WORLD(MPI_Allgatherv, MPI_Iallgatherv, MESSAGE(input(call)), call->out,
          all.counts, all.places, call->type);
}

static void alltoall(const call_t *call)
{
    WORLD(MPI_Alltoall, MPI_Ialltoall, MESSAGE(input(call)),
          MESSAGE(call->out));
}

static void alltoallv(const call_t *call)
{
    layout_t all = layout_of(call, RANKS);

    WORLD(MPI_Alltoallv, MPI_Ialltoallv, input(call), all.counts, all.places,
          call->type, call->out, all.counts, all.places, call->type);
}

static void alltoallw(const call_t *call)
{
    layout_t all = layout_of(call, RANKS);

    WORLD(MPI_Alltoallw, MPI_Ialltoallw, input(call), all.counts, all.offsets,
          all.types, call->out, all.counts, all.offsets, all.types);
}

static void reduce(const call_t *call)
{
    WORLD(MPI_Reduce, MPI_Ireduce, REDUCTION(at_root(call, call->in)), ROOT);
}

static void allreduce(const call_t *call)
{
    WORLD(MPI_Allreduce, MPI_Iallreduce, REDUCTION(input(call)));
}

static void reduce_scatter(const call_t *call)
{
    layout_t all = layout_of(call, RANKS);

    WORLD(MPI_Reduce_scatter, MPI_Ireduce_scatter, input(call), call->out,
          all.counts, call->type, call->op);
}

static void reduce_scatter_block(const call_t *call)
{
    WORLD(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block,
          REDUCTION(input(call)));
}

static void scan(const call_t *call)
{
    WORLD(MPI_Scan, MPI_Iscan, REDUCTION(input(call)));
}

static void exscan(const call_t *call)
{
    WORLD(MPI_Exscan, MPI_Iexscan, REDUCTION(input(call)));
}

/* It spans several of the pieces in which a large operand is staged. */
static void reduce_local(const call_t *call)
{
    MPI_Reduce_local(call->in, call->out, (RANKS * call->count) - 1, call->type,
                     call->op);
}

/* Each operation once, and elements of each size, with padding too */
static void each_op(const call_t *call)
{
    const struct {
        MPI_Op op;
        MPI_Datatype type;
    } rows[]  = {{MPI_MAX, MPI_INT8_T},        {MPI_MIN, MPI_SHORT},
                 {MPI_SUM, MPI_UNSIGNED_LONG}, {MPI_PROD, MPI_UINT16_T},
                 {MPI_LAND, MPI_INT},          {MPI_LOR, MPI_UINT8_T},
                 {MPI_LXOR, MPI_INT64_T},      {MPI_BAND, MPI_BYTE},
                 {MPI_BOR, MPI_UINT32_T},      {MPI_BXOR, MPI_LONG},
                 {MPI_MAXLOC, MPI_2INT},       {MPI_MINLOC, MPI_LONG_INT}};
    int piece = call->size / RANKS;
    MPI_Aint lower, extent;

    for (size_t i = 0; i < sizeof(rows) / sizeof(rows[0]); ++i) {
        MPI_Type_get_extent(rows[i].type, &lower, &extent);
        WORLD(MPI_Allreduce, MPI_Iallreduce, call->in, call->out + (i * piece),
              (int)((piece + extent - 1) / extent), rows[i].type, rows[i].op);
    }
}

static MPI_Comm ring(void)
{
    static MPI_Comm comm = MPI_COMM_NULL;

    if (comm == MPI_COMM_NULL) {
        MPI_Cart_create(MPI_COMM_WORLD, 1, (int[]){RANKS}, (int[]){1}, 0,
                        &comm);
    }
    return comm;
}

static void neighbor_allgather(const call_t *call)
{
    RUN(MPI_Neighbor_allgather, MPI_Ineighbor_allgather, MESSAGE(call->in),
        MESSAGE(call->out), ring());
}

static void neighbor_allgatherv(const call_t *call)
{
    layout_t two = layout_of(call, 2);

    RUN(MPI_Neighbor_allgatherv, MPI_Ineighbor_allgatherv, MESSAGE(call->in),
        call->out, two.counts, two.places, call->type, ring());
}

static void neighbor_alltoall(const call_t *call)
{
    RUN(MPI_Neighbor_alltoall, MPI_Ineighbor_alltoall, MESSAGE(call->in),
        MESSAGE(call->out), ring());
}

static void neighbor_alltoallv(const call_t *call)
{
    layout_t two = layout_of(call, 2);

    RUN(MPI_Neighbor_alltoallv, MPI_Ineighbor_alltoallv, call->in, two.counts,
        two.places, call->type, call->out, two.counts, two.places, call->type,
        ring());
}

static void neighbor_alltoallw(const call_t *call)
{
    layout_t two = layout_of(call, 2);

    RUN(MPI_Neighbor_alltoallw, MPI_Ineighbor_alltoallw, call->in, two.counts,
        two.wide_offsets, two.types, call->out, two.counts, two.wide_offsets,
        two.types, ring());
}

/* NOLINTEND(clang-analyzer-optin.mpi.*) */

const case_t collective_cases[] = {
        {"bcast", bcast, MODES},
        {"bcast_bottom", bcast_bottom, MODES},
        {"gather", gather, MODES | IN_PLACE},
        {"gatherv", gatherv, MODES | IN_PLACE},
        {"scatter", scatter, MODES | IN_PLACE},
        {"scatterv", scatterv, MODES | IN_PLACE},
        {"allgather", allgather, MODES | IN_PLACE},
        {"allgatherv", allgatherv, MODES | IN_PLACE},
        {"alltoall", alltoall, MODES | IN_PLACE},
        {"alltoallv", alltoallv, MODES | IN_PLACE},
        {"alltoallw", alltoallw, MODES | IN_PLACE},
        {"reduce", reduce, MODES | IN_PLACE | USER_OP},
        {"allreduce", allreduce, MODES | IN_PLACE | USER_OP},
        {"reduce_scatter", reduce_scatter, MODES | IN_PLACE | USER_OP},
        {"reduce_scatter_block", reduce_scatter_block,
         MODES | IN_PLACE | USER_OP},
        {"scan", scan, MODES | IN_PLACE | USER_OP},
        {"exscan", exscan, MODES | IN_PLACE | USER_OP},
        {"reduce_local", reduce_local, USER_OP | GAPS},
        {"each_op", each_op, NONBLOCKING},
        {"neighbor_allgather", neighbor_allgather, MODES},
        {"neighbor_allgatherv", neighbor_allgatherv, MODES},
        {"neighbor_alltoall", neighbor_alltoall, MODES},
        {"neighbor_alltoallv", neighbor_alltoallv, MODES},
        {"neighbor_alltoallw", neighbor_alltoallw, MODES},
        {NULL, NULL, 0}};
