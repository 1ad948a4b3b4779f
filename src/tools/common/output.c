/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "output.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int ze_tool_output_fd = -1;

static void ze_tool_output_divert(void)
{
    ze_tool_output_fd =
            fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (ze_tool_output_fd >= 0) {
        dup2(STDERR_FILENO, STDOUT_FILENO);
    }
}

/* Only this section runs before the constructors of shared libraries. */
static void (*const ze_tool_output_preinit)(void)
        __attribute__((section(".preinit_array"),
                       used)) = ze_tool_output_divert;

static void ze_tool_output_close(void)
{
    fflush(stdout);
    dup2(STDERR_FILENO, STDOUT_FILENO);
}

void ze_tool_output_open(void)
{
    if (ze_tool_output_fd < 0) {
        return;
    }

    fflush(stdout);
    clearerr(stdout);
    dup2(ze_tool_output_fd, STDOUT_FILENO);
    close(ze_tool_output_fd);
    atexit(ze_tool_output_close);
}
