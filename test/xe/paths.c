/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "paths.h"
#include "node.h"
#include "object.h"
#include "report.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define XE_NODE_FOLDER    "/dev/dri/by-path"
#define XE_PCI_FOLDER     "/sys/bus/pci/devices"
#define XE_ADDRESS_LENGTH ((int)strlen("/0000:e0:00.0"))

/* Returns the rest of a path at or under the folder, or NULL. */
static const char *xe_paths_within(const char *path, const char *folder)
{
    /* The headers promise that no path is NULL, but programs do pass it. */
    const char *volatile checked = path;

    if ((checked == NULL) || (strncmp(path, folder, strlen(folder)) != 0) ||
        (getenv("XE_EMULATION_NODES") == NULL)) {
        return NULL;
    }
    return path + strlen(folder);
}

static const char *xe_paths_join(char buffer[PATH_MAX], const char *rest,
                                 int length)
{
    const char *folder = getenv("XE_EMULATION_NODES");

    /* No file has the empty name. */
    if (snprintf(buffer, PATH_MAX, "%s%.*s", folder, length, rest) >=
        PATH_MAX) {
        return "";
    }
    return buffer;
}

const char *xe_paths_redirect(const char *path, char buffer[PATH_MAX])
{
    const char *rest = xe_paths_within(path, XE_NODE_FOLDER);

    if (rest != NULL) {
        return xe_paths_join(buffer, rest, PATH_MAX);
    }

    /* The machine's own devices stay as they are. */
    rest = xe_paths_within(path, XE_PCI_FOLDER);
    if ((rest == NULL) || (strlen(rest) < XE_ADDRESS_LENGTH) ||
        (access(xe_paths_join(buffer, rest, XE_ADDRESS_LENGTH), F_OK) != 0)) {
        return path;
    }
    return xe_paths_join(buffer, rest, PATH_MAX);
}

bool xe_paths_is_node(const char *path)
{
    return xe_paths_within(path, XE_NODE_FOLDER "/pci-") != NULL;
}

/*
 * All processes must agree on a card's number, whichever cards they open, so it
 * comes from the bus in a name such as pci-0000:e1:00.0-render.
 */
static unsigned xe_paths_card_number(const char *path)
{
    const char *bus = strchr(path, ':');

    return (bus == NULL) ? 0 : strtoul(bus + 1, NULL, 16) % XE_MAX_CARDS;
}

int xe_paths_open_node(const char *path, int open_flags)
{
    char buffer[PATH_MAX], name[32] = "";
    FILE *file = fopen(xe_paths_redirect(path, buffer), "re");
    const xe_model_t *model;

    if (file == NULL) {
        return -errno;
    }

    model = (fscanf(file, "%31s", name) == 1) ? xe_model_find(name) : NULL;
    fclose(file);
    if (model == NULL) {
        return xe_refuse("a GPU of the model '%s'", name);
    }
    return xe_node_open(xe_paths_card_number(path), model, open_flags);
}
