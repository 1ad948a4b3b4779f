/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Lets a worker's thread sleep. Level Zero has no descriptor for completions,
 * so it may sleep for long only with nothing in flight, and then only a new
 * operation can give it work. See ze_tl.h for who may call these functions.
 *
 * While another thread posts a long run of operations, it takes naps too,
 * during which its progress does nothing. Otherwise it would cut the run into
 * tiny batches, and hold the worker's lock for each.
 */

#ifndef UCT_ZE_WAKEUP_H
#define UCT_ZE_WAKEUP_H

#include <abi/abi.h>

#include <pthread.h>

/* From this many operations without a flush, it is a long run. */
#define UCT_ZE_WAKEUP_LONG_RUN 16

typedef enum {
    UCT_ZE_AWAKE,
    UCT_ZE_NAPPING,
    UCT_ZE_ASLEEP
} uct_ze_sleep_t;

typedef struct {
    int fd; /* a timer; -1 until it is asked for */
    uct_ze_sleep_t state;
    unsigned long run;
    unsigned long run_at_nap;
    uint64_t nap_end;   /* in nanoseconds */
    uint64_t timer_end; /* likewise, while the state is NAPPING */
    pthread_t poster;   /* of the last operation, but for streaks */
} uct_ze_wakeup_t;

void uct_ze_wakeup_init(uct_ze_wakeup_t *wakeup);
void uct_ze_wakeup_cleanup(uct_ze_wakeup_t *wakeup);
ucs_status_t uct_ze_wakeup_get_fd(uct_ze_wakeup_t *wakeup, int *fd_p);

/* As uct_iface_event_arm() */
ucs_status_t uct_ze_wakeup_arm(uct_ze_wakeup_t *wakeup, int is_idle);

/* Whether to skip this progress. If not, the caller's next nap may start. */
int uct_ze_wakeup_naps_on(uct_ze_wakeup_t *wakeup);

void uct_ze_wakeup_signal(uct_ze_wakeup_t *wakeup);

/* An operation that continues a streak need only add to `run`. */
static inline void uct_ze_wakeup_on_post(uct_ze_wakeup_t *wakeup)
{
    ++wakeup->run;
    wakeup->poster = pthread_self();
    if (ucs_unlikely(wakeup->state == UCT_ZE_ASLEEP)) {
        uct_ze_wakeup_signal(wakeup);
    }
}

/* At a flush, and once all operations are complete */
static inline void uct_ze_wakeup_end_run(uct_ze_wakeup_t *wakeup)
{
    wakeup->run = wakeup->run_at_nap = wakeup->nap_end = 0;
    if (wakeup->state == UCT_ZE_NAPPING) {
        uct_ze_wakeup_signal(wakeup);
    }
}

#endif
