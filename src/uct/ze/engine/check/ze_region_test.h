/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Checks a copy engine's region copies. Any thread may call this while the base
 * is open.
 */

#ifndef UCT_ZE_REGION_TEST_H
#define UCT_ZE_REGION_TEST_H

#include "ze_tester.h"

/*
 * Whether the GPU's lists may have regions. The first segments that would make
 * one start the check.
 */
int uct_ze_region_test_allows(const uct_ze_device_t *device,
                              const uct_ze_segment_t *segments, unsigned count);

#endif
