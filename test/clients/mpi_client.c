/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * mpi_client CASE...: moves patterns between ranks as an MPI application would.
 *
 * A CASE is OPERATION:SOURCE:DESTINATION:SIZE:BUFFERS, such as
 * send:device:host:4096:fresh. For each, rank 0 prints the case, the bytes
 * that should have arrived, how many bytes are wrong, and the bytes that ze_ipc
 * copied, ze_copy copied and ze_ipc relayed, all summed over the ranks.
 */

#include "tools/common/counters.h"
#include "tools/common/gpu.h"
#include "tools/common/pattern.h"

#include <mpi.h>

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define WINDOW    64 /* messages in flight */
#define ROUNDS    3
#define MAX_RANKS 64
#define GUARD     64 /* untouched bytes on each side of a message */
#define CHUNK     ((size_t)256 * 1024)

/* The one-sided ones come last. */
typedef enum {
    SEND,
    ISEND,
    RING,
    PUT,
    GET,
    LOCK_PUT,
    LOCK_GET
} operation_t;

typedef enum {
    HOST,
    DEVICE
} memory_t;

typedef enum {
    ONCE,  /* one round */
    FRESH, /* each round frees its buffers and allocates new ones */
    REUSED
} buffers_t;

enum {
    ARRIVED,
    WRONG,
    ZE_IPC,
    ZE_COPY,
    RELAYED,
    NUM_TOTALS
};

static const char *const operation_names[] = {
        "send", "isend", "ring", "put", "get", "lock_put", "lock_get", NULL};
static const char *const memory_names[]  = {"host", "device", NULL};
static const char *const buffers_names[] = {"once", "fresh", "reused", NULL};

/* What one rank sends, or receives. Each message is an allocation. */
typedef struct {
    memory_t memory;
    int count;
    uint8_t *messages[WINDOW];
} side_t;

/* A ring goes through all ranks. All else goes from rank 0 to rank 1. */
typedef struct {
    operation_t operation;
    buffers_t buffers;
    int size;
    side_t source;
    side_t destination;
    MPI_Win window;
    unsigned long totals[NUM_TOTALS];
} case_t;

static ze_tool_gpu_t gpu;
static int rank, next, previous;
static uint8_t expected[CHUNK], actual[CHUNK];

static void require(bool condition, const char *complaint)
{
    if (!condition) {
        fprintf(stderr, "mpi_client: %s\n", complaint);
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
        exit(EXIT_FAILURE);
    }
}

static int parse_name(char **text, const char *const *names)
{
    const char *word = strsep(text, ":");
    int index        = 0;

    require(word != NULL, "a case has five fields");
    while (strcmp(word, names[index]) != 0) {
        require(names[++index] != NULL, "a case has an unknown word");
    }
    return index;
}

static case_t parse_case(const char *argument)
{
    char *copy = strdup(argument), *text = copy, *end;
    case_t test = {.window = MPI_WIN_NULL};
    long size;
    int count;

    test.operation          = parse_name(&text, operation_names);
    test.source.memory      = parse_name(&text, memory_names);
    test.destination.memory = parse_name(&text, memory_names);
    require(text != NULL, "a case has five fields");
    size = strtol(strsep(&text, ":"), &end, 10);
    require((*end == '\0') && (size > 0) && (size <= (1L << 30)),
            "a size is 1 to 2^30, in bytes");
    test.size    = (int)size;
    test.buffers = parse_name(&text, buffers_names);
    require(text == NULL, "a case has five fields");
    free(copy);

    count = (test.operation == ISEND) ? WINDOW : 1;
    if ((test.operation == RING) || (rank == 0)) {
        test.source.count = count;
    }
    if ((test.operation == RING) || (rank == 1)) {
        test.destination.count = count;
    }
    return test;
}

static void copy_bytes(memory_t memory, void *to, const void *from, size_t size)
{
    if (memory == HOST) {
        memcpy(to, from, size);
    } else {
        require(ze_tool_gpu_copy(&gpu, to, from, size) == ZE_RESULT_SUCCESS,
                "the GPU failed a copy");
    }
}

/* No two buffers are alike, so a byte that stays or strays is seen. */
static uint64_t seed_of(unsigned round, int owner, int message)
{
    return (((uint64_t)round * MAX_RANKS) + owner) * WINDOW + message;
}

