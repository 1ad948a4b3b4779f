/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * mpi_calls MEMORY SIZE,SIZE... CASE...: checks on four ranks that MPI calls
 * leave the same bytes in MEMORY as in host memory. Without arguments it lists
 * the cases.
 *
 * For each case and size, rank 0 prints the two, the buffers that the calls
 * changed in host memory, the bytes that differ in MEMORY, and the bytes that
 * ze_ipc copied direct, that ze_copy copied and that ze_ipc relayed, all summed
 * over the ranks.
 */

#include "calls.h"
#include "memory.h"

#include "tools/common/counters.h"
#include "tools/common/pattern.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define GUARD      64  /* untouched bytes on each side of a buffer */
#define MAX_BLOCKS 256 /* of a message with gaps */
#define MAX_NAME   96

enum {
    CHANGED,
    DIFFERENT,
    ZE_IPC,
    ZE_COPY,
    RELAYED,
    NUM_TOTALS
};

/*
 * Both buffers, as they are before a case, after it on the host, and in MEMORY
 */
typedef struct {
    char *before[2];
    char *host[2];
    char *tested[2];
    char *scratch;
} buffers_t;

int rank, next, previous;

static const case_t *const tables[]      = {point_cases, collective_cases,
                                            window_cases, file_cases, NULL};
static const char *const variant_names[] = {"nonblocking", "persistent",
                                            "in_place", "user_op", "gaps"};

void wait_for(MPI_Request *request)
{
    int is_done = 0;

    while ((MPI_Test(request, &is_done, MPI_STATUS_IGNORE) == 0) && !is_done) {
        sched_yield();
    }
}

void barrier(void)
{
    MPI_Request request;

    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    /* NOLINTNEXTLINE(clang-analyzer-optin.mpi.*): it knows only MPI_Wait */
    wait_for(&request);
}

MPI_Datatype absolute_type(const call_t *call, const void *address)
{
    MPI_Datatype type;
    MPI_Aint start;

    MPI_Get_address(address, &start);
    MPI_Type_create_hindexed(1, &call->count, &start, call->type, &type);
    MPI_Type_commit(&type);
    return type;
}

/* For MPI_UNSIGNED, and for a block of them with a gap beside it */
static void add_and_increment(void *in, void *inout, int *count_p,
                              MPI_Datatype *type_p)
{
    MPI_Aint start, length, lower, extent;

    MPI_Type_get_true_extent(*type_p, &start, &length);
    MPI_Type_get_extent(*type_p, &lower, &extent);
    for (MPI_Aint at = start; at < start + (*count_p * extent); at += extent) {
        const unsigned *from = (unsigned *)((char *)in + at);
        unsigned *to         = (unsigned *)((char *)inout + at);

        for (size_t i = 0; i < length / sizeof(unsigned); ++i) {
            to[i] += from[i] + 1;
        }
    }
}

static call_t describe(int size, unsigned variant)
{
    call_t call = {.size    = size,
                   .variant = variant,
                   .count   = size / (int)sizeof(unsigned),
                   .type    = MPI_UNSIGNED,
                   .extent  = size,
                   .op      = MPI_SUM};
    int block   = MAX(call.count / MAX_BLOCKS, 1);
    MPI_Datatype half;

    if (variant & GAPS) {
        MPI_Type_indexed(1, &block, &block, MPI_UNSIGNED, &half);
        MPI_Type_create_resized(half, 0, 2L * block * (long)sizeof(unsigned),
                                &call.type);
        MPI_Type_commit(&call.type);
        MPI_Type_free(&half);
        call.count /= block;
        call.extent *= 2;
    }
    if (variant & USER_OP) {
        MPI_Op_create(add_and_increment, 1, &call.op);
    }
    return call;
}

static void run_once(const case_t *test, call_t call, char *const *buffers)
{
    call.in  = buffers[0] + GUARD;
    call.out = buffers[1] + GUARD;
    barrier();
    test->run(&call);
    barrier();
}

static size_t count_different(const char *left, const char *right,
                              size_t length)
{
    size_t count = 0;

    for (size_t i = 0; i < length; ++i) {
        count += left[i] != right[i];
    }
    return count;
}

