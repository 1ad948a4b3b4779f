/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Point-to-point calls, and packing. Each rank sends to the next. */

#include "calls.h"
#include "memory.h"

#include <stdlib.h>

/* NOLINTBEGIN(clang-analyzer-optin.mpi.*): it knows only MPI_Wait */

#define PARTITIONS 4

#define TO(_call, _rank) \
    (_call)->in, (_call)->count, (_call)->type, _rank, 0, MPI_COMM_WORLD
#define FROM(_call, _rank) \
    (_call)->out, (_call)->count, (_call)->type, _rank, 0, MPI_COMM_WORLD

/* A send in one mode, after its receive has been posted */
#define DEFINE_SEND(_name, _blocking, _nonblocking, _to, _from) \
    static void _name(const call_t *call) \
    { \
        MPI_Request receive = start_receive(call, _from); \
        MPI_Request send    = MPI_REQUEST_NULL; \
        if (call->variant & NONBLOCKING) { \
            _nonblocking(TO(call, _to), &send); \
        } else if (call->variant & PERSISTENT) { \
            _blocking##_init(TO(call, _to), &send); \
            MPI_Start(&send); \
        } else { \
            _blocking(TO(call, _to)); \
        } \
        finish(&send); \
        finish(&receive); \
    }

static void finish(MPI_Request *request)
{
    wait_for(request);
    if (*request != MPI_REQUEST_NULL) {
        MPI_Request_free(request);
    }
}

static MPI_Request start_receive(const call_t *call, int source)
{
    MPI_Request request;

    if (call->variant & PERSISTENT) {
        MPI_Recv_init(FROM(call, source), &request);
        MPI_Start(&request);
    } else {
        MPI_Irecv(FROM(call, source), &request);
    }
    barrier();
    return request;
}

DEFINE_SEND(send_standard, MPI_Send, MPI_Isend, next, previous)
DEFINE_SEND(send_synchronous, MPI_Ssend, MPI_Issend, next, previous)
DEFINE_SEND(send_ready, MPI_Rsend, MPI_Irsend, next, previous)
DEFINE_SEND(send_from_buffer, MPI_Bsend, MPI_Ibsend, next, previous)
DEFINE_SEND(send_to_self, MPI_Send, MPI_Isend, rank, rank)

static void send_buffered(const call_t *call)
{
    int size     = (2 * call->size) + (2 * MPI_BSEND_OVERHEAD) + 4096;
    void *buffer = malloc(size);

    MPI_Buffer_attach(buffer, size);
    send_from_buffer(call);
    MPI_Buffer_detach((void *)&buffer, &size);
    free(buffer);
}

static void send_buffered_on_gpu(const call_t *call)
{
    /* Room for the overhead, also beside the shortest message */
    static char *buffer;
    static int size;
    char *detached;

    if (size < call->size + 4096) {
        size   = call->size + 4096;
        buffer = allocate("device", 0, size);
    }

    MPI_Buffer_attach(buffer, size);
    send_from_buffer(call);
    MPI_Buffer_detach((void *)&detached, &size);
    require(detached == buffer, "another buffer was detached");
}

