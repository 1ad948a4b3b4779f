/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Checks the pack kernel and the reduction kernel on one GPU, with a tester
 * that has the buffers of uct_ze_gather_test_allocate(). Each returns
 * UCT_ZE_ERR_CORRUPT, or as the tester's copies do.
 */

#ifndef UCT_ZE_WORK_TEST_H
#define UCT_ZE_WORK_TEST_H

#include "ze_tester.h"

uct_ze_error_t uct_ze_pack_test(uct_ze_tester_t *tester);
uct_ze_error_t uct_ze_reduce_test(uct_ze_tester_t *tester);

#endif
