/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The commands that every engine has: jumps, waits, stores and registers.
 */

#include "clock.h"
#include "command.h"

/* When the commands after MI_SET_PREDICATE are skipped */
enum {
    XE_SKIP_NEVER,
    XE_SKIP_IF_CLEAR,
    XE_SKIP_IF_SET
};

enum {
    XE_ATOMIC_MOVE = 4,
    XE_ATOMIC_INCREMENT,
    XE_ATOMIC_DECREMENT,
    XE_ATOMIC_ADD
};

static uint32_t xe_register_read(xe_stream_t *stream, uint32_t address)
{
    switch (xe_bits(address, 0, 11)) {
    case XE_REGISTER_GLOBAL_TIME:
    case XE_REGISTER_CONTEXT_TIME:
        return (uint32_t)xe_clock_ticks();
    case XE_REGISTER_GLOBAL_TIME + 4:
    case XE_REGISTER_CONTEXT_TIME + 4:
        return xe_clock_ticks() >> 32;
    default:
        return *xe_register(stream, address);
    }
}

static xe_step_t xe_load_register_imm(xe_stream_t *stream,
                                      const uint32_t *words)
{
    for (uint32_t i = 1; i <= xe_bits(words[0], 0, 7); i += 2) {
        *xe_register(stream, words[i]) = words[i + 1];
    }
    return XE_STEP_DONE;
}

static xe_step_t xe_load_register_reg(xe_stream_t *stream,
                                      const uint32_t *words)
{
    *xe_register(stream, words[2]) = xe_register_read(stream, words[1]);
    return XE_STEP_DONE;
}

static xe_step_t xe_load_register_mem(xe_stream_t *stream,
                                      const uint32_t *words)
{
    uint64_t address = xe_tile_address(stream, &words[2], xe_bit(words[0], 16));

    return xe_done_unless_fault(
            xe_vm_load(stream->vm, address, xe_register(stream, words[1]), 1));
}

static xe_step_t xe_store_register_mem(xe_stream_t *stream,
                                       const uint32_t *words)
{
    bool predicated  = xe_bit(words[0], 21);
    uint64_t address = xe_tile_address(stream, &words[2], xe_bit(words[0], 16));

    if (predicated) {
        return XE_STEP_UNSUPPORTED;
    }
    return xe_done_unless_fault(xe_vm_store(stream->vm, address,
                                            xe_register_read(stream, words[1]),
                                            sizeof(uint32_t)));
}

static xe_step_t xe_store_data_imm(xe_stream_t *stream, const uint32_t *words)
{
    size_t size = xe_bit(words[0], 21) ? sizeof(uint64_t) : sizeof(uint32_t);
    uint64_t address = xe_tile_address(stream, &words[1], xe_bit(words[0], 11));

    return xe_done_unless_fault(
            xe_vm_store(stream->vm, address, xe_quad(&words[3]), size));
}

static xe_step_t xe_atomic(xe_stream_t *stream, const uint32_t *words)
{
    size_t size = xe_bit(words[0], 13) ? sizeof(uint64_t) : sizeof(uint32_t);
    uint64_t address = xe_tile_address(stream, &words[1], xe_bit(words[1], 0));
    uint64_t operand = words[3] | ((uint64_t)words[5] << 32);
    bool returns_old_value = xe_bit(words[0], 16);

    if (returns_old_value) {
        return XE_STEP_UNSUPPORTED;
    }

    switch (xe_bits(words[0], 8, 12)) {
    case XE_ATOMIC_MOVE:
        return xe_done_unless_fault(
                xe_vm_store(stream->vm, address, operand, size));
    case XE_ATOMIC_INCREMENT:
        operand = 1;
        break;
    case XE_ATOMIC_DECREMENT:
        operand = UINT64_MAX;
        break;
    case XE_ATOMIC_ADD:
        break;
    default:
        return XE_STEP_UNSUPPORTED;
    }
    return xe_done_unless_fault(xe_vm_add(stream->vm, address, operand, size));
}

xe_step_t xe_set_predicate(xe_stream_t *stream, const uint32_t *words)
{
    uint32_t mode = xe_bits(words[0], 0, 5);
    bool is_set   = xe_bit(*xe_register(stream, XE_REGISTER_PREDICATE), 0);

    if (mode > XE_SKIP_IF_SET) {
        return XE_STEP_UNSUPPORTED;
    }

    stream->is_skipping = mode == (is_set ? XE_SKIP_IF_SET : XE_SKIP_IF_CLEAR);
    return XE_STEP_DONE;
}

