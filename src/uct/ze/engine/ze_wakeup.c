#include "ze_wakeup.h"

#include <sys/timerfd.h>
#include <unistd.h>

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
                              long nanoseconds)
{
    struct itimerspec timer = {.it_value.tv_nsec = nanoseconds};

    timerfd_settime(wakeup->fd, 0, &timer, NULL);
    wakeup->state = state;
}

static int uct_ze_wakeup_other_is_posting(const uct_ze_wakeup_t *wakeup)
{
    return (wakeup->run >= UCT_ZE_WAKEUP_LONG_RUN) &&
           (wakeup->run != wakeup->run_at_arming) &&
           !pthread_equal(wakeup->poster, pthread_self());
}

ucs_status_t uct_ze_wakeup_arm(uct_ze_wakeup_t *wakeup, int is_idle)
{
    ucs_status_t status;
    int fd;

    if (!is_idle && !uct_ze_wakeup_other_is_posting(wakeup)) {
        return UCS_ERR_BUSY;
    }

    status = uct_ze_wakeup_get_fd(wakeup, &fd);
    if (status != UCS_OK) {
        return status;
    }

    wakeup->run = wakeup->run_at_arming = is_idle ? 0 : wakeup->run;
    if (!is_idle) {
        uct_ze_wakeup_set(wakeup, UCT_ZE_NAPPING, UCT_ZE_WAKEUP_NAP_NS);
    } else if (wakeup->state != UCT_ZE_ASLEEP) {
        uct_ze_wakeup_set(wakeup, UCT_ZE_ASLEEP, 0);
    }
    return UCS_OK;
}

void uct_ze_wakeup_signal(uct_ze_wakeup_t *wakeup)
{
    uct_ze_wakeup_set(wakeup, UCT_ZE_AWAKE, 1);
}
