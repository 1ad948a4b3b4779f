/* The machine that the driver poses as, and helpers that all parts use. */

#include "sim.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

sim_config_t sim_config;

ze_result_t sim_refuse(ze_result_t result, const char *format, ...)
{
    char text[256];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    fprintf(stderr, "software GPU: %s\n", text);
    return result;
}

void *sim_find_extension(const void *chain, ze_structure_type_t type)
{
    const ze_base_desc_t *link = chain;

    while ((link != NULL) && (link->stype != type)) {
        link = link->pNext;
    }
    return (void *)link;
}

uint32_t sim_list_size(uint32_t *count, const void *entries, uint32_t available)
{
    bool only_asks = (*count == 0) || (entries == NULL);

    if ((*count == 0) || (*count > available)) {
        *count = available;
    }
    return only_asks ? 0 : *count;
}

/* Leaves the default in *value if the variable is not set. */
static bool sim_read_number(const char *name, size_t min, size_t max,
                            size_t *value)
{
    const char *text = getenv(name);
    char *end;

    if (text == NULL) {
        return true;
    }

    *value = strtoul(text, &end, 0);
    if ((end == text) || (*end != '\0') || (*value < min) || (*value > max)) {
        sim_refuse(0, "%s must be a number from %zu to %zu", name, min, max);
        return false;
    }
    return true;
}

/* The first choice is the default. */
static bool sim_read_choice(const char *name, const char *const *choices,
                            unsigned count, unsigned *value)
{
    const char *text = getenv(name);

    for (*value = 0; *value < count; ++*value) {
        if ((text == NULL) || (strcmp(text, choices[*value]) == 0)) {
            return true;
        }
    }
    sim_refuse(0, "%s cannot be '%s'; see docs/testing.md", name, text);
    return false;
}

static bool sim_mask_shows(unsigned card)
{
    const char *mask = getenv("ZE_AFFINITY_MASK");
    char *end;

    if ((mask == NULL) || (*mask == '\0')) {
        return true;
    }
    for (; mask != NULL; mask = (*end == '\0') ? NULL : end + 1) {
        bool matches = (strtoul(mask, &end, 10) == card) && (end != mask);

        if (matches) {
            return true;
        }
        end = strchrnul(end, ',');
    }
    return false;
}

static void sim_add_card(unsigned card)
{
    static sim_device_t cards[SIM_MAX_GPUS][1 + SIM_MAX_TILES];
    sim_device_t *root = &cards[card][0];

    for (unsigned tile = 0; tile <= SIM_MAX_TILES; ++tile) {
        root[tile].root = root;
        root[tile].card = card;
        root[tile].tile = tile;
    }
    root->tiles                                  = root + 1;
    sim_config.devices[sim_config.num_devices++] = root;
}

bool sim_config_read(void)
{
    static const char *const faults[SIM_FAULT_LAST] = {
            "none",   "kernel-build", "kernel-wrong",
            "import", "peer-access",  "compressed"};
    static const char *const layouts[SIM_HANDLE_LAST] = {
            "opaque-b", "opaque-a", "raw-2", "raw-1", "raw-0", "future"};
    size_t cards = 2, tiles = 0, mebibytes = 16384;
    unsigned fault, layout;

    if (!sim_read_number("ZE_SIM_GPUS", 0, SIM_MAX_GPUS, &cards) ||
        !sim_read_number("ZE_SIM_TILES", 0, SIM_MAX_TILES, &tiles) ||
        !sim_read_number("ZE_SIM_MEMORY_MIB", 1, 1 << 20, &mebibytes) ||
        !sim_read_number("ZE_SIM_FATAL_COPY_SIZE", 1, SIZE_MAX,
                         &sim_config.fatal_copy_size) ||
        !sim_read_number("ZE_SIM_IGNORED_COPY_SIZE", 1, SIZE_MAX,
                         &sim_config.ignored_copy_size) ||
        !sim_read_choice("ZE_SIM_FAULT", faults, SIM_FAULT_LAST, &fault) ||
        !sim_read_choice("ZE_SIM_HANDLE", layouts, SIM_HANDLE_LAST, &layout)) {
        return false;
    }

    for (unsigned card = 0; card < cards; ++card) {
        if (sim_mask_shows(card)) {
            sim_add_card(card);
        }
    }
    sim_config.num_tiles     = tiles;
    sim_config.memory_size   = mebibytes << 20;
    sim_config.fault         = fault;
    sim_config.handle_layout = layout;

    /* Intel's driver pools only while it sees one card, and did not always. */
    sim_config.pools = (sim_config.num_devices == 1) &&
                       (layout != SIM_HANDLE_RAW_1) &&
                       (layout != SIM_HANDLE_RAW_0);
    return true;
}
