/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* One-sided calls, on two ranks. */

#include "mends.h"

#include <dirent.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

/* NOLINTBEGIN(clang-analyzer-optin.mpi.*): it knows only some requests */

#define NUM_THREADS 4
#define NUM_PAIRS   50

static MPI_Win window;
static long *exposed;

static void expose(void *base, size_t length, MPI_Info info)
{
    exposed = base;
    MPI_Win_create(base, (MPI_Aint)length, 1, info, WORLD, &window);
}

static long read_by_accumulating(void)
{
    long seen;

    MPI_Get_accumulate(NULL, 0, MPI_LONG, &seen, 1, MPI_LONG, 0, 0, 1, MPI_LONG,
                       MPI_NO_OP, window);
    MPI_Win_flush(0, window);
    return seen;
}

static long read_by_fetching(void)
{
    long seen;

    MPI_Fetch_and_op(NULL, &seen, MPI_LONG, 0, 0, MPI_NO_OP, window);
    MPI_Win_flush(0, window);
    return seen;
}

static long read_by_swapping(void)
{
    long seen, never = -1;

    MPI_Compare_and_swap(&never, &never, &seen, MPI_LONG, 0, 0, window);
    MPI_Win_flush(0, window);
    return seen;
}

static long read_by_getting(void)
{
    long seen;

    MPI_Get(&seen, 1, MPI_LONG, 0, 0, 1, MPI_LONG, window);
    MPI_Win_flush(0, window);
    return seen;
}

static long read_by_loading(void)
{
    long seen;

    MPI_Win_sync(window);
    copy(&seen, exposed, sizeof(seen));
    return seen;
}

static long read_under_lock(void)
{
    long seen;

    MPI_Win_unlock(0, window);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
    copy(&seen, exposed, sizeof(seen));
    return seen;
}

/* Rank 0 makes no other call until it has seen rank 1's value. */
static void polling(void)
{
    long (*const reads[])(void) = {read_by_accumulating, read_by_fetching,
                                   read_by_swapping,     read_by_getting,
                                   read_by_loading,      read_under_lock};

    expose(place(&(long){0}, sizeof(long)), sizeof(long), MPI_INFO_NULL);
    for (long value = 1; value <= 6; ++value) {
        /* Rank 1 cannot start before rank 0 has left MPI's own progress. */
        if (rank == 1) {
            MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        }
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
        if (rank == 1) {
            MPI_Accumulate(&value, 1, MPI_LONG, 0, 0, 1, MPI_LONG, MPI_REPLACE,
                           window);
        } else {
            MPI_Send(NULL, 0, MPI_BYTE, 1, 0, WORLD);
            while (reads[value - 1]() != value) {
            }
        }
        MPI_Win_unlock(0, window);
        MPI_Barrier(WORLD);
    }
    MPI_Win_free(&window);
}

/* Rank 1 keeps rank 0's lock until rank 0 has taken a message. */
static void message_under_lock(void)
{
    long *in = numbered(memory, rank, 1000), *out = numbered(memory, 9, 1000);
    MPI_Request request;

    expose(numbered(memory, rank, 1), sizeof(long), MPI_INFO_NULL);
    if (rank == 1) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Send(NULL, 0, MPI_BYTE, 0, 0, WORLD);
        usleep(100000);
        MPI_Ssend(in, 1000, MPI_LONG, 0, 1, WORLD);
        MPI_Win_unlock(0, window);
    } else {
        MPI_Recv(NULL, 0, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Irecv(out, 1000, MPI_LONG, 1, 1, WORLD, &request);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Win_unlock(0, window);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        expect(out, 1, 0, 1000);
    }
    MPI_Win_free(&window);
}

static void *add_ones(void *count)
{
    long one = 1, seen;

    for (size_t i = 0; i < (size_t)count; ++i) {
        MPI_Fetch_and_op(&one, &seen, MPI_LONG, next, 0, MPI_SUM, window);
        MPI_Win_flush(next, window);
    }
    MPI_Get(&seen, 1, MPI_LONG, next, sizeof(long), 1, MPI_LONG, window);
    MPI_Win_flush(next, window);
    require(seen == word(next, 1), "a thread got a wrong word");
    return NULL;
}

