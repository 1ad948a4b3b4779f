/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_drain.h"

#include <linux/membarrier.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Most waits are short. */
#define UCT_ZE_DRAIN_YIELDS  1000
#define UCT_ZE_DRAIN_POLL_US 100

/* Far longer than a core takes to show a store to the others */
#define UCT_ZE_DRAIN_SETTLE_US 10000

typedef struct {
    uintptr_t address;
    size_t length;
} uct_ze_range_t;

static pthread_rwlock_t uct_ze_gates_lock = PTHREAD_RWLOCK_INITIALIZER;
static UCS_LIST_HEAD(uct_ze_gates);

static _Thread_local uct_ze_range_t uct_ze_last_short_copy;

void uct_ze_drain_add_engine(uct_ze_engine_t *engine)
{
    pthread_mutex_init(&engine->gate.lock, NULL);
    engine->is_drained = 1;
    if (!uct_ze_is_inherited) {
        pthread_rwlock_wrlock(&uct_ze_gates_lock);
        ucs_list_add_tail(&uct_ze_gates, &engine->gate.link);
        pthread_rwlock_unlock(&uct_ze_gates_lock);
    }
}

void uct_ze_drain_remove_engine(uct_ze_engine_t *engine)
{
    if (!uct_ze_is_inherited) {
        pthread_rwlock_wrlock(&uct_ze_gates_lock);
        ucs_list_del(&engine->gate.link);
        pthread_rwlock_unlock(&uct_ze_gates_lock);
    }
}

/* The number of the newest batch that has the range, or else `none` */
static uint64_t uct_ze_batches_find(ucs_list_link_t *batches,
                                    const uct_ze_range_t *range, uint64_t none)
{
    uct_ze_batch_t *batch;
    uint64_t found = none;

    ucs_list_for_each (batch, batches, link) {
        if (uct_ze_batch_meets(batch, range->address, range->length)) {
            found = batch->number;
        }
    }
    return found;
}

static uint64_t uct_ze_engine_find(uct_ze_engine_t *engine,
                                   const uct_ze_range_t *range)
{
    if ((engine->open != NULL) &&
        uct_ze_batch_meets(engine->open, range->address, range->length)) {
        return engine->open->number;
    }
    return uct_ze_batches_find(&engine->waiting, range,
                               uct_ze_batches_find(&engine->running, range, 0));
}

static uint64_t uct_ze_engine_find_started(uct_ze_engine_t *engine,
                                           const uct_ze_range_t *range)
{
    return uct_ze_batches_find(&engine->running, range, 0);
}

static void uct_ze_drain_pause(unsigned tries)
{
    if (tries < UCT_ZE_DRAIN_YIELDS) {
        sched_yield();
    } else {
        usleep(UCT_ZE_DRAIN_POLL_US);
    }
}

/* Makes each running thread of the process pass a memory barrier. */
static int uct_ze_drain_barrier(void)
{
    return (syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED,
                    0, 0) == 0) &&
           (syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) ==
            0);
}

/*
 * Where a sandbox refuses the barrier, the gate stays wanted for good. Its
 * holder then enters through the lock, which needs no barrier.
 */
static void uct_ze_gate_borrow(uct_ze_gate_t *gate)
{
    pthread_mutex_lock(&gate->lock);
    if (!gate->stays_wanted) {
        gate->is_wanted = 1;
        if (!uct_ze_drain_barrier()) {
            gate->stays_wanted = 1;
            usleep(UCT_ZE_DRAIN_SETTLE_US);
        }
    }
    for (unsigned tries = 0; gate->is_inside; ++tries) {
        uct_ze_drain_pause(tries);
    }
}

static void uct_ze_gate_give_back(uct_ze_gate_t *gate)
{
    gate->is_wanted = gate->stays_wanted;
    pthread_mutex_unlock(&gate->lock);
}

/* The number of the newest batch to wait for, or 0 */
typedef uint64_t (*uct_ze_find_func_t)(uct_ze_engine_t *,
                                       const uct_ze_range_t *);

/* In short turns, so that it holds up neither the worker nor other borrowers */
static void uct_ze_drain_engine(uct_ze_engine_t *engine,
                                const uct_ze_range_t *range,
                                uct_ze_find_func_t find, atomic_uint *polls)
{
    uint64_t last;

    uct_ze_gate_borrow(&engine->gate);
    last = find(engine, range);
    for (unsigned tries = 0;
         (last != 0) && (uct_ze_engine_step(engine) <= last); ++tries) {
        uct_ze_gate_give_back(&engine->gate);
        if (polls != NULL) {
            ++*polls;
        }
        uct_ze_drain_pause(tries);
        uct_ze_gate_borrow(&engine->gate);
    }
    uct_ze_gate_give_back(&engine->gate);
}

static void uct_ze_drain_all(uct_ze_range_t range, uct_ze_find_func_t find,
                             atomic_uint *polls)
{
    uct_ze_engine_t *engine;

    pthread_rwlock_rdlock(&uct_ze_gates_lock);
    ucs_list_for_each (engine, &uct_ze_gates, gate.link) {
        if (engine->newest != NULL) {
            uct_ze_drain_engine(engine, &range, find, polls);
        }
    }
    pthread_rwlock_unlock(&uct_ze_gates_lock);
}

void uct_ze_drain(uintptr_t address, size_t length)
{
    uct_ze_range_t copied = uct_ze_last_short_copy;

    uct_ze_last_short_copy.length = 0;
    if (!uct_ze_is_inherited && (length > 0) &&
        ((copied.address != address) || (copied.length != length))) {
        uct_ze_drain_all((uct_ze_range_t){address, length}, uct_ze_engine_find,
                         NULL);
    }
}

void uct_ze_drain_started(uintptr_t address, size_t length, atomic_uint *polls)
{
    uct_ze_drain_all((uct_ze_range_t){address, length},
                     uct_ze_engine_find_started, polls);
}

void uct_ze_drain_note_short_copy(uintptr_t address, size_t length)
{
    uct_ze_last_short_copy = (uct_ze_range_t){address, length};
}
