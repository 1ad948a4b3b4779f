/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * An engine's arithmetic, from which the driver builds the scheduler that it
 * puts in GPU Max's rings.
 */

#include "command.h"

enum {
    XE_ALU_NOTHING        = 0x000,
    XE_ALU_READ_FENCE     = 0x001,
    XE_ALU_WRITE_FENCE    = 0x002,
    XE_ALU_LOAD           = 0x080,
    XE_ALU_LOAD_ZERO      = 0x081,
    XE_ALU_LOAD_INDIRECT  = 0x082,
    XE_ALU_ADD            = 0x100,
    XE_ALU_SUBTRACT       = 0x101,
    XE_ALU_AND            = 0x102,
    XE_ALU_OR             = 0x103,
    XE_ALU_SHIFT_LEFT     = 0x105,
    XE_ALU_STORE          = 0x180,
    XE_ALU_STORE_INDIRECT = 0x181
};

/* The operands. Those up to 15 are the general registers. */
enum {
    XE_ALU_GENERAL_COUNT = 16,
    XE_ALU_FIRST         = 0x20,
    XE_ALU_SECOND        = 0x21,
    XE_ALU_RESULT        = 0x31,
    XE_ALU_ZERO          = 0x32,
    XE_ALU_CARRY         = 0x33
};

/* Each has two words. */
static uint32_t *xe_alu_operand(xe_stream_t *stream, uint32_t name)
{
    if (name < XE_ALU_GENERAL_COUNT) {
        return xe_register(stream, XE_REGISTER_GENERAL + (8 * name));
    }
    return stream->operands[name % XE_STREAM_OPERANDS];
}

static uint64_t xe_alu_get(xe_stream_t *stream, uint32_t name)
{
    return xe_quad(xe_alu_operand(stream, name));
}

static xe_step_t xe_alu_set(xe_stream_t *stream, uint32_t name, uint64_t value)
{
    uint32_t *words = xe_alu_operand(stream, name);

    words[0] = (uint32_t)value;
    words[1] = value >> 32;
    return XE_STEP_DONE;
}

static xe_step_t xe_alu_yield(xe_stream_t *stream, uint64_t result, bool carry)
{
    xe_alu_set(stream, XE_ALU_ZERO, (result == 0) ? UINT64_MAX : 0);
    xe_alu_set(stream, XE_ALU_CARRY, carry ? UINT64_MAX : 0);
    return xe_alu_set(stream, XE_ALU_RESULT, result);
}

static xe_step_t xe_alu_run(xe_stream_t *stream, uint32_t instruction)
{
    uint32_t to     = xe_bits(instruction, 10, 19);
    uint64_t source = xe_alu_get(stream, xe_bits(instruction, 0, 9));
    uint64_t first  = xe_alu_get(stream, XE_ALU_FIRST);
    uint64_t second = xe_alu_get(stream, XE_ALU_SECOND);

    switch (xe_bits(instruction, 20, 31)) {
    case XE_ALU_NOTHING:
    case XE_ALU_READ_FENCE:
    case XE_ALU_WRITE_FENCE:
        return XE_STEP_DONE;
    case XE_ALU_LOAD:
    case XE_ALU_STORE:
        return xe_alu_set(stream, to, source);
    case XE_ALU_LOAD_ZERO:
        return xe_alu_set(stream, to, 0);
    case XE_ALU_LOAD_INDIRECT:
        return xe_done_unless_fault(
                xe_vm_load(stream->vm, source, xe_alu_operand(stream, to), 2));
    case XE_ALU_STORE_INDIRECT:
        return xe_done_unless_fault(xe_vm_store(
                stream->vm, xe_alu_get(stream, to), source, sizeof(source)));
    case XE_ALU_ADD:
        return xe_alu_yield(stream, first + second, first + second < first);
    case XE_ALU_SUBTRACT:
        return xe_alu_yield(stream, first - second, first < second);
    case XE_ALU_AND:
        return xe_alu_yield(stream, first & second, false);
    case XE_ALU_OR:
        return xe_alu_yield(stream, first | second, false);
    case XE_ALU_SHIFT_LEFT:
        return xe_alu_yield(stream, first << (second % 64), false);
    default:
        return XE_STEP_UNSUPPORTED;
    }
}

xe_step_t xe_math(xe_stream_t *stream, const uint32_t *words)
{
    xe_step_t step = XE_STEP_DONE;

    for (size_t i = 1; (step == XE_STEP_DONE) && (i < xe_word_count(words[0]));
         i++) {
        step = xe_alu_run(stream, words[i]);
    }
    return step;
}
