/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_start.h"

#include <uct/ze/engine/ze_setup.h>
#include <uct/ze/record/ze_record.h>

#include <pthread.h>
#include <unistd.h>

/*
 * The lock is held through the application's first call too. Where zeInit and
 * zeInitDrivers overlap, the loader sets itself up twice.
 */
static struct {
    pthread_mutex_t lock;
    uct_ze_abi_trap_t traps[2];
    pid_t pid; /* that set them */
} uct_ze_starter = {.lock = PTHREAD_MUTEX_INITIALIZER};

_Atomic uct_ze_start_state_t uct_ze_start_state;

/*
 * No thread gets past a trap, and so to GPU memory, while the cache is on. The
 * caller of this and the next holds the lock.
 */
static void uct_ze_start_let_pass(void)
{
    if (uct_ze_start_state >= UCT_ZE_START_DUE) {
        return;
    }

    uct_ze_start_state = UCT_ZE_START_DUE;
    if (uct_ze_starter.traps[0].function != NULL) {
        uct_ze_abi_bypass_memtype_cache();
    }
    uct_ze_abi_trap_remove(&uct_ze_starter.traps[0]);
    uct_ze_abi_trap_remove(&uct_ze_starter.traps[1]);
}

/* Unless this is the last try, a driver that fails leaves the start due. */
static void uct_ze_start_try(int is_last_try)
{
    if (uct_ze_start_state == UCT_ZE_START_DONE) {
        return;
    }

    uct_ze_start_let_pass();
    uct_ze_base_start(is_last_try);
    if (uct_ze_base_is_waiting) {
        return;
    }

    if (uct_ze_num_devices() > 0) {
        uct_ze_setup_prepare();
    }
    uct_ze_record_update();
    uct_ze_start_state = UCT_ZE_START_DONE;
}

void uct_ze_start(void)
{
    if (uct_ze_start_state != UCT_ZE_START_DONE) {
        pthread_mutex_lock(&uct_ze_starter.lock);
        uct_ze_start_try(1);
        pthread_mutex_unlock(&uct_ze_starter.lock);
    }
}

int uct_ze_start_is_over(void)
{
    uct_ze_start_if_due();
    return !uct_ze_base_is_waiting;
}

static void uct_ze_start_before_trap(void)
{
    pthread_mutex_lock(&uct_ze_starter.lock);
    uct_ze_start_let_pass();
}

/*
 * A forked child may lack UCX's thread, and starts only if it uses UCX. After a
 * failure, which nobody could be told of here, that use tries again.
 */
static void uct_ze_start_after_trap(void)
{
    if (getpid() == uct_ze_starter.pid) {
        uct_ze_start_try(0);
    }
    pthread_mutex_unlock(&uct_ze_starter.lock);
}

/* The application's call comes first, as if we were not there. */
static ze_result_t uct_ze_on_zeInit(ze_init_flags_t flags)
{
    ze_result_t result;

    uct_ze_start_before_trap();
    result = zeInit(flags);
    uct_ze_start_after_trap();
    return result;
}

static ze_result_t uct_ze_on_zeInitDrivers(uint32_t *count,
                                           ze_driver_handle_t *drivers,
                                           ze_init_driver_type_desc_t *desc)
{
    ze_result_t result;

    uct_ze_start_before_trap();
    result = zeInitDrivers(count, drivers, desc);
    uct_ze_start_after_trap();
    return result;
}

/* The thread that had the lock is not in the child. */
static void uct_ze_start_in_child(void)
{
    pthread_mutex_init(&uct_ze_starter.lock, NULL);
}

/*
 * Where no GPU is likely, the start finds that out at no cost. A thread may
 * begin while the traps are being set.
 */
static int uct_ze_start_can_wait(void)
{
    return uct_ze_base_prepare() && !uct_ze_init_has_begun() &&
           uct_ze_init_may_find_gpu() &&
           uct_ze_abi_trap_set(&uct_ze_starter.traps[0], "zeInit",
                               uct_ze_on_zeInit) &&
           uct_ze_abi_trap_set(&uct_ze_starter.traps[1], "zeInitDrivers",
                               uct_ze_on_zeInitDrivers) &&
           !uct_ze_init_has_begun();
}

void uct_ze_start_prepare(void)
{
    pthread_mutex_lock(&uct_ze_starter.lock);
    if (uct_ze_start_state == UCT_ZE_START_UNDECIDED) {
        uct_ze_starter.pid = getpid();
        pthread_atfork(NULL, NULL, uct_ze_start_in_child);
        if (uct_ze_start_can_wait()) {
            uct_ze_start_state = UCT_ZE_START_WAITS;
        }
    }
    if (uct_ze_start_state != UCT_ZE_START_WAITS) {
        uct_ze_start_try(1);
    }
    pthread_mutex_unlock(&uct_ze_starter.lock);
}
