/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Asks Level Zero about its loader, its drivers, their GPUs and their links. */

#include "info.h"

#include <tools/common/gpu.h>

#include <level_zero/loader/ze_loader.h>

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define INFO_MAX_COMPONENTS 16

static void info_survey_loader(info_machine_t *machine)
{
    zel_component_version_t parts[INFO_MAX_COMPONENTS] = {0};
    size_t count                                       = 0;

    if ((zelLoaderGetVersions(&count, NULL) != ZE_RESULT_SUCCESS) ||
        (count > INFO_MAX_COMPONENTS) ||
        (zelLoaderGetVersions(&count, parts) != ZE_RESULT_SUCCESS)) {
        return;
    }

    for (size_t i = 0; i < count; ++i) {
        const zel_version_t *version = &parts[i].component_lib_version;

        if (strcmp(parts[i].component_name, "loader") == 0) {
            INFO_SET(machine->loader, "%d.%d.%d", version->major,
                     version->minor, version->patch);
        }
    }
}

/* Intel's number has no room for the version that its packages carry. */
static void info_ask_version_text(ze_driver_handle_t handle,
                                  info_driver_t *driver)
{
    ze_result_t (*ask)(void *, char *, size_t *) = NULL;
    char text[INFO_MAX_NAME]                     = "";
    size_t length                                = 0;
    void *own;

    if ((zeDriverGetExtensionFunctionAddress(
                 handle, "zeIntelGetDriverVersionString", (void **)&ask) ==
         ZE_RESULT_SUCCESS) &&
        (ask != NULL) &&
        (zelLoaderTranslateHandle(ZEL_HANDLE_DRIVER, handle, &own) ==
         ZE_RESULT_SUCCESS) &&
        (ask(own, NULL, &length) == ZE_RESULT_SUCCESS) && (length > 0) &&
        (length < sizeof(text)) &&
        (ask(own, text, &length) == ZE_RESULT_SUCCESS)) {
        INFO_SET(driver->version, "%s", text);
    }
}

static void info_survey_driver(ze_driver_handle_t handle, info_driver_t *driver)
{
    ze_driver_properties_t props = {
            .stype = ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES};
    ze_api_version_t api;

    if (zeDriverGetProperties(handle, &props) == ZE_RESULT_SUCCESS) {
        INFO_SET(driver->version, "%u.%u.%u", props.driverVersion >> 24,
                 (props.driverVersion >> 16) & 0xff,
                 props.driverVersion & 0xffff);
    }
    info_ask_version_text(handle, driver);

    if (zeDriverGetApiVersion(handle, &api) == ZE_RESULT_SUCCESS) {
        INFO_SET(driver->api, "%u.%u", ZE_MAJOR_VERSION(api),
                 ZE_MINOR_VERSION(api));
    }
}

/* Byte 0 comes first, as in clinfo and sycl-ls. */
static void info_format_uuid(const ze_device_uuid_t *uuid, char *text)
{
    for (unsigned i = 0; i < ZE_MAX_DEVICE_UUID_SIZE; ++i) {
        bool starts_group = (i >= 4) && (i <= 10) && (i % 2 == 0);

        text += sprintf(text, "%s%02x", starts_group ? "-" : "", uuid->id[i]);
    }
}

void info_ask_uuid(ze_device_handle_t handle, char text[INFO_MAX_NAME])
{
    ze_device_properties_t props = {
            .stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES};

    if (zeDeviceGetProperties(handle, &props) == ZE_RESULT_SUCCESS) {
        info_format_uuid(&props.uuid, text);
    }
}

static void info_survey_engines(ze_device_handle_t handle,
                                info_device_t *device)
{
    ze_command_queue_group_properties_t groups[INFO_MAX_ENGINES];
    uint32_t count = INFO_MAX_ENGINES;

    for (uint32_t i = 0; i < count; ++i) {
        groups[i] = (ze_command_queue_group_properties_t){
                .stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES};
    }
    if (zeDeviceGetCommandQueueGroupProperties(handle, &count, groups) !=
        ZE_RESULT_SUCCESS) {
        return;
    }

    device->num_engines = MIN(count, INFO_MAX_ENGINES);
    for (unsigned i = 0; i < device->num_engines; ++i) {
        device->engines[i].count = groups[i].numQueues;
        device->engines[i].computes =
                groups[i].flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE;
    }
}

