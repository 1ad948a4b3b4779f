/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "stream.h"
#include "command.h"
#include "report.h"
#include "setting.h"

/* The longest command that an 8-bit length field can describe. */
#define XE_COMMAND_MAX_WORDS 257

/* The top three bits of a command. */
enum {
    XE_FAMILY_CONTROL  = 0,
    XE_FAMILY_BLIT     = 2,
    XE_FAMILY_PIPELINE = 3
};

void xe_stream_init(xe_stream_t *stream)
{
    const char *fatal = getenv("XE_EMULATION_FATAL_COPY");

    *stream = (xe_stream_t){
            .fatal_copy    = (fatal != NULL) ? strtoull(fatal, NULL, 10) : 0,
            .reports_races = xe_setting_is_on("XE_EMULATION_REPORT_RACES"),
            .skip_copies   = xe_setting_is_on("XE_EMULATION_NO_COPY"),
            .skip_gather   = xe_setting_is_on("XE_EMULATION_NO_GATHER")};
}

static const xe_command_t *xe_stream_find(const xe_command_t *command,
                                          uint32_t opcode)
{
    for (; command->name != NULL; command++) {
        if (command->opcode == opcode) {
            return command;
        }
    }
    return NULL;
}

static const xe_command_t *xe_stream_decode(uint32_t header)
{
    switch (xe_bits(header, 29, 31)) {
    case XE_FAMILY_CONTROL:
        return xe_stream_find(xe_control_commands, xe_bits(header, 23, 28));
    case XE_FAMILY_BLIT:
        return xe_stream_find(xe_blit_commands, xe_bits(header, 22, 28));
    case XE_FAMILY_PIPELINE:
        return xe_stream_find(xe_compute_commands, xe_bits(header, 16, 31));
    default:
        return xe_stream_find(xe_compute_commands, xe_bits(header, 26, 31));
    }
}

/*
 * The first 16 control commands and the second group of pipeline commands are
 * one word long, and have flags where the others have a length.
 */
static size_t xe_stream_word_count(uint32_t header)
{
    uint32_t family = xe_bits(header, 29, 31);
    uint32_t group  = xe_bits(header, 27, 28);

    if (((family == XE_FAMILY_CONTROL) && (group == 0)) ||
        ((family == XE_FAMILY_PIPELINE) && (group == 1))) {
        return 1;
    }
    return xe_word_count(header);
}

static xe_step_t xe_stream_run(xe_stream_t *stream, const xe_command_t *command,
                               uint32_t header)
{
    uint32_t words[XE_COMMAND_MAX_WORDS] = {0};
    size_t count                         = xe_stream_word_count(header);
    uint64_t address                     = stream->next;
    xe_step_t step;

    if (!xe_vm_load(stream->vm, address, words, count)) {
        return XE_STEP_FAULT;
    }

    stream->next += count * sizeof(*words);
    if (stream->is_skipping && (command->run != xe_set_predicate)) {
        return XE_STEP_DONE;
    }

    step = command->run(stream, words);
    if (step == XE_STEP_BLOCKED) {
        stream->next = address;
    }
    return step;
}

xe_step_t xe_stream_step(xe_stream_t *stream)
{
    const xe_command_t *command;
    uint32_t header;
    xe_step_t step;

    if (!xe_vm_load(stream->vm, stream->next, &header, 1)) {
        return XE_STEP_FAULT;
    }

    command = xe_stream_decode(header);
    if ((command == NULL) || (command->run == NULL)) {
        xe_report("batch command %s (0x%08x) is not emulated",
                  (command == NULL) ? "of unknown name" : command->name,
                  header);
        return XE_STEP_UNSUPPORTED;
    }

    step = xe_stream_run(stream, command, header);
    if (step == XE_STEP_UNSUPPORTED) {
        xe_report("this form of %s (0x%08x) is not emulated", command->name,
                  header);
    }
    return step;
}
