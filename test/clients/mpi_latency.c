/*
 * mpi_latency SIZE...: a ping-pong between the device memory of two ranks, for
 * any MPI. It checks the bytes, and prints each size with the microseconds that
 * a message takes one way, in the best of many short runs. On a busy machine,
 * only those show what a message costs.
 */

#include "tools/common/gpu.h"
#include "tools/common/pattern.h"

#include <mpi.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define MAX_SIZE    (1 << 20)
#define SECONDS     0.5 /* for each size */
#define ROUND_TRIPS 100

static ze_tool_gpu_t gpu;
static char *outgoing, *incoming;
static char host[2][MAX_SIZE];
static int rank;

static void require(int condition, const char *complaint)
{
    if (!condition) {
        fprintf(stderr, "mpi_latency: %s\n", complaint);
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }
}

static void copy(void *dst, const void *src, int size)
{
    require(ze_tool_gpu_copy(&gpu, dst, src, size) == ZE_RESULT_SUCCESS,
            "a copy failed");
}

static double time_round_trips(int size)
{
    double start = MPI_Wtime();

    for (int turn = 0; turn < 2 * ROUND_TRIPS; ++turn) {
        if (turn % 2 == rank) {
            MPI_Send(outgoing, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(incoming, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        }
    }
    return MPI_Wtime() - start;
}

/* Each run has bytes of its own, so that an earlier run's do not pass. */
static double run(int size)
{
    static uint64_t seed;
    double seconds;

    seed += 2;
    ze_tool_pattern(host[0], size, seed + rank, 0);
    copy(outgoing, host[0], size);
    MPI_Barrier(MPI_COMM_WORLD);
    seconds = time_round_trips(size);

    ze_tool_pattern(host[0], size, seed + !rank, 0);
    copy(host[1], incoming, size);
    require(memcmp(host[0], host[1], size) == 0, "wrong bytes arrived");
    return seconds / (2 * ROUND_TRIPS);
}

/* Rank 0's clock decides for both. */
static int has_time(double start)
{
    int goes_on = MPI_Wtime() - start < SECONDS;

    MPI_Bcast(&goes_on, 1, MPI_INT, 0, MPI_COMM_WORLD);
    return goes_on;
}

static void report(const char *argument)
{
    double start, best;
    char *end;
    long size = strtol(argument, &end, 10);

    require((*end == '\0') && (size > 0) && (size <= MAX_SIZE),
            "a size must be a number of bytes from 1 to 1048576");
    /* The first run may set things up, and so does not use up the time. */
    best  = run((int)size);
    start = MPI_Wtime();
    do {
        best = fmin(best, run((int)size));
    } while (has_time(start));

    if (rank == 0) {
        printf("%ld %.3f\n", size, best * 1e6);
    }
}

int main(int argc, char **argv)
{
    int num_ranks;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &num_ranks);
    require(num_ranks == 2, "it takes two ranks");
    require(ze_tool_gpu_open(&gpu, rank % MAX(ze_tool_gpu_count(), 1)) ==
                    ZE_RESULT_SUCCESS,
            "there is no GPU");

    outgoing = ze_tool_gpu_alloc(&gpu, UCS_MEMORY_TYPE_ZE_DEVICE, MAX_SIZE);
    incoming = ze_tool_gpu_alloc(&gpu, UCS_MEMORY_TYPE_ZE_DEVICE, MAX_SIZE);
    require((outgoing != NULL) && (incoming != NULL), "the GPU is full");

    for (int i = 1; i < argc; ++i) {
        report(argv[i]);
    }
    MPI_Finalize();
    return EXIT_SUCCESS;
}
