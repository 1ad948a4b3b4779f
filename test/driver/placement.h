/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Which tiles hold device memory, and how full they are. Any thread may call
 * these functions.
 *
 * On a root device of several tiles, Intel's driver does this, and so does
 * ours:
 * - zeMemAllocDevice of at least 64 KiB for each tile has one part on each, in
 *   the order of its addresses. Its 64 KiB pages are dealt evenly, and the
 *   first parts get the odd ones: 5 pages on two tiles are 3 and 2.
 * - Anything smaller, and all physical memory, lies on the emptiest tile.
 * - Properties and the address range describe the whole, with the root device
 *   and one id. Nothing there tells that it has parts.
 * - Each part has a descriptor, whose end by lseek is that part's size.
 *   zeMemGetIpcHandle and the dma-buf export give the first and succeed.
 * - zexMemGetIpcHandles gives an ordinary handle for each part, each to be put.
 * - zexMemOpenIpcHandles maps the parts end to end as one allocation, whose
 *   size is their sum, and adds the last handle's offset. It takes every
 *   descriptor as local, leaves it to the caller, and refuses host memory.
 */

#ifndef SIM_PLACEMENT_H
#define SIM_PLACEMENT_H

#include "backend.h"

enum {
    SIM_MAY_SPAN   = 1, /* several tiles */
    SIM_COMPRESSED = 2
};

/* Only device memory needs a device, and heeds the flags. */
ze_result_t sim_backing_create(ze_memory_type_t type,
                               const sim_device_t *device, size_t size,
                               size_t alignment, unsigned flags,
                               sim_backing_t *backing);

/* The descriptors stay the caller's. */
ze_result_t sim_backing_import(ze_memory_type_t type,
                               const sim_device_t *device, const int *fds,
                               unsigned count, size_t size_hint,
                               sim_backing_t *backing);

void sim_backing_destroy(ze_memory_type_t type, const sim_backing_t *backing);

/* Over the device's tiles */
ze_result_t sim_free_memory(const sim_device_t *device, uint64_t *bytes);

#endif