static void fill(const side_t *side, size_t size, unsigned round)
{
    size_t length = GUARD + size + GUARD;

    for (int i = 0; i < side->count; ++i) {
        for (size_t done = 0; done < length; done += CHUNK) {
            size_t step = MIN(CHUNK, length - done);

            ze_tool_pattern(expected, step, seed_of(round, rank, i), done);
            copy_bytes(side->memory, side->messages[i] - GUARD + done, expected,
                       step);
        }
    }
}

/* Compares the bytes from `start` to `end` of an allocation with a pattern. */
static unsigned long count_wrong(memory_t memory, const uint8_t *allocation,
                                 size_t start, size_t end, uint64_t seed)
{
    unsigned long wrong = 0;

    for (; start < end; start += CHUNK) {
        size_t step = MIN(CHUNK, end - start);

        ze_tool_pattern(expected, step, seed, start);
        copy_bytes(memory, actual, allocation + start, step);
        if (memcmp(actual, expected, step) != 0) {
            for (size_t i = 0; i < step; ++i) {
                wrong += actual[i] != expected[i];
            }
        }
    }
    return wrong;
}

static void check(case_t *test, unsigned round)
{
    const side_t *side = &test->destination;
    size_t end         = GUARD + (size_t)test->size;

    for (int i = 0; i < side->count; ++i) {
        const uint8_t *base = side->messages[i] - GUARD;
        uint64_t own        = seed_of(round, rank, i);
        uint64_t sent       = seed_of(round, previous, i);

        test->totals[ARRIVED] += test->size;
        test->totals[WRONG] +=
                count_wrong(side->memory, base, 0, GUARD, own) +
                count_wrong(side->memory, base, GUARD, end, sent) +
                count_wrong(side->memory, base, end, end + GUARD, own);
    }
}

static void allocate(side_t *side, size_t size)
{
    size_t length = GUARD + size + GUARD;

    for (int i = 0; i < side->count; ++i) {
        uint8_t *base;

        if (side->memory == HOST) {
            base = malloc(length);
        } else {
            base = ze_tool_gpu_alloc(&gpu, UCS_MEMORY_TYPE_ZE_DEVICE, length);
        }
        require(base != NULL, "out of memory");
        side->messages[i] = base + GUARD;
    }
}

static void release(const side_t *side)
{
    for (int i = 0; i < side->count; ++i) {
        if (side->memory == HOST) {
            free(side->messages[i] - GUARD);
        } else {
            ze_tool_gpu_free(&gpu, side->messages[i] - GUARD);
        }
    }
}

static bool is_put(const case_t *test)
{
    return (test->operation == PUT) || (test->operation == LOCK_PUT);
}

static void open_buffers(case_t *test)
{
    const side_t *target = is_put(test) ? &test->destination : &test->source;

    allocate(&test->source, test->size);
    allocate(&test->destination, test->size);
    if (test->operation >= PUT) {
        MPI_Win_create(target->messages[0], target->count ? test->size : 0, 1,
                       MPI_INFO_NULL, MPI_COMM_WORLD, &test->window);
    }
}

static void close_buffers(case_t *test)
{
    if (test->window != MPI_WIN_NULL) {
        MPI_Win_free(&test->window);
    }
    release(&test->source);
    release(&test->destination);
}

