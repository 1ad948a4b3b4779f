/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Finds the ZE_AFFINITY_MASK that shows each GPU alone. An entry of a mask
 * names a card or a tile, by the hierarchy, and counts those that the user has
 * hidden too. So each entry is tried, and the UUID tells which GPU it names.
 */

#include "info.h"

#include <tools/common/gpu.h>

#include <stdlib.h>
#include <string.h>

/* A card of which one tile is visible has the UUID of that tile. */
static bool info_gpu_has_uuid(const info_gpu_t *gpu, const char *uuid)
{
    bool has = strcmp(gpu->device.uuid, uuid) == 0;

    for (unsigned i = 0; i < gpu->num_tiles; ++i) {
        has |= strcmp(gpu->tiles[i].uuid, uuid) == 0;
    }
    return has && (*uuid != '\0');
}

/* A card needs several entries if the user's mask lists its tiles. */
static void info_add_entry(info_gpu_t *gpu, const char *entry, unsigned ordinal)
{
    size_t length = strlen(gpu->mask);

    if (length + 1 + strlen(entry) < sizeof(gpu->mask)) {
        info_format(gpu->mask + length, sizeof(gpu->mask) - length, "%s%s",
                    (length > 0) ? "," : "", entry);
        gpu->masked_ordinal = ordinal;
    }
}

/* Each driver reads the mask for itself, so an entry may show several GPUs. */
static void info_survey_entry(info_machine_t *machine, const char *entry)
{
    ze_tool_gpu_t found;

    setenv(INFO_MASK, entry, 1);
    for (unsigned ordinal = 0; ze_tool_gpu_find(ordinal, &found) > ordinal;
         ++ordinal) {
        char uuid[INFO_MAX_NAME] = "";

        info_ask_uuid(found.device, uuid);
        for (unsigned i = 0; i < machine->num_gpus; ++i) {
            if (info_gpu_has_uuid(&machine->gpus[i], uuid)) {
                info_add_entry(&machine->gpus[i], entry, ordinal);
            }
        }
    }
}

static void info_try_entry(info_t *info, const char *entry)
{
    pid_t pid = info_fork();
    int status;

    if (pid == 0) {
        info_survey_entry(&info->machine, entry);
        exit(EXIT_SUCCESS);
    }

    status = info_join_survey(info, pid);
    if (status != 0) {
        fprintf(stderr,
                "ucx_ze_info: the process that asked Level Zero "
                "under " INFO_MASK "=%s %s\n",
                entry, info_describe_end(status));
    }
}

static void info_try_entries(info_t *info, const char *mask)
{
    char *copy = strdup(mask), *rest;

    if (copy == NULL) {
        info_fail("no memory for " INFO_MASK);
    }
    for (const char *entry = strtok_r(copy, ",", &rest); entry != NULL;
         entry             = strtok_r(NULL, ",", &rest)) {
        info_try_entry(info, entry);
    }
    free(copy);
}

void info_find_masks(info_t *info)
{
    const char *mask = getenv(INFO_MASK);
    char entry[INFO_MAX_NAME];

    if ((mask != NULL) && (*mask != '\0') && (strcmp(mask, "default") != 0)) {
        info_try_entries(info, mask);
        return;
    }

    for (unsigned i = 0; i < info->machine.num_gpus; ++i) {
        INFO_SET(entry, "%u", i);
        info_try_entry(info, entry);
    }
}