static int count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    int count   = 0;

    require(folder != NULL, "cannot list the descriptors");
    while (readdir(folder) != NULL) {
        ++count;
    }
    closedir(folder);
    return count;
}

/* Each worker takes several descriptors, so their number tells of a leak. */
static void threads_that_end(void)
{
    const int rounds = 60;
    pthread_t threads[NUM_THREADS];
    int at_start, for_one = 0;
    size_t total = 0;

    expose(numbered(memory, rank, 2), 2 * sizeof(long), MPI_INFO_NULL);
    MPI_Win_lock_all(0, window);
    add_ones(NULL);
    MPI_Barrier(WORLD);
    at_start = count_descriptors();

    for (int round = 0; round < rounds; ++round) {
        int count = (round == 0) ? 1 : NUM_THREADS;

        for (int i = 0; i < count; ++i) {
            total += 1 + (3 * i);
            pthread_create(&threads[i], NULL, add_ones, (void *)(1 + (3L * i)));
        }
        for (int i = 0; i < count; ++i) {
            pthread_join(threads[i], NULL);
        }
        MPI_Barrier(WORLD);
        for_one = for_one ?: count_descriptors() - at_start;
    }

    require(count_descriptors() - at_start <= 2 * NUM_THREADS * for_one,
            "the workers of ended threads pile up");
    MPI_Win_unlock_all(window);
    MPI_Barrier(WORLD);
    expect(exposed, rank, total, 1);
    MPI_Win_free(&window);
}

