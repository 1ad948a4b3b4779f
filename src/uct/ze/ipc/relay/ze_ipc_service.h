/*
 * The owner's end of a channel. A service has threads, engines and a buffer
 * of its own, so that no peer can hold up another, and ends when its socket
 * does. Any thread may call these functions.
 */

#ifndef UCT_ZE_IPC_SERVICE_H
#define UCT_ZE_IPC_SERVICE_H

#include <uct/ze/engine/ze_config.h>
#include <uct/ze/ipc/wire/ze_ipc_key.h>

#include <stdatomic.h>

typedef struct {
    int sock;
    uct_ze_config_t config;
    const struct uct_ze_device *device; /* NULL for host memory */
    uct_ze_ipc_offer_t offer;           /* the buffer that it is to make */
} uct_ze_ipc_service_params_t;

/* What all services have copied without error, by where their buffers are */
extern atomic_ulong uct_ze_ipc_served_via_host, uct_ze_ipc_served_via_gpu;
extern atomic_ulong uct_ze_ipc_served_launches; /* of the gather kernel */

/*
 * Answers the request for the channel, and serves it until it ends. Returns
 * whether its buffer stays for good, as a hung GPU may yet touch it.
 */
int uct_ze_ipc_service_run(const uct_ze_ipc_service_params_t *params);

#endif
