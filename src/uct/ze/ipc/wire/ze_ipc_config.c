/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_ipc_config.h"

#include <uct/ze/base/ze_error.h>

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static char uct_ze_ipc_socket_dir[UCT_ZE_IPC_MAX_SOCKET_DIR + 1];

uct_ze_ipc_config_t uct_ze_ipc_config = {.socket_dir   = uct_ze_ipc_socket_dir,
                                         .peer_timeout = 1};
struct uct_ze_ipc_counters uct_ze_ipc_counters;

ucs_status_t uct_ze_ipc_config_check(const uct_ze_ipc_config_t *config)
{
    const char *folder = config->socket_dir;
    struct stat info;

    if (!uct_ze_ipc_relay_size_is_valid(config->relay_size)) {
        ucs_error("UCX_ZE_IPC_RELAY_SIZE must be a power of two from 1m to "
                  "1g. " UCT_ZE_BAD_SETTING);
        return UCS_ERR_INVALID_PARAM;
    }
    if ((config->relay_max_size > 0) &&
        (config->relay_max_size < UCT_ZE_IPC_MIN_RELAY_SIZE)) {
        ucs_error("UCX_ZE_IPC_RELAY_MAX_SIZE must be 0, or 1m or "
                  "more. " UCT_ZE_BAD_SETTING);
        return UCS_ERR_INVALID_PARAM;
    }
    if ((*folder != '\0') &&
        ((*folder != '/') || (strlen(folder) > UCT_ZE_IPC_MAX_SOCKET_DIR) ||
         (stat(folder, &info) != 0) || !S_ISDIR(info.st_mode))) {
        ucs_error("UCX_ZE_IPC_SOCKET_DIR must be the absolute path of a "
                  "directory, of at most %d characters. " UCT_ZE_BAD_SETTING,
                  UCT_ZE_IPC_MAX_SOCKET_DIR);
        return UCS_ERR_INVALID_PARAM;
    }
    return UCS_OK;
}

void uct_ze_ipc_config_take(const uct_ze_ipc_config_t *config, int is_first)
{
    uct_ze_ipc_config_t *first = &uct_ze_ipc_config;
    const struct {
        const char *name;
        int differs;
    } settings[] = {
            {"ENABLE_CACHE", config->enable_cache != first->enable_cache},
            {"CACHE_MAX_REGIONS", config->max_regions != first->max_regions},
            {"CACHE_MAX_SIZE", config->max_size != first->max_size},
            {"FD_ROUTE", config->route != first->route},
            {"SOCKET_DIR", strcmp(config->socket_dir, first->socket_dir) != 0},
            {"ANY_USER", config->any_user != first->any_user},
            {"RELAY_SIZE", config->relay_size != first->relay_size},
            {"RELAY_MAX_SIZE", config->relay_max_size != first->relay_max_size},
            {"PEER_TIMEOUT", config->peer_timeout != first->peer_timeout}};

    if (is_first) {
        snprintf(uct_ze_ipc_socket_dir, sizeof(uct_ze_ipc_socket_dir), "%s",
                 config->socket_dir);
        *first            = *config;
        first->socket_dir = uct_ze_ipc_socket_dir;
        return;
    }

    for (size_t i = 0; i < ucs_static_array_size(settings); ++i) {
        if (settings[i].differs) {
            ucs_warn("UCX_ZE_IPC_%s keeps the value that the process's first "
                     "UCX context found, and this context's is ignored",
                     settings[i].name);
        }
    }
}
