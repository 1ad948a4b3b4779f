/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_handle.h"
#include "ze_compression.h"
#include "ze_parts.h"

#include <uct/ze/base/ze_link.h>

#include <stdbool.h> /* which ze_loader.h of 1.32 needs first */

#include <level_zero/loader/ze_loader.h>

#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/*
 * The layouts of Intel's driver:
 *
 *   raw       fd, and from 24.22 the pool offset; zeros after them
 *   opaque A  also the process, and from 26.09 a compression flag in byte 54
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

#define UCT_ZE_HANDLE_KIND_HOST    1
#define UCT_ZE_HANDLE_A_COMPRESSED 54
#define UCT_ZE_HANDLE_B_COMPRESSED 62

/* An earlier release may ignore the flag for host memory, and take a GPU's. */
#define UCT_ZE_HANDLE_HOST_PAGES_FROM UCT_ZE_BUILD(39122)

#define UCT_ZE_HANDLE_KNOWN_GOOD 1024

/* At most, until two in a row agree */
#define UCT_ZE_HANDLE_POOL_EXPORTS 8

typedef union {
    ze_ipc_mem_handle_t handle;
    uct_ze_handle_layout_t fields;
} uct_ze_handle_t;

_Static_assert(sizeof(uct_ze_handle_layout_t) == sizeof(ze_ipc_mem_handle_t),
               "the layout covers the handle");

/* Intel's extensions for an object that spans tiles */
typedef ze_result_t (*uct_ze_get_handles_func_t)(ze_context_handle_t,
                                                 const void *address,
                                                 uint32_t *count,
                                                 uct_ze_handle_t *);
typedef ze_result_t (*uct_ze_open_handles_func_t)(
        ze_context_handle_t, ze_device_handle_t, uint32_t count,
        uct_ze_handle_t *, ze_ipc_memory_flags_t, void **address_p);

/* Returns whether it could copy all. The caller closes the copies. */
static int uct_ze_fds_duplicate(const uct_ze_fds_t *fds, uct_ze_fds_t *copies)
{
    while ((copies->count < fds->count) &&
           uct_ze_fds_add_duplicate(copies, fds->at[copies->count])) {
    }
    return copies->count == fds->count;
}

int uct_ze_handle_is_portable(const ze_ipc_mem_handle_t *handle)
{
    static const ze_ipc_mem_handle_t zeros;

    return memcmp(handle, &zeros, sizeof(zeros)) == 0;
}

/*
 * Moves the mark of host memory, and returns whether there was one. A raw
 * handle has it where an opaque one has the process.
 */
static int uct_ze_handle_move_host_kind(uct_ze_handle_layout_t *from,
                                        uct_ze_handle_layout_t *to)
{
    if (from->memory_kind == UCT_ZE_HANDLE_KIND_HOST) {
        from->memory_kind = 0;
        to->memory_kind   = UCT_ZE_HANDLE_KIND_HOST;
        return 1;
    }
    if (from->pid == UCT_ZE_HANDLE_KIND_HOST) {
        from->pid = 0;
        to->pid   = UCT_ZE_HANDLE_KIND_HOST;
        return 1;
    }
    return 0;
}

