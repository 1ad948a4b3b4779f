/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The environment variables that switch parts of the emulation on. Any thread
 * may ask.
 */

#ifndef XE_SETTING_H
#define XE_SETTING_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static inline bool xe_setting_is_on(const char *variable)
{
    const char *value = getenv(variable);

    return (value != NULL) && (strcmp(value, "1") == 0);
}

#endif
