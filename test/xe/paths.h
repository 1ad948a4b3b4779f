/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The files by which the driver finds the cards. Any thread may call these.
 *
 * XE_EMULATION_NODES names a folder that stands in for /dev/dri/by-path. Each
 * node in it is a file that holds the name of a model, and the driver takes the
 * card's PCI address from the file's name. A subfolder with that address as its
 * name stands in for the card's folder in sysfs.
 */

#ifndef XE_PATHS_H
#define XE_PATHS_H

#include <limits.h>
#include <stdbool.h>

/* Returns the path that stands in for this one, or else this one. */
const char *xe_paths_redirect(const char *path, char buffer[PATH_MAX]);

bool xe_paths_is_node(const char *path);

/* Returns an fd or a negative errno. */
int xe_paths_open_node(const char *path, int open_flags);

#endif
