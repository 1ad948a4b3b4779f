#include "ze_start.h"

#include <uct/ze/record/ze_record.h>

#include <pthread.h>
#include <unistd.h>

static pthread_mutex_t uct_ze_start_lock = PTHREAD_MUTEX_INITIALIZER;
static uct_ze_abi_trap_t uct_ze_start_traps[2]; /* under that lock */
static pid_t uct_ze_start_pid;                  /* that set them */

/*
 * Held through the application's first call and through the start. Where zeInit
 * and zeInitDrivers overlap, the loader sets itself up twice.
 */
static pthread_mutex_t uct_ze_start_turn = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int uct_ze_start_is_done;

_Atomic int uct_ze_start_is_due;

static void (*_Atomic uct_ze_start_listener)(void);

void uct_ze_start_notify(void (*started)(void))
{
    uct_ze_start_listener = started;
}

/* No thread gets past a trap, and so to GPU memory, while the cache is on. */
static void uct_ze_start_let_pass(void)
{
    pthread_mutex_lock(&uct_ze_start_lock);
    uct_ze_start_is_due = 1;
    if (uct_ze_start_traps[0].function != NULL) {
        uct_ze_abi_bypass_memtype_cache();
    }
    uct_ze_abi_trap_remove(&uct_ze_start_traps[0]);
    uct_ze_abi_trap_remove(&uct_ze_start_traps[1]);
    pthread_mutex_unlock(&uct_ze_start_lock);
}

/* The caller has the turn. */
static void uct_ze_start_now(void)
{
    void (*started)(void);

    if (uct_ze_start_is_done) {
        return;
    }

    uct_ze_start_let_pass();
    uct_ze_base_start();
    uct_ze_record_update();

    started = uct_ze_start_listener;
    if (started != NULL) {
        started();
    }
    uct_ze_start_is_done = 1;
}

void uct_ze_start(void)
{
    if (!uct_ze_start_is_done) {
        pthread_mutex_lock(&uct_ze_start_turn);
        uct_ze_start_now();
        pthread_mutex_unlock(&uct_ze_start_turn);
    }
}

int uct_ze_start_is_over(void)
{
    uct_ze_start_if_due();
    return !uct_ze_base_is_waiting;
}

static void uct_ze_start_before_trap(void)
{
    pthread_mutex_lock(&uct_ze_start_turn);
    uct_ze_start_let_pass();
}

/*
 * A forked child may lack UCX's thread, and starts only if it uses UCX. After a
 * failure, which nobody could be told of here, that use tries again.
 */
static void uct_ze_start_after_trap(void)
{
    if (getpid() == uct_ze_start_pid) {
        uct_ze_base_try_start();
    }
    if (!uct_ze_base_is_waiting) {
        uct_ze_start_now();
    }
    pthread_mutex_unlock(&uct_ze_start_turn);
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

/* The thread that had the turn is not in the child. */
static void uct_ze_start_in_child(void)
{
    pthread_mutex_init(&uct_ze_start_turn, NULL);
}

static int uct_ze_start_set_traps(void)
{
    int are_set;

    pthread_mutex_lock(&uct_ze_start_lock);
    uct_ze_start_pid = getpid();
    pthread_atfork(NULL, NULL, uct_ze_start_in_child);
    are_set = uct_ze_abi_trap_set(&uct_ze_start_traps[0], "zeInit",
                                  uct_ze_on_zeInit) &&
              uct_ze_abi_trap_set(&uct_ze_start_traps[1], "zeInitDrivers",
                                  uct_ze_on_zeInitDrivers);
    pthread_mutex_unlock(&uct_ze_start_lock);
    return are_set;
}

/*
 * Where no GPU is likely, the start finds that out at no cost. A thread may
 * begin while the traps are set.
 */
static void uct_ze_start_decide(void)
{
    if (!uct_ze_base_prepare() || uct_ze_init_has_begun() ||
        !uct_ze_init_may_find_gpu() || !uct_ze_start_set_traps() ||
        uct_ze_init_has_begun()) {
        uct_ze_start();
    }
}

void uct_ze_start_prepare(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, uct_ze_start_decide);
    uct_ze_start_if_due();
}