static void compare(const case_t *test, const call_t *call,
                    const buffers_t *buffers, unsigned long *totals)
{
    size_t length = GUARD + (RANKS * call->extent) + GUARD;

    for (int i = 0; i < 2; ++i) {
        memcpy(buffers->host[i], buffers->before[i], length);
        copy(buffers->tested[i], buffers->before[i], length);
    }
    run_once(test, *call, buffers->host);

    totals[ZE_IPC] -= ze_tool_counter("ze_ipc", "bytes");
    totals[ZE_COPY] -= ze_tool_counter("ze_copy", "bytes");
    totals[RELAYED] -= ze_tool_counter("ze_ipc", "relayed_bytes");
    run_once(test, *call, buffers->tested);
    totals[RELAYED] += ze_tool_counter("ze_ipc", "relayed_bytes");
    totals[ZE_IPC] += ze_tool_counter("ze_ipc", "bytes");
    totals[ZE_COPY] += ze_tool_counter("ze_copy", "bytes");

    for (int i = 0; i < 2; ++i) {
        const char *host = buffers->host[i];

        totals[CHANGED] += memcmp(host, buffers->before[i], length) != 0;
        copy(buffers->scratch, buffers->tested[i], length);
        if (memcmp(host, buffers->scratch, length) != 0) {
            totals[DIFFERENT] +=
                    count_different(host, buffers->scratch, length);
        }
    }
}

static void report(const char *name, const case_t *test, unsigned variant,
                   int size, const buffers_t *buffers)
{
    unsigned long totals[NUM_TOTALS] = {0}, sums[NUM_TOTALS];
    call_t call                      = describe(size, variant);

    compare(test, &call, buffers, totals);
    if (variant & GAPS) {
        MPI_Type_free(&call.type);
    }
    if (variant & USER_OP) {
        MPI_Op_free(&call.op);
    }

    MPI_Reduce(totals, sums, NUM_TOTALS, MPI_UNSIGNED_LONG, MPI_SUM, 0,
               MPI_COMM_WORLD);
    if (rank == 0) {
        printf("%s %d %lu %lu %lu %lu %lu\n", name, size, sums[CHANGED],
               sums[DIFFERENT], sums[ZE_IPC], sums[ZE_COPY], sums[RELAYED]);
        fflush(stdout);
    }
}

/* Returns whether the case has that variant. */
static bool name_variant(const case_t *test, unsigned variant, char *name)
{
    /* MPI's own operations take only its own types. */
    bool is_predefined = (test->variants & USER_OP) && !(variant & USER_OP);

    name = stpcpy(name, test->name);
    for (unsigned i = 0; (1U << i) < ALL_VARIANTS; ++i) {
        if (variant & (1U << i)) {
            name = stpcpy(stpcpy(name, "+"), variant_names[i]);
        }
    }
    return !(variant & ~test->variants) &&
           !((variant & NONBLOCKING) && (variant & PERSISTENT)) &&
           !((variant & GAPS) && is_predefined);
}

/* With NULL it prints every name instead. */
static const case_t *find_case(const char *wanted, unsigned *variant_p)
{
    char name[MAX_NAME];

    for (const case_t *const *table = tables; *table != NULL; ++table) {
        for (const case_t *test = *table; test->name != NULL; ++test) {
            for (*variant_p = 0; *variant_p <= ALL_VARIANTS; ++*variant_p) {
                if (!name_variant(test, *variant_p, name)) {
                    continue;
                }
                if (wanted == NULL) {
                    puts(name);
                } else if (strcmp(name, wanted) == 0) {
                    return test;
                }
            }
        }
    }
    require(wanted == NULL, "there is no such case");
    return NULL;
}

static void run_size(const char *memory, int size, char **names)
{
    size_t length     = GUARD + (2UL * RANKS * size) + GUARD;
    buffers_t buffers = {.scratch = malloc(length)};
    unsigned variant;

    require((size >= 16) && (size % 16 == 0), "a size is a multiple of 16");
    for (int i = 0; i < 2; ++i) {
        buffers.before[i] = malloc(length);
        buffers.host[i]   = malloc(length);
        buffers.tested[i] = allocate(memory, i, length);
        require(buffers.scratch && buffers.before[i] && buffers.host[i],
                "out of memory");
        ze_tool_pattern(buffers.before[i], length, (2 * rank) + i, 0);
    }

    for (; *names != NULL; ++names) {
        const case_t *test = find_case(*names, &variant);

        report(*names, test, variant, size, &buffers);
    }

    for (int i = 0; i < 2; ++i) {
        free(buffers.before[i]);
        free(buffers.host[i]);
    }
    free(buffers.scratch);
}

int main(int argc, char **argv)
{
    unsigned variant;
    int num_ranks;

    if (argc < 3) {
        find_case(NULL, &variant);
        return EXIT_SUCCESS;
    }

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &num_ranks);
    require(num_ranks == RANKS, "start four ranks");
    next     = (rank + 1) % RANKS;
    previous = (rank + RANKS - 1) % RANKS;
    open_gpus(rank);

    for (char *sizes = argv[2]; sizes != NULL;) {
        run_size(argv[1], (int)strtol(strsep(&sizes, ","), NULL, 10), &argv[3]);
    }

    MPI_Finalize();
    return EXIT_SUCCESS;
}
