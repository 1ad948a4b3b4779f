/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * One-sided calls. The window is the output buffer, and the origin's operands
 * and results lie in the input buffer.
 */

#include "calls.h"

#include <stdint.h>
#include <stdlib.h>

/* NOLINTBEGIN(clang-analyzer-optin.mpi.*): it knows only MPI_Wait */

#define ORIGIN(_buffer)        _buffer, call->count, call->type
#define TARGET(_rank, _offset) _rank, _offset, call->count, call->type

/* Makes a call, or with NONBLOCKING its form that has a request. */
#define RUN(_plain, _with_request, ...) \
    do { \
        MPI_Request _request = MPI_REQUEST_NULL; \
        if (call->variant & NONBLOCKING) { \
            _with_request(__VA_ARGS__, window, &_request); \
        } else { \
            _plain(__VA_ARGS__, window); \
        } \
        wait_for(&_request); \
    } while (0)

typedef void access_t(const call_t *call, MPI_Win window);

static MPI_Win create(const call_t *call)
{
    MPI_Win window;

    MPI_Win_create(call->out, RANKS * call->extent, 1, MPI_INFO_NULL,
                   MPI_COMM_WORLD, &window);
    return window;
}

static void lock_all(const call_t *call, MPI_Win window, access_t *access)
{
    MPI_Win_lock_all(0, window);
    access(call, window);
    MPI_Win_unlock_all(window);
    barrier();
}

/* A case that accesses a window on the output buffer */
#define DEFINE_CASE(_name) \
    static void _name##_case(const call_t *call) \
    { \
        MPI_Win window = create(call); \
        lock_all(call, window, _name); \
        MPI_Win_free(&window); \
    }

static void put_and_get(const call_t *call, MPI_Win window, int target,
                        MPI_Aint base)
{
    RUN(MPI_Put, MPI_Rput, ORIGIN(call->in), TARGET(target, base));
    RUN(MPI_Get, MPI_Rget, ORIGIN(call->in + call->extent),
        TARGET(target, base + call->extent));
}

static void put_get(const call_t *call, MPI_Win window)
{
    put_and_get(call, window, next, 0);
}

static void put_get_self(const call_t *call, MPI_Win window)
{
    put_and_get(call, window, rank, 0);
}

static void put_get_fence(const call_t *call)
{
    MPI_Win window = create(call);

    MPI_Win_fence(0, window);
    put_get(call, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    MPI_Win_free(&window);
}

static void put_get_lock(const call_t *call)
{
    MPI_Win window = create(call);

    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, window);
    put_get(call, window);
    MPI_Win_unlock(next, window);
    barrier();
    MPI_Win_free(&window);
}

static void put_get_start(const call_t *call)
{
    MPI_Group world, origin, target;
    MPI_Win window = create(call);

    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, &previous, &origin);
    MPI_Group_incl(world, 1, &next, &target);
    MPI_Win_post(origin, 0, window);
    MPI_Win_start(target, 0, window);
    put_get(call, window);
    MPI_Win_complete(window);
    MPI_Win_wait(window);

    MPI_Group_free(&origin);
    MPI_Group_free(&target);
    MPI_Group_free(&world);
    MPI_Win_free(&window);
}

static void put_get_dynamic(const call_t *call)
{
    MPI_Aint own, bases[RANKS];
    MPI_Win window;

    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_attach(window, call->out, RANKS * call->extent);
    MPI_Get_address(call->out, &own);
    MPI_Allgather(&own, 1, MPI_AINT, bases, 1, MPI_AINT, MPI_COMM_WORLD);

    MPI_Win_lock_all(0, window);
    put_and_get(call, window, next, bases[next]);
    MPI_Win_unlock_all(window);
    barrier();
    MPI_Win_detach(window, call->out);
    MPI_Win_free(&window);
}

/* All ranks add to one place of one rank, and each replaces another's. */
static void accumulate(const call_t *call, MPI_Win window)
{
    RUN(MPI_Accumulate, MPI_Raccumulate, ORIGIN(call->in), TARGET(0, 0),
        MPI_SUM);
    RUN(MPI_Accumulate, MPI_Raccumulate, ORIGIN(call->in),
        TARGET(next, call->extent), MPI_REPLACE);
}

static void get_accumulate(const call_t *call, MPI_Win window)
{
    const MPI_Op ops[] = {MPI_MAX, MPI_REPLACE, MPI_NO_OP};

    for (int i = 0; i < 3; ++i) {
        RUN(MPI_Get_accumulate, MPI_Rget_accumulate, ORIGIN(call->in),
            ORIGIN(call->in + ((i + 1) * call->extent)),
            TARGET(next, i * call->extent), ops[i]);
    }
}