static uct_ze_error_t uct_ze_handle_parse(uct_ze_handle_t parsed,
                                          const uct_ze_memory_t *memory,
                                          uct_ze_object_t *object)
{
    uct_ze_handle_t bare          = parsed;
    uct_ze_handle_layout_t fields = parsed.fields;
    int is_known;

    memset(&bare, 0, offsetof(uct_ze_handle_layout_t, rest));
    is_known = uct_ze_handle_is_portable(&bare.handle);
    if ((memory->type == UCS_MEMORY_TYPE_ZE_HOST) &&
        !uct_ze_handle_move_host_kind(&fields, &bare.fields)) {
        return UCT_ZE_ERR_LAYOUT;
    }

    if (fields.pid == (uint32_t)getpid()) {
        is_known = (fields.transfer_kind == 0) && (fields.memory_kind == 0) &&
                   ((fields.fd_again == fields.fd) || (fields.fd_again == 0));
    } else {
        is_known = is_known && (fields.pid == 0) && (fields.fd_again == 0) &&
                   (fields.transfer_kind == 0) && (fields.memory_kind == 0);
    }
    if (!is_known || (fields.fd > INT_MAX) || (fields.offset > memory->base)) {
        return UCT_ZE_ERR_LAYOUT;
    }

    object->handle = bare.handle;
    object->offset = fields.offset;
    object->compressed =
            parsed.handle.data[(fields.fd_again != 0) ?
                                       UCT_ZE_HANDLE_B_COMPRESSED :
                                       UCT_ZE_HANDLE_A_COMPRESSED] != 0;
    object->has_flag = object->compressed ||
                       ((fields.pid != 0) &&
                        uct_ze_compression_is_flagged(memory->driver));

    /* The driver may close its fd at any later free, so keep a duplicate. */
    return uct_ze_fds_add_duplicate(&object->fds, (int)fields.fd) ?
                   UCT_ZE_OK :
                   UCT_ZE_ERR_NO_FDS;
}

/* The driver's own functions know no handle that the loader has wrapped. */
static void *uct_ze_handle_unwrap(zel_handle_type_t type, void *handle)
{
    void *own = handle;

    UCT_ZE_TRY(zelLoaderTranslateHandle, type, handle, &own);
    return own;
}

/* With no handles it only counts them, and finds none for an import. */
static ucs_status_t uct_ze_handle_get_all(const uct_ze_memory_t *memory,
                                          uint32_t *count,
                                          uct_ze_handle_t *handles)
{
    uct_ze_get_handles_func_t zexMemGetIpcHandles = NULL;

    if ((UCT_ZE_TRY(zeDriverGetExtensionFunctionAddress, memory->driver->handle,
                    "zexMemGetIpcHandles",
                    (void **)&zexMemGetIpcHandles) != UCS_OK) ||
        (zexMemGetIpcHandles == NULL)) {
        return UCS_ERR_UNSUPPORTED;
    }
    return UCT_ZE_TRY(
            zexMemGetIpcHandles,
            uct_ze_handle_unwrap(ZEL_HANDLE_CONTEXT, memory->driver->context),
            (void *)memory->base, count, handles);
}

/* Returns 0 if the driver does not tell. */
static uint32_t uct_ze_handle_count_parts(const uct_ze_memory_t *memory)
{
    uint32_t count = 0;

    if ((memory->device == NULL) || (memory->device->num_tiles <= 1)) {
        return 1;
    }
    if ((uct_ze_handle_get_all(memory, &count, NULL) != UCS_OK) ||
        (count > UCT_ZE_MAX_TILES)) {
        return 0;
    }
    return ucs_max(count, 1);
}

static void uct_ze_handle_put(const uct_ze_memory_t *memory,
                              const uct_ze_handle_t *handle)
{
    UCT_ZE_CALL_LOG(UCS_LOG_LEVEL_DEBUG, zeMemPutIpcHandle,
                    memory->driver->context, handle->handle);
}

static void uct_ze_handle_fetch_parts(const uct_ze_memory_t *memory,
                                      uint32_t count, uct_ze_parts_t *parts)
{
    uct_ze_handle_t handles[UCT_ZE_MAX_TILES];
    uint32_t room = count;

    /* Where it fails half-way, the handles that it has filled still count. */
    memset(handles, 0xff, sizeof(handles));
    uct_ze_handle_get_all(memory, &room, handles);
    for (unsigned i = 1; (i < count) && (handles[i].fields.fd <= INT_MAX);
         ++i) {
        if (uct_ze_parts_take(parts, i, (int)handles[i].fields.fd)) {
            uct_ze_handle_put(memory, &handles[i]);
        }
    }
    if (handles[0].fields.fd <= INT_MAX) {
        uct_ze_handle_put(memory, &handles[0]);
    }
}

