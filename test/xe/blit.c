/*
 * The copy engine's commands. Widths, heights and pitches are stored minus
 * one.
 */

#include "command.h"

static uint64_t xe_blit_width(const uint32_t *words)
{
    return xe_bits(words[1], 0, 23) + 1;
}

static uint64_t xe_blit_rows(const uint32_t *words)
{
    bool matrix = xe_bit(words[0], 17);

    return matrix ? xe_bits(words[2], 0, 17) + 1 : 1;
}

static uint64_t xe_blit_pitch(uint32_t word)
{
    return xe_bits(word, 0, 17) + 1;
}

/* The other forms count in pages, or act on compression state. */
static bool xe_blit_is_bytewise(const uint32_t *words)
{
    return xe_bits(words[0], 18, 20) == 0;
}

static xe_step_t xe_mem_copy(xe_stream_t *stream, const uint32_t *words)
{
    uint64_t from = xe_quad(&words[5]);
    uint64_t to   = xe_quad(&words[7]);

    if (!xe_blit_is_bytewise(words)) {
        return XE_STEP_UNSUPPORTED;
    }
    if (stream->skip_copies) {
        return XE_STEP_DONE;
    }

    for (uint64_t row = 0; row < xe_blit_rows(words); row++) {
        if (!xe_vm_copy(stream->vm, to, from, xe_blit_width(words))) {
            return XE_STEP_FAULT;
        }
        from += xe_blit_pitch(words[3]);
        to += xe_blit_pitch(words[4]);
    }
    return XE_STEP_DONE;
}

static xe_step_t xe_mem_set(xe_stream_t *stream, const uint32_t *words)
{
    uint64_t to  = xe_quad(&words[4]);
    uint8_t byte = xe_bits(words[6], 24, 31);

    if (!xe_blit_is_bytewise(words)) {
        return XE_STEP_UNSUPPORTED;
    }

    for (uint64_t row = 0; row < xe_blit_rows(words); row++) {
        if (!xe_vm_fill(stream->vm, to, byte, xe_blit_width(words))) {
            return XE_STEP_FAULT;
        }
        to += xe_blit_pitch(words[3]);
    }
    return XE_STEP_DONE;
}

const xe_command_t xe_blit_commands[] = {
        {0x41, "XY_BLOCK_COPY_BLT", NULL},
        {0x44, "XY_FAST_COLOR_BLT", NULL},
        {0x5a, "MEM_COPY", xe_mem_copy},
        {0x5b, "MEM_SET", xe_mem_set},
        {0},
};
