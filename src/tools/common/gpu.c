/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "gpu.h"

#include <stdlib.h>
#include <sys/param.h>

#define ZE_TOOL_MAX_HANDLES  64
#define ZE_TOOL_VENDOR_INTEL 0x8086

unsigned ze_tool_gpu_find(unsigned ordinal, ze_tool_gpu_t *gpu)
{
    ze_driver_handle_t drivers[ZE_TOOL_MAX_HANDLES];
    uint32_t num_drivers = 0;
    unsigned count       = 0;

    if ((zeInit(0) != ZE_RESULT_SUCCESS) ||
        (zeDriverGet(&num_drivers, NULL) != ZE_RESULT_SUCCESS)) {
        return 0;
    }
    num_drivers = MIN(num_drivers, ZE_TOOL_MAX_HANDLES);
    if (zeDriverGet(&num_drivers, drivers) != ZE_RESULT_SUCCESS) {
        return 0;
    }

    for (uint32_t i = 0; i < num_drivers; ++i) {
        ze_device_handle_t devices[ZE_TOOL_MAX_HANDLES];
        uint32_t num_devices = ZE_TOOL_MAX_HANDLES;

        if (zeDeviceGet(drivers[i], &num_devices, devices) !=
            ZE_RESULT_SUCCESS) {
            continue;
        }
        for (uint32_t k = 0; k < num_devices; ++k) {
            ze_device_properties_t props = {
                    .stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES};

            if ((zeDeviceGetProperties(devices[k], &props) ==
                 ZE_RESULT_SUCCESS) &&
                (props.type == ZE_DEVICE_TYPE_GPU) && (count++ == ordinal)) {
                gpu->driver = drivers[i];
                gpu->device = devices[k];
            }
        }
    }
    return count;
}

unsigned ze_tool_gpu_count(void)
{
    ze_tool_gpu_t unused;

    return ze_tool_gpu_find(0, &unused);
}

bool ze_tool_gpu_is_simulated(const ze_device_properties_t *props)
{
    /* Over an emulated kernel, Intel's driver looks as it does on hardware. */
    return (props->vendorId != ZE_TOOL_VENDOR_INTEL) ||
           (getenv("XE_EMULATION_NODES") != NULL);
}

/* The first group that copies, and computes or does not; or else group 0 */
static uint32_t ze_tool_gpu_group(ze_device_handle_t device, bool computes)
{
    ze_command_queue_group_properties_t groups[ZE_TOOL_MAX_HANDLES] = {0};
    uint32_t count = ZE_TOOL_MAX_HANDLES;

    for (uint32_t i = 0; i < count; ++i) {
        groups[i].stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES;
    }
    zeDeviceGetCommandQueueGroupProperties(device, &count, groups);
    for (uint32_t i = 0; i < count; ++i) {
        bool can_compute =
                groups[i].flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE;

        if ((groups[i].flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY) &&
            (can_compute == computes)) {
            return i;
        }
    }
    return 0;
}

ze_result_t ze_tool_gpu_open(ze_tool_gpu_t *gpu, unsigned ordinal)
{
    ze_context_desc_t context     = {.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC};
    ze_command_queue_desc_t queue = {
            .stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
            .mode  = ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS};
    ze_result_t result;

    if (ordinal >= ze_tool_gpu_find(ordinal, gpu)) {
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    }

    result = zeContextCreate(gpu->driver, &context, &gpu->context);
    if (result != ZE_RESULT_SUCCESS) {
        return result;
    }

    gpu->compute_group = ze_tool_gpu_group(gpu->device, true);
    gpu->copy_group = queue.ordinal = ze_tool_gpu_group(gpu->device, false);
    result = zeCommandListCreateImmediate(gpu->context, gpu->device, &queue,
                                          &gpu->list);
    if (result != ZE_RESULT_SUCCESS) {
        zeContextDestroy(gpu->context);
        return result;
    }

    pthread_mutex_init(&gpu->lock, NULL);
    return ZE_RESULT_SUCCESS;
}

void ze_tool_gpu_close(ze_tool_gpu_t *gpu)
{
    pthread_mutex_destroy(&gpu->lock);
    zeCommandListDestroy(gpu->list);
    zeContextDestroy(gpu->context);
}

void *ze_tool_gpu_alloc(const ze_tool_gpu_t *gpu, ucs_memory_type_t type,
                        size_t size)
{
    ze_relaxed_allocation_limits_exp_desc_t any_size = {
            .stype = ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC,
            .flags = ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE};
    ze_device_mem_alloc_desc_t on_device = {
            .stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC,
            .pNext = &any_size};
    ze_host_mem_alloc_desc_t on_host = {
            .stype = ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC};
    ze_result_t result = ZE_RESULT_ERROR_INVALID_ARGUMENT;
    void *address      = NULL;

    if (type == UCS_MEMORY_TYPE_ZE_DEVICE) {
        result = zeMemAllocDevice(gpu->context, &on_device, size, 0,
                                  gpu->device, &address);
    } else if (type == UCS_MEMORY_TYPE_ZE_HOST) {
        result = zeMemAllocHost(gpu->context, &on_host, size, 0, &address);
    } else if (type == UCS_MEMORY_TYPE_ZE_MANAGED) {
        result = zeMemAllocShared(gpu->context, &on_device, &on_host, size, 0,
                                  gpu->device, &address);
    }
    return (result == ZE_RESULT_SUCCESS) ? address : NULL;
}

ze_result_t ze_tool_gpu_free(const ze_tool_gpu_t *gpu, void *address)
{
    return zeMemFree(gpu->context, address);
}

ze_result_t ze_tool_gpu_copy(ze_tool_gpu_t *gpu, void *dst, const void *src,
                             size_t length)
{
    ze_result_t result;

    pthread_mutex_lock(&gpu->lock);
    result = zeCommandListAppendMemoryCopy(gpu->list, dst, src, length, NULL, 0,
                                           NULL);
    pthread_mutex_unlock(&gpu->lock);
    return result;
}

ze_result_t ze_tool_gpu_set(ze_tool_gpu_t *gpu, void *dst, uint8_t value,
                            size_t length)
{
    ze_result_t result;

    pthread_mutex_lock(&gpu->lock);
    result = zeCommandListAppendMemoryFill(
            gpu->list, dst, &value, sizeof(value), length, NULL, 0, NULL);
    pthread_mutex_unlock(&gpu->lock);
    return result;
}