/* Gives the first part. The driver would drop a pointer's offset. */
static uct_ze_error_t uct_ze_handle_take(const uct_ze_memory_t *memory,
                                         uct_ze_object_t *object)
{
    /* One thread's put would close the descriptor that another is getting. */
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    uct_ze_handle_t handle      = {0};
    uct_ze_error_t error;

    *object = (uct_ze_object_t){0};
    pthread_mutex_lock(&lock);
    if (UCT_ZE_TRY(zeMemGetIpcHandle, memory->driver->context,
                   (void *)memory->base, &handle.handle) != UCS_OK) {
        error = uct_ze_error_blame(UCT_ZE_ERR_DRIVER);
    } else {
        /* At once, as a later put could release another buffer's descriptor. */
        error = uct_ze_handle_parse(handle, memory, object);
        uct_ze_handle_put(memory, &handle);
    }
    pthread_mutex_unlock(&lock);
    return error;
}

static int uct_ze_handle_is_same_file(int first_fd, int second_fd)
{
    struct stat first, second;

    return (fstat(first_fd, &first) == 0) && (fstat(second_fd, &second) == 0) &&
           (first.st_dev == second.st_dev) && (first.st_ino == second.st_ino);
}

/*
 * The free of any piece closes a pool's descriptor, also before we have copied
 * it, and its number may then name any file. So two exports must agree.
 */
static uct_ze_error_t uct_ze_handle_take_pool(const uct_ze_memory_t *memory,
                                              uct_ze_object_t *object)
{
    uct_ze_error_t error = uct_ze_handle_take(memory, object);

    for (unsigned i = 1; (i < UCT_ZE_HANDLE_POOL_EXPORTS) &&
                         ((error == UCT_ZE_OK) || (error == UCT_ZE_ERR_NO_FDS));
         ++i) {
        uct_ze_fds_t earlier = object->fds;
        int agrees;

        error  = uct_ze_handle_take(memory, object);
        agrees = (error == UCT_ZE_OK) && (earlier.count > 0) &&
                 uct_ze_handle_is_same_file(earlier.at[0], object->fds.at[0]);
        uct_ze_fds_close(&earlier);
        if (agrees) {
            return UCT_ZE_OK;
        }
    }
    return (error == UCT_ZE_OK) ? uct_ze_error_blame(UCT_ZE_ERR_DRIVER) : error;
}

uct_ze_error_t uct_ze_handle_export_own(const uct_ze_memory_t *memory,
                                        uct_ze_object_t *object)
{
    uint32_t count = uct_ze_handle_count_parts(memory);
    uct_ze_error_t error;

    /* Linux gives host pages to an object that is exported before its bind. */
    if (memory->device != NULL) {
        uct_ze_memory_make_resident(memory, memory->device);
    }

    *object = (uct_ze_object_t){0};
    if (count == 0) {
        return uct_ze_error_blame(UCT_ZE_ERR_DRIVER);
    }

    error = ((memory->type == UCS_MEMORY_TYPE_ZE_HOST) ||
             uct_ze_memory_is_pooled(memory)) ?
                    uct_ze_handle_take_pool(memory, object) :
                    uct_ze_handle_take(memory, object);
    if ((error == UCT_ZE_OK) && (count > 1)) {
        error = uct_ze_parts_export(memory, count, uct_ze_handle_fetch_parts,
                                    &object->fds);
    }
    if (error != UCT_ZE_OK) {
        uct_ze_fds_close(&object->fds);
    }
    return error;
}

/*
 * Not by zeMemAllocHost: the driver would give that memory to the application
 * after our free, while a peer may still write to it.
 */
