/* The settings of ze_ipc that hold for the whole process. */

#ifndef UCT_ZE_IPC_CONFIG_H
#define UCT_ZE_IPC_CONFIG_H

#include <ucs/type/status.h>

#include <stddef.h>

/* What a socket's address leaves for its folder */
#define UCT_ZE_IPC_MAX_SOCKET_DIR 74

typedef enum {
    UCT_ZE_IPC_ROUTE_AUTO,
    UCT_ZE_IPC_ROUTE_SOCKET,
    UCT_ZE_IPC_ROUTE_PIDFD,
    UCT_ZE_IPC_ROUTE_LAST
} uct_ze_ipc_route_t;

typedef struct {
    int enable_cache;
    unsigned long max_regions; /* both limits count idle mappings only */
    size_t max_size;
    uct_ze_ipc_route_t route;
    char *socket_dir; /* empty if there is none */
    int any_user;
    double peer_timeout;
} uct_ze_ipc_config_t;

/* Changes only as the first memory domain opens. */
extern uct_ze_ipc_config_t uct_ze_ipc_config;

/* Names a bad setting in its message. */
ucs_status_t uct_ze_ipc_config_check(const uct_ze_ipc_config_t *config);
void uct_ze_ipc_config_set(const uct_ze_ipc_config_t *config);

#endif
