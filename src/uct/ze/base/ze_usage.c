/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_usage.h"
#include "ze_init.h"
#include "ze_link.h"

#include <level_zero/zes_api.h>

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define UCT_ZE_USAGE_MAX_CARDS   64
#define UCT_ZE_USAGE_MAX_MODULES 16

/* The extension is newer than the oldest headers that we build with. */
#define UCT_ZE_USABLE_NAME "ZE_extension_device_usablemem_size_properties"
#define UCT_ZE_USABLE_TYPE 0x00020041

typedef struct {
    uint32_t stype;
    void *pNext;
    uint64_t free_bytes;
} uct_ze_usable_t;

static int uct_ze_usage_has_extension(ze_driver_handle_t driver)
{
    ze_driver_extension_properties_t *list;
    uint32_t count = 0;
    int is_listed  = 0;

    if ((zeDriverGetExtensionProperties(driver, &count, NULL) !=
         ZE_RESULT_SUCCESS) ||
        (count == 0)) {
        return 0;
    }

    list = calloc(count, sizeof(*list));
    if ((list != NULL) &&
        (zeDriverGetExtensionProperties(driver, &count, list) ==
         ZE_RESULT_SUCCESS)) {
        for (uint32_t i = 0; i < count; ++i) {
            is_listed |= strcmp(list[i].name, UCT_ZE_USABLE_NAME) == 0;
        }
    }
    free(list);
    return is_listed;
}

static uint64_t uct_ze_usage_usable(ze_driver_handle_t driver,
                                    ze_device_handle_t device)
{
    uct_ze_usable_t usable       = {.stype      = UCT_ZE_USABLE_TYPE,
                                    .free_bytes = UCT_ZE_USAGE_UNKNOWN};
    ze_device_properties_t props = {
            .stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES, .pNext = &usable};

    if (!uct_ze_usage_has_extension(driver) ||
        (zeDeviceGetProperties(device, &props) != ZE_RESULT_SUCCESS)) {
        return UCT_ZE_USAGE_UNKNOWN;
    }
    return usable.free_bytes;
}

static uint64_t uct_ze_usage_total(ze_device_handle_t device)
{
    ze_device_memory_properties_t modules[UCT_ZE_USAGE_MAX_MODULES] = {0};
    uint32_t count = UCT_ZE_USAGE_MAX_MODULES;
    uint64_t total = 0;

    for (uint32_t i = 0; i < count; ++i) {
        modules[i].stype = ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES;
    }
    if (zeDeviceGetMemoryProperties(device, &count, modules) !=
        ZE_RESULT_SUCCESS) {
        return UCT_ZE_USAGE_UNKNOWN;
    }

    for (uint32_t i = 0; i < MIN(count, UCT_ZE_USAGE_MAX_MODULES); ++i) {
        total += modules[i].totalSize;
    }
    return (total > 0) ? total : UCT_ZE_USAGE_UNKNOWN;
}

/* Sysman lists whole cards, in an order of its own. */
static zes_device_handle_t uct_ze_usage_find_card(zes_driver_handle_t driver,
                                                  const ze_device_uuid_t *uuid)
{
    zes_device_handle_t cards[UCT_ZE_USAGE_MAX_CARDS];
    uint32_t count = UCT_ZE_USAGE_MAX_CARDS;

    if (zesDeviceGet(driver, &count, cards) != ZE_RESULT_SUCCESS) {
        return NULL;
    }

    for (uint32_t i = 0; i < MIN(count, UCT_ZE_USAGE_MAX_CARDS); ++i) {
        zes_device_properties_t props = {
                .stype      = ZES_STRUCTURE_TYPE_DEVICE_PROPERTIES,
                .core.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES};

        if ((zesDeviceGetProperties(cards[i], &props) == ZE_RESULT_SUCCESS) &&
            (memcmp(props.core.uuid.id, uuid->id, UCT_ZE_UUID_TILE) == 0)) {
            return cards[i];
        }
    }
    return NULL;
}

