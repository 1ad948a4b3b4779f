/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * mpi_random MEMORY FIRST_SEED NUM_SEEDS: sends random datatypes through each
 * kind of call. For each seed and call, rank 0 prints the two, the number of
 * buffers that changed, and a hash of all ranks' buffers. The last
 * line has pairs NAME=NUMBER: the bytes that ze_ipc copied direct and that
 * ze_copy copied, and for each call the seeds that launched the pack kernel.
 *
 * MEMORY is one of memory.h, or "reference" for a run without the components.
 */

#include "../mpi_calls/calls.h"
#include "../mpi_calls/memory.h"
#include "../mpi_kernels/trace.h"
#include "types.h"

#include "tools/common/counters.h"
#include "tools/common/pattern.h"

#include <stdint.h>
#include <string.h>

/* A buffer's argument points to its middle, as offsets may be negative. */
#define LENGTH (256L << 10)
#define MIDDLE (LENGTH / 2)

#define WORLD MPI_COMM_WORLD

/* Two descriptions of one message */
typedef struct {
    int count;
    MPI_Datatype type;
} shape_t;

#define IN  in, from.count, from.type
#define OUT out, to.count, to.type

int rank, next, previous;
static int num_ranks;
static char *in, *out, *packed;
static bool is_reference;
static MPI_Datatype basic;
static shape_t from, to;
static MPI_Win window; /* on the whole output buffer */
static MPI_File file;

static void send(void)
{
    MPI_Sendrecv(IN, next, 0, OUT, previous, 0, WORLD, MPI_STATUS_IGNORE);
}

static void send_to_self(void)
{
    MPI_Sendrecv(IN, rank, 0, OUT, rank, 0, WORLD, MPI_STATUS_IGNORE);
}

static void pack(void)
{
    int ends[2] = {0};

    MPI_Pack(IN, packed, LENGTH, &ends[0], WORLD);
    MPI_Unpack(packed, ends[0], &ends[1], OUT, WORLD);
}

static void bcast(void)
{
    MPI_Bcast(OUT, 1, WORLD);
}

static void gather(void)
{
    MPI_Gather(IN, OUT, 1, WORLD);
}

static void allgather(void)
{
    MPI_Allgather(IN, OUT, WORLD);
}

static void alltoall(void)
{
    MPI_Alltoall(IN, OUT, WORLD);
}

static void exclusive_or(void *left, void *right, int *count_p,
                         MPI_Datatype *type_p)
{
    static char both[2][LENGTH];
    int ends[3] = {0};

    MPI_Pack(left, *count_p, *type_p, both[0], LENGTH, &ends[0], WORLD);
    MPI_Pack(right, *count_p, *type_p, both[1], LENGTH, &ends[1], WORLD);
    for (int i = 0; i < ends[0]; ++i) {
        both[1][i] = (char)(both[1][i] ^ both[0][i]);
    }
    MPI_Unpack(both[1], LENGTH, &ends[2], right, *count_p, *type_p, WORLD);
}

static void allreduce(void)
{
    MPI_Op op;

    /* For a commutative one, Open MPI's ring overruns its own buffers. */
    MPI_Op_create(exclusive_or, 0, &op);
    MPI_Allreduce(in, OUT, op, WORLD);
    MPI_Op_free(&op);
}

#define TARGET next, MIDDLE, to.count, to.type

static void put(void)
{
    MPI_Put(IN, TARGET, window);
}

static void get(void)
{
    MPI_Get(IN, TARGET, window);
}