uct_ze_error_t uct_ze_handle_make_host(const uct_ze_device_t *device,
                                       size_t size, uct_ze_object_t *object)
{
    ze_physical_mem_desc_t desc = {
            .stype = ZE_STRUCTURE_TYPE_PHYSICAL_MEM_DESC,
            .flags = ZE_PHYSICAL_MEM_FLAG_ALLOCATE_ON_HOST,
            .size  = size};
    uct_ze_memory_t memory            = {.driver = device->driver};
    ze_physical_mem_handle_t physical = NULL;
    uct_ze_handle_t marked            = {0};
    uct_ze_error_t error;

    if ((device->driver->version < UCT_ZE_HANDLE_HOST_PAGES_FROM) ||
        (UCT_ZE_TRY(zePhysicalMemCreate, device->driver->context,
                    device->handle, &desc, &physical) != UCS_OK)) {
        return UCT_ZE_ERR_DRIVER;
    }

    memory.base =
            (uintptr_t)uct_ze_handle_unwrap(ZEL_HANDLE_PHYSICAL_MEM, physical);
    error = uct_ze_handle_take(&memory, object);
    UCT_ZE_TRY(zePhysicalMemDestroy, device->driver->context, physical);

    /* The driver calls it device memory. Only an opaque handle has the flag. */
    if (object->has_flag) {
        marked.fields.memory_kind = UCT_ZE_HANDLE_KIND_HOST;
    } else {
        marked.fields.pid = UCT_ZE_HANDLE_KIND_HOST;
    }
    object->handle = marked.handle;
    return error;
}

/* Refuses what the driver would export with success, and a peer misread. */
static uct_ze_error_t uct_ze_handle_check(const uct_ze_memory_t *memory,
                                          const uct_ze_object_t *object,
                                          uct_ze_compression_t compression)
{
    /* An import of several parts has a handle for the first alone. */
    if ((object->fds.count == 1) && (object->size > 0) &&
        (object->size < memory->size)) {
        return UCT_ZE_ERR_TILES;
    }

    /* Releases up to 26.31 leave a mapping's offset out of the handle. */
    if ((memory->device != NULL) && (object->offset == 0) &&
        (object->size > memory->size) &&
        (uct_ze_memory_ask_virtual(memory) !=
         ZE_RESULT_ERROR_INVALID_ARGUMENT)) {
        return UCT_ZE_ERR_PARTIAL;
    }

    if (!object->has_flag && (compression != UCT_ZE_PLAIN)) {
        return UCT_ZE_ERR_MAYBE_COMPRESSED;
    }
    return UCT_ZE_OK;
}

uct_ze_error_t uct_ze_handle_export(const uct_ze_memory_t *memory,
                                    uct_ze_object_t *object)
{
    uct_ze_compression_t compression = uct_ze_compression_of(memory);
    uct_ze_error_t error;
    off_t end;

    /* There the export itself does the harm. */
    *object = (uct_ze_object_t){0};
    if (compression == UCT_ZE_COMPRESSED_AGAIN) {
        return UCT_ZE_ERR_COMPRESSED_AGAIN;
    }
    if (compression == UCT_ZE_COMPRESSION_UNKNOWN) {
        return uct_ze_error_blame(UCT_ZE_ERR_DRIVER);
    }

    error = uct_ze_handle_export_own(memory, object);
    if (error != UCT_ZE_OK) {
        return error;
    }

    end          = lseek(object->fds.at[0], 0, SEEK_END);
    object->size = ucs_max(end, 0);
    error        = uct_ze_handle_check(memory, object, compression);
    if (error != UCT_ZE_OK) {
        uct_ze_fds_close(&object->fds);
    }
    return error;
}

