/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The compute engine's commands. Everything around a kernel works; the kernel
 * itself is machine code for the GPU and does not run. The plugin's own
 * kernels are played instead.
 */

#include "clock.h"
#include "command.h"
#include "kernel.h"
#include "report.h"

#define XE_WALKER_TIMESTAMPS 4 /* start and end, on two clocks */

/* Nothing is ever under way here, so a line is the only way to show a race. */
static void xe_compute_report_race(const xe_stream_t *stream, const char *race)
{
    if (stream->reports_races) {
        xe_report("race: %s", race);
    }
}

static xe_step_t xe_pipe_control(xe_stream_t *stream, const uint32_t *words)
{
    uint32_t operation = xe_bits(words[1], 14, 15);
    bool per_tile      = xe_bit(words[0], 14);

    if (operation != XE_POST_SYNC_NONE) {
        stream->has_signalled_alone |= per_tile;
        if (stream->has_unfenced_launch) {
            xe_compute_report_race(stream, "a signal may pass the writes of a "
                                           "launch that had no system fence");
        }
    }
    return xe_post_sync(stream, operation, &words[2], per_tile);
}

static xe_step_t xe_state_base_address(xe_stream_t *stream,
                                       const uint32_t *words)
{
    bool changes_general_state = xe_bit(words[1], 0);

    if (changes_general_state) {
        stream->general_state = xe_quad(&words[1]) & ~UINT64_C(0xfff);
    }
    return XE_STEP_DONE;
}

static xe_step_t xe_walker_timestamps(xe_stream_t *stream, uint64_t address)
{
    uint64_t now = xe_clock_ticks();

    for (size_t i = 0; i < XE_WALKER_TIMESTAMPS; i++) {
        if (!xe_vm_store(stream->vm, address + (i * sizeof(now)), now,
                         sizeof(now))) {
            return XE_STEP_FAULT;
        }
    }
    return XE_STEP_DONE;
}

/* A launch that is not played ends as that of an empty kernel would, so a
 * caller that checks the kernel's output learns at once that it failed. Banning
 * the queue would make zeDeviceGetStatus call the whole card lost, copy engine
 * and all, and holding back the signal would hang whoever frees the kernel's
 * buffers. */
static xe_step_t xe_compute_walker(xe_stream_t *stream, const uint32_t *words)
{
    const uint32_t *post_sync = xe_walker_part(words, XE_WALKER_POST_SYNC);
    uint32_t operation        = xe_bits(post_sync[0], 0, 1);
    xe_step_t step = stream->skip_gather ? XE_STEP_UNSUPPORTED :
                                           xe_kernel_play(stream, words);

    if (step == XE_STEP_FAULT) {
        return step;
    }
    if (stream->has_signalled_alone) {
        xe_compute_report_race(stream,
                               "a tile starts a launch while another may not "
                               "have signalled the event before it");
    }
    stream->has_unfenced_launch = !xe_bit(post_sync[0], 11);
    if (step == XE_STEP_UNSUPPORTED) {
        xe_report("COMPUTE_WALKER is not emulated: the kernel did not run, and "
                  "its output is unchanged");
    }

    if (operation == XE_POST_SYNC_TIMESTAMP) {
        return xe_walker_timestamps(stream,
                                    xe_tile_address(stream, &post_sync[1],
                                                    xe_walker_is_split(words)));
    }
    return xe_post_sync(stream, operation, &post_sync[1],
                        xe_walker_is_split(words));
}

const xe_command_t xe_compute_commands[] = {
        {0x002b, "RESOURCE_BARRIER", xe_no_effect},
        {0x6003, "STATE_PREFETCH", xe_no_effect},
        {0x6101, "STATE_BASE_ADDRESS", xe_state_base_address},
        {0x6102, "STATE_SIP", xe_no_effect},
        {0x6105, "STATE_COMPUTE_MODE", xe_no_effect},
        {0x6106, "3DSTATE_BTD", xe_no_effect},
        {0x6109, "STATE_SYSTEM_MEM_FENCE_ADDRESS", xe_no_effect},
        {0x610b, "STATE_CONTEXT_DATA_BASE_ADDRESS", xe_no_effect},
        {0x6904, "PIPELINE_SELECT", xe_no_effect},
        {0x7200, "CFE_STATE", xe_no_effect},
        {0x7208, "COMPUTE_WALKER", xe_compute_walker},
        {0x7919, "3DSTATE_BINDING_TABLE_POOL_ALLOC", xe_no_effect},
        {0x7a00, "PIPE_CONTROL", xe_pipe_control},
        {0},
};
