/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "fail.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void bench_fail(const char *format, ...)
{
    char text[512];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    fprintf(stderr, "ucx_ze_bench: %s\n", text);
    _exit(EXIT_FAILURE);
}

void bench_require(const char *action, ucs_status_t status)
{
    if (status != UCS_OK) {
        bench_fail("%s failed: %s", action, ucs_status_string(status));
    }
}

void *bench_calloc(size_t count, size_t size)
{
    void *array = calloc(count, size);

    if (array == NULL) {
        bench_fail("no memory for a list of %zu entries", count);
    }
    return array;
}
