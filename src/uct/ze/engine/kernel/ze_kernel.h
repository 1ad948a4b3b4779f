/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What all of our kernels share: building one for a GPU, making its buffers
 * resident, and launching it. A module serves all threads, and an instance one
 * thread at a time.
 *
 * A launch reads its work from a table of rows in host memory, and only once it
 * runs. A row of length 0 touches nothing, which is how a launch is given up.
 */

#ifndef UCT_ZE_KERNEL_H
#define UCT_ZE_KERNEL_H

#include "ze_job.h"

#include <uct/ze/base/ze_memory.h>

typedef enum {
    UCT_ZE_PROGRAM_GATHER,
    UCT_ZE_PROGRAM_PACK,
    UCT_ZE_PROGRAM_REDUCE,
    UCT_ZE_NUM_PROGRAMS
} uct_ze_program_id_t;

typedef struct uct_ze_kernel uct_ze_kernel_t;

/* The code of one kernel, and how its launches differ from the others' */
typedef struct {
    uct_ze_program_id_t id;
    const char *name;     /* of its function */
    const uint8_t *spirv; /* with one byte more than its size */
    size_t spirv_size;    /* 0 if the build had no compiler for it */
    int needs_doubles;

    /* Makes the rows' memory resident, and sets the instance's grid. */
    ucs_status_t (*bind)(uct_ze_kernel_t *kernel, const uct_ze_segment_t *rows,
                         unsigned count);

    /* Sets the arguments that follow the table, which it may add to. */
    ucs_status_t (*prepare)(uct_ze_kernel_t *kernel, void *table,
                            unsigned count);
} uct_ze_program_t;

struct uct_ze_kernel {
    const uct_ze_program_t *program;
    const uct_ze_device_t *device;
    ze_kernel_handle_t handle;
    uint32_t group_size;
    size_t max_groups; /* in one launch */

    /* For the rows that were bound last */
    ze_group_count_t grid;
    const uct_ze_segment_t *rows;
    uintptr_t pooled[2]; /* buffers that only an argument can make resident */
};

/* Why this GPU can never have the kernel, or NULL */
const char *uct_ze_program_obstacle(const uct_ze_program_t *program,
                                    const uct_ze_device_t *device);

/* Runs the driver's compiler, which takes tenths of a second. */
ucs_status_t uct_ze_program_build(const uct_ze_program_t *program,
                                  const uct_ze_device_t *device,
                                  ze_module_handle_t *module_p);

/* A launch takes at most `share` percent of what the GPU can run at once. */
ucs_status_t uct_ze_kernel_init(uct_ze_kernel_t *kernel,
                                const uct_ze_program_t *program,
                                const uct_ze_device_t *device,
                                ze_module_handle_t module, unsigned long share);
void uct_ze_kernel_cleanup(uct_ze_kernel_t *kernel);

/* Comes before each launch. The rows must stay until that is appended. */
static inline ucs_status_t uct_ze_kernel_bind(uct_ze_kernel_t *kernel,
                                              const uct_ze_segment_t *rows,
                                              unsigned count)
{
    kernel->rows = rows;
    return kernel->program->bind(kernel, rows, count);
}

/*
 * The table is Level Zero host memory, with a copy of the rows that were bound.
 *
 * Only for a launch that signals the host, as with `end`, does GPU Max wait
 * until its writes have arrived beyond the card.
 */
ucs_status_t uct_ze_kernel_append(uct_ze_kernel_t *kernel,
                                  ze_command_list_handle_t list, void *table,
                                  unsigned count, ze_event_handle_t end);

#endif
