#include "ze_ipc_buffer.h"

#include <uct/ze/base/ze_closer.h>
#include <uct/ze/engine/ze_objects.h>
#include <uct/ze/handle/ze_handle.h>
#include <uct/ze/ipc/wire/ze_ipc_config.h>
#include <uct/ze/ipc/wire/ze_ipc_table.h>
#include <uct/ze/status/ze_file.h>

#include <fcntl.h>
#include <sys/mman.h>

/* ZE_extension_external_memmap_sysmem, which older headers lack */
#define UCT_ZE_STRUCTURE_TYPE_MEMMAP ((ze_structure_type_t)0x00020037)

typedef struct {
    ze_structure_type_t stype;
    const void *next;
    void *address;
    uint64_t size;
} uct_ze_memmap_desc_t;

/*
 * Up to 26.31, Intel's driver with one GPU keeps pinned pages after their free,
 * though we unmap them, and gives them to the application's next
 * zeMemAllocHost. It keeps nothing larger than this.
 */
#define UCT_ZE_LAST_TO_KEEP_PINNED UCT_ZE_BUILD(39395)
#define UCT_ZE_MAX_KEPT_SIZE       (256UL << 20)

static int uct_ze_driver_keeps_pinned(const uct_ze_device_t *device)
{
    const uct_ze_device_t *other;

    for (unsigned i = 0; (other = uct_ze_device_at(i)) != NULL; ++i) {
        if ((other->driver == device->driver) &&
            (other->ordinal != device->ordinal)) {
            return 0;
        }
    }
    return device->driver->version <= UCT_ZE_LAST_TO_KEEP_PINNED;
}

/*
 * Intel's driver can do this from 25.40, and only for the first GPU of a
 * context. Unpinned, the buffer is ordinary host memory to the copy engines.
 */
static void uct_ze_ipc_buffer_pin(uct_ze_ipc_buffer_t *buffer)
{
    ze_context_desc_t for_one     = {.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC};
    uct_ze_memmap_desc_t memmap   = {UCT_ZE_STRUCTURE_TYPE_MEMMAP, NULL,
                                     (void *)buffer->address, buffer->span};
    ze_host_mem_alloc_desc_t desc = {
            .stype = ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC, .pNext = &memmap};
    ze_device_handle_t device = buffer->device->handle;
    void *pinned              = NULL;

    if (UCT_ZE_TRY(zeContextCreateEx, buffer->device->driver->handle, &for_one,
                   1, &device, &buffer->context) != UCS_OK) {
        return;
    }

    if (UCT_ZE_TRY(zeMemAllocHost, buffer->context, &desc, buffer->span, 0,
                   &pinned) == UCS_OK) {
        /* A driver that ignores the extension gives other memory. */
        if (pinned == memmap.address) {
            buffer->kind = UCT_ZE_IPC_BUFFER_PINNED;
            return;
        }
        UCT_ZE_TRY(zeMemFree, buffer->context, pinned);
    }
    UCT_ZE_TRY(zeContextDestroy, buffer->context);
}