/*
 * ZES_ENABLE_SYSMAN=1 makes core handles sysman's, and rules out zesInit. GPUs
 * from Xe2 on ignore it, so handles that sysman already has come first.
 */
static zes_device_handle_t uct_ze_usage_card(ze_device_handle_t device,
                                             const ze_device_uuid_t *uuid)
{
    const char *setting = getenv("ZES_ENABLE_SYSMAN");
    int is_legacy       = (setting != NULL) && (strcmp(setting, "1") == 0);
    zes_driver_handle_t drivers[UCT_ZE_MAX_DRIVERS];
    uint32_t count           = UCT_ZE_MAX_DRIVERS;
    zes_device_handle_t card = NULL;

    if (!is_legacy && (zesInit(0) != ZE_RESULT_SUCCESS)) {
        return NULL;
    }
    if ((zesDriverGet(&count, drivers) != ZE_RESULT_SUCCESS) || (count == 0)) {
        return is_legacy ? device : NULL;
    }

    for (uint32_t i = 0; (card == NULL) && (i < MIN(count, UCT_ZE_MAX_DRIVERS));
         ++i) {
        card = uct_ze_usage_find_card(drivers[i], uuid);
    }
    return card;
}

/* Adds a module if it is the tile's, or any if `tile` is negative. */
static int uct_ze_usage_add_module(zes_mem_handle_t module, int tile,
                                   uct_ze_usage_t *sum)
{
    zes_mem_properties_t props = {.stype = ZES_STRUCTURE_TYPE_MEM_PROPERTIES};
    zes_mem_state_t state      = {.stype = ZES_STRUCTURE_TYPE_MEM_STATE,
                                  .free  = UCT_ZE_USAGE_UNKNOWN};

    if (zesMemoryGetProperties(module, &props) != ZE_RESULT_SUCCESS) {
        return 0;
    }
    if ((tile >= 0) &&
        (!props.onSubdevice || (props.subdeviceId != (uint32_t)tile))) {
        return 1;
    }
    if ((zesMemoryGetState(module, &state) != ZE_RESULT_SUCCESS) ||
        (state.size == 0) || (state.free > state.size)) {
        return 0;
    }

    sum->total_bytes += state.size;
    sum->free_bytes += state.free;
    return 1;
}

/* Returns whether it knew both figures. */
static int uct_ze_usage_sysman(ze_device_handle_t device, uct_ze_usage_t *sum)
{
    ze_device_properties_t props = {
            .stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES};
    zes_mem_handle_t modules[UCT_ZE_USAGE_MAX_MODULES];
    uint32_t count = UCT_ZE_USAGE_MAX_MODULES;
    zes_device_handle_t card;

    if (zeDeviceGetProperties(device, &props) != ZE_RESULT_SUCCESS) {
        return 0;
    }

    card = uct_ze_usage_card(device, &props.uuid);
    if ((card == NULL) || (zesDeviceEnumMemoryModules(card, &count, modules) !=
                           ZE_RESULT_SUCCESS)) {
        return 0;
    }

    for (uint32_t i = 0; i < MIN(count, UCT_ZE_USAGE_MAX_MODULES); ++i) {
        if (!uct_ze_usage_add_module(
                    modules[i], props.uuid.id[UCT_ZE_UUID_TILE] - 1, sum)) {
            return 0;
        }
    }
    return sum->total_bytes > 0;
}

uct_ze_usage_t uct_ze_usage_query(ze_driver_handle_t driver,
                                  ze_device_handle_t device)
{
    uct_ze_usage_t core   = {.total_bytes = uct_ze_usage_total(device),
                             .free_bytes  = uct_ze_usage_usable(driver, device)};
    uct_ze_usage_t sysman = {.total_bytes = 0};

    /* One source gives both: sysman's free may exceed the core's total. */
    if ((core.free_bytes == UCT_ZE_USAGE_UNKNOWN) &&
        uct_ze_usage_sysman(device, &sysman)) {
        return sysman;
    }
    return core;
}
