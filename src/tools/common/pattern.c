/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "pattern.h"

#include <string.h>

static uint64_t ze_tool_pattern_word(uint64_t seed, uint64_t index)
{
    uint64_t word = (index + 1 + (seed << 40)) * 0x9e3779b97f4a7c15;

    return word ^ (word >> 40) ^ (word >> 21);
}

void ze_tool_pattern(void *buffer, size_t length, uint64_t seed,
                     uint64_t position)
{
    uint8_t *next = buffer;

    for (uint64_t end = position + length; position < end;) {
        uint64_t word = ze_tool_pattern_word(seed, position / sizeof(word));
        size_t step   = 1;

        if ((position % sizeof(word) == 0) &&
            (end - position >= sizeof(word))) {
            step = sizeof(word);
            memcpy(next, &word, sizeof(word));
        } else {
            *next = word >> (8 * (position % sizeof(word)));
        }
        next += step;
        position += step;
    }
}
