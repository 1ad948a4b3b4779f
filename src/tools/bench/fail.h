/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Ends a process of the benchmark that cannot go on. */

#ifndef BENCH_FAIL_H
#define BENCH_FAIL_H

#include <ucs/type/status.h>

#include <stddef.h>

/* Says why, and ends the process with a failure. */
void bench_fail(const char *format, ...)
        __attribute__((noreturn, format(printf, 1, 2)));

void bench_require(const char *action, ucs_status_t status);

/* Never returns NULL. */
void *bench_calloc(size_t count, size_t size);

#endif