/* Open MPI's own default gets some accumulations wrong, so it sends instead. */
static void accumulate_by_messages(char *result)
{
    static uint64_t operands[2][LENGTH / 8];
    int size, unit;

    MPI_Type_size(from.type, &size);
    MPI_Type_size(basic, &unit);
    size = from.count * size / unit;
    if (result != NULL) {
        MPI_Sendrecv(OUT, previous, 0, result, from.count, from.type, next, 0,
                     WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Sendrecv(IN, next, 0, operands[0], size, basic, previous, 0, WORLD,
                 MPI_STATUS_IGNORE);
    MPI_Sendrecv(OUT, rank, 0, operands[1], size, basic, rank, 0, WORLD,
                 MPI_STATUS_IGNORE);
    MPI_Reduce_local(operands[0], operands[1], size, basic, MPI_BXOR);
    MPI_Sendrecv(operands[1], size, basic, rank, 0, OUT, rank, 0, WORLD,
                 MPI_STATUS_IGNORE);
}

static void accumulate(void)
{
    if (is_reference) {
        accumulate_by_messages(NULL);
    } else {
        MPI_Accumulate(IN, TARGET, MPI_BXOR, window);
    }
}

/* The result lies after the origin, as a second message would. */
static void get_accumulate(void)
{
    MPI_Aint lower, extent;
    char *result;

    MPI_Type_get_extent(from.type, &lower, &extent);
    result = in + (from.count * extent);
    if (is_reference) {
        accumulate_by_messages(result);
    } else {
        MPI_Get_accumulate(IN, result, from.count, from.type, TARGET, MPI_BXOR,
                           window);
    }
}

static void write_and_read(void)
{
    MPI_Status status;
    int count;

    MPI_File_write_at_all(file, rank * LENGTH, IN, &status);
    MPI_Get_count(&status, from.type, &count);
    require(count == from.count, "a write has the wrong count");
    MPI_Barrier(WORLD);
    MPI_File_read_at(file, next * LENGTH, OUT, MPI_STATUS_IGNORE);
}

#define CALL(_name) {#_name, _name}

static const struct {
    const char *name;
    void (*run)(void);
} calls[] = {CALL(send),          CALL(send_to_self), CALL(pack),
             CALL(bcast),         CALL(gather),       CALL(allgather),
             CALL(alltoall),      CALL(allreduce),    CALL(put),
             CALL(get),           CALL(accumulate),   CALL(get_accumulate),
             CALL(write_and_read)};

#define NUM_CALLS (sizeof(calls) / sizeof(calls[0]))

static unsigned seeds_with_kernel[NUM_CALLS];

/* Whether a buffer holds a message for each rank */
static bool fits(shape_t shape)
{
    MPI_Aint start, length, lower, extent;

    MPI_Type_get_true_extent(shape.type, &start, &length);
    MPI_Type_get_extent(shape.type, &lower, &extent);
    return (start >= -MIDDLE) &&
           (start + length + (extent * shape.count * num_ranks) <= MIDDLE);
}

static bool choose_shapes(void)
{
    const MPI_Datatype basics[] = {MPI_UNSIGNED_CHAR, MPI_UNSIGNED_SHORT,
                                   MPI_UNSIGNED, MPI_UNSIGNED_LONG};
    int from_size, to_size, size;

    basic     = basics[below(4)];
    from.type = random_type(basic, below(4));
    to.type   = random_type(basic, below(4));
    MPI_Type_size(from.type, &from_size);
    MPI_Type_size(to.type, &to_size);
    for (size = from_size; size % to_size != 0;) {
        size += from_size;
    }

    size <<= below(2) * below(7);
    from.count = size / from_size;
    to.count   = size / to_size;
    if (fits(from) && fits(to)) {
        return true;
    }

    MPI_Type_free(&from.type);
    MPI_Type_free(&to.type);
    return false;
}

static void run_call(unsigned seed, size_t index)
{
    static uint64_t before[2][LENGTH / 8], after[LENGTH / 8];
    char *const buffers[] = {in - MIDDLE, out - MIDDLE};
    uint64_t totals[2]    = {0, rank};

    for (int i = 0; i < 2; ++i) {
        if (before[i][0] == 0) {
            ze_tool_pattern((char *)before[i], LENGTH, (2 * rank) + i, 0);
        }
        copy(buffers[i], before[i], LENGTH);
    }

    MPI_Win_fence(0, window);
    counts[PACKS] = 0;
    calls[index].run();
    seeds_with_kernel[index] += counts[PACKS] > 0;
    MPI_Win_fence(0, window);

    for (int i = 0; i < 2; ++i) {
        copy(after, buffers[i], LENGTH);
        totals[0] += memcmp(after, before[i], LENGTH) != 0;
        for (size_t at = 0; at < LENGTH / 8; ++at) {
            totals[1] = (totals[1] ^ after[at]) * UINT64_C(0x100000001b3);
            totals[1] ^= totals[1] >> 32;
        }
    }

    MPI_Allreduce(MPI_IN_PLACE, totals, 2, MPI_UINT64_T, MPI_SUM, WORLD);
    if (rank == 0) {
        printf("%u %s %lu %lx\n", seed, calls[index].name, totals[0],
               totals[1]);
    }
}

static void run_seed(unsigned seed)
{
    seed_random(seed);
    while (!choose_shapes()) {
    }

    for (size_t i = 0; i < NUM_CALLS; ++i) {
        run_call(seed, i);
    }
    MPI_Type_free(&from.type);
    MPI_Type_free(&to.type);
}

static void report_paths(void)
{
    printf("ze_ipc=%lu ze_copy=%lu", ze_tool_counter("ze_ipc", "bytes"),
           ze_tool_counter("ze_copy", "bytes"));
    for (size_t i = 0; i < NUM_CALLS; ++i) {
        printf(" %s=%u", calls[i].name, seeds_with_kernel[i]);
    }
    printf("\n");
}

int main(int argc, char **argv)
{
    unsigned long first, count;
    const char *memory;

    require(argc == 4, "give the memory, the first seed and a count");
    first = strtoul(argv[2], NULL, 10);
    count = strtoul(argv[3], NULL, 10);

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &num_ranks);
    next         = (rank + 1) % num_ranks;
    previous     = (rank + num_ranks - 1) % num_ranks;
    is_reference = strcmp(argv[1], "reference") == 0;
    memory       = is_reference ? "malloc" : argv[1];
    if (strcmp(memory, "malloc") != 0) {
        trace_start();
        trace_count(true);
        open_gpus(rank);
    }

    in     = allocate(memory, 0, LENGTH) + MIDDLE;
    out    = allocate(memory, 1, LENGTH) + MIDDLE;
    packed = allocate(memory, 0, LENGTH);
    MPI_Win_create(out - MIDDLE, LENGTH, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(WORLD, "mpi_random.data",
                  MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                  MPI_INFO_NULL, &file);

    for (unsigned long seed = first; seed < first + count; ++seed) {
        run_seed(seed);
    }

    if (rank == 0) {
        report_paths();
    }

    MPI_File_close(&file);
    MPI_Win_free(&window);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
