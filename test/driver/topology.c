/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Which cards and tiles the process sees, under ZE_FLAT_DEVICE_HIERARCHY and
 * ZE_AFFINITY_MASK. As in Intel's driver, the order of a mask does not matter,
 * an entry that names nothing is ignored, and a card with one visible tile is a
 * root device that has that tile's UUID.
 */

#include "sim.h"

#include <stdlib.h>
#include <string.h>

static sim_device_t sim_cards[SIM_MAX_GPUS][1 + SIM_MAX_TILES];

/* Adds what one entry of the mask names to the cards' sets of tiles. */
static void sim_read_entry(const char *text, unsigned *visible)
{
    unsigned tiles = sim_config.num_tiles;
    char *end;
    unsigned long number = strtoul(text, &end, 10);

    if (end == text) {
        return;
    }

    if (sim_config.hierarchy != SIM_COMPOSITE) {
        if ((*end != '.') && sim_is_card(number / tiles)) {
            visible[number / tiles] |= 1U << (number % tiles);
        }
    } else if (sim_is_card(number) && (*end != '.')) {
        visible[number] = sim_all_tiles();
    } else if (sim_is_card(number)) {
        unsigned long tile = strtoul(end + 1, NULL, 10);

        visible[number] |= (tile < tiles) ? 1U << tile : 0;
    }
}

static void sim_read_mask(unsigned *visible)
{
    const char *entry = getenv("ZE_AFFINITY_MASK");

    if ((entry == NULL) || (*entry == '\0') ||
        (strcmp(entry, "default") == 0)) {
        for (unsigned card = 0; card < sim_config.num_cards; ++card) {
            visible[card] = sim_all_tiles();
        }
        return;
    }

    while (*entry != '\0') {
        sim_read_entry(entry, visible);
        entry = strchrnul(entry, ',');
        entry += (*entry == ',');
    }
}

static void sim_add_card(unsigned card, unsigned tiles)
{
    sim_device_t *root = sim_cards[card];

    root->root  = root;
    root->card  = card;
    root->tiles = tiles;
    root->index = card * (1 + SIM_MAX_TILES);

    for (unsigned tile = 0; tile < SIM_MAX_TILES; ++tile) {
        sim_device_t *child = &root[1 + tile];

        if ((tiles & (1U << tile)) && (sim_count_tiles(root) > 1)) {
            child->root                          = root;
            child->card                          = card;
            child->tiles                         = 1U << tile;
            child->index                         = root->index + 1 + tile;
            root->children[root->num_children++] = child;
        }
    }

    if ((sim_config.hierarchy == SIM_COMPOSITE) || (root->num_children == 0)) {
        sim_config.devices[sim_config.num_devices++] = root;
        return;
    }
    for (unsigned i = 0; i < root->num_children; ++i) {
        sim_config.devices[sim_config.num_devices++] = root->children[i];
    }
}

void sim_topology_build(void)
{
    unsigned visible[SIM_MAX_GPUS] = {0};

    sim_read_mask(visible);
    for (unsigned card = 0; card < sim_config.num_cards; ++card) {
        if (visible[card] != 0) {
            sim_add_card(card, visible[card]);
        }
    }
}

sim_device_t *sim_device_at(unsigned index)
{
    return &sim_cards[index / (1 + SIM_MAX_TILES)][index % (1 + SIM_MAX_TILES)];
}

void sim_device_uuid(const sim_device_t *device, uint8_t *uuid)
{
    bool is_tile = (sim_config.num_tiles > 1) && (sim_count_tiles(device) == 1);

    memset(uuid, 0, ZE_MAX_DEVICE_UUID_SIZE);
    memcpy(uuid, "sim", sizeof("sim"));
    uuid[8] = SIM_FIRST_BUS + device->card;
    uuid[ZE_MAX_DEVICE_UUID_SIZE - 1] =
            is_tile ? sim_first_tile(device) + 1 : 0;
}

ze_result_t sim_zeDeviceGet(ze_driver_handle_t driver, uint32_t *count,
                            ze_device_handle_t *devices)
{
    return sim_list_devices(count, devices, sim_config.devices,
                            sim_config.num_devices);
}

ze_result_t sim_zeDeviceGetSubDevices(ze_device_handle_t device,
                                      uint32_t *count,
                                      ze_device_handle_t *tiles)
{
    return sim_list_devices(count, tiles, device->children,
                            device->num_children);
}

ze_result_t sim_zeDeviceGetRootDevice(ze_device_handle_t device,
                                      ze_device_handle_t *root_p)
{
    *root_p = sim_is_subdevice(device) ? device->root : NULL;
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_list_devices(uint32_t *count, sim_device_t **entries,
                             sim_device_t *const *devices, uint32_t available)
{
    uint32_t filled = sim_list_size(count, (void *)entries, available);

    for (uint32_t i = 0; i < filled; ++i) {
        entries[i] = devices[i];
    }
    return ZE_RESULT_SUCCESS;
}
