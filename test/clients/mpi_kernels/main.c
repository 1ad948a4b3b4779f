/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * mpi_kernels MEMORY CASE...: runs cases that the pack kernel and the reduction
 * kernel serve. For each, rank 0 prints its name, and the counts of trace.h as
 * sums over all ranks. MEMORY is one of memory.h, or "busy".
 */

#include "../mpi_calls/memory.h"
#include "kernels.h"
#include "trace.h"

#include "tools/common/gpu.h"

#include <string.h>

int rank, next, previous, num_ranks;

static const char *memory;
static bool is_busy;

void *upload(const void *bytes, size_t length)
{
    static int count;
    void *buffer = allocate(memory, count++ % 2, length);

    copy(buffer, bytes, length);
    return buffer;
}

void require_bytes(const void *buffer, const void *expected, size_t length)
{
    char *actual = malloc(length);

    copy(actual, buffer, length);
    require(memcmp(actual, expected, length) == 0, "a buffer is wrong");
    free(actual);
}

field_t make_field(size_t count, int origin)
{
    long *words = calloc(count, sizeof(long));

    for (size_t i = 0; i < count; ++i) {
        words[i] = word(i, origin);
    }
    return (field_t){upload(words, count * sizeof(long)), words, count};
}

void require_field(const field_t *field)
{
    require_bytes(field->buffer, field->expected, field->count * sizeof(long));
}

MPI_Datatype column(int count, int stride)
{
    MPI_Datatype type;

    MPI_Type_vector(count, 1, stride, MPI_LONG, &type);
    MPI_Type_commit(&type);
    return type;
}

static void check(ze_result_t result)
{
    require(result == ZE_RESULT_SUCCESS, "a call to Level Zero failed");
}

/* Returns the event that frees the ring. Group 0 is the compute engine's. */
static ze_event_handle_t hold_ring(void)
{
    ze_command_queue_desc_t queue = {
            .stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
            .mode  = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS};
    ze_event_pool_desc_t events = {.stype = ZE_STRUCTURE_TYPE_EVENT_POOL_DESC,
                                   .flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
                                   .count = 1};
    ze_event_desc_t first       = {.stype = ZE_STRUCTURE_TYPE_EVENT_DESC};
    ze_command_list_handle_t list;
    ze_event_pool_handle_t pool;
    ze_event_handle_t event;
    ze_tool_gpu_t gpu;

    check(ze_tool_gpu_open(&gpu, rank % ze_tool_gpu_count()));
    check(zeEventPoolCreate(gpu.context, &events, 1, &gpu.device, &pool));
    check(zeEventCreate(pool, &first, &event));
    check(zeCommandListCreateImmediate(gpu.context, gpu.device, &queue, &list));
    check(zeCommandListAppendWaitOnEvents(list, 1, &event));
    return event;
}

void measure(void (*step)(void *arg), void *arg)
{
    ze_event_handle_t release = NULL;

    step(arg);
    if (is_busy) {
        release = hold_ring();
    }

    MPI_Barrier(WORLD);
    trace_count(true);
    MPI_Barrier(WORLD);
    step(arg);
    MPI_Barrier(WORLD);
    trace_count(false);
    MPI_Barrier(WORLD);

    if (release != NULL) {
        check(zeEventHostSignal(release));
    }
}

static const kernel_case_t *find_case(const char *name)
{
    const kernel_case_t *const tables[] = {datatype_cases, request_cases,
                                           reduction_cases};

    for (size_t i = 0; i < sizeof(tables) / sizeof(tables[0]); ++i) {
        for (const kernel_case_t *at = tables[i]; at->name != NULL; ++at) {
            if (strcmp(at->name, name) == 0) {
                return at;
            }
        }
    }
    require(false, "there is no such case");
    return NULL;
}

static void report(const char *name)
{
    unsigned long sums[NUM_COUNTS];

    find_case(name)->run();
    for (int i = 0; i < NUM_COUNTS; ++i) {
        sums[i]   = counts[i];
        counts[i] = 0;
    }

    MPI_Allreduce(MPI_IN_PLACE, sums, NUM_COUNTS, MPI_UNSIGNED_LONG, MPI_SUM,
                  WORLD);
    if (rank == 0) {
        printf("%s", name);
        for (int i = 0; i < NUM_COUNTS; ++i) {
            printf(" %lu", sums[i]);
        }
        printf("\n");
        fflush(stdout);
    }
}

int main(int argc, char **argv)
{
    int level = (getenv("THREADS") != NULL) ? MPI_THREAD_MULTIPLE :
                                              MPI_THREAD_SINGLE;

    require(argc > 2, "give the memory and some cases");
    is_busy = strcmp(argv[1], "busy") == 0;
    memory  = is_busy ? "device" : argv[1];

    MPI_Init_thread(&argc, &argv, level, &level);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &num_ranks);
    next     = (rank + 1) % num_ranks;
    previous = (rank + num_ranks - 1) % num_ranks;
    trace_start();
    open_gpus(rank);

    for (int i = 2; i < argc; ++i) {
        report(argv[i]);
    }
    MPI_Finalize();
    return EXIT_SUCCESS;
}
