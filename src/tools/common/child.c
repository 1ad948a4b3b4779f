/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "child.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define ZE_TOOL_POLL_MICROSECONDS 5000

/* A process that is stuck in a kernel driver outlives SIGKILL. */
#define ZE_TOOL_SECONDS_TO_DIE 5

double ze_tool_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + ((double)now.tv_nsec * 1e-9);
}

pid_t ze_tool_fork(void)
{
    pid_t pid;

    /* If whoever started us ignores it, no child leaves a status. */
    signal(SIGCHLD, SIG_DFL);
    fflush(stdout);

    pid = fork();
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);

        /* UCX logs to standard output, which is for the results. */
        dup2(STDERR_FILENO, STDOUT_FILENO);
    }
    return pid;
}

/* A child that has ended becomes 0 in the list. */
static int ze_tool_wait(pid_t *pids, unsigned count, double deadline)
{
    do {
        unsigned running = 0;

        for (unsigned i = 0; i < count; ++i) {
            int status = 0;

            if ((pids[i] > 0) && (waitpid(pids[i], &status, WNOHANG) > 0)) {
                pids[i] = 0;
            }
            if (status != 0) {
                return status;
            }
            running += (pids[i] > 0);
        }
        if (running == 0) {
            return 0;
        }
        usleep(ZE_TOOL_POLL_MICROSECONDS);
    } while (ze_tool_now() < deadline);

    return ZE_TOOL_CHILD_HUNG;
}

int ze_tool_join(pid_t *pids, unsigned count, double seconds)
{
    int status = ze_tool_wait(pids, count, ze_tool_now() + seconds);

    for (unsigned i = 0; i < count; ++i) {
        if (pids[i] > 0) {
            kill(pids[i], SIGKILL);
        }
    }
    for (unsigned i = 0; i < count; ++i) {
        ze_tool_wait(&pids[i], 1, ze_tool_now() + ZE_TOOL_SECONDS_TO_DIE);
    }
    return status;
}
