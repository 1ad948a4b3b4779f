/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Tells the user what the emulation did not do. Any thread may call it.
 */

#ifndef XE_REPORT_H
#define XE_REPORT_H

#include <errno.h>

/* Writes one line to standard error. */
void xe_report(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Reports "... is not emulated", and returns -EINVAL for the ioctl to give. */
#define xe_refuse(format, ...) \
    (xe_report(format " is not emulated", ##__VA_ARGS__), -EINVAL)

#endif