xe_step_t xe_post_sync(xe_stream_t *stream, uint32_t operation,
                       const uint32_t *words, bool per_tile)
{
    uint64_t address = xe_tile_address(stream, words, per_tile) & ~UINT64_C(7);
    uint64_t value;

    switch (operation) {
    case XE_POST_SYNC_NONE:
        return XE_STEP_DONE;
    case XE_POST_SYNC_VALUE:
        value = xe_quad(&words[2]);
        break;
    case XE_POST_SYNC_TIMESTAMP:
        value = xe_clock_ticks();
        break;
    default:
        return XE_STEP_UNSUPPORTED;
    }

    return xe_done_unless_fault(
            xe_vm_store(stream->vm, address, value, sizeof(value)));
}

static xe_step_t xe_flush_dw(xe_stream_t *stream, const uint32_t *words)
{
    return xe_post_sync(stream, xe_bits(words[0], 14, 15), &words[1], false);
}

static xe_step_t xe_mem_fence(xe_stream_t *stream, const uint32_t *words)
{
    bool only_acquires = xe_bit(words[0], 0);

    stream->has_unfenced_launch &= only_acquires;
    return XE_STEP_DONE;
}

static xe_step_t xe_semaphore_test(uint32_t comparison, uint32_t seen,
                                   uint32_t wanted)
{
    const bool passes[] = {(seen > wanted),  (seen >= wanted),
                           (seen < wanted),  (seen <= wanted),
                           (seen == wanted), (seen != wanted)};

    if (comparison >= sizeof(passes) / sizeof(*passes)) {
        return XE_STEP_UNSUPPORTED;
    }
    return passes[comparison] ? XE_STEP_DONE : XE_STEP_BLOCKED;
}

static xe_step_t xe_semaphore_wait(xe_stream_t *stream, const uint32_t *words)
{
    bool polls_register = xe_bit(words[0], 16);
    bool indirect       = xe_bit(words[0], 17);
    uint64_t address = xe_tile_address(stream, &words[2], xe_bit(words[0], 18));
    uint32_t seen;

    if (polls_register) {
        return XE_STEP_UNSUPPORTED;
    }
    if (!xe_vm_load(stream->vm, address, &seen, 1)) {
        return XE_STEP_FAULT;
    }

    stream->has_signalled_alone = false;
    return xe_semaphore_test(
            xe_bits(words[0], 12, 14), seen,
            indirect ? *xe_register(stream, XE_REGISTER_GENERAL) : words[1]);
}

static xe_step_t xe_batch_buffer_start(xe_stream_t *stream,
                                       const uint32_t *words)
{
    bool indirect     = xe_bit(words[0], 18);
    bool second_level = xe_bit(words[0], 22);

    /* From within the second level, such a start is a plain jump. */
    if (second_level && (stream->caller == 0)) {
        stream->caller = stream->next;
    }
    stream->next = xe_word_address(
            indirect ? xe_register(stream, XE_REGISTER_GENERAL) : &words[1]);
    return XE_STEP_DONE;
}

static xe_step_t xe_batch_buffer_end(xe_stream_t *stream, const uint32_t *words)
{
    if (stream->caller == 0) {
        return XE_STEP_END;
    }

    stream->next   = stream->caller;
    stream->caller = 0;
    return XE_STEP_DONE;
}

const xe_command_t xe_control_commands[] = {
        {0x00, "MI_NOOP", xe_no_effect},
        {0x01, "MI_SET_PREDICATE", xe_set_predicate},
        /* Waiters poll, so none needs the interrupt. */
        {0x02, "MI_USER_INTERRUPT", xe_no_effect},
        {0x05, "MI_ARB_CHECK", xe_no_effect},
        {0x08, "MI_ARB_ON_OFF", xe_no_effect},
        {0x09, "MI_MEM_FENCE", xe_mem_fence},
        {0x0a, "MI_BATCH_BUFFER_END", xe_batch_buffer_end},
        {0x1a, "MI_MATH", xe_math},
        {0x1c, "MI_SEMAPHORE_WAIT", xe_semaphore_wait},
        {0x20, "MI_STORE_DATA_IMM", xe_store_data_imm},
        {0x22, "MI_LOAD_REGISTER_IMM", xe_load_register_imm},
        {0x24, "MI_STORE_REGISTER_MEM", xe_store_register_mem},
        {0x26, "MI_FLUSH_DW", xe_flush_dw},
        {0x28, "MI_REPORT_PERF_COUNT", NULL},
        {0x29, "MI_LOAD_REGISTER_MEM", xe_load_register_mem},
        {0x2a, "MI_LOAD_REGISTER_REG", xe_load_register_reg},
        {0x2e, "MI_COPY_MEM_MEM", NULL},
        {0x2f, "MI_ATOMIC", xe_atomic},
        {0x31, "MI_BATCH_BUFFER_START", xe_batch_buffer_start},
        {0x36, "MI_CONDITIONAL_BATCH_BUFFER_END", NULL},
        {0},
};
