/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The driver, its devices and its contexts: what they say about themselves. */

#include "calls.h"
#include "placement.h"
#include "release.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Intel adds the build number to this. */
#define SIM_DRIVER_VERSION 0x01030000

#define SIM_IP_VERSION(_architecture, _release, _revision) \
    (((_architecture) << 22) | ((_release) << 14) | (_revision))

struct _ze_driver_handle_t {
    bool usable;
};

static struct _ze_driver_handle_t sim_driver;

static void sim_start(void)
{
    sim_driver.usable = sim_calls_start() && sim_config_read() &&
                        (sim_config.num_devices > 0) && sim_backend_init();
}

ze_result_t sim_zeInit(ze_init_flags_t flags)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, sim_start);
    return (sim_driver.usable && (flags != ZE_INIT_FLAG_VPU_ONLY)) ?
                   ZE_RESULT_SUCCESS :
                   ZE_RESULT_ERROR_UNINITIALIZED;
}

ze_result_t sim_zeDriverGet(uint32_t *count, ze_driver_handle_t *drivers)
{
    if (sim_list_size(count, (void *)drivers, sim_driver.usable) > 0) {
        drivers[0] = &sim_driver;
    }
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeInitDrivers(uint32_t *count, ze_driver_handle_t *drivers,
                              ze_init_driver_type_desc_t *desc)
{
    if (!(desc->flags & ZE_INIT_DRIVER_TYPE_FLAG_GPU) ||
        (sim_zeInit(0) != ZE_RESULT_SUCCESS)) {
        *count = 0;
        return ZE_RESULT_ERROR_UNINITIALIZED;
    }
    return sim_zeDriverGet(count, drivers);
}

ze_result_t sim_zeDriverGetApiVersion(ze_driver_handle_t driver,
                                      ze_api_version_t *version)
{
    *version = ZE_API_VERSION_1_11;
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeDriverGetProperties(ze_driver_handle_t driver,
                                      ze_driver_properties_t *props)
{
    SIM_CLEAR(props);
    props->driverVersion = SIM_DRIVER_VERSION + sim_release();
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeDriverGetIpcProperties(ze_driver_handle_t driver,
                                         ze_driver_ipc_properties_t *props)
{
    props->flags = ZE_IPC_PROPERTY_FLAG_MEMORY;
    return ZE_RESULT_SUCCESS;
}

ze_result_t
sim_zeDriverGetExtensionProperties(ze_driver_handle_t driver, uint32_t *count,
                                   ze_driver_extension_properties_t *props)
{
    static const ze_driver_extension_properties_t extensions[] = {
            {ZE_RELAXED_ALLOCATION_LIMITS_EXP_NAME, ZE_MAKE_VERSION(1, 0)},
            {ZE_PCI_PROPERTIES_EXT_NAME, ZE_MAKE_VERSION(1, 0)},
            {ZE_MEMORY_FREE_POLICIES_EXT_NAME, ZE_MAKE_VERSION(1, 0)},
            {ZE_DEVICE_IP_VERSION_EXT_NAME, ZE_MAKE_VERSION(1, 0)},
            {ZE_FABRIC_EXP_NAME, ZE_MAKE_VERSION(1, 0)},
            {ZE_BANDWIDTH_PROPERTIES_EXP_NAME, ZE_MAKE_VERSION(1, 0)},
            {SIM_USABLE_MEMORY_NAME, ZE_MAKE_VERSION(1, 0)}, /* stays last */
    };
    uint32_t filled = sim_list_size(
            count, props,
            (sizeof(extensions) / sizeof(extensions[0])) -
                    (sim_config.memory_info != SIM_INFO_EXTENSION));

    for (uint32_t i = 0; i < filled; ++i) {
        props[i] = extensions[i];
    }
    return ZE_RESULT_SUCCESS;
}

static size_t sim_total_memory(const sim_device_t *device)
{
    return sim_config.tile_memory * sim_count_tiles(device);
}

/* Architecture, release and revision; an NVIDIA GPU poses as no Intel one. */
static uint32_t sim_ip_version(void)
{
    if (!sim_backend_is_host) {
        return 0;
    }
    return (sim_config.machine == SIM_MACHINE_PVC) ? SIM_IP_VERSION(12, 60, 7) :
                                                     SIM_IP_VERSION(20, 1, 0);
}

ze_result_t sim_zeDeviceGetProperties(ze_device_handle_t device,
                                      ze_device_properties_t *props)
{
    sim_usable_memory_t *usable =
            sim_find_extension(props->pNext, SIM_USABLE_MEMORY_TYPE);
    ze_device_ip_version_ext_t *ip = sim_find_extension(
            props->pNext, ZE_STRUCTURE_TYPE_DEVICE_IP_VERSION_EXT);

    SIM_CLEAR(props);
    props->type = ZE_DEVICE_TYPE_GPU;
    props->maxMemAllocSize =
            SIM_MIN(SIM_MAX_ALLOC_SIZE, sim_total_memory(device));
    sim_device_uuid(device, props->uuid.id);
    if (sim_is_subdevice(device)) {
        props->flags       = ZE_DEVICE_PROPERTY_FLAG_SUBDEVICE;
        props->subdeviceId = sim_first_tile(device);
    }
    if (sim_config.fault == SIM_FAULT_INTEGRATED) {
        props->flags |= ZE_DEVICE_PROPERTY_FLAG_INTEGRATED;
    }
    sim_backend_describe(props);
    if (ip != NULL) {
        ip->ipVersion = sim_ip_version();
    }

    /* A driver without the extension succeeds, and leaves it untouched. */
    return ((usable != NULL) &&
            (sim_config.memory_info == SIM_INFO_EXTENSION)) ?
                   sim_free_memory(device, &usable->free_bytes) :
                   ZE_RESULT_SUCCESS;
}

ze_result_t
sim_zeDeviceGetComputeProperties(ze_device_handle_t device,
                                 ze_device_compute_properties_t *props)
{
    SIM_CLEAR(props);
    props->maxTotalGroupSize = props->maxGroupSizeX = SIM_MAX_GROUP_SIZE;
    props->maxGroupSizeY = props->maxGroupSizeZ = props->maxGroupCountZ = 1;
    props->maxGroupCountX = INT32_MAX;
    props->maxGroupCountY = UINT16_MAX;
    return ZE_RESULT_SUCCESS;
}

ze_result_t
sim_zeDeviceGetModuleProperties(ze_device_handle_t device,
                                ze_device_module_properties_t *props)
{
    SIM_CLEAR(props);
    props->spirvVersionSupported = ZE_MAKE_VERSION(1, 0);
    if (sim_config.fault != SIM_FAULT_NO_DOUBLES) {
        props->flags = ZE_DEVICE_MODULE_FLAG_FP64;
    }
    return ZE_RESULT_SUCCESS;
}

/* All limits are 0, as Intel's driver gives them for a GPU without images. */
ze_result_t sim_zeDeviceGetImageProperties(ze_device_handle_t device,
                                           ze_device_image_properties_t *props)
{
    SIM_CLEAR(props);
    return ZE_RESULT_SUCCESS;
}

uint32_t sim_count_queues(uint32_t group)
{
    if ((group == SIM_GROUP_LINK) && (sim_config.machine == SIM_MACHINE_PVC)) {
        return SIM_MAX_QUEUES;
    }
    return group < SIM_GROUP_LINK;
}

ze_result_t sim_zeDeviceGetCommandQueueGroupProperties(
        ze_device_handle_t device, uint32_t *count,
        ze_command_queue_group_properties_t *groups)
{
    uint32_t filled = sim_list_size(
            count, groups,
            SIM_GROUP_LINK + (sim_count_queues(SIM_GROUP_LINK) > 0));

    for (uint32_t i = 0; i < filled; ++i) {
        groups[i].flags     = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY;
        groups[i].numQueues = sim_count_queues(i);
        groups[i].maxMemoryFillPatternSize = SIM_MAX_PATTERN;
        if (i == SIM_GROUP_COMPUTE) {
            groups[i].flags |= ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE;
        }
    }
    return ZE_RESULT_SUCCESS;
}

ze_result_t
sim_zeDeviceGetMemoryProperties(ze_device_handle_t device, uint32_t *count,
                                ze_device_memory_properties_t *props)
{
    if (sim_list_size(count, props, 1) > 0) {
        SIM_CLEAR(props);
        props->totalSize = sim_total_memory(device);
        snprintf(props->name, sizeof(props->name), "simulated");
    }
    return ZE_RESULT_SUCCESS;
}

/* SYCL allocates only the kinds of memory that are named here. */
ze_result_t sim_zeDeviceGetMemoryAccessProperties(
        ze_device_handle_t device, ze_device_memory_access_properties_t *props)
{
    SIM_CLEAR(props);
    props->hostAllocCapabilities               = ZE_MEMORY_ACCESS_CAP_FLAG_RW;
    props->deviceAllocCapabilities             = ZE_MEMORY_ACCESS_CAP_FLAG_RW;
    props->sharedSingleDeviceAllocCapabilities = ZE_MEMORY_ACCESS_CAP_FLAG_RW;
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeDeviceGetExternalMemoryProperties(
        ze_device_handle_t device,
        ze_device_external_memory_properties_t *props)
{
    SIM_CLEAR(props);
    props->memoryAllocationExportTypes = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;
    props->memoryAllocationImportTypes = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeDeviceGetStatus(ze_device_handle_t device)
{
    return (device->root->lost || sim_backend_is_lost()) ?
                   ZE_RESULT_ERROR_DEVICE_LOST :
                   ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeDevicePciGetPropertiesExt(ze_device_handle_t device,
                                            ze_pci_ext_properties_t *props)
{
    /* Generation, lanes, and bytes a second */
    static const ze_pci_speed_ext_t speeds[SIM_MACHINE_LAST] = {
            [SIM_MACHINE_PLAIN] = {-1, -1, -1},
            [SIM_MACHINE_ARC]   = {5, 8, 31507692307},
            [SIM_MACHINE_PVC]   = {5, 16, 63015384615}};

    props->address =
            (ze_pci_address_ext_t){.bus = SIM_FIRST_BUS + device->card};
    props->maxSpeed = speeds[sim_config.machine];
    if (sim_backend_bandwidth() > 0) {
        props->maxSpeed.maxBandwidth = sim_backend_bandwidth();
    }
    return ZE_RESULT_SUCCESS;
}

/* As in Intel's driver, all contexts see each other's memory. */
ze_result_t
sim_zeContextCreateEx(ze_driver_handle_t driver, const ze_context_desc_t *desc,
                      uint32_t num_devices, ze_device_handle_t *devices,
                      ze_context_handle_t *context_p)
{
    *context_p = malloc(sizeof(**context_p));
    if (*context_p == NULL) {
        return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    }

    (*context_p)->first_card =
            ((num_devices > 0) ? devices : sim_config.devices)[0]->card;
    ++sim_live.contexts;
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeContextCreate(ze_driver_handle_t driver,
                                const ze_context_desc_t *desc,
                                ze_context_handle_t *context_p)
{
    return sim_zeContextCreateEx(driver, desc, 0, NULL, context_p);
}

ze_result_t sim_zeContextDestroy(ze_context_handle_t context)
{
    free(context);
    --sim_live.contexts;
    return ZE_RESULT_SUCCESS;
}

/* Intel's misses a lost device here too. */
ze_result_t sim_zeContextGetStatus(ze_context_handle_t context)
{
    return ZE_RESULT_SUCCESS;
}
