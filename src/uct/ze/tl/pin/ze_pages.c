/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_pages.h"

#include <stdlib.h>
#include <string.h>

static int uct_ze_pages_are_memory(const char *name)
{
    static const char *const starts[] = {
            "[heap]",    "[anon", "/memfd:",       "/dev/shm/",
            "/dev/zero", "/SYSV", "/anon_hugepage"};

    for (size_t i = 0; i < sizeof(starts) / sizeof(*starts); ++i) {
        if (strncmp(name, starts[i], strlen(starts[i])) == 0) {
            return 1;
        }
    }
    return *name == '\0';
}

/* It follows the permissions, the offset, the device and the inode. */
static const char *uct_ze_pages_name(const char *rest)
{
    for (int field = 0; field < 4; ++field) {
        rest += strspn(rest, " ");
        rest += strcspn(rest, " \n");
    }
    return rest + strspn(rest, " \n");
}

int uct_ze_pages_read_maps(FILE *maps, uintptr_t base, size_t size)
{
    uintptr_t next = base;
    char *line     = NULL;
    size_t room;

    while ((next - base < size) && (getline(&line, &room, maps) > 0)) {
        char *rest;
        uintptr_t start = strtoul(line, &rest, 16);
        uintptr_t end   = (*rest == '-') ? strtoul(rest + 1, &rest, 16) : 0;

        if (end <= next) {
            continue;
        }
        if ((start > next) || (strncmp(rest, " rw", 3) != 0) ||
            !uct_ze_pages_are_memory(uct_ze_pages_name(rest))) {
            break;
        }
        next = end;
    }
    free(line);
    return next - base >= size;
}

int uct_ze_pages_suit_a_pin(uintptr_t base, size_t size)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    int suit;

    if (maps == NULL) {
        return 0;
    }
    suit = uct_ze_pages_read_maps(maps, base, size);
    fclose(maps);
    return suit;
}

int uct_ze_pages_wander(void)
{
    FILE *setting = fopen("/proc/sys/kernel/numa_balancing", "re");
    int wander;

    if (setting == NULL) {
        return 0;
    }
    wander = fgetc(setting) != '0';
    fclose(setting);
    return wander;
}
