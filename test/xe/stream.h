/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The command interpreter: fetches and runs the commands of a batch, one at
 * a time. A stream belongs to the thread of its queue.
 */

#ifndef XE_STREAM_H
#define XE_STREAM_H

#include "vm.h"

#define XE_STREAM_REGISTERS 1024
#define XE_STREAM_OPERANDS  32

typedef enum {
    XE_STEP_DONE,
    XE_STEP_BLOCKED,    /* the same command is to be tried again */
    XE_STEP_END,        /* of the batch */
    XE_STEP_FAULT,      /* a bad address */
    XE_STEP_UNSUPPORTED /* a command, or a form of one, that is not emulated */
} xe_step_t;

typedef struct {
    xe_vm_t *vm; /* of the batch that runs */
    bool skip_copies;
    bool skip_gather;
    bool reports_races;
    uint64_t fatal_copy; /* the bytes of a copy that resets the engine, or 0 */
    bool has_unfenced_launch; /* whose writes may still be on their way */
    bool has_signalled_alone; /* and not met the other tiles since */
    uint64_t general_state;   /* what offsets of kernel arguments count from */
    uint64_t next;            /* the address of the next command */
    uint64_t caller;          /* where a second-level batch returns to, or 0 */
    bool is_skipping;         /* up to the next MI_SET_PREDICATE */
    uint32_t registers[XE_STREAM_REGISTERS];
    uint32_t operands[XE_STREAM_OPERANDS][2]; /* of its arithmetic */
} xe_stream_t;

void xe_stream_init(xe_stream_t *stream);

/* Runs the command at stream->next. Failures are reported. */
xe_step_t xe_stream_step(xe_stream_t *stream);

#endif
