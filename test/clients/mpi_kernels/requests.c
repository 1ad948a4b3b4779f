/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* What a program may do with the request of a message that a kernel packs */

#include "kernels.h"

#include <pthread.h>

#define WORDS   2048
#define STRIDE  3
#define THREADS 3
#define MANY    32
#define ROOM    (2 << 20) /* words */

typedef struct {
    field_t in, out;
    MPI_Datatype type;
    int tag;
} pair_t;

#define IN(_pair)  (_pair)->in.buffer, 1, (_pair)->type, next, (_pair)->tag
#define OUT(_pair) (_pair)->out.buffer, 1, (_pair)->type, previous, (_pair)->tag

static pair_t make_pair(int tag)
{
    return (pair_t){make_field((size_t)WORDS * STRIDE, rank),
                    make_field((size_t)WORDS * STRIDE, 15),
                    column(WORDS, STRIDE), tag};
}

static void require_received(pair_t *pair, size_t words)
{
    for (size_t i = 0; i < words * STRIDE; i += STRIDE) {
        pair->out.expected[i] = word(i, previous);
    }
    require_field(&pair->out);
}

static void run(void (*step)(void *), size_t words)
{
    pair_t pair = make_pair(7);

    measure(step, &pair);
    require_received(&pair, words);
}

static void send_less(void *arg)
{
    MPI_Datatype part  = column(WORDS / 2, STRIDE);
    const pair_t *pair = arg;
    MPI_Request request;
    MPI_Status status;
    int count;

    MPI_Irecv(pair->out.buffer, 1, pair->type, MPI_ANY_SOURCE, MPI_ANY_TAG,
              WORLD, &request);
    MPI_Send(pair->in.buffer, 1, part, next, pair->tag, WORLD);
    MPI_Wait(&request, &status);
    MPI_Get_elements(&status, pair->type, &count);
    require((count == WORDS / 2) && (status.MPI_SOURCE == previous) &&
                    (status.MPI_TAG == pair->tag),
            "a status is wrong");
    MPI_Type_free(&part);
}

static void shorter(void)
{
    run(send_less, WORDS / 2);
}

static void send_more(void *arg)
{
    MPI_Datatype part  = column(WORDS / 2, STRIDE);
    const pair_t *pair = arg;
    MPI_Request request;
    int result, class;

    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Irecv(pair->out.buffer, 1, part, previous, pair->tag, WORLD, &request);
    MPI_Send(IN(pair), WORLD);
    result = MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Error_class(result, &class);
    require(class == MPI_ERR_TRUNCATE, "a truncation is not reported");
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Type_free(&part);
}

static void truncated(void)
{
    run(send_more, 0);
}

static void cancel(void *arg)
{
    MPI_Request request;
    MPI_Status status;
    int is_cancelled;

    MPI_Irecv(OUT((pair_t *)arg), WORLD, &request);
    request = MPI_Request_f2c(MPI_Request_c2f(request));
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &is_cancelled);
    require(is_cancelled && (request == MPI_REQUEST_NULL), "a cancel failed");
}

static void cancelled(void)
{
    run(cancel, 0);
}

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it knows few calls */

/* The receiver learns of the end from a barrier after a synchronous send. */
static void free_early(void *arg)
{
    pair_t pair = *(pair_t *)arg;
    MPI_Request request;

    MPI_Type_dup(pair.type, &pair.type);
    MPI_Irecv(OUT(&pair), WORLD, &request);
    MPI_Request_free(&request);
    MPI_Issend(IN(&pair), WORLD, &request);
    MPI_Type_free(&pair.type);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    for (int i = 0, flag; i < 200; ++i) {
        MPI_Iprobe(rank, 0, WORLD, &flag, MPI_STATUS_IGNORE);
    }
}

static void freed(void)
{
    run(free_early, WORDS);
}

static void start_all(void *arg)
{
    MPI_Request *requests = (MPI_Request *)arg;

    MPI_Startall(4, requests);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
}

/* Each start sends what the buffer holds by then. */
static void persistent(void)
{
    pair_t pair = make_pair(7);
    MPI_Request requests[4];
    int from = -1;
    MPI_Comm comm;

    MPI_Comm_dup(WORLD, &comm);
    MPI_Recv_init(OUT(&pair), comm, &requests[0]);
    MPI_Recv_init(&from, 1, MPI_INT, previous, 0, WORLD, &requests[1]);
    MPI_Send_init(IN(&pair), comm, &requests[2]);
    MPI_Send_init(&rank, 1, MPI_INT, next, 0, WORLD, &requests[3]);
    MPI_Type_free(&pair.type);
    MPI_Comm_free(&comm);

    copy(pair.in.buffer, pair.out.expected, pair.in.count * sizeof(long));
    start_all((void *)requests);
    require_field(&pair.out);

    copy(pair.in.buffer, pair.in.expected, pair.in.count * sizeof(long));
    measure(start_all, (void *)requests);
    require_received(&pair, WORDS);
    require(from == previous, "a plain request beside ours is wrong");
    for (int i = 0; i < 4; ++i) {
        MPI_Request_free(&requests[i]);
    }
}