/* The driver maps memory for another card through its own export. */
static int uct_ze_handle_is_cut_short(const uct_ze_memory_t *memory)
{
    const uct_ze_device_t *device = memory->device;
    uct_ze_object_t object        = {0};
    uct_ze_error_t error;

    if (((device->num_tiles <= 1) &&
         (device->uuid.id[UCT_ZE_UUID_TILE] == 0)) ||
        (uct_ze_handle_count_parts(memory) > 1)) {
        return 0;
    }

    error = uct_ze_handle_export(memory, &object);
    uct_ze_fds_close(&object.fds);
    return error != UCT_ZE_OK;
}

int uct_ze_handle_serves_all_gpus(uintptr_t import)
{
    const uct_ze_device_t *other;
    uct_ze_memory_t memory;

    if ((uct_ze_memory_query(import, &memory) != UCS_OK) ||
        (memory.device == NULL)) {
        return 0;
    }

    for (unsigned i = 0; (other = uct_ze_device_at(i)) != NULL; ++i) {
        if (other->card != memory.device->card) {
            return !uct_ze_handle_is_cut_short(&memory);
        }
    }
    return 1;
}

uct_ze_error_t uct_ze_handle_check_for_peer(const uct_ze_memory_t *memory)
{
    static const uct_ze_error_t errors[] = {
            [UCT_ZE_PLAIN]               = UCT_ZE_OK,
            [UCT_ZE_COMPRESSED]          = UCT_ZE_ERR_COMPRESSED,
            [UCT_ZE_COMPRESSED_AGAIN]    = UCT_ZE_ERR_COMPRESSED_AGAIN,
            [UCT_ZE_COMPRESSION_UNKNOWN] = UCT_ZE_ERR_DRIVER};
    /* Each allocation and mapping has an id of its own, and never changes. */
    static _Atomic uint64_t good[UCT_ZE_HANDLE_KNOWN_GOOD];
    _Atomic uint64_t *known = &good[memory->id % UCT_ZE_HANDLE_KNOWN_GOOD];
    uint64_t name           = uct_ze_memory_name(memory);
    uct_ze_object_t object  = {0};
    uct_ze_error_t error    = UCT_ZE_OK;

    if (*known == name) {
        return UCT_ZE_OK;
    }

    if (uct_ze_memory_ask_virtual(memory) != ZE_RESULT_ERROR_INVALID_ARGUMENT) {
        error = uct_ze_handle_export(memory, &object);
    } else if (uct_ze_handle_is_cut_short(memory)) {
        error = UCT_ZE_ERR_TILES;
    } else {
        error = errors[uct_ze_compression_of(memory)];
    }
    uct_ze_fds_close(&object.fds);
    if (error == UCT_ZE_OK) {
        *known = name;
    }
    return error;
}

/*
 * For host memory, some releases close the descriptor, after which its number
 * may be any thread's. So the driver gets one that no other can be taken for:
 * no other descriptor of that file lacks FD_CLOEXEC.
 */
static ucs_status_t uct_ze_handle_import_host(const uct_ze_device_t *device,
                                              uct_ze_handle_t handle, int fd,
                                              void **address_p)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    ucs_status_t status         = UCS_ERR_IO_ERROR;
    int given;

    if (uct_ze_is_inherited) {
        return status;
    }

    pthread_mutex_lock(&lock);
    given = fcntl(fd, F_DUPFD, 0);
    if (given >= 0) {
        handle.fields.fd = given;
        status = UCT_ZE_TRY(zeMemOpenIpcHandle, device->driver->context,
                            device->handle, handle.handle, 0, address_p);
        if (uct_ze_handle_is_same_file(given, fd) &&
            (fcntl(given, F_GETFD) == 0)) {
            close(given);
        }
    }
    pthread_mutex_unlock(&lock);
    return status;
}