static void info_survey_device(info_machine_t *machine,
                               ze_driver_handle_t driver,
                               ze_device_handle_t handle, info_device_t *device)
{
    ze_device_properties_t props = {
            .stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES};
    ze_pci_ext_properties_t pci = {
            .stype = ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES};

    if (zeDeviceGetProperties(handle, &props) == ZE_RESULT_SUCCESS) {
        INFO_SET(device->model, "%s", props.name);
        info_format_uuid(&props.uuid, device->uuid);
        device->is_integrated =
                props.flags & ZE_DEVICE_PROPERTY_FLAG_INTEGRATED;
        machine->is_simulated |= ze_tool_gpu_is_simulated(&props);
    }
    if (zeDevicePciGetPropertiesExt(handle, &pci) == ZE_RESULT_SUCCESS) {
        INFO_SET(device->pci, INFO_PCI_FORMAT, pci.address.domain,
                 pci.address.bus, pci.address.device, pci.address.function);
    }
    info_survey_engines(handle, device);
    device->usage = uct_ze_usage_query(driver, handle);
}

static void info_survey_gpu(info_machine_t *machine, const ze_tool_gpu_t *found,
                            unsigned ordinal)
{
    info_gpu_t *gpu = &machine->gpus[ordinal];
    ze_device_handle_t tiles[INFO_MAX_TILES];
    uint32_t count = INFO_MAX_TILES;

    gpu->driver = machine->num_drivers - 1;
    INFO_SET(gpu->device.name, "GPU%u", ordinal);
    info_survey_device(machine, found->driver, found->device, &gpu->device);

    if (zeDeviceGetSubDevices(found->device, &count, tiles) ==
        ZE_RESULT_SUCCESS) {
        gpu->num_tiles = MIN(count, INFO_MAX_TILES);
    }
    for (unsigned i = 0; i < gpu->num_tiles; ++i) {
        INFO_SET(gpu->tiles[i].name, "GPU%u.%u", ordinal, i);
        info_survey_device(machine, found->driver, tiles[i], &gpu->tiles[i]);
    }
}

static void info_survey_peer(const ze_tool_gpu_t *from, const ze_tool_gpu_t *to,
                             info_peer_t *peer)
{
    ze_bool_t can = 0;

    peer->link = uct_ze_link_query(from->device, to->device);

    /* A driver cannot be asked about another's device. */
    if ((from->driver == to->driver) &&
        (zeDeviceCanAccessPeer(from->device, to->device, &can) ==
         ZE_RESULT_SUCCESS)) {
        peer->access = can ? INFO_ACCESS_YES : INFO_ACCESS_NO;
    }
}

void info_survey_machine(info_t *info)
{
    static ze_tool_gpu_t found[INFO_MAX_GPUS];
    info_machine_t *machine = &info->machine;
    unsigned count          = 0;

    while ((count < INFO_MAX_GPUS) &&
           (ze_tool_gpu_find(count, &found[count]) > count)) {
        if ((count == 0) || (found[count].driver != found[count - 1].driver)) {
            if (machine->num_drivers == UCT_ZE_MAX_DRIVERS) {
                break;
            }
            info_survey_driver(found[count].driver,
                               &machine->drivers[machine->num_drivers++]);
        }
        info_survey_gpu(machine, &found[count], count);
        machine->num_gpus = ++count;
    }
    info_survey_loader(machine);

    /* Last, as the driver's trial of a broken link may not return. */
    for (unsigned from = 0; from < count; ++from) {
        for (unsigned to = 0; to < count; ++to) {
            info_survey_peer(&found[from], &found[to],
                             &machine->gpus[from].peers[to]);
        }
    }
}
