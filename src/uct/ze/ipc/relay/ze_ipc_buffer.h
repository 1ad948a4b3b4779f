/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The buffer of a channel, which both processes reach. The owner creates it,
 * and the initiator opens it. Any thread may copy with it.
 *
 * In host memory, it is the driver's if the owner's can make that. A file has
 * to be pinned as the process's own pages, and each time that Linux moves one
 * of those, all of the process's work on the GPU stops.
 */

#ifndef UCT_ZE_IPC_BUFFER_H
#define UCT_ZE_IPC_BUFFER_H

#include <uct/ze/engine/ze_dispatcher.h>
#include <uct/ze/ipc/wire/ze_ipc_key.h>

/* How this process holds it. The driver has a part in all but the first two. */
typedef enum {
    UCT_ZE_IPC_BUFFER_NONE,
    UCT_ZE_IPC_BUFFER_MAPPED,
    UCT_ZE_IPC_BUFFER_PINNED,
    UCT_ZE_IPC_BUFFER_DEVICE,
    UCT_ZE_IPC_BUFFER_IMPORT
} uct_ze_ipc_buffer_kind_t;

typedef struct {
    uct_ze_ipc_buffer_kind_t kind;
    uint8_t place;
    uintptr_t address;
    size_t size;
    size_t span; /* of the addresses at which a host buffer repeats */
    const uct_ze_device_t *device; /* that copies, or NULL for the CPU */
} uct_ze_ipc_buffer_t;

/*
 * Makes it in the place of the offer or a lesser one, and completes the offer.
 * The caller closes the descriptors.
 */
uct_ze_error_t uct_ze_ipc_buffer_create(uct_ze_ipc_buffer_t *buffer,
                                        const uct_ze_device_t *device,
                                        uct_ze_ipc_offer_t *offer,
                                        uct_ze_fds_t *fds);

/* Trusts nothing of the offer. The descriptors stay the caller's. */
uct_ze_error_t uct_ze_ipc_buffer_open(uct_ze_ipc_buffer_t *buffer,
                                      const uct_ze_device_t *device,
                                      const uct_ze_ipc_offer_t *offer,
                                      const uct_ze_fds_t *fds);

/* The driver may have this wait for the application's kernels. */
void uct_ze_ipc_buffer_release(uct_ze_ipc_buffer_t *buffer);

/* The same, with at most a short wait */
void uct_ze_ipc_buffer_release_soon(uct_ze_ipc_buffer_t *buffer);

/* Of short copies between the buffer and device memory of its GPU */
uct_ze_kind_t uct_ze_ipc_buffer_copy_kind(const uct_ze_ipc_buffer_t *buffer);

#endif
