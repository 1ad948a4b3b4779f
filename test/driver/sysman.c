/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * As much of sysman as tells free memory. Like Intel's after zesInit, it has
 * handles of its own, and lists whole cards, also those that a mask hides, in
 * another order than zeDeviceGet.
 */

#include "placement.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static struct {
    sim_device_t cards[SIM_MAX_GPUS];
    sim_device_t modules[SIM_MAX_GPUS][SIM_MAX_TILES];
    pthread_once_t once;
    atomic_bool is_started;
} sim_sysman = {.once = PTHREAD_ONCE_INIT};

static void sim_sysman_start(void)
{
    for (unsigned card = 0; card < sim_config.num_cards; ++card) {
        sim_sysman.cards[card].card  = card;
        sim_sysman.cards[card].tiles = sim_all_tiles();
        for (unsigned tile = 0; tile < sim_config.num_tiles; ++tile) {
            sim_sysman.modules[card][tile].card  = card;
            sim_sysman.modules[card][tile].tiles = 1U << tile;
        }
    }
    sim_sysman.is_started = true;
}

/* As on PVC and older, core handles are then sysman's, and zesInit fails. */
static bool sim_is_legacy(void)
{
    const char *setting = getenv("ZES_ENABLE_SYSMAN");

    return (setting != NULL) && (strcmp(setting, "1") == 0);
}

ze_result_t sim_zesInit(zes_init_flags_t flags)
{
    if (sim_zeInit(0) != ZE_RESULT_SUCCESS) {
        return ZE_RESULT_ERROR_UNINITIALIZED;
    }
    if ((sim_config.memory_info == SIM_INFO_NONE) || sim_is_legacy()) {
        return ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
    }

    pthread_once(&sim_sysman.once, sim_sysman_start);
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zesDriverGet(uint32_t *count, zes_driver_handle_t *drivers)
{
    if (!sim_sysman.is_started || sim_is_legacy()) {
        return ZE_RESULT_ERROR_UNINITIALIZED;
    }
    if (sim_list_size(count, (void *)drivers, 1) > 0) {
        drivers[0] = (zes_driver_handle_t)&sim_sysman;
    }
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zesDeviceGet(zes_driver_handle_t driver, uint32_t *count,
                             zes_device_handle_t *devices)
{
    uint32_t filled =
            sim_list_size(count, (void *)devices, sim_config.num_cards);

    for (uint32_t i = 0; i < filled; ++i) {
        devices[i] = &sim_sysman.cards[sim_config.num_cards - 1 - i];
    }
    return ZE_RESULT_SUCCESS;
}

static bool sim_is_sysman_device(const sim_device_t *device)
{
    if (sim_is_legacy()) {
        pthread_once(&sim_sysman.once, sim_sysman_start);
        return sim_config.memory_info != SIM_INFO_NONE;
    }
    if (device != &sim_sysman.cards[device->card]) {
        sim_refuse(0, "sysman takes only devices from zesDeviceGet");
        return false;
    }
    return true;
}

ze_result_t sim_zesDeviceGetProperties(zes_device_handle_t device,
                                       zes_device_properties_t *props)
{
    zes_device_ext_properties_t *more = sim_find_extension(
            props->pNext,
            (ze_structure_type_t)ZES_STRUCTURE_TYPE_DEVICE_EXT_PROPERTIES);

    if (!sim_is_sysman_device(device)) {
        return ZE_RESULT_ERROR_UNINITIALIZED;
    }

    SIM_CLEAR(props);
    props->core.type = ZE_DEVICE_TYPE_GPU;
    props->numSubdevices =
            (sim_config.num_tiles > 1) ? sim_config.num_tiles : 0;
    sim_device_uuid(device, props->core.uuid.id);
    sim_backend_describe(&props->core);
    if (more != NULL) {
        SIM_CLEAR(more);
        more->type = ZES_DEVICE_TYPE_GPU;
        sim_device_uuid(device, more->uuid.id);
    }
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zesDeviceEnumMemoryModules(zes_device_handle_t device,
                                           uint32_t *count,
                                           zes_mem_handle_t *modules)
{
    uint32_t filled;

    if (!sim_is_sysman_device(device)) {
        return ZE_RESULT_ERROR_UNINITIALIZED;
    }

    filled = sim_list_size(count, (void *)modules, sim_config.num_tiles);
    for (uint32_t i = 0; i < filled; ++i) {
        modules[i] = (zes_mem_handle_t)&sim_sysman.modules[device->card][i];
    }
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zesMemoryGetProperties(zes_mem_handle_t module,
                                       zes_mem_properties_t *props)
{
    SIM_CLEAR(props);
    props->type = (sim_config.machine == SIM_MACHINE_PVC) ? ZES_MEM_TYPE_HBM :
                                                            ZES_MEM_TYPE_GDDR6;
    props->location     = ZES_MEM_LOC_DEVICE;
    props->physicalSize = sim_config.tile_memory;
    props->onSubdevice  = sim_config.num_tiles > 1;
    props->subdeviceId  = sim_first_tile((sim_device_t *)module);
    props->busWidth = props->numChannels = -1;
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zesMemoryGetState(zes_mem_handle_t module,
                                  zes_mem_state_t *state)
{
    if (sim_config.memory_info == SIM_INFO_DENIED) {
        return ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS;
    }

    state->health = ZES_MEM_HEALTH_OK;
    state->size   = sim_config.tile_memory;
    return sim_free_memory((sim_device_t *)module, &state->free);
}
