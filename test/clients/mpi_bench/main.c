/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * mpi_bench MEMORY CALL SIZE...: times a call on doubles, for any MPI. It
 * prints each size with the microseconds that the call takes, in the best of
 * many short runs, and checks the result. On a busy machine, only the best runs
 * show what a call costs. buildlib/mpi-bench describes the calls.
 */

#include "memory.h"

#include <mpi.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define WORLD       MPI_COMM_WORLD
#define SECONDS     0.2  /* for each size */
#define RUN_SECONDS 2e-4 /* the least that one run should take */
#define MIN_RUNS    5

/* Between the doubles of a face, as across a cube of this side */
#define FACE_STRIDE 64

#define UNTOUCHED (-1.0)

static int rank, num_ranks, next, previous;
static int count, share; /* doubles in all, and for each rank */
static double *in, *out, *packed;
static MPI_Datatype face_type;

static double input(int origin, size_t index)
{
    return (double)((origin + 1) * (1 + (index % 251)));
}

static double sum(size_t index)
{
    return input(0, index) * num_ranks * (num_ranks + 1) / 2;
}

static void pingpong(void)
{
    for (int turn = 0; (turn < 2) && (rank < 2); ++turn) {
        if (turn == rank) {
            MPI_Send(in, count, MPI_DOUBLE, !rank, 0, WORLD);
        } else {
            MPI_Recv(out, count, MPI_DOUBLE, !rank, 0, WORLD,
                     MPI_STATUS_IGNORE);
        }
    }
}

static double after_pingpong(size_t i)
{
    return (rank < 2) ? input(!rank, i) : UNTOUCHED;
}

static void bcast(void)
{
    MPI_Bcast((rank == 0) ? in : out, count, MPI_DOUBLE, 0, WORLD);
}

static double after_bcast(size_t i)
{
    return (rank == 0) ? UNTOUCHED : input(0, i);
}

static void allreduce(void)
{
    MPI_Allreduce(in, out, count, MPI_DOUBLE, MPI_SUM, WORLD);
}

static void reduce(void)
{
    MPI_Reduce(in, out, count, MPI_DOUBLE, MPI_SUM, 0, WORLD);
}

static double after_reduce(size_t i)
{
    return (rank == 0) ? sum(i) : UNTOUCHED;
}

static void reduce_scatter(void)
{
    MPI_Reduce_scatter_block(in, out, share, MPI_DOUBLE, MPI_SUM, WORLD);
}

static double after_reduce_scatter(size_t i)
{
    return (i < (size_t)share) ? sum(((size_t)rank * share) + i) : UNTOUCHED;
}

static void allgather(void)
{
    MPI_Allgather(in, share, MPI_DOUBLE, out, share, MPI_DOUBLE, WORLD);
}

static double after_allgather(size_t i)
{
    return input((int)(i / share), i % share);
}

static void alltoall(void)
{
    MPI_Alltoall(in, share, MPI_DOUBLE, out, share, MPI_DOUBLE, WORLD);
}

static double after_alltoall(size_t i)
{
    return input((int)(i / share), ((size_t)rank * share) + (i % share));
}

static void face(void)
{
    MPI_Sendrecv(in, 1, face_type, next, 0, out, 1, face_type, previous, 0,
                 WORLD, MPI_STATUS_IGNORE);
}

static void face_packed(void)
{
    memory_copy_strided(packed, 1, in, FACE_STRIDE, count);
    MPI_Sendrecv(packed, count, MPI_DOUBLE, next, 0, packed + count, count,
                 MPI_DOUBLE, previous, 0, WORLD, MPI_STATUS_IGNORE);
    memory_copy_strided(out, FACE_STRIDE, packed + count, 1, count);
}

static double after_face(size_t i)
{
    return (i % FACE_STRIDE == 0) ? input(previous, i) : UNTOUCHED;
}

typedef struct {
    const char *name;
    void (*run)(void);
    double (*expected)(size_t index); /* in the output */
    int stride;
    bool has_shares;
    int trips; /* that one call makes */
} call_t;

