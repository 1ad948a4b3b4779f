/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "memory.h"
#include "calls.h"

#include "tools/common/gpu.h"

#include <stdint.h>
#include <string.h>
#include <sys/param.h>

#define MAPPING ((size_t)2 << 20)

static ze_tool_gpu_t gpus[2];

static void check(ze_result_t result)
{
    require(result == ZE_RESULT_SUCCESS, "a call to Level Zero failed");
}

void open_gpus(int rank)
{
    unsigned count = ze_tool_gpu_count();

    require(count > 0, "there is no GPU");
    for (unsigned i = 0; i < 2; ++i) {
        check(ze_tool_gpu_open(&gpus[i], (rank + i) % count));
    }
}

/* The buffer starts just before the end of the first mapping. */
static char *allocate_virtual(size_t length)
{
    ze_physical_mem_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_PHYSICAL_MEM_DESC,
                                   .size  = MAPPING};
    size_t total                = MAPPING + roundup(length, MAPPING);
    ze_physical_mem_handle_t physical;
    void *start;

    check(zeVirtualMemReserve(gpus->context, NULL, total, &start));
    for (size_t offset = 0; offset < total; offset += MAPPING) {
        check(zePhysicalMemCreate(gpus->context, gpus->device, &desc,
                                  &physical));
        check(zeVirtualMemMap(gpus->context, (char *)start + offset, MAPPING,
                              physical, 0,
                              ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE));
    }
    return (char *)start + MAPPING - 72;
}

char *allocate(const char *kind, int index, size_t length)
{
    char *buffer = NULL;

    if (strcmp(kind, "malloc") == 0) {
        buffer = malloc(length);
    } else if (strcmp(kind, "host") == 0) {
        buffer = ze_tool_gpu_alloc(gpus, UCS_MEMORY_TYPE_ZE_HOST, length);
    } else if (strcmp(kind, "device") == 0) {
        buffer = ze_tool_gpu_alloc(gpus, UCS_MEMORY_TYPE_ZE_DEVICE, length);
    } else if (strcmp(kind, "two_gpus") == 0) {
        buffer = ze_tool_gpu_alloc(&gpus[index], UCS_MEMORY_TYPE_ZE_DEVICE,
                                   length);
    } else if (strcmp(kind, "managed") == 0) {
        buffer = ze_tool_gpu_alloc(gpus, UCS_MEMORY_TYPE_ZE_MANAGED, length);
    } else if (strcmp(kind, "virtual") == 0) {
        buffer = allocate_virtual(length);
    }
    require(buffer != NULL, "cannot allocate that kind of memory");
    return buffer;
}

static bool owns(const ze_tool_gpu_t *gpu, const void *address)
{
    ze_memory_allocation_properties_t props = {
            .stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES};
    ze_device_handle_t device = NULL;

    zeMemGetAllocProperties(gpu->context, address, &props, &device);
    return device == gpu->device;
}

void copy(void *dst, const void *src, size_t length)
{
    ze_tool_gpu_t *gpu;

    if (gpus->context == NULL) {
        memcpy(dst, src, length);
        return;
    }

    gpu = &gpus[owns(&gpus[1], dst) || owns(&gpus[1], src)];
    check(ze_tool_gpu_copy(gpu, dst, src, length));
}
