#include "ze_drain.h"

#include <linux/membarrier.h>
#include <sched.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A call is short, unless it waits for a peer or a GPU. */
#define UCT_ZE_DRAIN_YIELDS  1000
#define UCT_ZE_DRAIN_POLL_US 100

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

static int uct_ze_range_meets(const uct_ze_range_t *range, uintptr_t address,
                              size_t length)
{
    return (address - range->address < range->length) ||
           (range->address - address < length);
}

/* Where the owner relays, the remote side has that process's addresses. */
static int uct_ze_batch_meets(const uct_ze_batch_t *batch,
                              const uct_ze_range_t *range)
{
    const uct_ze_relay_t *relay = batch->method.relay;
    int is_one_sided            = (relay != NULL) && (relay->far == NULL);

    for (unsigned i = 0; i < batch->num_segments; ++i) {
        const uct_ze_segment_t *segment = &batch->segments[i];
        int is_get                      = batch->runs[0].is_get;

        if (uct_ze_range_meets(range, is_get ? segment->dst : segment->src,
                               segment->length) ||
            (!is_one_sided &&
             uct_ze_range_meets(range, is_get ? segment->src : segment->dst,
                                segment->length))) {
            return 1;
        }
    }
    return 0;
}

static int uct_ze_batches_meet(ucs_list_link_t *batches,
                               const uct_ze_range_t *range)
{
    uct_ze_batch_t *batch;

    ucs_list_for_each (batch, batches, link) {
        if (uct_ze_batch_meets(batch, range)) {
            return 1;
        }
    }
    return 0;
}

/* Makes each running thread of the process pass a memory barrier. */
static int uct_ze_drain_barrier(void)
{
    return (syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED,
                    0, 0) == 0) &&
           (syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) ==
            0);
}

/* The caller holds the gate's lock, and clears `is_wanted` afterwards. */
static int uct_ze_gate_borrow(uct_ze_gate_t *gate)
{
    gate->is_wanted = 1;
    if (!uct_ze_drain_barrier()) {
        UCT_ZE_WARN_ONCE("ze: membarrier() failed (%m), so deregistering a "
                         "buffer does not wait for its copies. Wait for each "
                         "operation before you reuse its buffer.");
        return 0;
    }

    for (unsigned tries = 0; gate->is_inside; ++tries) {
        if (tries < UCT_ZE_DRAIN_YIELDS) {
            sched_yield();
        } else {
            usleep(UCT_ZE_DRAIN_POLL_US);
        }
    }
    return 1;
}

static void uct_ze_drain_engine(uct_ze_engine_t *engine,
                                const uct_ze_range_t *range)
{
    pthread_mutex_lock(&engine->gate.lock);
    if (uct_ze_gate_borrow(&engine->gate) &&
        (((engine->open != NULL) && uct_ze_batch_meets(engine->open, range)) ||
         uct_ze_batches_meet(&engine->waiting, range) ||
         uct_ze_batches_meet(&engine->running, range))) {
        uct_ze_engine_wait(engine);
    }
    engine->gate.is_wanted = 0;
    pthread_mutex_unlock(&engine->gate.lock);
}

/*
 * UCX's asynchronous thread deregisters only what was freed. It must not wait
 * for a worker, which may be waiting for a peer that waits for this thread.
 */
static int uct_ze_drain_may_wait(void)
{
    char name[16] = "";

    pthread_getname_np(pthread_self(), name, sizeof(name));
    return strcmp(name, "async") != 0;
}

void uct_ze_drain(uintptr_t address, size_t length)
{
    const uct_ze_range_t range = {address, length};
    uct_ze_range_t copied      = uct_ze_last_short_copy;
    uct_ze_engine_t *engine;

    uct_ze_last_short_copy.length = 0;
    if (uct_ze_is_inherited || (length == 0) ||
        ((copied.address == address) && (copied.length == length))) {
        return;
    }

    pthread_rwlock_rdlock(&uct_ze_gates_lock);
    ucs_list_for_each (engine, &uct_ze_gates, gate.link) {
        if ((engine->newest != NULL) && uct_ze_drain_may_wait()) {
            uct_ze_drain_engine(engine, &range);
        }
    }
    pthread_rwlock_unlock(&uct_ze_gates_lock);
}

void uct_ze_drain_note_short_copy(uintptr_t address, size_t length)
{
    uct_ze_last_short_copy = (uct_ze_range_t){address, length};
}
