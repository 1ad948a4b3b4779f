/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Lets any thread borrow an engine from the thread that holds its worker, which
 * takes no lock for that. The holder enters the gate around each use of the
 * engine, and leaves it around each callback and each wait. Entering does not
 * nest.
 *
 * The holder writes `is_inside` and then reads `is_wanted`, and a borrower does
 * the reverse. The memory barrier that both need between the two is the
 * borrower's alone to pay for: see tl/ze_drain.c.
 */

#ifndef UCT_ZE_GATE_H
#define UCT_ZE_GATE_H

#include <uct/ze/base/ze_base.h>

#include <pthread.h>
#include <stdatomic.h>

typedef struct {
    atomic_int is_inside;
    atomic_int is_wanted;
    pthread_mutex_t lock; /* the borrower's */
    int stays_wanted;     /* under that lock */
    ucs_list_link_t link; /* among those of the process */
} uct_ze_gate_t;

static inline void uct_ze_gate_leave(uct_ze_gate_t *gate)
{
    atomic_store_explicit(&gate->is_inside, 0, memory_order_release);
}

/* A forked child may have the lock of a borrower that it does not have. */
static UCS_F_NOINLINE UCS_F_MAYBE_UNUSED void
uct_ze_gate_await_return(uct_ze_gate_t *gate)
{
    if (!uct_ze_is_inherited) {
        uct_ze_gate_leave(gate);
        pthread_mutex_lock(&gate->lock);
        gate->is_inside = 1;
        pthread_mutex_unlock(&gate->lock);
    }
}

/* If this fails, the caller must leave, or enter. */
static inline int uct_ze_gate_try_enter(uct_ze_gate_t *gate)
{
    atomic_store_explicit(&gate->is_inside, 1, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    return !atomic_load_explicit(&gate->is_wanted, memory_order_acquire);
}

static inline uct_ze_gate_t *uct_ze_gate_enter(uct_ze_gate_t *gate)
{
    if (ucs_unlikely(!uct_ze_gate_try_enter(gate))) {
        uct_ze_gate_await_return(gate);
    }
    return gate;
}

static inline void uct_ze_gate_end_scope(uct_ze_gate_t *const *gate_p)
{
    uct_ze_gate_leave(*gate_p);
}

/* Enters an engine's gate until the end of the enclosing block. */
#define UCT_ZE_GATE_SCOPE(_engine) \
    uct_ze_gate_t *const _gate \
            __attribute__((cleanup(uct_ze_gate_end_scope), unused)) = \
                    uct_ze_gate_enter(&(_engine)->gate)

/* Within such a block, runs a statement that calls back or waits. */
#define UCT_ZE_GATE_CALL_OUT(_engine, _statement) \
    do { \
        uct_ze_gate_leave(&(_engine)->gate); \
        _statement; \
        uct_ze_gate_enter(&(_engine)->gate); \
    } while (0)

#endif