/* The file is mapped again and again, until the driver would not keep it. */
static uct_ze_error_t uct_ze_ipc_buffer_map(uct_ze_ipc_buffer_t *buffer, int fd)
{
    char *address;

    buffer->span = buffer->size;
    if ((buffer->device != NULL) && (buffer->size <= UCT_ZE_MAX_KEPT_SIZE) &&
        uct_ze_driver_keeps_pinned(buffer->device)) {
        buffer->span += UCT_ZE_MAX_KEPT_SIZE;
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
    buffer->kind    = UCT_ZE_IPC_BUFFER_HOST;
    buffer->address = (uintptr_t)address;
    if (buffer->device != NULL) {
        uct_ze_ipc_buffer_pin(buffer);
    }
    return UCT_ZE_OK;
}

/* The seals keep a peer from shrinking the file under our copies. */
static uct_ze_error_t uct_ze_ipc_buffer_create_host(uct_ze_ipc_buffer_t *buffer,
                                                    uct_ze_fds_t *fds)
{
    int fd = memfd_create("ucx-ze-relay", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    if (fd < 0) {
        return UCT_ZE_ERR_NO_FDS;
    }

    *fds = (uct_ze_fds_t){1, {fd}};
    return ((uct_ze_file_grow(fd, buffer->size) == 0) &&
            (fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) == 0)) ?
                   uct_ze_ipc_buffer_map(buffer, fd) :
                   UCT_ZE_ERR_NO_MEMORY;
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
    uct_ze_object_t object;

    *buffer = (uct_ze_ipc_buffer_t){.size = offer->size, .device = device};
    offer->is_on_gpu = offer->is_on_gpu &&
                       uct_ze_ipc_buffer_create_on_gpu(buffer, &object);
    if (!offer->is_on_gpu) {
        return uct_ze_ipc_buffer_create_host(buffer, fds);
    }

    offer->handle = object.handle;
    *fds          = object.fds;
    return UCT_ZE_OK;
}

static uct_ze_error_t uct_ze_ipc_buffer_import(uct_ze_ipc_buffer_t *buffer,
                                               ze_ipc_mem_handle_t handle,
                                               const uct_ze_fds_t *fds)
{
    uct_ze_error_t error = uct_ze_handle_open(buffer->device, &handle, fds,
                                              buffer->size, &buffer->address);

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

uct_ze_error_t uct_ze_ipc_buffer_open(uct_ze_ipc_buffer_t *buffer,
                                      const uct_ze_device_t *device,
                                      const uct_ze_ipc_offer_t *offer,
                                      const uct_ze_fds_t *fds)
{
    *buffer = (uct_ze_ipc_buffer_t){.size = offer->size, .device = device};
    if (!uct_ze_ipc_relay_size_is_valid(offer->size)) {
        return UCT_ZE_ERR_PROTOCOL;
    }
    if (offer->is_on_gpu) {
        return uct_ze_ipc_buffer_import(buffer, offer->handle, fds);
    }
    return (uct_ze_ipc_sealed_size(fds->at[0]) == (off_t)offer->size) ?
                   uct_ze_ipc_buffer_map(buffer, fds->at[0]) :
                   UCT_ZE_ERR_PROTOCOL;
}

void uct_ze_ipc_buffer_release(uct_ze_ipc_buffer_t *buffer)
{
    void *address = (void *)buffer->address;

    switch (buffer->kind) {
    case UCT_ZE_IPC_BUFFER_PINNED:
        UCT_ZE_TRY(zeMemFree, buffer->context, address);
        UCT_ZE_TRY(zeContextDestroy, buffer->context);
        /* fall through */
    case UCT_ZE_IPC_BUFFER_HOST:
        munmap(address, buffer->span);
        break;
    case UCT_ZE_IPC_BUFFER_DEVICE:
        uct_ze_free_memory(buffer->device, address);
        break;
    case UCT_ZE_IPC_BUFFER_IMPORT:
        uct_ze_handle_evict(buffer->device, buffer->address, buffer->size);
        uct_ze_handle_close(buffer->device, buffer->address);
        break;
    default:
        break;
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
    uct_ze_ipc_buffer_t *copy =
            (buffer->kind > UCT_ZE_IPC_BUFFER_HOST) ?
                    ucs_calloc(1, sizeof(*copy), "ze_ipc_buffer") :
                    NULL;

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
    switch (buffer->kind) {
    case UCT_ZE_IPC_BUFFER_HOST:
        return UCT_ZE_KIND_PAGEABLE;
    case UCT_ZE_IPC_BUFFER_PINNED:
        return UCT_ZE_KIND_SMALL_HOST;
    default:
        return UCT_ZE_KIND_SMALL;
    }
}
