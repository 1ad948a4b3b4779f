/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Datatypes that mix kinds of memory, files, and communicators. */

#include "mends.h"

#include <stdint.h>
#include <string.h>

#define WORDS 3000

static MPI_File open_own_file(void)
{
    char name[32];
    MPI_File file;

    snprintf(name, sizeof(name), "mpi_mends.%d", rank);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(MPI_COMM_SELF, name,
                  MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                  MPI_INFO_NULL, &file);
    return file;
}

/* Blocks on the heap, in MEMORY, and on the stack, which is above all maps */
typedef struct {
    long *blocks[3];
    long on_stack[WORDS];
    MPI_Datatype type; /* from the heap's block, in a rotation of that order */
} mixture_t;

static void mix(mixture_t *mixture, long seed, int rotation)
{
    long *last = numbered("malloc", seed + 2, WORDS);
    MPI_Aint offsets[3];

    mixture->blocks[0] = numbered("malloc", seed, WORDS);
    mixture->blocks[1] = numbered(memory, seed + 1, WORDS);
    mixture->blocks[2] = memcpy(mixture->on_stack, last, WORDS * sizeof(long));
    free(last);

    for (int i = 0; i < 3; ++i) {
        offsets[i] =
                MPI_Aint_diff((MPI_Aint)mixture->blocks[(i + rotation) % 3],
                              (MPI_Aint)mixture->blocks[0]);
    }
    MPI_Type_create_hindexed_block(3, WORDS, offsets, MPI_LONG, &mixture->type);
    MPI_Type_commit(&mixture->type);
}

static void expect_mixture(const mixture_t *mixture, long seed)
{
    for (int i = 0; i < 3; ++i) {
        expect(mixture->blocks[i], seed + i, 0, WORDS);
    }
}

#define ALL_OF(_mixture) (_mixture).blocks[0], 1, (_mixture).type

static void mixed_memory(void)
{
    MPI_File file = open_own_file();
    mixture_t in, out;

    for (int rotation = 0; rotation < 3; ++rotation) {
        mix(&in, 10L * rank, rotation);
        mix(&out, 90, rotation);
        MPI_Sendrecv(ALL_OF(in), next, 0, ALL_OF(out), previous, 0, WORLD,
                     MPI_STATUS_IGNORE);
        expect_mixture(&out, 10L * previous);

        MPI_File_write_at(file, 0, ALL_OF(in), MPI_STATUS_IGNORE);
        MPI_File_read_at(file, 0, ALL_OF(out), MPI_STATUS_IGNORE);
        expect_mixture(&out, 10L * rank);
    }
    MPI_File_close(&file);
}

static MPI_Aint payload_offset;

/* Copies the header and the payload of one element. */
static void take_left(void *left, void *right, int *count_p,
                      MPI_Datatype *type_p)
{
    *(long *)right = *(long *)left;
    memcpy((char *)right + payload_offset, (char *)left + payload_offset,
           WORDS * sizeof(long));
}

/* The type starts in host memory, as Linux maps a later, large block lower. */
static void mixed_operands(void)
{
    long *payloads = numbered(memory, 2, 2L * WORDS);
    long *headers  = numbered("malloc", 1, 5L << 20);
    MPI_Datatype type;
    MPI_Op op;

    payload_offset = MPI_Aint_diff((MPI_Aint)payloads, (MPI_Aint)headers);
    MPI_Type_create_hindexed(2, (int[]){1, WORDS},
                             (MPI_Aint[]){0, payload_offset}, MPI_LONG, &type);
    MPI_Type_commit(&type);
    MPI_Op_create(take_left, 0, &op);
    MPI_Reduce_local(headers + WORDS, headers, 1, type, op);
    expect(headers, 1, WORDS, 1);
    expect(payloads, 2, WORDS, WORDS);
}

/* No host buffer can span the distance to a device allocation. */
static void mixed_operands_far_apart(void)
{
    long *payloads = numbered(memory, 2, 2L * WORDS);
    long *headers  = numbered("malloc", 1, 2L * WORDS);
    MPI_Datatype type;
    MPI_Op op;

    payload_offset = MPI_Aint_diff((MPI_Aint)payloads, (MPI_Aint)headers);
    MPI_Type_create_hindexed(2, (int[]){1, WORDS},
                             (MPI_Aint[]){0, payload_offset}, MPI_LONG, &type);
    MPI_Type_commit(&type);
    MPI_Op_create(take_left, 0, &op);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    if (MPI_Reduce_local(headers + WORDS, headers, 1, type, op) ==
        MPI_SUCCESS) {
        expect(headers, 1, WORDS, 1);
        expect(payloads, 2, WORDS, WORDS);
    } else {
        puts("refused");
        expect(headers, 1, 0, 2L * WORDS);
        expect(payloads, 2, 0, 2L * WORDS);
    }
}

