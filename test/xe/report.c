/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "report.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

void xe_report(const char *format, ...)
{
    char text[256];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);

    /* The program may hold the lock of stderr while it waits for the GPU. */
    dprintf(STDERR_FILENO, "xe emulation [%d]: %s\n", getpid(), text);
}
