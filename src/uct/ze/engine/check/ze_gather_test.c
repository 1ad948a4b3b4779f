/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_gather_test.h"

#include <string.h>

#define UCT_ZE_TEST_SEGMENTS UCT_ZE_TESTER_MAX_SEGMENTS
#define UCT_ZE_TEST_STRIDE   8192UL
#define UCT_ZE_TEST_SIZE     (UCT_ZE_TEST_SEGMENTS * UCT_ZE_TEST_STRIDE)

typedef struct {
    uint8_t source[UCT_ZE_TEST_SIZE];
    uint8_t result[UCT_ZE_TEST_SIZE];
    uint8_t expected[UCT_ZE_TEST_SIZE];
} uct_ze_test_data_t;

uct_ze_error_t uct_ze_gather_test_allocate(uct_ze_tester_t *tester,
                                           const uct_ze_device_t *device)
{
    return uct_ze_tester_allocate(tester, device, sizeof(uct_ze_test_data_t),
                                  UCT_ZE_TEST_SIZE);
}

/* Sends a pattern to the GPU, and gathers it back at all kinds of alignment. */
static uct_ze_error_t uct_ze_gather_test_round(uct_ze_tester_t *tester,
                                               unsigned round)
{
    uct_ze_test_data_t *data                     = (void *)tester->host;
    uct_ze_segment_t table[UCT_ZE_TEST_SEGMENTS] = {
            {tester->scratch, (uintptr_t)data->source, UCT_ZE_TEST_SIZE}};
    uct_ze_error_t error;

    for (size_t i = 0; i < UCT_ZE_TEST_SIZE; ++i) {
        data->source[i] = 1 + ((i + round) % 251);
    }
    error = uct_ze_tester_copy(tester, table, 1);
    if (error != UCT_ZE_OK) {
        return error;
    }

    memset(data->result, 0, UCT_ZE_TEST_SIZE);
    memset(data->expected, 0, UCT_ZE_TEST_SIZE);
    for (size_t i = 0; i < UCT_ZE_TEST_SEGMENTS; ++i) {
        size_t dst    = (i * UCT_ZE_TEST_STRIDE) + (i % 16);
        size_t src    = dst + ((i / 16) * (i / 16));
        size_t length = 1 + ((i * i * i) % (UCT_ZE_TEST_STRIDE - 32));

        table[i] = (uct_ze_segment_t){(uintptr_t)&data->result[dst],
                                      tester->scratch + src, length};
        memcpy(&data->expected[dst], &data->source[src], length);
    }

    error = uct_ze_tester_copy(tester, table, UCT_ZE_TEST_SEGMENTS);
    if ((error == UCT_ZE_OK) &&
        (memcmp(data->result, data->expected, UCT_ZE_TEST_SIZE) != 0)) {
        return UCT_ZE_ERR_CORRUPT;
    }
    return error;
}

/* The second round shows a cache that still holds the first. */
uct_ze_error_t uct_ze_gather_test(uct_ze_tester_t *tester)
{
    uct_ze_error_t error = uct_ze_gather_test_round(tester, 0);

    return (error == UCT_ZE_OK) ? uct_ze_gather_test_round(tester, 1) : error;
}
