/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * By this text buildlib/modules.sh tells our modules from UCX's own, which have
 * the same file names. It is exported so that no linker or strip drops it.
 */

#include <ze_version.h>

__attribute__((visibility("default"))) const char uct_ze_plugin_mark[] =
        "a module of ucx-ze " UCT_ZE_VERSION;
