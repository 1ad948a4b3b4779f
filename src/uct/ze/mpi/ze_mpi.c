/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_mpi.h"

#include <ze_version.h>

#include <uct/ze/engine/ze_objects.h>
#include <uct/ze/handle/ze_compression.h>
#include <uct/ze/tl/ze_md.h>
#include <uct/ze/tl/ze_start.h>

static int uct_ze_mpi_may_have_devices(uct_md_h md)
{
    return ucs_derived_of(md, uct_ze_md_t)->has_base &&
           uct_ze_may_have_devices();
}

static void *uct_ze_mpi_alloc(const uct_ze_device_t *device, size_t size)
{
    uct_ze_memory_t memory;
    uintptr_t address;

    if ((uct_ze_alloc_exportable(device, size, &address) == UCS_OK) &&
        (uct_ze_memory_query(address, &memory) == UCS_OK)) {
        uct_ze_compression_note_plain(&memory);
    }
    return (void *)address;
}

static void uct_ze_mpi_free(void *address)
{
    uct_ze_memory_t memory;

    if (uct_ze_memory_query((uintptr_t)address, &memory) == UCS_OK) {
        uct_ze_compression_forget(&memory);
        uct_ze_free_memory(memory.device, address);
    }
}

const uct_ze_mpi_t uct_ze_mpi = {.release = UCT_ZE_VERSION,
                                 .may_have_devices =
                                         uct_ze_mpi_may_have_devices,
                                 .has_started   = uct_ze_start_is_over,
                                 .start         = uct_ze_start,
                                 .driver_at     = uct_ze_driver_at,
                                 .device_at     = uct_ze_device_at,
                                 .fixed         = uct_ze_memory_fixed,
                                 .query         = uct_ze_memory_query,
                                 .note_use      = uct_ze_memory_note_use,
                                 .recent_device = uct_ze_memory_recent_device,
                                 .alloc         = uct_ze_mpi_alloc,
                                 .free          = uct_ze_mpi_free,
                                 .has_kernel    = uct_ze_run_has_kernel,
                                 .run           = uct_ze_run,
                                 .cleanup       = uct_ze_run_cleanup};
