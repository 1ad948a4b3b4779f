/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Checks the gather kernel on one GPU, with a tester's buffers. */

#ifndef UCT_ZE_GATHER_TEST_H
#define UCT_ZE_GATHER_TEST_H

#include "ze_tester.h"

/* The buffers are large enough for uct_ze_probe_test() too. */
uct_ze_error_t uct_ze_gather_test_allocate(uct_ze_tester_t *tester,
                                           const uct_ze_device_t *device);

/* Returns UCT_ZE_ERR_CORRUPT, or as the tester's copies do. */
uct_ze_error_t uct_ze_gather_test(uct_ze_tester_t *tester);

#endif
