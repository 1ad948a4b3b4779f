/*
 * mpi_timing [CASE]...: prints the microseconds that a step of each case takes
 * on two ranks, as the best of several runs. See docs/performance.md.
 */

#include "tools/common/gpu.h"

#include <mpi.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define LARGE (16 << 20)
#define SIDE  64 /* of a cube of doubles */
#define FACE  (SIDE * SIDE)
#define RUNS  50

static ze_tool_gpu_t gpu;
static char *host[2], *device[2];
static MPI_Datatype face;
static int rank;

static void check(ze_result_t result)
{
    if (result != ZE_RESULT_SUCCESS) {
        fprintf(stderr, "mpi_timing: Level Zero gave 0x%x\n", result);
        exit(EXIT_FAILURE);
    }
}

static void host_round_trip(int size)
{
    for (int turn = 0; turn < 2; ++turn) {
        if (turn == rank) {
            MPI_Send(host[0], size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(host[1], size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        }
    }
}

static void allreduce(char *const *buffers, int size)
{
    MPI_Allreduce(buffers[0], buffers[1], size / 8, MPI_INT64_T, MPI_SUM,
                  MPI_COMM_WORLD);
}

static void host_allreduce(int size)
{
    allreduce(host, size);
}

static void stack_allreduce(int size)
{
    int64_t numbers[2] = {0};

    allreduce((char *[]){(char *)&numbers[0], (char *)&numbers[1]}, size);
}

static void device_allreduce(int size)
{
    allreduce(device, size);
}

static void staged_allreduce(int size)
{
    check(ze_tool_gpu_copy(&gpu, host[0], device[0], size));
    allreduce(host, size);
    check(ze_tool_gpu_copy(&gpu, device[1], host[1], size));
}

static void exchange(char *in, char *out, int count, MPI_Datatype type)
{
    MPI_Sendrecv(in, count, type, !rank, 0, out, count, type, !rank, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void face_by_datatype(int size)
{
    exchange(device[0], device[0] + 8, 1, face);
}

/* One copy of a region stands in for the application's kernel. */
static void copy_face(char *dst, int dst_pitch, const char *src, int src_pitch)
{
    ze_copy_region_t region = {.width = 8, .height = FACE};

    check(zeCommandListAppendMemoryCopyRegion(gpu.list, dst, &region, dst_pitch,
                                              0, src, &region, src_pitch, 0,
                                              NULL, 0, NULL));
}

static void face_packed(int size)
{
    copy_face(device[1], 8, device[0], 8 * SIDE);
    exchange(device[1], device[1] + size, size, MPI_BYTE);
    copy_face(device[0] + 8, 8 * SIDE, device[1] + size, 8);
}

static const struct {
    const char *name;
    void (*step)(int size);
    int size;
    int steps;
} cases[] = {{"host_round_trip_8", host_round_trip, 8, 1000},
             {"stack_allreduce_8", stack_allreduce, 8, 1000},
             {"host_allreduce_8", host_allreduce, 8, 1000},
             {"host_allreduce_64k", host_allreduce, 65536, 100},
             {"device_allreduce_8", device_allreduce, 8, 50},
             {"staged_allreduce_8", staged_allreduce, 8, 50},
             {"device_allreduce_16m", device_allreduce, LARGE, 1},
             {"staged_allreduce_16m", staged_allreduce, LARGE, 1},
             {"face_by_datatype", face_by_datatype, 8 * FACE, 1},
             {"face_packed", face_packed, 8 * FACE, 1}};

static double best_time(size_t index)
{
    double best = 1e9;

    for (int run = 0; run < RUNS; ++run) {
        double start, seconds;

        MPI_Barrier(MPI_COMM_WORLD);
        start = MPI_Wtime();
        for (int i = 0; i < cases[index].steps; ++i) {
            cases[index].step(cases[index].size);
        }
        seconds = MPI_Wtime() - start;
        MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX,
                      MPI_COMM_WORLD);
        best = MIN(best, seconds / cases[index].steps);
    }
    return best;
}

static void report(const char *name)
{
    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); ++i) {
        if ((name == NULL) || (strcmp(name, cases[i].name) == 0)) {
            double seconds = best_time(i);

            if (rank == 0) {
                printf("%s %.3f\n", cases[i].name, seconds * 1e6);
            }
        }
    }
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Type_vector(FACE, 1, SIDE, MPI_DOUBLE, &face);
    MPI_Type_commit(&face);

    check(ze_tool_gpu_open(&gpu, rank % MAX(ze_tool_gpu_count(), 1)));
    for (int i = 0; i < 2; ++i) {
        host[i]   = calloc(1, LARGE);
        device[i] = ze_tool_gpu_alloc(&gpu, UCS_MEMORY_TYPE_ZE_DEVICE, LARGE);
        check(ze_tool_gpu_copy(&gpu, device[i], host[i], LARGE));
    }

    for (int i = 1; i < MAX(argc, 2); ++i) {
        report(argv[i]);
    }
    MPI_Finalize();
    return EXIT_SUCCESS;
}
