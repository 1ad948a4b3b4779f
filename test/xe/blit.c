/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The copy engine's commands. Pitches are stored minus one, and so are the
 * widths and heights of the commands that count in bytes.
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

/* Rows of bytes, as every command has them */
typedef struct {
    uint64_t address;
    uint64_t pitch;
    uint64_t width;
    uint64_t rows;
} xe_blit_area_t;

static xe_step_t xe_blit_copy(const xe_stream_t *stream, xe_blit_area_t to,
                              uint64_t from, uint64_t from_pitch)
{
    if (stream->skip_copies) {
        return XE_STEP_DONE;
    }
    if (to.rows * to.width == stream->fatal_copy) {
        return XE_STEP_FAULT;
    }

    for (uint64_t row = 0; row < to.rows; row++) {
        if (!xe_vm_copy(stream->vm, to.address + (row * to.pitch),
                        from + (row * from_pitch), to.width)) {
            return XE_STEP_FAULT;
        }
    }
    return XE_STEP_DONE;
}

static xe_step_t xe_blit_fill(const xe_stream_t *stream, xe_blit_area_t to,
                              const void *pattern, size_t pattern_size)
{
    for (uint64_t row = 0; row < to.rows; row++) {
        if (!xe_vm_fill(stream->vm, to.address + (row * to.pitch), pattern,
                        pattern_size, to.width)) {
            return XE_STEP_FAULT;
        }
    }
    return XE_STEP_DONE;
}

static xe_step_t xe_mem_copy(xe_stream_t *stream, const uint32_t *words)
{
    xe_blit_area_t to = {xe_quad(&words[7]), xe_blit_pitch(words[4]),
                         xe_blit_width(words), xe_blit_rows(words)};

    if (!xe_blit_is_bytewise(words)) {
        return XE_STEP_UNSUPPORTED;
    }
    return xe_blit_copy(stream, to, xe_quad(&words[5]),
                        xe_blit_pitch(words[3]));
}

static xe_step_t xe_mem_set(xe_stream_t *stream, const uint32_t *words)
{
    xe_blit_area_t to = {xe_quad(&words[4]), xe_blit_pitch(words[3]),
                         xe_blit_width(words), xe_blit_rows(words)};
    uint8_t byte      = xe_bits(words[6], 24, 31);

    if (!xe_blit_is_bytewise(words)) {
        return XE_STEP_UNSUPPORTED;
    }
    return xe_blit_fill(stream, to, &byte, sizeof(byte));
}

/* Arc A has only commands for rectangles of pixels. */
static size_t xe_blit_pixel_size(const uint32_t *words)
{
    static const uint8_t sizes[8] = {1, 2, 4, 8, 12, 16};

    return sizes[xe_bits(words[0], 19, 21)];
}

/* The driver starts each at the origin of a surface that is not tiled. */
static bool xe_blit_is_plain(uint32_t layout, uint32_t corner)
{
    return (xe_bits(layout, 30, 31) == 0) && (corner == 0);
}

static xe_blit_area_t xe_blit_rectangle(const uint32_t *words)
{
    return (xe_blit_area_t){xe_quad(&words[4]), xe_blit_pitch(words[1]),
                            xe_bits(words[3], 0, 15) *
                                    xe_blit_pixel_size(words),
                            xe_bits(words[3], 16, 31)};
}

static xe_step_t xe_block_copy(xe_stream_t *stream, const uint32_t *words)
{
    if (!xe_blit_is_plain(words[1], words[2]) ||
        !xe_blit_is_plain(words[8], words[7])) {
        return XE_STEP_UNSUPPORTED;
    }
    return xe_blit_copy(stream, xe_blit_rectangle(words), xe_quad(&words[9]),
                        xe_blit_pitch(words[8]));
}

static xe_step_t xe_fast_color(xe_stream_t *stream, const uint32_t *words)
{
    if (!xe_blit_is_plain(words[1], words[2]) ||
        (xe_blit_pixel_size(words) == 0)) {
        return XE_STEP_UNSUPPORTED;
    }
    return xe_blit_fill(stream, xe_blit_rectangle(words), &words[7],
                        xe_blit_pixel_size(words));
}

const xe_command_t xe_blit_commands[] = {
        {0x41, "XY_BLOCK_COPY_BLT", xe_block_copy},
        {0x44, "XY_FAST_COLOR_BLT", xe_fast_color},
        {0x5a, "MEM_COPY", xe_mem_copy},
        {0x5b, "MEM_SET", xe_mem_set},
        {0},
};