/* Open MPI takes UCP's atomics for the first three, and gets and puts else. */
static void fetch_and_op(const call_t *call, MPI_Win window)
{
    const struct {
        MPI_Op op;
        MPI_Datatype type;
    } rows[] = {{MPI_SUM, MPI_UINT64_T},
                {MPI_REPLACE, MPI_UINT32_T},
                {MPI_NO_OP, MPI_UINT64_T},
                {MPI_BXOR, MPI_UINT64_T},
                {MPI_REPLACE, MPI_UINT16_T}};

    for (long i = 0; i < 5; ++i) {
        MPI_Fetch_and_op(call->in, call->in + 8 + (8 * i), rows[i].type, next,
                         8 * i, rows[i].op, window);
    }
}

/* All ranks draw tickets from one counter, with operands on the host. */
static void fetch_and_op_contended(const call_t *call, MPI_Win window)
{
    const uint64_t one = 1, rounds = 8;
    uint64_t ticket, own           = 0, sum, first;

    MPI_Fetch_and_op(NULL, &first, MPI_UINT64_T, 0, 0, MPI_NO_OP, window);
    MPI_Win_flush(0, window);
    barrier();
    for (uint64_t i = 0; i < rounds; ++i) {
        MPI_Fetch_and_op(&one, &ticket, MPI_UINT64_T, 0, 0, MPI_SUM, window);
        MPI_Win_flush(0, window);
        own += UINT64_C(1) << ((ticket - first) % 64);
    }

    MPI_Allreduce(&own, &sum, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    require(sum == (UINT64_C(1) << (RANKS * rounds)) - 1,
            "a ticket was drawn twice");
    MPI_Get(call->in, 1, MPI_UINT64_T, 0, 0, 1, MPI_UINT64_T, window);
}

/* For each size, a swap that finds another value, and then one that succeeds */
static void compare_and_swap(const call_t *call, MPI_Win window)
{
    const MPI_Datatype types[] = {MPI_UINT64_T, MPI_UINT32_T, MPI_UINT8_T};
    char *value = call->in, *wrong = call->in + 8;

    for (long i = 0; i < 3; ++i) {
        char *found = call->in + 16 + (16 * i);

        MPI_Compare_and_swap(value, wrong, found, types[i], next, 8 * i,
                             window);
        MPI_Win_flush(next, window);
        MPI_Compare_and_swap(value, found, found + 8, types[i], next, 8 * i,
                             window);
        MPI_Win_flush(next, window);
    }
}

DEFINE_CASE(put_get)
DEFINE_CASE(put_get_self)
DEFINE_CASE(accumulate)
DEFINE_CASE(get_accumulate)
DEFINE_CASE(fetch_and_op)
DEFINE_CASE(fetch_and_op_contended)
DEFINE_CASE(compare_and_swap)

/* Each kind of access, to a window that stands in for the output buffer */
static void access_host(const call_t *call, MPI_Win window, void *base)
{
    access_t *const accesses[] = {put_get, accumulate, get_accumulate,
                                  fetch_and_op, compare_and_swap};

    copy(base, call->out, RANKS * call->extent);
    barrier();
    for (size_t i = 0; i < sizeof(accesses) / sizeof(accesses[0]); ++i) {
        lock_all(call, window, accesses[i]);
    }
    copy(call->out, base, RANKS * call->extent);
    MPI_Win_free(&window);
}

static void host_window(const call_t *call)
{
    call_t on_host = *call;

    on_host.out = malloc(RANKS * call->extent);
    access_host(call, create(&on_host), on_host.out);
    free(on_host.out);
}

static void shared_window(const call_t *call)
{
    MPI_Win window;
    void *base;

    MPI_Win_allocate_shared(RANKS * call->extent, 1, MPI_INFO_NULL,
                            MPI_COMM_WORLD, (void *)&base, &window);
    access_host(call, window, base);
}

/* NOLINTEND(clang-analyzer-optin.mpi.*) */

const case_t window_cases[] = {
        {"put_get", put_get_case, NONBLOCKING | GAPS},
        {"put_get_fence", put_get_fence, 0},
        {"put_get_lock", put_get_lock, 0},
        {"put_get_start", put_get_start, 0},
        {"put_get_dynamic", put_get_dynamic, 0},
        {"put_get_self", put_get_self_case, 0},
        {"accumulate", accumulate_case, NONBLOCKING | GAPS},
        {"get_accumulate", get_accumulate_case, NONBLOCKING | GAPS},
        {"fetch_and_op", fetch_and_op_case, 0},
        {"fetch_and_op_contended", fetch_and_op_contended_case, 0},
        {"compare_and_swap", compare_and_swap_case, 0},
        {"host_window", host_window, 0},
        {"shared_window", shared_window, 0},
        {NULL, NULL, 0}};
