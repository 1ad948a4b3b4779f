/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Bytes that differ with their position and with a seed. */

#ifndef ZE_TOOL_PATTERN_H
#define ZE_TOOL_PATTERN_H

#include <ucs/sys/compiler_def.h>

#include <stddef.h>
#include <stdint.h>

BEGIN_C_DECLS

/* Writes the stretch of the pattern that starts at `position`. */
void ze_tool_pattern(void *buffer, size_t length, uint64_t seed,
                     uint64_t position);

END_C_DECLS

#endif
