/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Makes test copies and waits for them, between buffers of its own. A tester
 * starts zeroed, and one thread at a time may use it.
 */

#ifndef UCT_ZE_TESTER_H
#define UCT_ZE_TESTER_H

#include <uct/ze/engine/ze_cmdq.h>

#include <stdatomic.h>

/* The most segments in one test copy */
#define UCT_ZE_TESTER_MAX_SEGMENTS 64

typedef struct {
    const uct_ze_device_t *device;
    uint8_t *host;
    uintptr_t scratch; /* device memory */
    uct_ze_config_t config;
    uct_ze_cmdq_t *cmdq;
    uct_ze_mode_t mode;
    uct_ze_slot_t *unfinished;
    int is_hung; /* with copies that have no slot */

    /* A launch waits for its turn without limit. Any thread may use these. */
    atomic_int is_held_up; /* it has waited for more than gather_wait */
    atomic_int must_stop;  /* has it give up, after a little longer */
} uct_ze_tester_t;

/* Allocates the buffers that it lacks. The GPU's is plain, and in no pool. */
uct_ze_error_t uct_ze_tester_allocate(uct_ze_tester_t *tester,
                                      const uct_ze_device_t *device,
                                      size_t host_size, size_t scratch_size);

/* Each chooses how the next copies are made, if the tester is not stuck. */
uct_ze_error_t uct_ze_tester_use_copy_engine(uct_ze_tester_t *tester,
                                             uct_ze_mode_t mode,
                                             int is_cross_card, double timeout);
uct_ze_error_t uct_ze_tester_use_kernel(uct_ze_tester_t *tester,
                                        const uct_ze_program_t *program,
                                        ze_module_handle_t module,
                                        const uct_ze_config_t *config);

/* After UCT_ZE_ERR_HUNG and UCT_ZE_ERR_BUSY, the tester is stuck. */
uct_ze_error_t uct_ze_tester_copy(uct_ze_tester_t *tester,
                                  const uct_ze_segment_t *segments,
                                  unsigned count);

/* Whether the GPU has yet to finish a copy that we stopped waiting for */
int uct_ze_tester_is_stuck(uct_ze_tester_t *tester);

/* Destroys its lists, unless it is stuck. Returns whether it did. */
int uct_ze_tester_rest(uct_ze_tester_t *tester);

/* Likewise, with its buffers. A free may wait for the application's kernels. */
int uct_ze_tester_cleanup(uct_ze_tester_t *tester);

#endif
