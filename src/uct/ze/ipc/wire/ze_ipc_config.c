#include "ze_ipc_config.h"

#include <abi/abi.h>

#include <ucs/sys/string.h>

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static char uct_ze_ipc_socket_dir[UCT_ZE_IPC_MAX_SOCKET_DIR + 1];

uct_ze_ipc_config_t uct_ze_ipc_config = {.socket_dir   = uct_ze_ipc_socket_dir,
                                         .peer_timeout = 1};

ucs_status_t uct_ze_ipc_config_check(const uct_ze_ipc_config_t *config)
{
    const char *folder = config->socket_dir;
    struct stat info;

    if (!(config->peer_timeout >= 0.01)) {
        ucs_error("UCX_ZE_IPC_PEER_TIMEOUT must be 10ms or more");
        return UCS_ERR_INVALID_PARAM;
    }
    if (!uct_ze_ipc_relay_size_is_valid(config->relay_size)) {
        ucs_error("UCX_ZE_IPC_RELAY_SIZE must be a power of two from 1m to 1g");
        return UCS_ERR_INVALID_PARAM;
    }
    if (((config->relay_max_size > 0) &&
         (config->relay_max_size < UCT_ZE_IPC_MIN_RELAY_SIZE)) ||
        (config->relay_max_size == UCS_MEMUNITS_AUTO)) {
        ucs_error("UCX_ZE_IPC_RELAY_MAX_SIZE must be 0, or 1m or more");
        return UCS_ERR_INVALID_PARAM;
    }
    if ((*folder != '\0') &&
        ((*folder != '/') || (strlen(folder) > UCT_ZE_IPC_MAX_SOCKET_DIR) ||
         (stat(folder, &info) != 0) || !S_ISDIR(info.st_mode))) {
        ucs_error("UCX_ZE_IPC_SOCKET_DIR must be the absolute path of a "
                  "directory, of at most %d characters",
                  UCT_ZE_IPC_MAX_SOCKET_DIR);
        return UCS_ERR_INVALID_PARAM;
    }
    return UCS_OK;
}

void uct_ze_ipc_config_set(const uct_ze_ipc_config_t *config)
{
    snprintf(uct_ze_ipc_socket_dir, sizeof(uct_ze_ipc_socket_dir), "%s",
             config->socket_dir);
    uct_ze_ipc_config            = *config;
    uct_ze_ipc_config.socket_dir = uct_ze_ipc_socket_dir;
}
