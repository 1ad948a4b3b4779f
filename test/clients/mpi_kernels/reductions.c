/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Reductions. MPI_Reduce_local() on host memory makes the model. */

#include "kernels.h"
#include "trace.h"

#include <pthread.h>
#include <string.h>
#include <xmmintrin.h>

#define KIB 1024L
#define MIB (KIB * KIB)

/* The least that the GPUs reduce, and a little more */
#define LARGE ((512 * KIB) + 592)

#define FILLER 0x5a

typedef enum {
    ALLREDUCE,
    REDUCE,
    SCATTER,
    SCATTER_BLOCK,
    NUM_CALLS
} which_t;

typedef struct {
    MPI_Datatype type;
    bool is_real;
    int value_size;
    int location_size; /* 0 unless it is a pair */
} element_t;

typedef struct {
    which_t which;
    bool is_in_place;
    MPI_Op op;
    element_t element;
    int count;
    size_t extent;
    char *in, *out;
} reduction_t;

static const element_t doubles = {MPI_DOUBLE, true, 8, 0};
static const element_t pairs   = {MPI_DOUBLE_INT, true, 8, 4};

static void put_number(char *at, bool is_real, int size, long number)
{
    if (is_real && (size == sizeof(float))) {
        memcpy(at, &(float){(float)number}, size);
    } else if (is_real) {
        memcpy(at, &(double){(double)number}, size);
    } else {
        memcpy(at, &number, size);
    }
}

/*
 * Small numbers, often equal or 0. Their order does not matter, and no sum of
 * short ones overflows, which Open MPI's vector code would get wrong.
 */
static char *operand(const reduction_t *r, int origin)
{
    const element_t *e   = &r->element;
    bool is_unsigned_sum = (r->op == MPI_SUM) && (e->value_size < 4);
    char *bytes          = malloc(r->count * r->extent);

    memset(bytes, FILLER, r->count * r->extent);
    for (size_t i = 0; i < (size_t)r->count; ++i) {
        uint64_t random = (i + 1) * (origin + 3) * UINT64_C(0x9e3779b97f4a7c15);
        long number = (long)((random >> 40) % 7) - (is_unsigned_sum ? 0 : 3);
        char *at    = bytes + (i * r->extent);

        put_number(at, e->is_real, e->value_size, number);
        put_number(at + (r->extent / 2), e->type == MPI_2REAL, e->location_size,
                   (long)((random >> 50) % 9) - 4);
    }
    return bytes;
}

/* Rank 1 gets nothing of an uneven scatter. */
static int share_of(const reduction_t *r, int owner, int *first_p)
{
    int even = r->count / num_ranks;

    *first_p = 0;
    if (r->which == ALLREDUCE) {
        return r->count;
    }
    if (r->which == REDUCE) {
        return (owner == num_ranks - 1) ? r->count : 0;
    }

    *first_p = owner * even;
    if ((r->which == SCATTER) && (owner < 2)) {
        return (owner == 0) ? 2 * even : 0;
    }
    return even;
}

static void call(void *arg)
{
    const reduction_t *r = arg;
    const void *in       = r->is_in_place ? MPI_IN_PLACE : r->in;
    MPI_Datatype type    = r->element.type;
    int shares[num_ranks], first;

    for (int i = 0; i < num_ranks; ++i) {
        shares[i] = share_of(r, i, &first);
    }

    if (r->which == ALLREDUCE) {
        MPI_Allreduce(in, r->out, r->count, type, r->op, WORLD);
    } else if ((r->which == REDUCE) && (shares[rank] == 0)) {
        MPI_Reduce(r->in, NULL, r->count, type, r->op, num_ranks - 1, WORLD);
    } else if (r->which == REDUCE) {
        MPI_Reduce(in, r->out, r->count, type, r->op, rank, WORLD);
    } else if (r->which == SCATTER) {
        MPI_Reduce_scatter(in, r->out, shares, type, r->op, WORLD);
    } else {
        MPI_Reduce_scatter_block(in, r->out, shares[0], type, r->op, WORLD);
    }
}

static char *model(const reduction_t *r)
{
    char *result = operand(r, 0);

    for (int origin = 1; origin < num_ranks; ++origin) {
        char *other = operand(r, origin);

        MPI_Reduce_local(other, result, r->count, r->element.type, r->op);
        free(other);
    }
    return result;
}

/* Returns the buffers, which are made once for each size. */
static reduction_t describe(which_t which, bool is_in_place, MPI_Op op,
                            element_t element, size_t size)
{
    static char *buffers[2];
    static size_t room;
    MPI_Aint lower, extent;
    size_t count;

    MPI_Type_get_extent(element.type, &lower, &extent);
    count = size / extent;
    if (which >= SCATTER) {
        count -= count % num_ranks;
    }
    if (size != room) {
        char *zeros = calloc(1, size);

        buffers[0] = upload(zeros, size);
        buffers[1] = upload(zeros, size);
        room       = size;
        free(zeros);
    }
    return (reduction_t){which,      is_in_place, op,         element,
                         (int)count, extent,      buffers[0], buffers[1]};
}