/*
 * Longer than one host copy, in units of three words, and past the file's end
 */
static void long_read(void)
{
    const int count = 3 * 3000000, spare = 300;
    long *in      = numbered("malloc", rank, count + 3);
    long *out     = numbered(memory, 9, count + spare);
    MPI_File file = open_own_file();
    MPI_Datatype unit;
    MPI_Status status;
    int num_read;

    MPI_Type_contiguous(3, MPI_LONG, &unit);
    MPI_Type_commit(&unit);
    MPI_File_set_view(file, 0, unit, unit, "native", MPI_INFO_NULL);
    MPI_File_write_at(file, 0, in, count + 3, MPI_LONG, MPI_STATUS_IGNORE);
    MPI_File_read_at(file, 1, out, count + spare, MPI_LONG, &status);

    MPI_Get_count(&status, MPI_LONG, &num_read);
    require(num_read == count, "the count is wrong");
    expect(out, rank, 3, count);
    expect(out + count, 9, count, spare);
    MPI_File_close(&file);
}

/*
 * The file's bytes depend on each member's type, so the host copy needs them.
 */
static void portable_file(void)
{
    struct {
        uint16_t narrow[3];
        uint64_t wide;
    } records[2]  = {{{0x0102, 0x0304, 0x0506}, 0x0708090a0b0c0d0e}}, *buffer;
    MPI_File file = open_own_file();
    unsigned char bytes[14];
    MPI_Datatype type;

    buffer = place(records, sizeof(records));
    MPI_Type_create_struct(2, (int[]){3, 1}, (MPI_Aint[]){0, 8},
                           (MPI_Datatype[]){MPI_UINT16_T, MPI_UINT64_T}, &type);
    MPI_Type_commit(&type);
    MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "external32", MPI_INFO_NULL);
    MPI_File_write_at_all(file, 0, buffer, 1, type, MPI_STATUS_IGNORE);
    MPI_File_read_at(file, 0, buffer + 1, 1, type, MPI_STATUS_IGNORE);
    MPI_File_read_at(file, 0, bytes, sizeof(bytes), MPI_BYTE,
                     MPI_STATUS_IGNORE);
    MPI_File_close(&file);

    for (unsigned i = 0; i < sizeof(bytes); ++i) {
        require(bytes[i] == i + 1, "the file has a wrong byte");
    }
    copy(records, buffer, sizeof(records));
    require((records[1].narrow[2] == 0x0506) &&
                    (records[1].wide == records[0].wide),
            "a record is wrong");
}

/* The communicators must not share a context with each other or the world. */
static void communicators_from_groups(void)
{
    long *in = numbered(memory, rank, WORDS), *out = numbered(memory, 9, WORDS);
    MPI_Group world, own, other;
    MPI_Request requests[3];
    MPI_Comm comms[3] = {WORLD};

    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, 1, &rank, &own);
    MPI_Group_incl(world, 1, &next, &other);
    MPI_Comm_create_from_group(world, "all", MPI_INFO_NULL,
                               MPI_ERRORS_ARE_FATAL, &comms[1]);
    MPI_Intercomm_create_from_groups(own, 0, other, 0, "two", MPI_INFO_NULL,
                                     MPI_ERRORS_ARE_FATAL, &comms[2]);

    for (int i = 0; i < 3; ++i) {
        MPI_Isend(in + i, WORDS - 2, MPI_LONG, (i < 2) ? next : 0, 0, comms[i],
                  &requests[i]);
    }
    for (int i = 2; i >= 0; --i) {
        MPI_Recv(out, WORDS - 2, MPI_LONG, MPI_ANY_SOURCE, MPI_ANY_TAG,
                 comms[i], MPI_STATUS_IGNORE);
        expect(out, previous, i, WORDS - 2);
    }
    MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
    MPI_Comm_free(&comms[1]);
    MPI_Comm_free(&comms[2]);
}

const mend_t other_mends[] = {MEND(mixed_memory),
                              MEND(mixed_operands),
                              MEND(mixed_operands_far_apart),
                              MEND(long_read),
                              MEND(portable_file),
                              MEND(communicators_from_groups),
                              {NULL, NULL}};