static void match_first(void *arg)
{
    const pair_t *pair = arg;
    MPI_Request requests[3];
    MPI_Message message;

    MPI_Isend(IN(pair), WORLD, &requests[0]);
    MPI_Isend(IN(pair), WORLD, &requests[1]);
    MPI_Mprobe(previous, pair->tag, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(pair->out.buffer, 1, pair->type, &message, MPI_STATUS_IGNORE);
    MPI_Mprobe(previous, pair->tag, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Imrecv(pair->out.buffer, 1, pair->type, &message, &requests[2]);
    MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
}

static void matched(void)
{
    run(match_first, WORDS);
}

static void poll_buffered(void *arg)
{
    static char room[(WORDS * sizeof(long)) + MPI_BSEND_OVERHEAD];
    int is_done = 0, index, size;
    MPI_Request requests[2];
    void *detached;

    MPI_Buffer_attach(room, sizeof(room));
    MPI_Irecv(OUT((pair_t *)arg), WORLD, &requests[0]);
    MPI_Ibsend(IN((pair_t *)arg), WORLD, &requests[1]);
    while (!is_done) {
        MPI_Request_get_status(requests[0], &is_done, MPI_STATUS_IGNORE);
    }
    MPI_Testany(2, requests, &index, &is_done, MPI_STATUS_IGNORE);
    require(is_done && (index == 0), "a request has not ended");
    MPI_Waitsome(2, requests, &is_done, &index, MPI_STATUSES_IGNORE);
    require((is_done == 1) && (index == 1), "the send has not ended");
    MPI_Buffer_detach((void *)&detached, &size);
}

static void polled(void)
{
    run(poll_buffered, WORDS);
}

/* MPI_Finalize() finds a request that has ended, and one that never will. */
static void leave_over(void *arg)
{
    const pair_t *pair = arg;
    MPI_Request requests[3];

    MPI_Recv_init(OUT(pair), WORLD, &requests[0]);
    MPI_Start(&requests[0]);
    MPI_Isend(IN(pair), WORLD, &requests[1]);
    MPI_Request_free(&requests[1]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    MPI_Irecv(pair->out.buffer, 1, pair->type, previous, 999, WORLD,
              &requests[2]);
}

static void left_over(void)
{
    run(leave_over, WORDS);
}

/* Each receive has room for 16 MiB, and fills only a stretch of its own. */
static void post_many(void *arg)
{
    MPI_Datatype roomy = column(ROOM, STRIDE);
    MPI_Datatype part  = column(WORDS / MANY, STRIDE);
    const size_t step  = (size_t)WORDS / MANY * STRIDE;
    const pair_t *pair = arg;
    MPI_Request requests[MANY];

    for (int i = 0; i < MANY; ++i) {
        MPI_Irecv(pair->out.buffer + (i * step), 1, roomy, previous, i, WORLD,
                  &requests[i]);
    }
    for (int i = 0; i < MANY; ++i) {
        MPI_Send(pair->in.buffer + (i * step), 1, part, next, i, WORLD);
    }
    MPI_Waitall(MANY, requests, MPI_STATUSES_IGNORE);
    MPI_Type_free(&roomy);
    MPI_Type_free(&part);
}

static void beyond_scratch(void)
{
    pair_t pair = make_pair(0);

    pair.out = make_field((size_t)(ROOM + WORDS) * STRIDE, 15);
    measure(post_many, &pair);
    require_received(&pair, WORDS);
}

/* Open MPI sets callbacks of its own on the two requests behind this one. */
static void isendrecv(void *arg)
{
    MPI_Request request;

    MPI_Isendrecv(IN((pair_t *)arg), OUT((pair_t *)arg), WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

static void combined(void)
{
    run(isendrecv, WORDS);
}

/* Open MPI starts the persistent requests of this call by a way of its own. */
static void alltoallv(void *arg)
{
    const pair_t *pair = arg;
    int to[num_ranks], from[num_ranks], places[num_ranks];

    for (int i = 0; i < num_ranks; ++i) {
        to[i]     = i == next;
        from[i]   = i == previous;
        places[i] = 0;
    }
    MPI_Alltoallv(pair->in.buffer, to, places, pair->type, pair->out.buffer,
                  from, places, pair->type, WORLD);
}

static void collective(void)
{
    run(alltoallv, WORDS);
}

static void *exchange_often(void *arg)
{
    pair_t pair = *(pair_t *)arg;

    for (int i = 0; i < 20; ++i) {
        pair.type = column(WORDS, STRIDE);
        MPI_Sendrecv(IN(&pair), OUT(&pair), WORLD, MPI_STATUS_IGNORE);
        MPI_Type_free(&pair.type);
    }
    return NULL;
}

static void run_threads(void *pairs)
{
    pthread_t ids[THREADS];

    for (int i = 0; i < THREADS; ++i) {
        pthread_create(&ids[i], NULL, exchange_often, (pair_t *)pairs + i);
    }
    for (int i = 0; i < THREADS; ++i) {
        pthread_join(ids[i], NULL);
    }
}

static void threads(void)
{
    pair_t pairs[THREADS];

    for (int i = 0; i < THREADS; ++i) {
        pairs[i] = make_pair(i);
    }
    measure(run_threads, pairs);
    for (int i = 0; i < THREADS; ++i) {
        require_received(&pairs[i], WORDS);
    }
}

const kernel_case_t request_cases[] = {
        CASE(shorter),  CASE(truncated),  CASE(cancelled),
        CASE(freed),    CASE(persistent), CASE(matched),
        CASE(combined), CASE(collective), CASE(threads),
        CASE(polled),   CASE(left_over),  CASE(beyond_scratch),
        {NULL, NULL}};