/* The output's padding has this rank's own mark, which must stay. */
static void check(reduction_t r, bool is_measured)
{
    const size_t length = r.count * r.extent;
    const element_t *e  = &r.element;
    char *own = operand(&r, rank), *all = model(&r), *expected = malloc(length);
    int first, share = share_of(&r, rank, &first);

    copy(r.in, own, length);
    memset(expected, rank, length);
    if (r.is_in_place) {
        memcpy(expected, own, length);
    }
    copy(r.out, expected, length);

    if (is_measured) {
        measure(call, &r);
    } else {
        trace_count(true);
        call(&r);
        trace_count(false);
    }

    for (size_t at = 0; at < share * r.extent; at += r.extent) {
        const char *from = all + (first * r.extent) + at;
        size_t second    = r.extent / 2;

        memcpy(expected + at, from, e->value_size);
        memcpy(expected + at + second, from + second, e->location_size);
    }

    /* In place, what follows a rank's share is undefined. */
    if (!r.is_in_place || (share > 0)) {
        require_bytes(r.out, expected,
                      r.is_in_place ? share * r.extent : length);
    }
    require_bytes(r.in, own, length);
    free(own);
    free(all);
    free(expected);
}

static void allreduce_4k(void)
{
    check(describe(ALLREDUCE, false, MPI_SUM, doubles, 4 * KIB), true);
}

static void allreduce_1m(void)
{
    check(describe(ALLREDUCE, false, MPI_SUM, doubles, MIB), true);
}

static void allreduce_16m(void)
{
    check(describe(ALLREDUCE, false, MPI_SUM, doubles, 16 * MIB), true);
}

static void maxloc_16k(void)
{
    check(describe(ALLREDUCE, false, MPI_MAXLOC, pairs, 16 * KIB), true);
}

static void each_call(void)
{
    for (int i = 0; i < 2 * NUM_CALLS; ++i) {
        check(describe(i / 2, i % 2, MPI_SUM, doubles, LARGE), false);
        check(describe(i / 2, i % 2, MPI_MINLOC, pairs, LARGE), false);
    }
}

/* More than one round takes */
static void many_rounds(void)
{
    check(describe(ALLREDUCE, true, MPI_MAX, doubles, (33 * MIB) + 8), false);
    check(describe(SCATTER, true, MPI_SUM, doubles, (33 * MIB) + 8), false);
}

static void each_operation(void)
{
    const MPI_Op ops[] = {MPI_MAX, MPI_MIN,  MPI_SUM,  MPI_PROD, MPI_LAND,
                          MPI_LOR, MPI_LXOR, MPI_BAND, MPI_BOR,  MPI_BXOR};
    const element_t singles[] = {
            {MPI_INT8_T, false, 1, 0}, {MPI_UNSIGNED_CHAR, false, 1, 0},
            {MPI_SHORT, false, 2, 0},  {MPI_UINT16_T, false, 2, 0},
            {MPI_INT, false, 4, 0},    {MPI_UNSIGNED, false, 4, 0},
            {MPI_LONG, false, 8, 0},   {MPI_UINT64_T, false, 8, 0},
            {MPI_FLOAT, true, 4, 0},   {MPI_DOUBLE_PRECISION, true, 8, 0}};
    const element_t located[] = {
            {MPI_FLOAT_INT, true, 4, 4},  {MPI_LONG_INT, false, 8, 4},
            {MPI_SHORT_INT, false, 2, 4}, {MPI_2INT, false, 4, 4},
            {MPI_2REAL, true, 4, 4},      pairs};

    for (size_t i = 0; i < sizeof(singles) / sizeof(*singles); ++i) {
        for (int op = 0; op < (singles[i].is_real ? 4 : 10); ++op) {
            check(describe(ALLREDUCE, false, ops[op], singles[i], LARGE),
                  false);
        }
    }
    for (size_t i = 0; i < sizeof(located) / sizeof(*located); ++i) {
        check(describe(ALLREDUCE, false, MPI_MAXLOC, located[i], LARGE), false);
        check(describe(ALLREDUCE, false, MPI_MINLOC, located[i], LARGE), false);
    }
}

