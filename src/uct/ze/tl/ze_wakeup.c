/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_wakeup.h"

#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#define UCT_ZE_NS_PER_SECOND 1000000000UL

/* Long enough for a thousand operations, and short beside any run that long */
#define UCT_ZE_WAKEUP_NAP_NS 200000

void uct_ze_wakeup_init(uct_ze_wakeup_t *wakeup)
{
    *wakeup = (uct_ze_wakeup_t){.fd = -1, .state = UCT_ZE_AWAKE};
}

void uct_ze_wakeup_cleanup(uct_ze_wakeup_t *wakeup)
{
    if (wakeup->fd >= 0) {
        close(wakeup->fd);
    }
}

ucs_status_t uct_ze_wakeup_get_fd(uct_ze_wakeup_t *wakeup, int *fd_p)
{
    if (wakeup->fd < 0) {
        wakeup->fd =
                timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
        if (wakeup->fd < 0) {
            ucs_error("ze: cannot create an event descriptor: %m");
            return UCS_ERR_IO_ERROR;
        }

        /*
         * UCP arms an interface only from its first use on, and another thread
         * may have gone to sleep before that.
         */
        wakeup->state = UCT_ZE_ASLEEP;
    }

    *fd_p = wakeup->fd;
    return UCS_OK;
}

/* Also takes back an earlier signal. With 0, the timer is off. */
static void uct_ze_wakeup_set(uct_ze_wakeup_t *wakeup, uct_ze_sleep_t state,
                              uint64_t end)
{
    struct itimerspec timer = {
            .it_value = {(time_t)(end / UCT_ZE_NS_PER_SECOND),
                         (long)(end % UCT_ZE_NS_PER_SECOND)}};

    if ((state != wakeup->state) || (end != wakeup->timer_end)) {
        timerfd_settime(wakeup->fd, TFD_TIMER_ABSTIME, &timer, NULL);
    }
    wakeup->state     = state;
    wakeup->timer_end = end;
}

typedef enum {
    UCT_ZE_NAP_NONE,
    UCT_ZE_NAP_STARTS,
    UCT_ZE_NAP_GOES_ON
} uct_ze_nap_t;

static uct_ze_nap_t uct_ze_wakeup_nap(uct_ze_wakeup_t *wakeup)
{
    struct timespec time;
    uint64_t now;

    if ((wakeup->run < UCT_ZE_WAKEUP_LONG_RUN) ||
        pthread_equal(wakeup->poster, pthread_self())) {
        return UCT_ZE_NAP_NONE;
    }

    clock_gettime(CLOCK_MONOTONIC, &time);
    now = (time.tv_sec * UCT_ZE_NS_PER_SECOND) + time.tv_nsec;
    if (now < wakeup->nap_end) {
        return UCT_ZE_NAP_GOES_ON;
    }
    if (wakeup->run == wakeup->run_at_nap) {
        return UCT_ZE_NAP_NONE;
    }

    wakeup->run_at_nap = wakeup->run;
    wakeup->nap_end    = now + UCT_ZE_WAKEUP_NAP_NS;
    return UCT_ZE_NAP_STARTS;
}

int uct_ze_wakeup_naps_on(uct_ze_wakeup_t *wakeup)
{
    return uct_ze_wakeup_nap(wakeup) == UCT_ZE_NAP_GOES_ON;
}

ucs_status_t uct_ze_wakeup_arm(uct_ze_wakeup_t *wakeup, int is_idle)
{
    ucs_status_t status;
    int fd;

    if (!is_idle && (uct_ze_wakeup_nap(wakeup) == UCT_ZE_NAP_NONE)) {
        return UCS_ERR_BUSY;
    }

    status = uct_ze_wakeup_get_fd(wakeup, &fd);
    if (status == UCS_OK) {
        uct_ze_wakeup_set(wakeup, is_idle ? UCT_ZE_ASLEEP : UCT_ZE_NAPPING,
                          is_idle ? 0 : wakeup->nap_end);
    }
    return status;
}

void uct_ze_wakeup_signal(uct_ze_wakeup_t *wakeup)
{
    uct_ze_wakeup_set(wakeup, UCT_ZE_AWAKE, 1);
}
