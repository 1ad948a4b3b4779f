/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_init.h"

#include <stdbool.h> /* which ze_loader.h of 1.32 needs first */

#include <level_zero/loader/ze_loader.h>

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static uint32_t uct_ze_init_limit(uint32_t count)
{
    return (count < UCT_ZE_MAX_DRIVERS) ? count : UCT_ZE_MAX_DRIVERS;
}

uint32_t uct_ze_init_drivers(ze_driver_handle_t handles[UCT_ZE_MAX_DRIVERS])
{
    ze_init_driver_type_desc_t desc = {
            .stype = ZE_STRUCTURE_TYPE_INIT_DRIVER_TYPE_DESC,
            .flags = ZE_INIT_DRIVER_TYPE_FLAG_GPU};
    uint32_t count = 0;

    /* zeInit() is second choice, as its flags stick for the application too. */
    if ((zeInitDrivers(&count, NULL, &desc) == ZE_RESULT_SUCCESS) &&
        (count > 0)) {
        count = uct_ze_init_limit(count);
        if ((zeInitDrivers(&count, handles, &desc) == ZE_RESULT_SUCCESS) &&
            (count > 0)) {
            return count;
        }
    }

    count = 0;
    if ((zeInit(0) != ZE_RESULT_SUCCESS) ||
        (zeDriverGet(&count, NULL) != ZE_RESULT_SUCCESS)) {
        return 0;
    }
    count = uct_ze_init_limit(count);
    return (zeDriverGet(&count, handles) == ZE_RESULT_SUCCESS) ? count : 0;
}

int uct_ze_init_hides_drivers(void)
{
    uint32_t count = 0;

    return (zeInit(0) == ZE_RESULT_SUCCESS) &&
           (zeDriverGet(&count, NULL) != ZE_RESULT_SUCCESS);
}

/* The loader lists its own version as it starts. */
int uct_ze_init_has_begun(void)
{
    size_t count = 0;

    return (zelLoaderGetVersions(&count, NULL) != ZE_RESULT_SUCCESS) ||
           (count > 0);
}

static int uct_ze_init_says_intel(const char *path)
{
    FILE *file = fopen(path, "re");
    char vendor[16];
    int is_intel;

    if (file == NULL) {
        return 0;
    }
    is_intel = (fgets(vendor, sizeof(vendor), file) != NULL) &&
               (strcmp(vendor, "0x8086\n") == 0);
    fclose(file);
    return is_intel;
}

int uct_ze_init_may_find_gpu(void)
{
    const char *drivers = getenv("ZE_ENABLE_ALT_DRIVERS");
    int may             = 0;
    glob_t found;

    /* The loader then takes no other. */
    if ((drivers != NULL) && (*drivers != '\0')) {
        return (*drivers != '/') || (strchr(drivers, ',') != NULL) ||
               (access(drivers, F_OK) == 0);
    }

    if (glob("/sys/class/drm/renderD*/device/vendor", 0, NULL, &found) == 0) {
        for (size_t i = 0; i < found.gl_pathc; ++i) {
            may |= uct_ze_init_says_intel(found.gl_pathv[i]);
        }
        globfree(&found);
    }
    return may;
}

int uct_ze_init_is_needed(void)
{
    ze_driver_handle_t handles[UCT_ZE_MAX_DRIVERS];

    return uct_ze_init_may_find_gpu() || (uct_ze_init_drivers(handles) > 0);
}