/* The message is there before its receive. */
static void receive_matched(const call_t *call)
{
    MPI_Message message;
    MPI_Request request;

    MPI_Isend(TO(call, next), &request);
    MPI_Mprobe(previous, 0, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(call->out, call->count, call->type, &message, MPI_STATUS_IGNORE);
    wait_for(&request);
}

static void sendrecv(const call_t *call)
{
    MPI_Sendrecv(call->in, call->count, call->type, next, 0,
                 FROM(call, previous), MPI_STATUS_IGNORE);
}

static void sendrecv_replace(const call_t *call)
{
    MPI_Sendrecv_replace(call->out, call->count, call->type, next, 0, previous,
                         0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void exchange(const void *in, MPI_Datatype sent, void *out,
                     MPI_Datatype received)
{
    MPI_Type_commit(&sent);
    MPI_Type_commit(&received);
    MPI_Sendrecv(in, 1, sent, next, 0, out, 1, received, previous, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Type_free(&sent);
    MPI_Type_free(&received);
}

static void contiguous(const call_t *call)
{
    MPI_Datatype sent, received;

    MPI_Type_contiguous(call->count, call->type, &sent);
    MPI_Type_dup(sent, &received);
    exchange(call->in, sent, call->out, received);
}

/*
 * Small blocks, which the two sides lay out differently, one of them backwards
 */
static void vector(const call_t *call)
{
    int count = (call->size < 65536) ? (call->size / 8) : 8192;
    MPI_Datatype sent, received;

    MPI_Type_vector(count, 1, 3, MPI_DOUBLE, &sent);
    MPI_Type_vector(count / 2, 2, -3, MPI_DOUBLE, &received);
    exchange(call->in, sent, call->out + (2L * call->size), received);
}

static void subarray(const call_t *call)
{
    int sizes[] = {4, call->size / 8}, halves[] = {2, call->size / 16};
    MPI_Datatype sent, received;

    MPI_Type_create_subarray(2, sizes, halves, halves, MPI_ORDER_C, MPI_DOUBLE,
                             &sent);
    MPI_Type_create_subarray(2, sizes, halves, (int[]){1, 0}, MPI_ORDER_C,
                             MPI_DOUBLE, &received);
    exchange(call->in, sent, call->out, received);
}

/* Its odd size has a message's fragments end within numbers. */
static void structure(const call_t *call)
{
    int count = (call->size < 65536) ? (call->size / 16) : 4096;
    MPI_Datatype element, sent, received;

    MPI_Type_create_struct(3, (int[]){1, 1, 1}, (MPI_Aint[]){0, 4, 16},
                           (MPI_Datatype[]){MPI_CHAR, MPI_INT, MPI_DOUBLE},
                           &element);
    MPI_Type_contiguous(count, element, &sent);
    MPI_Type_dup(sent, &received);
    MPI_Type_free(&element);
    exchange(call->in, sent, call->out, received);
}

static void bottom(const call_t *call)
{
    exchange(MPI_BOTTOM, absolute_type(call, call->in), MPI_BOTTOM,
             absolute_type(call, call->out));
}

/* A header on the host, and its payload wherever the buffers are */
static MPI_Datatype with_header(const call_t *call, int *header, void *payload)
{
    MPI_Aint addresses[2];
    MPI_Datatype type;

    MPI_Get_address(header, &addresses[0]);
    MPI_Get_address(payload, &addresses[1]);
    MPI_Type_create_struct(2, (int[]){1, call->count}, addresses,
                           (MPI_Datatype[]){MPI_INT, call->type}, &type);
    return type;
}

static void bottom_mixed(const call_t *call)
{
    int header = -1;

    exchange(MPI_BOTTOM, with_header(call, &rank, call->in), MPI_BOTTOM,
             with_header(call, &header, call->out));
    require(header == previous, "a header is wrong");
}

static void repack(const call_t *call, const void *in, void *packed, void *out)
{
    int packed_end = 0, unpacked_end = 0;

    MPI_Pack(in, call->count, call->type, packed, call->size, &packed_end,
             MPI_COMM_WORLD);
    MPI_Unpack(packed, packed_end, &unpacked_end, out, call->count, call->type,
               MPI_COMM_WORLD);
}

static void pack(const call_t *call)
{
    repack(call, call->in, call->out + call->extent, call->out);
}

static void pack_to_host(const call_t *call)
{
    void *packed = malloc(call->size);

    repack(call, call->in, packed, call->out);
    free(packed);
}

static void pack_from_host(const call_t *call)
{
    char *host = calloc(2, call->extent);

    copy(host, call->in, call->extent);
    repack(call, host, call->out + call->extent, host + call->extent);
    copy(call->out, host + call->extent, call->extent);
    free(host);
}

static void pack_external(const call_t *call)
{
    char *packed    = call->out + call->extent;
    MPI_Aint ends[] = {4, 4};

    MPI_Pack_external("external32", call->in, call->count, call->type, packed,
                      call->size + 12, &ends[0]);
    MPI_Unpack_external("external32", packed, ends[0], &ends[1], call->out,
                        call->count, call->type);
    require((ends[0] == call->size + 4) && (ends[1] == ends[0]),
            "a position is wrong");
}

static void partitioned(const call_t *call)
{
    MPI_Count count = call->count / PARTITIONS;
    MPI_Request requests[2];

    MPI_Psend_init(call->in, PARTITIONS, count, call->type, next, 0,
                   MPI_COMM_WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Precv_init(call->out, PARTITIONS, count, call->type, previous, 0,
                   MPI_COMM_WORLD, MPI_INFO_NULL, &requests[1]);
    MPI_Start(&requests[0]);
    MPI_Start(&requests[1]);
    for (int i = PARTITIONS; i-- > 0;) {
        MPI_Pready(i, requests[0]);
    }
    finish(&requests[0]);
    finish(&requests[1]);
}

/* NOLINTEND(clang-analyzer-optin.mpi.*) */

const case_t point_cases[] = {
        {"send", send_standard, NONBLOCKING | PERSISTENT | GAPS},
        {"ssend", send_synchronous, NONBLOCKING | PERSISTENT | GAPS},
        {"rsend", send_ready, NONBLOCKING | PERSISTENT | GAPS},
        {"bsend", send_buffered, NONBLOCKING | PERSISTENT | GAPS},
        {"self", send_to_self, NONBLOCKING | PERSISTENT | GAPS},
        {"mrecv", receive_matched, GAPS},
        {"sendrecv", sendrecv, GAPS},
        {"sendrecv_replace", sendrecv_replace, GAPS},
        {"contiguous", contiguous, 0},
        {"vector", vector, 0},
        {"subarray", subarray, 0},
        {"struct", structure, 0},
        {"bsend_from_gpu", send_buffered_on_gpu, 0},
        {"bottom", bottom, GAPS},
        {"bottom_mixed", bottom_mixed, GAPS},
        {"pack", pack, GAPS},
        {"pack_to_host", pack_to_host, GAPS},
        {"pack_from_host", pack_from_host, GAPS},
        {"pack_external", pack_external, GAPS},
        {"partitioned", partitioned, 0},
        {NULL, NULL, 0}};
