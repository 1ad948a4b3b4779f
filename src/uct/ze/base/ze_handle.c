#include "ze_handle.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/*
 * The layouts of Intel's driver, for device memory:
 *
 *   raw       fd, and from 24.22 the pool offset; zeros after them
 *   opaque A  also the process, and a compression flag in byte 54
 *   opaque B  also the fd once more, which moves the flag to byte 62
 */
typedef struct {
    uint64_t fd;
    uint64_t offset;
    uint32_t pid;
    uint8_t transfer_kind; /* zero for a file descriptor */
    uint8_t memory_kind;   /* zero for ordinary device memory */
    uint64_t fd_again;
    uint8_t rest[34];
} UCS_S_PACKED uct_ze_handle_layout_t;

#define UCT_ZE_HANDLE_A_COMPRESSED 54
#define UCT_ZE_HANDLE_B_COMPRESSED 62

typedef union {
    ze_ipc_mem_handle_t handle;
    uct_ze_handle_layout_t fields;
} uct_ze_handle_t;

_Static_assert(sizeof(uct_ze_handle_layout_t) == sizeof(ze_ipc_mem_handle_t),
               "the layout covers the handle");

int uct_ze_handle_is_portable(const ze_ipc_mem_handle_t *handle)
{
    static const ze_ipc_mem_handle_t zeros;

    return memcmp(handle, &zeros, sizeof(zeros)) == 0;
}

static ucs_status_t uct_ze_handle_parse(uct_ze_handle_t parsed,
                                        const uct_ze_memory_t *memory,
                                        uct_ze_object_t *object)
{
    const uct_ze_handle_layout_t fields = parsed.fields;
    int is_known;

    parsed.fields.fd       = 0;
    parsed.fields.offset   = 0;
    parsed.fields.pid      = 0;
    parsed.fields.fd_again = 0;

    if (fields.pid == (uint32_t)getpid()) {
        is_known = (fields.transfer_kind == 0) && (fields.memory_kind == 0) &&
                   ((fields.fd_again == fields.fd) || (fields.fd_again == 0));
    } else {
        is_known = (fields.pid == 0) && (fields.fd_again == 0) &&
                   uct_ze_handle_is_portable(&parsed.handle);
    }
    if (!is_known || (fields.fd > INT_MAX) || (fields.offset > memory->base)) {
        return UCS_ERR_UNSUPPORTED;
    }

    object->handle = parsed.handle;
    object->offset = fields.offset;
    object->compressed =
            parsed.handle.data[(fields.fd_again != 0) ?
                                       UCT_ZE_HANDLE_B_COMPRESSED :
                                       UCT_ZE_HANDLE_A_COMPRESSED] != 0;

    /* The driver may close its fd at any later free, so keep a duplicate. */
    object->fd = fcntl((int)fields.fd, F_DUPFD_CLOEXEC, 0);
    if (object->fd < 0) {
        ucs_diag("ze: cannot duplicate an exported descriptor: %m");
        return UCS_ERR_IO_ERROR;
    }
    return UCS_OK;
}

ucs_status_t uct_ze_handle_export(const uct_ze_memory_t *memory,
                                  uct_ze_object_t *object)
{
    ze_context_handle_t context = memory->driver->context;
    uct_ze_handle_t exported    = {0};
    ucs_status_t status;

    /* The driver drops the offset of any pointer but the base. */
    status = UCT_ZE_TRY(zeMemGetIpcHandle, context, (void *)memory->base,
                        &exported.handle);
    if (status != UCS_OK) {
        return UCS_ERR_IO_ERROR;
    }

    status = uct_ze_handle_parse(exported, memory, object);

    /* At once, as a later put could release another buffer's descriptor. */
    UCT_ZE_CALL_LOG(UCS_LOG_LEVEL_DEBUG, zeMemPutIpcHandle, context,
                    exported.handle);
    return status;
}

static ucs_status_t uct_ze_handle_import(const uct_ze_device_t *device,
                                         const ze_ipc_mem_handle_t *handle,
                                         int fd, void **address_p)
{
    uct_ze_handle_t local = {.handle = *handle};
    ucs_status_t status;

    /* Descriptor 0 would equal fd_again, and lead into the driver's cache. */
    int own_fd = fcntl(fd, F_DUPFD_CLOEXEC, 1);
    if (own_fd < 0) {
        ucs_diag("ze: cannot duplicate an imported descriptor: %m");
        return UCS_ERR_IO_ERROR;
    }

    /* The handle came from a peer: trust it with nothing that names things. */
    memset(&local, 0, offsetof(uct_ze_handle_layout_t, rest));
    local.fields.fd = own_fd;

    status = UCT_ZE_TRY(zeMemOpenIpcHandle, device->driver->context,
                        device->handle, local.handle, 0, address_p);
    close(own_fd);
    return status;
}

ucs_status_t uct_ze_handle_open(const uct_ze_device_t *device,
                                const ze_ipc_mem_handle_t *handle, int fd,
                                size_t size, uintptr_t *address_p)
{
    ze_context_handle_t context = device->driver->context;
    void *address, *base;
    ucs_status_t status;
    size_t mapped;

    status = uct_ze_handle_import(device, handle, fd, &address);
    if (status != UCS_OK) {
        return status;
    }

    status = UCT_ZE_TRY(zeMemGetAddressRange, context, address, &base, &mapped);
    if ((status == UCS_OK) &&
        !uct_ze_range_contains((uintptr_t)base, mapped, (uintptr_t)address,
                               size)) {
        ucs_diag("ze: imported %zu bytes where the key says %zu", mapped, size);
        status = UCS_ERR_INVALID_PARAM;
    }

    /* An open alone succeeds even where this GPU cannot reach the other. */
    if (status == UCS_OK) {
        status = UCT_ZE_TRY(zeContextMakeMemoryResident, context,
                            device->handle, address, size);
    }
    if (status != UCS_OK) {
        UCT_ZE_TRY(zeMemCloseIpcHandle, context, address);
        return status;
    }

    *address_p = (uintptr_t)address;
    return UCS_OK;
}

void uct_ze_handle_close(const uct_ze_device_t *device, uintptr_t address,
                         size_t size)
{
    ze_context_handle_t context = device->driver->context;

    UCT_ZE_TRY(zeContextEvictMemory, context, device->handle, (void *)address,
               size);
    UCT_ZE_TRY(zeMemCloseIpcHandle, context, (void *)address);
}
