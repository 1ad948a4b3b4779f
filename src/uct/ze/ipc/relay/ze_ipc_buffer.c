/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_ipc_buffer.h"

#include <uct/ze/base/ze_closer.h>
#include <uct/ze/engine/ze_objects.h>
#include <uct/ze/handle/ze_handle.h>
#include <uct/ze/ipc/wire/ze_ipc_config.h>
#include <uct/ze/ipc/wire/ze_ipc_table.h>
#include <uct/ze/tl/pin/ze_pin.h>

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/statfs.h>

/* Linux's headers have it from 5.3. */
#define UCT_ZE_DMA_BUF_MAGIC 0x444d4142

/*
 * A file is mapped again and again, until the driver would not keep its pin.
 * Unpinned, the buffer is ordinary host memory to the copy engines.
 */
static uct_ze_error_t uct_ze_ipc_buffer_map(uct_ze_ipc_buffer_t *buffer, int fd)
{
    const uct_ze_device_t *device = buffer->device;
    char *address;

    buffer->span = ucs_max(buffer->size, UCT_ZE_PIN_LARGE_PAGE);
    if ((device != NULL) && uct_ze_pin_is_kept(device, buffer->span)) {
        buffer->span += UCT_ZE_PIN_MAX_KEPT;
    }

    address =
            mmap(NULL, buffer->span, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (address == MAP_FAILED) {
        return UCT_ZE_ERR_NO_MEMORY;
    }
    for (size_t at = buffer->size; at < buffer->span; at += buffer->size) {
        if (mmap(address + at, buffer->size, PROT_READ | PROT_WRITE,
                 MAP_SHARED | MAP_FIXED, fd, 0) == MAP_FAILED) {
            munmap(address, buffer->span);
            return UCT_ZE_ERR_NO_MEMORY;
        }
    }

    /* A forked child would keep the memory, and could read later transfers. */
    madvise(address, buffer->span, MADV_DONTFORK);
    buffer->kind    = UCT_ZE_IPC_BUFFER_MAPPED;
    buffer->address = (uintptr_t)address;
    if ((device != NULL) &&
        uct_ze_pin_ask_driver(device->driver, buffer->address, buffer->span)) {
        buffer->kind = UCT_ZE_IPC_BUFFER_PINNED;
    }
    return UCT_ZE_OK;
}

static uct_ze_error_t uct_ze_ipc_buffer_import(uct_ze_ipc_buffer_t *buffer,
                                               const uct_ze_ipc_offer_t *offer,
                                               const uct_ze_fds_t *fds)
{
    const ze_ipc_mem_handle_t handle = offer->handle;
    uct_ze_error_t error;

    if ((offer->driver_version != buffer->device->driver->version) &&
        !uct_ze_handle_is_portable(&handle)) {
        return UCT_ZE_ERR_NO_IMPORT;
    }

    error = uct_ze_handle_open(buffer->device, &handle, fds, buffer->size,
                               &buffer->address);
    if (error != UCT_ZE_OK) {
        return error;
    }
    if (uct_ze_handle_make_resident(buffer->device, buffer->address,
                                    buffer->size) != UCS_OK) {
        uct_ze_closer_close(buffer->device, buffer->address);
        return UCT_ZE_ERR_NO_ACCESS;
    }

    buffer->kind = UCT_ZE_IPC_BUFFER_IMPORT;
    return UCT_ZE_OK;
}

/* No peer can shrink a dma-buf or a sealed file under our copies. */
static int uct_ze_ipc_buffer_keeps_size(int fd, size_t size)
{
    struct statfs system;

    if ((fstatfs(fd, &system) == 0) &&
        (system.f_type == UCT_ZE_DMA_BUF_MAGIC)) {
        return lseek(fd, 0, SEEK_END) == (off_t)size;
    }
    return uct_ze_ipc_sealed_size(fd) == (off_t)size;
}

uct_ze_error_t uct_ze_ipc_buffer_open(uct_ze_ipc_buffer_t *buffer,
                                      const uct_ze_device_t *device,
                                      const uct_ze_ipc_offer_t *offer,
                                      const uct_ze_fds_t *fds)
{
    *buffer = (uct_ze_ipc_buffer_t){
            .place = offer->place, .size = offer->size, .device = device};
    if (!uct_ze_ipc_relay_size_is_valid(offer->size)) {
        return UCT_ZE_ERR_PROTOCOL;
    }
    if ((offer->place != UCT_ZE_IPC_IN_FILE) && (device != NULL)) {
        return uct_ze_ipc_buffer_import(buffer, offer, fds);
    }
    if (!uct_ze_ipc_buffer_keeps_size(fds->at[0], offer->size)) {
        return UCT_ZE_ERR_PROTOCOL;
    }
    return uct_ze_ipc_buffer_map(buffer, fds->at[0]);
}

/* A full GPU may show only as the memory is bound. */
static int uct_ze_ipc_buffer_create_on_gpu(uct_ze_ipc_buffer_t *buffer,
                                           uct_ze_object_t *object)
{
    uct_ze_memory_t memory;

    if (uct_ze_alloc_exportable(buffer->device, buffer->size,
                                &buffer->address) != UCS_OK) {
        return 0;
    }

    buffer->kind = UCT_ZE_IPC_BUFFER_DEVICE;
    if ((uct_ze_memory_query(buffer->address, &memory) == UCS_OK) &&
        (uct_ze_memory_make_resident(&memory, buffer->device) == UCS_OK) &&
        (uct_ze_handle_export_own(&memory, object) == UCT_ZE_OK)) {
        return 1;
    }
    uct_ze_ipc_buffer_release(buffer);
    return 0;
}

uct_ze_error_t uct_ze_ipc_buffer_create(uct_ze_ipc_buffer_t *buffer,
                                        const uct_ze_device_t *device,
                                        uct_ze_ipc_offer_t *offer,
                                        uct_ze_fds_t *fds)
{
    const uct_ze_device_t *maker =
            (device != NULL) ? device : uct_ze_device_at(0);
    uct_ze_object_t object;
    int fd;

    *buffer = (uct_ze_ipc_buffer_t){
            .place = offer->place, .size = offer->size, .device = device};
    offer->driver_version = (maker != NULL) ? maker->driver->version : 0;
    if ((offer->place == UCT_ZE_IPC_ON_GPU) &&
        uct_ze_ipc_buffer_create_on_gpu(buffer, &object)) {
        offer->handle = object.handle;
        *fds          = object.fds;
        return UCT_ZE_OK;
    }

    if ((offer->place != UCT_ZE_IPC_IN_FILE) && (maker != NULL) &&
        (uct_ze_handle_make_host(maker, offer->size, &object) == UCT_ZE_OK)) {
        offer->place  = UCT_ZE_IPC_IN_DRIVER;
        offer->handle = object.handle;
        *fds          = object.fds;
        if (uct_ze_ipc_buffer_open(buffer, device, offer, fds) == UCT_ZE_OK) {
            return UCT_ZE_OK;
        }
        uct_ze_fds_close(fds);
    }

    fd = uct_ze_ipc_sealed_file("ucx-ze-relay", offer->size, F_SEAL_GROW);
    if (fd < 0) {
        return (errno == EMFILE) ? UCT_ZE_ERR_NO_FDS : UCT_ZE_ERR_NO_MEMORY;
    }
    *fds         = (uct_ze_fds_t){1, {fd}};
    offer->place = UCT_ZE_IPC_IN_FILE;
    return uct_ze_ipc_buffer_open(buffer, device, offer, fds);
}

void uct_ze_ipc_buffer_release(uct_ze_ipc_buffer_t *buffer)
{
    void *address = (void *)buffer->address;

    if (buffer->kind == UCT_ZE_IPC_BUFFER_IMPORT) {
        uct_ze_handle_evict(buffer->device, buffer->address, buffer->size);
        uct_ze_handle_close(buffer->device, buffer->address);
    } else if (buffer->kind > UCT_ZE_IPC_BUFFER_MAPPED) {
        uct_ze_free_memory(buffer->device, address);
    }
    if ((buffer->kind == UCT_ZE_IPC_BUFFER_MAPPED) ||
        (buffer->kind == UCT_ZE_IPC_BUFFER_PINNED)) {
        munmap(address, buffer->span);
    }
    buffer->kind = UCT_ZE_IPC_BUFFER_NONE;
}

static void uct_ze_ipc_buffer_release_copy(void *copy)
{
    uct_ze_ipc_buffer_release(copy);
    ucs_free(copy);
}

void uct_ze_ipc_buffer_release_soon(uct_ze_ipc_buffer_t *buffer)
{
    uct_ze_ipc_buffer_t *copy = NULL;

    if (buffer->kind > UCT_ZE_IPC_BUFFER_MAPPED) {
        copy = ucs_malloc(sizeof(*copy), "ze_ipc_buffer");
    }
    if (copy == NULL) {
        uct_ze_ipc_buffer_release(buffer);
        return;
    }

    *copy        = *buffer;
    buffer->kind = UCT_ZE_IPC_BUFFER_NONE;
    uct_ze_closer_run(uct_ze_ipc_buffer_release_copy, copy);
}

uct_ze_kind_t uct_ze_ipc_buffer_copy_kind(const uct_ze_ipc_buffer_t *buffer)
{
    if (buffer->kind == UCT_ZE_IPC_BUFFER_MAPPED) {
        return UCT_ZE_KIND_PAGEABLE;
    }
    return (buffer->place == UCT_ZE_IPC_ON_GPU) ? UCT_ZE_KIND_SMALL :
                                                  UCT_ZE_KIND_SMALL_HOST;
}