static void transfer_blocking(const case_t *test)
{
    if (test->source.count > 0) {
        MPI_Send(test->source.messages[0], test->size, MPI_BYTE, next, 0,
                 MPI_COMM_WORLD);
    } else if (test->destination.count > 0) {
        MPI_Recv(test->destination.messages[0], test->size, MPI_BYTE, previous,
                 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

static void transfer_nonblocking(const case_t *test)
{
    MPI_Request requests[WINDOW];
    MPI_Status statuses[WINDOW];
    int count = 0;

    for (int i = 0; i < test->source.count; ++i) {
        MPI_Isend(test->source.messages[i], test->size, MPI_BYTE, next, i,
                  MPI_COMM_WORLD, &requests[count++]);
    }
    for (int i = 0; i < test->destination.count; ++i) {
        MPI_Irecv(test->destination.messages[i], test->size, MPI_BYTE, previous,
                  i, MPI_COMM_WORLD, &requests[count++]);
    }
    /* NOLINTNEXTLINE(clang-analyzer-optin.mpi.*): it ignores the count */
    MPI_Waitall(count, requests, statuses);
}

static void transfer_ring(const case_t *test)
{
    MPI_Sendrecv(test->source.messages[0], test->size, MPI_BYTE, next, 0,
                 test->destination.messages[0], test->size, MPI_BYTE, previous,
                 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void access_window(const case_t *test)
{
    if (is_put(test) && (rank == 0)) {
        MPI_Put(test->source.messages[0], test->size, MPI_BYTE, 1, 0,
                test->size, MPI_BYTE, test->window);
    } else if (!is_put(test) && (rank == 1)) {
        MPI_Get(test->destination.messages[0], test->size, MPI_BYTE, 0, 0,
                test->size, MPI_BYTE, test->window);
    }
}

static void transfer_fenced(const case_t *test)
{
    MPI_Win_fence(0, test->window);
    access_window(test);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, test->window);
}

static void transfer_locked(const case_t *test)
{
    int target = is_put(test) ? 1 : 0;

    if (rank == 1 - target) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, test->window);
        access_window(test);
        MPI_Win_unlock(target, test->window);
    }
}

static void (*const transfers[])(const case_t *) = {
        [SEND] = transfer_blocking,  [ISEND] = transfer_nonblocking,
        [RING] = transfer_ring,      [PUT] = transfer_fenced,
        [GET] = transfer_fenced,     [LOCK_PUT] = transfer_locked,
        [LOCK_GET] = transfer_locked};

static void run_round(case_t *test)
{
    /* No round repeats the bytes of an earlier one, in any case. */
    static unsigned round;

    ++round;
    fill(&test->source, test->size, round);
    fill(&test->destination, test->size, round);
    test->totals[ZE_IPC] -= ze_tool_counter("ze_ipc", "bytes");
    test->totals[RELAYED] -= ze_tool_counter("ze_ipc", "relayed_bytes");
    test->totals[ZE_COPY] -= ze_tool_counter("ze_copy", "bytes");

    MPI_Barrier(MPI_COMM_WORLD);
    transfers[test->operation](test);
    if (test->operation >= LOCK_PUT) {
        /* Only the origin knows that the access has ended. */
        MPI_Barrier(MPI_COMM_WORLD);
    }
    check(test, round);
    MPI_Barrier(MPI_COMM_WORLD);

    test->totals[ZE_IPC] += ze_tool_counter("ze_ipc", "bytes");
    test->totals[RELAYED] += ze_tool_counter("ze_ipc", "relayed_bytes");
    test->totals[ZE_COPY] += ze_tool_counter("ze_copy", "bytes");
}

static void run_case(const char *argument)
{
    case_t test = parse_case(argument);
    unsigned long sums[NUM_TOTALS];

    open_buffers(&test);
    run_round(&test);
    for (int i = 1; (i < ROUNDS) && (test.buffers != ONCE); ++i) {
        if (test.buffers == FRESH) {
            close_buffers(&test);
            open_buffers(&test);
        }
        run_round(&test);
    }
    close_buffers(&test);

    MPI_Reduce(test.totals, sums, NUM_TOTALS, MPI_UNSIGNED_LONG, MPI_SUM, 0,
               MPI_COMM_WORLD);
    if (rank == 0) {
        printf("%s %lu %lu %lu %lu %lu\n", argument, sums[ARRIVED], sums[WRONG],
               sums[ZE_IPC], sums[ZE_COPY], sums[RELAYED]);
        fflush(stdout);
    }
}

int main(int argc, char **argv)
{
    unsigned num_gpus;
    int num_ranks;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &num_ranks);
    require((num_ranks >= 2) && (num_ranks <= MAX_RANKS),
            "start 2 to 64 ranks");
    next     = (rank + 1) % num_ranks;
    previous = (rank + num_ranks - 1) % num_ranks;

    num_gpus = ze_tool_gpu_count();
    require((num_gpus > 0) && (ze_tool_gpu_open(&gpu, rank % num_gpus) ==
                               ZE_RESULT_SUCCESS),
            "no GPU can be opened");

    for (int i = 1; i < argc; ++i) {
        run_case(argv[i]);
    }

    MPI_Finalize();
    ze_tool_gpu_close(&gpu);
    return EXIT_SUCCESS;
}