/* Reads word 1 of each of the next rank's buffers, and writes word 0. */
static void visit(long **own, int count)
{
    MPI_Aint *theirs =
            (MPI_Aint *)allocate("malloc", 0, count * sizeof(*theirs));
    long *seen = numbered(memory, -1, count);

    MPI_Sendrecv((void *)own, count, MPI_AINT, previous, 0, theirs, count,
                 MPI_AINT, next, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Win_lock_all(0, window);
    for (int i = 0; i < count; ++i) {
        MPI_Get(&seen[i], 1, MPI_LONG, next, theirs[i] + 8, 1, MPI_LONG,
                window);
        MPI_Win_flush(next, window);
        MPI_Put(&seen[i], 1, MPI_LONG, next, theirs[i], 1, MPI_LONG, window);
    }
    MPI_Win_unlock_all(window);
    MPI_Barrier(WORLD);

    for (int i = 0; i < count; ++i) {
        expect(&seen[i], (2 * i) + next, 1, 1);
        expect(own[i], (2 * i) + rank, 1, 1);
    }
    free(theirs);
}

/* The table grows past osc/ucx's 48 and shrinks again. Ten stay to the end. */
static void attach(int count, size_t words, bool is_one_allocation)
{
    char *whole = allocate(memory, 0, count * words * sizeof(long));
    long **own  = (long **)allocate("malloc", 0, count * sizeof(*own));

    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
    for (int i = 0; i < count; ++i) {
        own[i] = numbered(memory, (2 * i) + rank, words);
        if (is_one_allocation) {
            copy((long *)whole + (i * words), own[i], words * sizeof(long));
            own[i] = (long *)whole + (i * words);
        }
        MPI_Win_attach(window, own[i], (MPI_Aint)(words * sizeof(long)));
    }
    visit(own, count);
    for (int i = 10; i < count; ++i) {
        MPI_Win_detach(window, own[i]);
    }
    visit(own, 10);
    MPI_Win_free(&window);
    free((void *)own);
}

static void many_attachments(void)
{
    attach(100, 1000, false);
}

static void attachments_that_share_pages(void)
{
    attach(400, 2, true);
}

/* Every other pair of the target meets one of the origin's, from its second. */
#define DEFINE_PAIRS(_name, _value, _type) \
    static void _name(void) \
    { \
        struct { \
            _value value; \
            int index; \
        } pairs[2 * NUM_PAIRS] = {{0}}, *origin, *result; \
        MPI_Datatype spaced, shifted; \
        for (int i = 0; i < 2 * NUM_PAIRS; ++i) { \
            pairs[i].value = (_value)((i * 7) % 10); \
            pairs[i].index = 1000 + i; \
        } \
        origin = place(pairs, sizeof(pairs)); \
        result = place(pairs, sizeof(pairs)); \
        expose(place(pairs, sizeof(pairs)), sizeof(pairs), MPI_INFO_NULL); \
        MPI_Type_vector(NUM_PAIRS, 1, 2, _type, &spaced); \
        MPI_Type_indexed(1, &(int){NUM_PAIRS}, &(int){1}, _type, &shifted); \
        MPI_Type_commit(&spaced); \
        MPI_Type_commit(&shifted); \
        MPI_Win_fence(0, window); \
        MPI_Accumulate(origin, 1, shifted, next, 0, 1, spaced, MPI_MAXLOC, \
                       window); \
        MPI_Win_fence(0, window); \
        MPI_Get_accumulate(origin, 2 * NUM_PAIRS, _type, result, \
                           2 * NUM_PAIRS, _type, next, 0, 2 * NUM_PAIRS, \
                           _type, MPI_MINLOC, window); \
        MPI_Win_fence(0, window); \
        copy(pairs, result, sizeof(pairs)); \
        for (int i = 0; i < 2 * NUM_PAIRS; ++i) { \
            check_pair(i, (int)pairs[i].value, pairs[i].index, 1); \
        } \
        copy(pairs, exposed, sizeof(pairs)); \
        for (int i = 0; i < 2 * NUM_PAIRS; ++i) { \
            check_pair(i, (int)pairs[i].value, pairs[i].index, 0); \
        } \
        MPI_Win_free(&window); \
    }

/* The minimum undoes the maximum, but for a tie that a lower index won. */
static void check_pair(int at, int value, int index, bool is_after_maximum)
{
    int rival = (at % 2 == 0) ? 1 + (at / 2) : at, winner = at;
    int lead = ((rival * 7) % 10) - ((at * 7) % 10);

    if (((lead > 0) && is_after_maximum) || ((lead == 0) && (rival < at))) {
        winner = rival;
    }
    require((value == (winner * 7) % 10) && (index == 1000 + winner),
            "a pair is wrong");
}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
DEFINE_PAIRS(short_pairs, short, MPI_SHORT_INT)
DEFINE_PAIRS(int_pairs, int, MPI_2INT)
DEFINE_PAIRS(double_pairs, double, MPI_DOUBLE_INT)
DEFINE_PAIRS(long_double_pairs, long double, MPI_LONG_DOUBLE_INT)
/* NOLINTEND(bugprone-macro-parentheses) */

static void pairs(void)
{
    short_pairs();
    int_pairs();
    double_pairs();
    long_double_pairs();
}

/* One element at a time, which the hint gives to UCX's atomics */
static void single_elements(void)
{
    struct {
        long integer;
        double real;
    } sums = {5, 0.5}, *operands = place(&sums, sizeof(sums));
    double *fetched   = place(&sums.real, sizeof(double)), before;
    MPI_Info hints[2] = {MPI_INFO_NULL};

    MPI_Info_create(&hints[1]);
    MPI_Info_set(hints[1], "acc_single_intrinsic", "true");
    for (int i = 0; i < 2; ++i) {
        sums = (__typeof__(sums)){10, 1.25};
        expose(place(&sums, sizeof(sums)), sizeof(sums), hints[i]);
        MPI_Win_fence(0, window);
        MPI_Accumulate(&operands->integer, 1, MPI_LONG, next, 0, 1, MPI_LONG,
                       MPI_SUM, window);
        MPI_Accumulate(&operands->real, 1, MPI_DOUBLE_PRECISION, next, 8, 1,
                       MPI_DOUBLE_PRECISION, MPI_SUM, window);
        MPI_Fetch_and_op(&operands->real, fetched, MPI_DOUBLE_PRECISION, next,
                         8, MPI_SUM, window);
        MPI_Win_fence(0, window);

        copy(&sums, exposed, sizeof(sums));
        copy(&before, fetched, sizeof(before));
        require((sums.integer == 15) && (before == 1.75) && (sums.real == 2.25),
                "a sum is wrong");
        MPI_Win_free(&window);
    }
    MPI_Info_free(&hints[1]);
}

/* NOLINTEND(clang-analyzer-optin.mpi.*) */

const mend_t window_mends[] = {MEND(polling),
                               MEND(message_under_lock),
                               MEND(threads_that_end),
                               MEND(many_attachments),
                               MEND(attachments_that_share_pages),
                               MEND(pairs),
                               MEND(single_elements),
                               {NULL, NULL}};