static const call_t calls[] = {
        {"pingpong", pingpong, after_pingpong, 1, false, 2},
        {"bcast", bcast, after_bcast, 1, false, 1},
        {"allreduce", allreduce, sum, 1, false, 1},
        {"reduce", reduce, after_reduce, 1, false, 1},
        {"reduce_scatter", reduce_scatter, after_reduce_scatter, 1, true, 1},
        {"allgather", allgather, after_allgather, 1, true, 1},
        {"alltoall", alltoall, after_alltoall, 1, true, 1},
        {"face", face, after_face, FACE_STRIDE, false, 1},
        {"face_packed", face_packed, after_face, FACE_STRIDE, false, 1}};

/* Returns the seconds that the slowest rank took. */
static double time_run(const call_t *call, int steps)
{
    double start, seconds;

    MPI_Barrier(WORLD);
    start = MPI_Wtime();
    for (int i = 0; i < steps; ++i) {
        call->run();
    }
    seconds = MPI_Wtime() - start;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, WORLD);
    return seconds;
}

static double best_time(const call_t *call)
{
    double best = INFINITY, total = 0;
    int steps = 1;

    for (int run = 0; (run < MIN_RUNS) || (total < SECONDS); ++run) {
        double seconds = time_run(call, steps);

        total += seconds;
        if (seconds < RUN_SECONDS) {
            steps *= 2;
            run = 0;
        } else {
            best = MIN(best, seconds / steps / call->trips);
        }
    }
    return best;
}

/* Sets the counts, and returns the doubles in each buffer. */
static size_t use_size(const call_t *call, const char *text)
{
    count = (int)MAX(strtol(text, NULL, 10) / (long)sizeof(double), 1);
    share = MAX(count / num_ranks, 1);
    if (call->has_shares) {
        count = share * num_ranks;
    }
    return (size_t)count * call->stride;
}

static void measure(const call_t *call, const char *size)
{
    size_t length = use_size(call, size);
    double *host  = calloc(length, sizeof(double));
    double seconds;

    require(host != NULL, "out of memory");
    MPI_Type_vector(count, 1, FACE_STRIDE, MPI_DOUBLE, &face_type);
    MPI_Type_commit(&face_type);
    for (size_t i = 0; i < length; ++i) {
        host[i] = input(rank, i);
    }
    memory_copy(in, host, length * sizeof(double));

    /* Kernels are built in the background, from their first use on. */
    if (time_run(call, 1) > RUN_SECONDS) {
        usleep(SECONDS * 1e6);
    }
    seconds = best_time(call);

    for (size_t i = 0; i < length; ++i) {
        host[i] = UNTOUCHED;
    }
    memory_copy(out, host, length * sizeof(double));
    time_run(call, 1);
    memory_copy(host, out, length * sizeof(double));
    for (size_t i = 0; i < length; ++i) {
        require(host[i] == call->expected(i), "a result is wrong");
    }

    free(host);
    MPI_Type_free(&face_type);
    MPI_Barrier(WORLD);
    if (rank == 0) {
        printf("%s %s %.3f\n", call->name, size, seconds * 1e6);
        fflush(stdout);
    }
}

static const call_t *find_call(const char *name)
{
    for (size_t i = 0; i < sizeof(calls) / sizeof(calls[0]); ++i) {
        if (strcmp(calls[i].name, name) == 0) {
            return &calls[i];
        }
    }
    require(false, "there is no such call");
    return NULL;
}

int main(int argc, char **argv)
{
    size_t length = 1;
    const call_t *call;

    require(argc > 3, "give the memory, a call and some sizes");
    call = find_call(argv[2]);

    /* Open MPI looks for a CUDA context as it starts. */
    if (strcmp(argv[1], "cuda") == 0) {
        memory_open(argv[1], 0);
    }
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &num_ranks);
    require(num_ranks > 1, "start two ranks or more");
    next     = (rank + 1) % num_ranks;
    previous = (rank + num_ranks - 1) % num_ranks;
    if (strcmp(argv[1], "cuda") != 0) {
        memory_open(argv[1], rank);
    }

    for (int i = 3; i < argc; ++i) {
        size_t needed = use_size(call, argv[i]);

        length = MAX(length, needed);
    }
    in     = memory_allocate(length * sizeof(double));
    out    = memory_allocate(length * sizeof(double));
    packed = memory_allocate(length * sizeof(double));

    for (int i = 3; i < argc; ++i) {
        measure(call, argv[i]);
    }
    MPI_Finalize();
    return EXIT_SUCCESS;
}
