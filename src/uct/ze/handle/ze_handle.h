/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * IPC handles, whose layout only this module knows. Any thread may call these
 * functions while the base is open.
 *
 * Intel's driver can fetch the exporter's file descriptor by itself, but caches
 * it by number and so maps a freed buffer in place of a new one. We therefore
 * take the descriptor out of the handle, move it ourselves, and put the local
 * one in. That takes the driver's plain path in all its known layouts.
 */

#ifndef UCT_ZE_HANDLE_H
#define UCT_ZE_HANDLE_H

#include <uct/ze/base/ze_memory.h>

/* The backing object of an allocation of device or pinned host memory */
typedef struct {
    uct_ze_fds_t fds; /* which the caller closes */
    uint64_t offset;  /* of the allocation in the object */
    uint64_t size;    /* of the first descriptor; 0 if it tells none */
    int compressed;   /* only an import through the handle reads it */
    int has_flag;     /* whether the handle would show compression */
    ze_ipc_mem_handle_t handle; /* without descriptor, offset and process */
} uct_ze_object_t;

/* Refuses memory that a peer would misread, though the driver exports it. */
uct_ze_error_t uct_ze_handle_export(const uct_ze_memory_t *memory,
                                    uct_ze_object_t *object);

/* For a buffer that we allocated as exportable, and so know to be plain */
uct_ze_error_t uct_ze_handle_export_own(const uct_ze_memory_t *memory,
                                        uct_ze_object_t *object);

/*
 * Makes host memory whose pages Linux never moves, and which lasts as long as
 * its descriptor or an import does. Only this driver's version reads the
 * handle.
 */
uct_ze_error_t uct_ze_handle_make_host(const uct_ze_device_t *device,
                                       size_t size, uct_ze_object_t *object);

/* Whether the driver would show another card of this process the right bytes */
uct_ze_error_t uct_ze_handle_check_for_peer(const uct_ze_memory_t *memory);

/* Whether a driver of any version reads the handle alike */
int uct_ze_handle_is_portable(const ze_ipc_mem_handle_t *handle);

/*
 * Maps at least `size` bytes, for the GPU alone: Linux refuses the CPU another
 * card's host memory. The descriptors stay the caller's.
 */
uct_ze_error_t uct_ze_handle_open(const uct_ze_device_t *device,
                                  const ze_ipc_mem_handle_t *handle,
                                  const uct_ze_fds_t *fds, size_t size,
                                  uintptr_t *address_p);
void uct_ze_handle_close(const uct_ze_device_t *device, uintptr_t address);

/*
 * Whether the application may use the import from each of its GPUs. If it spans
 * tiles, another card gets the first one's part alone, and faults.
 */
int uct_ze_handle_serves_all_gpus(uintptr_t import);

/* An open alone succeeds even where this GPU cannot reach the other. */
ucs_status_t uct_ze_handle_make_resident(const uct_ze_device_t *device,
                                         uintptr_t address, size_t size);
void uct_ze_handle_evict(const uct_ze_device_t *device, uintptr_t address,
                         size_t size);

#endif
