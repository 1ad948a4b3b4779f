/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The settings and counters of ze_ipc that hold for the whole process */

#ifndef UCT_ZE_IPC_CONFIG_H
#define UCT_ZE_IPC_CONFIG_H

#include <uct/ze/base/ze_base.h>

#include <stdatomic.h>

/* What a socket's address leaves for its folder */
#define UCT_ZE_IPC_MAX_SOCKET_DIR 74

/* Of a relay's buffer, whose size is a power of two */
#define UCT_ZE_IPC_MIN_RELAY_SIZE (1UL << 20)
#define UCT_ZE_IPC_MAX_RELAY_SIZE (1UL << 30)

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
    size_t relay_size;     /* of one buffer */
    size_t relay_max_size; /* of all that this process makes; 0 for no relay */
    const uct_ze_device_t *device; /* of DEVICE_ORDINAL; NULL to guess */
} uct_ze_ipc_config_t;

/* Changes only as the first memory domain opens. */
extern uct_ze_ipc_config_t uct_ze_ipc_config;

/* Shown in UCX's virtual file system. Any thread may change them. */
extern struct uct_ze_ipc_counters {
    struct {
        atomic_ulong imports, compressed_imports, mappings;
        atomic_ulong socket_fetches, pidfd_fetches;
    } cache;
    struct {
        atomic_ulong channels, buffer_bytes;
        atomic_ulong bytes_via_host, bytes_via_gpu, kernel_launches;
    } relay;
} uct_ze_ipc_counters;

/* Names a bad setting in its message. */
ucs_status_t uct_ze_ipc_config_check(const uct_ze_ipc_config_t *config);

/* Of any but the first, it only names the settings that differ. */
void uct_ze_ipc_config_take(const uct_ze_ipc_config_t *config, int is_first);

static inline int uct_ze_ipc_relay_size_is_valid(size_t size)
{
    return (size >= UCT_ZE_IPC_MIN_RELAY_SIZE) &&
           (size <= UCT_ZE_IPC_MAX_RELAY_SIZE) && ((size & (size - 1)) == 0);
}

/* Whether this process relays for peers, and has peers relay for it */
static inline int uct_ze_ipc_config_relays(void)
{
    return uct_ze_ipc_config.relay_max_size > 0;
}

#endif
