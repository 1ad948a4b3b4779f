/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "clock.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define XE_NS_PER_SECOND     1000000000ull
#define XE_SHORTEST_PAUSE_NS 20000
#define XE_LONGEST_PAUSE_NS  1000000
#define XE_TIMER_SLACK_NS    1000ul
#define XE_TIME_SLICE_NS     100000

uint64_t xe_clock_ns(clockid_t clock)
{
    struct timespec now = {0};

    clock_gettime(clock, &now);
    return (now.tv_sec * XE_NS_PER_SECOND) + now.tv_nsec;
}

uint64_t xe_clock_ticks(void)
{
    return (unsigned __int128)xe_clock_ns(CLOCK_MONOTONIC_RAW) * XE_CLOCK_HZ /
           XE_NS_PER_SECOND;
}

/* Only a store to memory ends these waits, so there is nothing to block on.
 * Yielding would not do: it gives a whole time slice to a program that spins
 * on the same core, whereas a thread that wakes takes the core back. Pauses
 * grow with the wait, so that polling adds at most a quarter to it. */
void xe_clock_pause(uint64_t start_ns)
{
    uint64_t ns           = (xe_clock_ns(CLOCK_MONOTONIC) - start_ns) / 4;
    struct timespec pause = {.tv_nsec = XE_SHORTEST_PAUSE_NS};

    if (ns > XE_LONGEST_PAUSE_NS) {
        pause.tv_nsec = XE_LONGEST_PAUSE_NS;
    } else if (ns > XE_SHORTEST_PAUSE_NS) {
        pause.tv_nsec = (long)ns;
    }

    nanosleep(&pause, NULL);
}

/*
 * Since Linux 6.12, a thread with a short slice preempts others as it wakes.
 * Both calls are hints: without them, copies only start later.
 */
void xe_clock_wake_promptly(void)
{
    struct {
        uint32_t size;
        uint32_t policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t slice_ns;
        uint64_t unused[2];
    } request = {.size     = sizeof(request),
                 .policy   = SCHED_OTHER,
                 .nice     = getpriority(PRIO_PROCESS, 0),
                 .slice_ns = XE_TIME_SLICE_NS};

    syscall(SYS_sched_setattr, 0, &request, 0);
    prctl(PR_SET_TIMERSLACK, XE_TIMER_SLACK_NS, 0, 0, 0);
}
