/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Starts child processes, and ends a process that cannot go on. */

#include "info.h"

#include <tools/common/child.h>

#include <stdarg.h>
#include <stdlib.h>
#include <sys/param.h>

/* A short --timeout is meant for copies, not for starting the driver. */
#define INFO_MIN_SURVEY_SECONDS 60

void info_fail(const char *format, ...)
{
    va_list args;

    fputs("ucx_ze_info: ", stderr);
    va_start(args, format);
    vfprintf(stderr, format, args);
    va_end(args);
    fputc('\n', stderr);
    exit(EXIT_FAILURE);
}

pid_t info_fork(void)
{
    pid_t pid = ze_tool_fork();

    if (pid < 0) {
        info_fail("cannot start a process: %m");
    }
    return pid;
}

int info_join_survey(const info_t *info, pid_t pid)
{
    return ze_tool_join(&pid, 1,
                        MAX(info->options.timeout, INFO_MIN_SURVEY_SECONDS));
}

int info_in_child(info_t *info, void (*function)(info_t *))
{
    pid_t pid = info_fork();

    if (pid == 0) {
        function(info);
        exit(EXIT_SUCCESS);
    }
    return info_join_survey(info, pid);
}
