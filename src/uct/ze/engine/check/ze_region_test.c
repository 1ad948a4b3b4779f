/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_region_test.h"
#include "ze_once.h"

#include <uct/ze/engine/ze_region.h>

#include <string.h>

#define UCT_ZE_REGION_TEST_MAX_ROWS (UCT_ZE_TESTER_MAX_SEGMENTS / 2)
#define UCT_ZE_REGION_TEST_BYTES    (160UL << 10) /* of the largest shape */

typedef struct {
    unsigned rows;
    size_t width;
    size_t dst_pitch; /* leaves room for a guard on each side of a row */
    size_t src_pitch;
} uct_ze_region_shape_t;

/* Each holds the rows of a shape, with a guard byte on each side of each. */
typedef struct {
    uint8_t source[UCT_ZE_REGION_TEST_BYTES];
    uint8_t result[UCT_ZE_REGION_TEST_BYTES];
} uct_ze_region_data_t;

static uct_ze_error_t uct_ze_region_test_shape(uct_ze_tester_t *tester,
                                               uct_ze_region_shape_t shape)
{
    uct_ze_segment_t upload[2 * UCT_ZE_REGION_TEST_MAX_ROWS];
    uct_ze_segment_t region[UCT_ZE_REGION_TEST_MAX_ROWS];
    uct_ze_segment_t download[UCT_ZE_REGION_TEST_MAX_ROWS];
    uct_ze_region_data_t *data = (void *)tester->host;
    const size_t guarded = shape.width + 2, size = shape.rows * guarded;
    uintptr_t dst = tester->scratch + 3;
    uintptr_t src = dst + ((shape.rows - 1) * shape.dst_pitch) + guarded;
    uct_ze_error_t error;

    memset(data->result, 0, size);
    for (size_t i = 0; i < size; ++i) {
        data->source[i] = (((i + 1) % guarded) < 2) ? 0 : 1 + (i % 251);
    }

    for (size_t row = 0; row < shape.rows; ++row) {
        uintptr_t source = (uintptr_t)&data->source[row * guarded];
        uintptr_t result = (uintptr_t)&data->result[row * guarded];

        upload[2 * row] = (uct_ze_segment_t){src, source + 1, shape.width};
        upload[(2 * row) + 1] = (uct_ze_segment_t){dst - 1, result, guarded};
        region[row]           = (uct_ze_segment_t){dst, src, shape.width};
        download[row]         = (uct_ze_segment_t){result, dst - 1, guarded};
        dst += shape.dst_pitch;
        src += shape.src_pitch;
    }

    /* No region has a side in host memory. */
    error = uct_ze_tester_copy(tester, upload, 2 * shape.rows);
    if (error == UCT_ZE_OK) {
        error = uct_ze_tester_copy(tester, region, shape.rows);
    }
    if (error == UCT_ZE_OK) {
        error = uct_ze_tester_copy(tester, download, shape.rows);
    }
    if ((error == UCT_ZE_OK) &&
        (memcmp(data->result, data->source, size) != 0)) {
        error = UCT_ZE_ERR_CORRUPT;
    }
    return error;
}

static uct_ze_error_t uct_ze_region_test(uct_ze_tester_t *tester)
{
    /*
     * The least, many odd rows, more than one blit's width, the limits, and one
     * block that is folded
     */
    static const uct_ze_region_shape_t shapes[] = {
            {UCT_ZE_REGION_MIN_ROWS, 1, 4, 3},
            {UCT_ZE_REGION_TEST_MAX_ROWS, 333, 336, 1001},
            {UCT_ZE_REGION_MIN_ROWS, 16641, 20480, 17408},
            {UCT_ZE_REGION_MIN_ROWS, 128, UCT_ZE_REGION_MAX_PITCH, 256},
            {UCT_ZE_REGION_MIN_ROWS, 128, 256, UCT_ZE_REGION_MAX_PITCH},
            {1, 72UL << 10, 0, 0}};
    uct_ze_error_t error = UCT_ZE_OK;

    uct_ze_cmdq_use_regions(tester->cmdq);
    for (size_t i = 0;
         (i < ucs_static_array_size(shapes)) && (error == UCT_ZE_OK); ++i) {
        error = uct_ze_region_test_shape(tester, shapes[i]);
    }
    return error;
}

static int uct_ze_region_is_among(const uct_ze_segment_t *segments,
                                  unsigned count)
{
    uct_ze_region_side_t dst = {0}, src = {0};
    uct_ze_region_t region;

    for (unsigned i = 0; i < count; ++i) {
        if (uct_ze_region_find(&dst, &src, &segments[i], count - i, &region)) {
            return 1;
        }
    }
    return 0;
}

int uct_ze_region_test_allows(const uct_ze_device_t *device,
                              const uct_ze_segment_t *segments, unsigned count)
{
    static const uct_ze_once_t once = {
            .kind         = UCT_ZE_ONCE_REGIONS,
            .name         = "region copies",
            .host_size    = sizeof(uct_ze_region_data_t),
            .scratch_size = UCT_ZE_REGION_MIN_ROWS * UCT_ZE_REGION_MAX_PITCH,
            .test         = uct_ze_region_test};

    return uct_ze_device_copies_regions(device) &&
           (uct_ze_once_is_decided(&once, device) ||
            uct_ze_region_is_among(segments, count)) &&
           uct_ze_once_passes(&once, device);
}