static ucs_status_t uct_ze_handle_import(const uct_ze_device_t *device,
                                         const ze_ipc_mem_handle_t *handle,
                                         const uct_ze_fds_t *fds,
                                         void **address_p)
{
    ze_context_handle_t context                     = device->driver->context;
    uct_ze_open_handles_func_t zexMemOpenIpcHandles = NULL;
    uct_ze_handle_t local[UCT_ZE_MAX_TILES]         = {0};
    uct_ze_handle_t peers                           = {*handle};
    ucs_status_t status;

    /* The handle came from a peer: trust it with nothing that names things. */
    for (unsigned i = 0; i < fds->count; ++i) {
        local[i].handle = *handle;
        memset(&local[i], 0, offsetof(uct_ze_handle_layout_t, rest));
        local[i].fields.fd = fds->at[i];
    }

    if (uct_ze_handle_move_host_kind(&peers.fields, &local[0].fields)) {
        return uct_ze_handle_import_host(device, local[0], fds->at[0],
                                         address_p);
    }
    if (fds->count == 1) {
        return UCT_ZE_TRY(zeMemOpenIpcHandle, context, device->handle,
                          local[0].handle, 0, address_p);
    }

    status = UCT_ZE_TRY(zeDriverGetExtensionFunctionAddress,
                        device->driver->handle, "zexMemOpenIpcHandles",
                        (void **)&zexMemOpenIpcHandles);
    if ((status != UCS_OK) || (zexMemOpenIpcHandles == NULL)) {
        return UCS_ERR_UNSUPPORTED;
    }
    return UCT_ZE_TRY(zexMemOpenIpcHandles,
                      uct_ze_handle_unwrap(ZEL_HANDLE_CONTEXT, context),
                      uct_ze_handle_unwrap(ZEL_HANDLE_DEVICE, device->handle),
                      fds->count, local, 0, address_p);
}

static ucs_status_t uct_ze_handle_check_size(const uct_ze_device_t *device,
                                             void *address, size_t size)
{
    size_t mapped = 0;
    void *base    = NULL;
    ucs_status_t status;

    status = UCT_ZE_TRY(zeMemGetAddressRange, device->driver->context, address,
                        &base, &mapped);
    if ((status == UCS_OK) &&
        !uct_ze_range_contains((uintptr_t)base, mapped, (uintptr_t)address,
                               size)) {
        ucs_diag("ze: imported %zu bytes where the key says %zu", mapped, size);
        return UCS_ERR_INVALID_PARAM;
    }
    return status;
}

uct_ze_error_t uct_ze_handle_open(const uct_ze_device_t *device,
                                  const ze_ipc_mem_handle_t *handle,
                                  const uct_ze_fds_t *fds, size_t size,
                                  uintptr_t *address_p)
{
    uct_ze_error_t error = UCT_ZE_OK;
    uct_ze_fds_t own     = {0};
    void *address        = NULL;

    if (!uct_ze_fds_duplicate(fds, &own) ||
        (uct_ze_handle_import(device, handle, &own, &address) != UCS_OK)) {
        error = uct_ze_error_blame(UCT_ZE_ERR_NO_IMPORT);
    } else if (uct_ze_handle_check_size(device, address, size) != UCS_OK) {
        uct_ze_handle_close(device, (uintptr_t)address);
        error = UCT_ZE_ERR_NO_IMPORT;
    }

    uct_ze_fds_close(&own);
    *address_p = (uintptr_t)address;
    return error;
}

void uct_ze_handle_close(const uct_ze_device_t *device, uintptr_t address)
{
    UCT_ZE_TRY(zeMemCloseIpcHandle, device->driver->context, (void *)address);
}

ucs_status_t uct_ze_handle_make_resident(const uct_ze_device_t *device,
                                         uintptr_t address, size_t size)
{
    return UCT_ZE_TRY(zeContextMakeMemoryResident, device->driver->context,
                      device->handle, (void *)address, size);
}

void uct_ze_handle_evict(const uct_ze_device_t *device, uintptr_t address,
                         size_t size)
{
    UCT_ZE_TRY(zeContextEvictMemory, device->driver->context, device->handle,
               (void *)address, size);
}
