/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Checks that copies between two cards are right, as some PCIe paths report
 * success and deliver wrong bytes. Any thread may call these functions.
 *
 * The owner of memory keeps a probe on its GPU: a buffer with a known pattern,
 * and room for others to write. Before a GPU first copies to or from another
 * card, it reads and writes a probe there.
 */

#ifndef UCT_ZE_PROBE_H
#define UCT_ZE_PROBE_H

#include "ze_tester.h"

#include <uct/ze/base/ze_memory.h>

/* What a tester needs of each buffer for uct_ze_probe_test() */
#define UCT_ZE_PROBE_TEST_SIZE (64UL << 10)

/* A card whose probe this GPU's copy engines have read and written rightly */
typedef struct {
    uint64_t card;
    uintptr_t probe;
    int is_imported;
} uct_ze_probed_t;

/* How long a check waits for the GPU, as the last interface's TIMEOUT says */
void uct_ze_probe_set_timeout(double seconds);

/*
 * Makes this GPU's probe if there is none. Both return its descriptor, which
 * stays open until the clean-up, or -1.
 */
int uct_ze_probe_offer(const uct_ze_device_t *owner);
int uct_ze_probe_fd(const uct_ze_device_t *owner);

/* Has the driver bind the allocation, by copying a byte of it. */
void uct_ze_probe_touch(const uct_ze_memory_t *memory);

int uct_ze_probe_has_passed(const uct_ze_device_t *device, uint64_t card);

/*
 * Both check a pair with its copy engines, unless it has passed. A pair that
 * is corrupt is banned. Otherwise they fail as hung, or as unchecked.
 */
uct_ze_error_t uct_ze_probe_check_import(const uct_ze_device_t *device,
                                         uint64_t card,
                                         const uct_ze_fds_t *fds);
uct_ze_error_t uct_ze_probe_check_local(const uct_ze_device_t *device,
                                        const uct_ze_device_t *owner);

/* The cards that have passed, in that order, and then NULL */
const uct_ze_probed_t *uct_ze_probe_passed(const uct_ze_device_t *device,
                                           unsigned index);

/* Reads and writes a probe in the way that the tester is set up for. */
uct_ze_error_t uct_ze_probe_test(uct_ze_tester_t *tester, uintptr_t probe);

/* Returns whether it could release all. No other thread may be here. */
int uct_ze_probe_cleanup(void);

#endif
