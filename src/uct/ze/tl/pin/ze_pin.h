/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Has a driver pin a range of the application's host memory, so that regular
 * lists and the gather kernel can copy it. Any thread may call these functions,
 * from outside its engine's gate.
 *
 * The driver then uses the pin for the application's own copies too, and Linux
 * does not mend it once its pages have been unmapped. So a pin is released
 * before that, as UCX's memory hooks announce it.
 */

#ifndef UCT_ZE_PIN_H
#define UCT_ZE_PIN_H

#include <uct/ze/base/ze_base.h>

/* From this size on, Intel's driver rounds a range up to a multiple of it. */
#define UCT_ZE_PIN_LARGE_PAGE (2UL << 20)

/*
 * Up to 26.31, Intel's driver with one GPU keeps pinned pages after their free,
 * and gives them to the application's next zeMemAllocHost. It keeps no range
 * larger than this, so only those are pinned there.
 */
#define UCT_ZE_PIN_MAX_KEPT (256UL << 20)

/* Whether the device's driver would keep a range of that size */
int uct_ze_pin_is_kept(const uct_ze_device_t *device, size_t size);

/* For pages that the plugin maps itself, and frees before it unmaps them */
int uct_ze_pin_ask_driver(const uct_ze_driver_t *driver, uintptr_t base,
                          size_t size);

/*
 * Pins whole pages for all GPUs of the device's driver, unless all pins would
 * be larger than `max_size`. Returns whether it did.
 */
int uct_ze_pin(const uct_ze_device_t *device, uintptr_t base, size_t size,
               size_t max_size);

/* Returns once no pin overlaps the range. */
void uct_ze_unpin(uintptr_t base, size_t size);

#endif