/* Sums whose bits depend on their order, which is that of the ranks */
static void rounding(void)
{
    reduction_t r = describe(ALLREDUCE, false, MPI_SUM,
                             (element_t){MPI_FLOAT, true, 4, 0}, LARGE);
    float *own = malloc(LARGE), *sums = calloc(1, LARGE);

    for (int i = 0; i < r.count; ++i) {
        own[i] = 1.0F / (float)(1 + i + (rank * 977));
        for (int origin = 0; origin < num_ranks; ++origin) {
            sums[i] += 1.0F / (float)(1 + i + (origin * 977));
        }
    }
    copy(r.in, own, LARGE);
    measure(call, &r);
    require_bytes(r.out, sums, LARGE);
    free(own);
    free(sums);
}

/* Sums floats, which are given and expected as their bits. */
static void sum_bits(uint32_t own, uint32_t expected)
{
    reduction_t r  = describe(ALLREDUCE, false, MPI_SUM,
                              (element_t){MPI_FLOAT, true, 4, 0}, LARGE);
    uint32_t *bits = malloc(LARGE);

    for (int i = 0; i < r.count; ++i) {
        bits[i] = own;
    }
    copy(r.in, bits, LARGE);
    measure(call, &r);
    for (int i = 0; i < r.count; ++i) {
        bits[i] = expected;
    }
    require_bytes(r.out, bits, LARGE);
    free(bits);
}

/* Processors differ in the NaN that they pass on, and in the one they make. */
static void not_a_number(void)
{
    sum_bits(0xffc00001 + rank, 0x7fc00000);
    sum_bits((rank == 0) ? 0xff800000 : 0x7f800000, 0x7fc00000);
}

/*
 * The CPU flushes denormal numbers, as after -ffast-math, but a GPU does not.
 */
static void denormal(void)
{
    unsigned mode = _mm_getcsr();

    _mm_setcsr(mode | _MM_FLUSH_ZERO_ON);
    sum_bits(1, num_ranks);
    require(_MM_GET_FLUSH_ZERO_MODE() == _MM_FLUSH_ZERO_ON, "the mode is lost");
    _mm_setcsr(mode);
}

static void to_the_host(void)
{
    for (int i = 0; i < 2 * NUM_CALLS; ++i) {
        reduction_t r = describe(i / 2, false, (i % 2) ? MPI_MAXLOC : MPI_MAX,
                                 (i % 2) ? pairs : doubles, LARGE);

        r.out = malloc(LARGE);
        check(r, false);
        free(r.out);
    }
}

typedef struct {
    field_t in, out;
    MPI_Comm comm;
} sum_t;

static sum_t make_sum(MPI_Comm comm)
{
    return (sum_t){make_field(LARGE / sizeof(long), rank),
                   make_field(LARGE / sizeof(long), 15), comm};
}

static void *sum_often(void *arg)
{
    const sum_t *sum = arg;

    for (int i = 0; i < 5; ++i) {
        MPI_Allreduce(sum->in.buffer, sum->out.buffer, (int)sum->in.count,
                      MPI_LONG, MPI_SUM, sum->comm);
    }
    return NULL;
}

static void require_sum(sum_t *sum, int first_rank, int end)
{
    memset(sum->out.expected, 0, sum->out.count * sizeof(long));
    for (int origin = first_rank; origin < end; ++origin) {
        for (size_t i = 0; i < sum->out.count; ++i) {
            sum->out.expected[i] += word(i, origin);
        }
    }
    require_field(&sum->out);
    MPI_Comm_free(&sum->comm);
}

static void sum_in_threads(void *sums)
{
    pthread_t other;

    pthread_create(&other, NULL, sum_often, sums);
    sum_often((sum_t *)sums + 1);
    pthread_join(other, NULL);
}

static void two_communicators(void)
{
    sum_t sums[] = {make_sum(WORLD), make_sum(WORLD)};

    MPI_Comm_dup(WORLD, &sums[0].comm);
    MPI_Comm_dup(WORLD, &sums[1].comm);
    measure(sum_in_threads, sums);
    require_sum(&sums[0], 0, num_ranks);
    require_sum(&sums[1], 0, num_ranks);
}

/* Rank 0 is one group, and gets the sum of the other. */
static void intercommunicator(void)
{
    sum_t sum = make_sum(WORLD);
    MPI_Comm group;

    MPI_Comm_split(WORLD, rank > 0, 0, &group);
    MPI_Intercomm_create(group, 0, WORLD, rank == 0, 0, &sum.comm);
    trace_count(true);
    sum_often(&sum);
    trace_count(false);
    require_sum(&sum, rank == 0, (rank == 0) ? num_ranks : 1);
    MPI_Comm_free(&group);
}

const kernel_case_t reduction_cases[] = {
        CASE(allreduce_4k),      CASE(allreduce_1m),   CASE(allreduce_16m),
        CASE(maxloc_16k),        CASE(each_call),      CASE(many_rounds),
        CASE(rounding),          CASE(each_operation), CASE(not_a_number),
        CASE(denormal),          CASE(to_the_host),    CASE(two_communicators),
        CASE(intercommunicator), {NULL, NULL}};
