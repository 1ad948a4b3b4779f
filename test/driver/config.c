/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The machine that the driver poses as, and helpers that all parts use. */

#include "ledger.h"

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

bool sim_read_number(const char *name, size_t min, size_t max, size_t *value)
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

/* Leaves the default in *value if the variable is not set. */
static bool sim_read_choice(const char *name, const char *const *choices,
                            unsigned count, unsigned *value)
{
    const char *text = getenv(name);

    if (text == NULL) {
        return true;
    }
    for (*value = 0; *value < count; ++*value) {
        if (strcmp(text, choices[*value]) == 0) {
            return true;
        }
    }
    sim_refuse(0, "%s cannot be '%s'; see docs/dev/test-drivers.md", name,
               text);
    return false;
}

/* A list such as 0>1,1>0. No card's number has two digits. */
static bool sim_read_pairs(const char *name, sim_pairs_t pairs)
{
    const char *text = getenv(name);

    while ((text != NULL) && (*text != '\0')) {
        bool is_pair      = (strcspn(text, ",") == 3) && (text[1] == '>');
        unsigned accessor = text[0] - '0';
        unsigned owner    = is_pair ? text[2] - '0' : UINT8_MAX;

        if (!sim_is_card(accessor) || !sim_is_card(owner) ||
            (accessor == owner)) {
            sim_refuse(0,
                       "%s must list pairs of different cards below %u, "
                       "such as 0>1,1>0",
                       name, sim_config.num_cards);
            return false;
        }
        /* Both are cards. NOLINTNEXTLINE(*ArrayBound) */
        pairs[accessor][owner] = true;
        text += (text[3] == ',') ? 4 : 3;
    }
    return true;
}

static bool sim_read_machine(void)
{
    static const char *const names[SIM_MACHINE_LAST] = {"plain", "arc", "pvc"};
    static const char *const hierarchies[SIM_HIERARCHY_LAST] = {
            "COMPOSITE", "FLAT", "COMBINED"};
    static const struct {
        size_t cards, tiles, mebibytes;
        sim_hierarchy_t hierarchy;
    } machines[SIM_MACHINE_LAST] = {{2, 0, 16384, SIM_COMPOSITE},
                                    {2, 0, 24576, SIM_COMPOSITE},
                                    {6, 2, 131072, SIM_FLAT}};
    unsigned machine             = SIM_MACHINE_PLAIN, hierarchy;
    size_t cards, tiles, mebibytes;

    if (!sim_read_choice("ZE_SIM_MACHINE", names, SIM_MACHINE_LAST, &machine)) {
        return false;
    }

    cards     = machines[machine].cards;
    tiles     = machines[machine].tiles;
    mebibytes = machines[machine].mebibytes;
    hierarchy = machines[machine].hierarchy;
    if (!sim_read_number("ZE_SIM_GPUS", 0, SIM_MAX_GPUS, &cards) ||
        !sim_read_number("ZE_SIM_TILES", 0, SIM_MAX_TILES, &tiles) ||
        !sim_read_number("ZE_SIM_MEMORY_MIB", 1, 1 << 20, &mebibytes) ||
        !sim_read_choice("ZE_FLAT_DEVICE_HIERARCHY", hierarchies,
                         SIM_HIERARCHY_LAST, &hierarchy)) {
        return false;
    }

    sim_config.machine     = machine;
    sim_config.hierarchy   = hierarchy;
    sim_config.num_cards   = cards;
    sim_config.num_tiles   = SIM_MAX(tiles, 1);
    sim_config.tile_memory = (mebibytes << 20) / sim_config.num_tiles;
    sim_topology_build();
    return true;
}

static bool sim_read_faults(void)
{
    static const char *const faults[SIM_FAULT_LAST] = {
            "none",        "kernel-build", "kernel-wrong", "import",
            "peer-access", "compressed",   "integrated",   "region-wrong",
            "view-wrong",  "no-doubles"};
    static const char *const scopes[SIM_CORRUPT_LAST] = {
            "all", "read", "write", "immediate", "list", "kernel"};
    unsigned fault = SIM_FAULT_NONE, scope = SIM_CORRUPT_ALL;

    if (!sim_read_choice("ZE_SIM_FAULT", faults, SIM_FAULT_LAST, &fault) ||
        !sim_read_choice("ZE_SIM_CORRUPT_ONLY", scopes, SIM_CORRUPT_LAST,
                         &scope)) {
        return false;
    }

    sim_config.fault        = fault;
    sim_config.corrupt_only = scope;
    return sim_read_number("ZE_SIM_FATAL_COPY_SIZE", 1, SIZE_MAX,
                           &sim_config.fatal_copy_size) &&
           sim_read_number("ZE_SIM_IGNORED_COPY_SIZE", 1, SIZE_MAX,
                           &sim_config.ignored_copy_size) &&
           sim_read_pairs("ZE_SIM_NO_PEER", sim_config.no_peer) &&
           sim_read_pairs("ZE_SIM_NO_IMPORT", sim_config.no_import) &&
           sim_read_pairs("ZE_SIM_CORRUPT", sim_config.corrupt);
}

static bool sim_backend_suffices(void)
{
    static const char *const host_only[] = {
            "ZE_SIM_NO_PEER", "ZE_SIM_NO_IMPORT", "ZE_SIM_CORRUPT",
            "ZE_SIM_STATE",   "ZE_SIM_FAIL_CALL", NULL};

    for (const char *const *name = host_only; *name != NULL; ++name) {
        if (!sim_backend_is_host && (getenv(*name) != NULL)) {
            sim_refuse(0, "%s needs the host back end", *name);
            return false;
        }
    }
    return true;
}

bool sim_config_read(void)
{
    static const char *const layouts[SIM_HANDLE_LAST] = {
            "opaque-c", "opaque-b", "opaque-a", "opaque-0",
            "raw-2",    "raw-1",    "raw-0",    "future"};
    static const char *const sources[SIM_INFO_LAST] = {"extension", "sysman",
                                                       "none", "denied"};
    unsigned layout = SIM_HANDLE_OPAQUE_B, source = SIM_INFO_EXTENSION;
    const char *ledger = getenv("ZE_SIM_STATE");

    if (!sim_backend_suffices() || !sim_read_machine() || !sim_read_faults() ||
        !sim_read_choice("ZE_SIM_HANDLE", layouts, SIM_HANDLE_LAST, &layout) ||
        !sim_read_choice("ZE_SIM_MEMORY_INFO", sources, SIM_INFO_LAST,
                         &source)) {
        return false;
    }

    sim_config.handle_layout = layout;
    sim_config.memory_info   = source;
    if ((ledger != NULL) && (*ledger != '\0')) {
        sim_config.ledger = strdup(ledger);
    }

    /*
     * Intel's driver pools only while it sees one Arc card, and did not always.
     */
    sim_config.pools =
            (sim_config.num_devices == 1) && (sim_config.num_tiles == 1) &&
            (sim_config.machine != SIM_MACHINE_PVC) &&
            (layout != SIM_HANDLE_RAW_1) && (layout != SIM_HANDLE_RAW_0);
    sim_config.compresses = sim_machine_compresses();
    return sim_ledger_check();
}
