#include "ze_handle.h"
#include "ze_compression.h"
#include "ze_link.h"

#include <stdbool.h> /* which ze_loader.h of 1.32 needs first */

#include <level_zero/loader/ze_loader.h>

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/*
 * The layouts of Intel's driver, for device memory:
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

#define UCT_ZE_HANDLE_KNOWN_GOOD 1024

/* How long the parts of a freed allocation may stay */
#define UCT_ZE_PARTS_WATCH_US 250000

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

/*
 * The parts of an allocation that spans tiles, from the second on.
 *
 * Intel's driver notes the number of each part's descriptor in the allocation.
 * A put closes that descriptor, but always forgets the first part's number, so
 * later exports and copies from another card use whatever file has the number
 * by then. Without a put, a deferred free leaves the driver a handle to memory
 * that is gone. So we put each such handle while its descriptor cannot be
 * closed, and close that ourselves once the allocation is freed.
 */
typedef struct {
    ucs_list_link_t link;
    uct_ze_memory_t memory;
    uint32_t count;
    struct {
        int fd; /* the driver closes it as it imports for another card */
        dev_t device;
        ino_t inode;
    } at[UCT_ZE_MAX_TILES];
} uct_ze_parts_t;

static struct {
    pthread_mutex_t lock;
    ucs_list_link_t list;
    int is_watched; /* by a thread, for which the base is open */
} uct_ze_parts = {PTHREAD_MUTEX_INITIALIZER,
                  UCS_LIST_INITIALIZER(&uct_ze_parts.list, &uct_ze_parts.list),
                  0};

/* Never as number 0, which would lead into the driver's cache of imports */
static int uct_ze_fds_add_duplicate(uct_ze_fds_t *fds, int fd)
{
    int duplicate = fcntl(fd, F_DUPFD_CLOEXEC, 1);

    if (duplicate >= 0) {
        fds->at[fds->count++] = duplicate;
    }
    return duplicate >= 0;
}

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

/* A raw handle has the kind where an opaque one has the process. */
static void uct_ze_handle_clear_host_kind(uct_ze_handle_layout_t *fields)
{
    if (fields->memory_kind == UCT_ZE_HANDLE_KIND_HOST) {
        fields->memory_kind = 0;
    } else if (fields->pid == UCT_ZE_HANDLE_KIND_HOST) {
        fields->pid = 0;
    }
}

static uct_ze_error_t uct_ze_handle_parse(uct_ze_handle_t parsed,
                                          const uct_ze_memory_t *memory,
                                          uct_ze_object_t *object)
{
    uct_ze_handle_layout_t fields;
    int is_known;

    /* Of pinned host memory, only a NIC needs the descriptor and the offset. */
    if (memory->type == UCS_MEMORY_TYPE_ZE_HOST) {
        uct_ze_handle_clear_host_kind(&parsed.fields);
    }

    fields                 = parsed.fields;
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
        return UCT_ZE_ERR_LAYOUT;
    }

    object->handle = parsed.handle;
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

/* The driver has no error of its own for a lack of descriptors. */
static uct_ze_error_t uct_ze_handle_blame(uct_ze_error_t otherwise)
{
    int spare = open("/", O_PATH | O_CLOEXEC);

    if (spare < 0) {
        return UCT_ZE_ERR_NO_FDS;
    }
    close(spare);
    return otherwise;
}

static int uct_ze_part_is(const uct_ze_parts_t *parts, unsigned index, int fd)
{
    struct stat file;

    return (fstat(fd, &file) == 0) &&
           (file.st_dev == parts->at[index].device) &&
           (file.st_ino == parts->at[index].inode);
}

static void uct_ze_parts_release(uct_ze_parts_t *parts)
{
    for (unsigned i = 1; i < parts->count; ++i) {
        if (uct_ze_part_is(parts, i, parts->at[i].fd)) {
            close(parts->at[i].fd);
        }
    }
    ucs_list_del(&parts->link);
    ucs_free(parts);
}

/* The caller holds the lock. */
static void uct_ze_parts_stop_watching(void)
{
    if (uct_ze_parts.is_watched) {
        uct_ze_parts.is_watched = 0;
        uct_ze_base_close();
    }
}

/* It outlasts UCX, as the application may free its buffers later. */
static void *uct_ze_parts_watch(void *unused)
{
    uct_ze_parts_t *parts, *next;
    int is_watched = 1;

    while (is_watched) {
        usleep(UCT_ZE_PARTS_WATCH_US);
        pthread_mutex_lock(&uct_ze_parts.lock);
        ucs_list_for_each_safe (parts, next, &uct_ze_parts.list, link) {
            const uct_ze_memory_t *memory = &parts->memory;

            if (uct_ze_parts.is_watched &&
                !uct_ze_memory_has_id(memory->driver, memory->base,
                                      memory->id)) {
                uct_ze_parts_release(parts);
            }
        }
        if (ucs_list_is_empty(&uct_ze_parts.list)) {
            uct_ze_parts_stop_watching();
        }
        is_watched = uct_ze_parts.is_watched;
        pthread_mutex_unlock(&uct_ze_parts.lock);
    }
    return NULL;
}

/* The driver must not be torn down under the thread. */
static void uct_ze_parts_at_exit(void)
{
    if (!uct_ze_is_inherited) {
        pthread_mutex_lock(&uct_ze_parts.lock);
        uct_ze_parts_stop_watching();
        pthread_mutex_unlock(&uct_ze_parts.lock);
    }
}

/*
 * A child would keep the memory from reuse. If a thread of its parent was at
 * the list, it must do so.
 */
static void uct_ze_parts_in_child(void)
{
    uct_ze_parts_t *parts, *next;

    if (pthread_mutex_trylock(&uct_ze_parts.lock) != 0) {
        return;
    }
    ucs_list_for_each_safe (parts, next, &uct_ze_parts.list, link) {
        uct_ze_parts_release(parts);
    }
    pthread_mutex_unlock(&uct_ze_parts.lock);
}

/* The caller holds the lock. Returns whether the thread runs. */
static int uct_ze_parts_start_watching(void)
{
    static int is_registered;
    pthread_t thread;

    is_registered = is_registered ||
                    ((atexit(uct_ze_parts_at_exit) == 0) &&
                     (pthread_atfork(NULL, NULL, uct_ze_parts_in_child) == 0));
    if (uct_ze_parts.is_watched || !is_registered ||
        (uct_ze_base_open() != UCS_OK)) {
        return uct_ze_parts.is_watched;
    }

    uct_ze_parts.is_watched = 1;
    if (pthread_create(&thread, NULL, uct_ze_parts_watch, NULL) == 0) {
        pthread_detach(thread);
    } else {
        uct_ze_parts_stop_watching();
    }
    return uct_ze_parts.is_watched;
}

/*
 * For the rest of this thread's life, closing the descriptor succeeds and does
 * nothing. Opening it again after the close would race with every other thread.
 */
static int uct_ze_thread_spare_fd(int fd)
{
    struct sock_filter steps[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
                     offsetof(struct seccomp_data, nr)),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_close, 0, 3),
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
                     offsetof(struct seccomp_data, args)),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)fd, 0, 1),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    struct sock_fprog filter = {ucs_static_array_size(steps), steps};

    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter, 0, 0) == 0;
}

/* Linux gets as far as the missing filter only if it would take one. */
static int uct_ze_thread_can_spare_fds(void)
{
    if ((prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0) &&
        (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, NULL, 0, 0) != 0) &&
        (errno == EFAULT)) {
        return 1;
    }

    ucs_diag("ze: a thread may not have a seccomp filter, so memory that spans "
             "tiles is not exported: %m");
    return 0;
}

/* A number that comes to name another file leaves the part unusable. */
static void uct_ze_parts_take(uct_ze_parts_t *parts, unsigned index,
                              const uct_ze_handle_t *handle)
{
    int fd = (int)handle->fields.fd;
    struct stat file;

    if (!uct_ze_thread_spare_fd(fd)) {
        return;
    }

    uct_ze_handle_put(&parts->memory, handle);
    parts->at[index].fd = fd;
    if ((parts->at[index].inode == 0) && (fstat(fd, &file) == 0)) {
        parts->at[index].device = file.st_dev;
        parts->at[index].inode  = file.st_ino;
    }
}

static void *uct_ze_parts_fetch_alone(void *arg)
{
    uct_ze_handle_t handles[UCT_ZE_MAX_TILES];
    uct_ze_parts_t *parts = arg;
    uint32_t count        = parts->count;

    /* First, as the handles cannot be taken back otherwise. */
    if (!uct_ze_thread_can_spare_fds()) {
        return NULL;
    }

    /* Where it fails half-way, the handles that it has filled still count. */
    memset(handles, 0xff, sizeof(handles));
    uct_ze_handle_get_all(&parts->memory, &count, handles);
    for (unsigned i = 1;
         (i < parts->count) && (handles[i].fields.fd <= INT_MAX); ++i) {
        uct_ze_parts_take(parts, i, &handles[i]);
    }
    if (handles[0].fields.fd <= INT_MAX) {
        uct_ze_handle_put(&parts->memory, &handles[0]);
    }
    return NULL;
}

static void uct_ze_parts_fetch(uct_ze_parts_t *parts)
{
    sigset_t all, saved;
    pthread_t thread;

    /* No handler of the application's may run under the filter. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    if (pthread_create(&thread, NULL, uct_ze_parts_fetch_alone, parts) == 0) {
        pthread_join(thread, NULL);
    }
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
}

/*
 * Appends all the parts to the first one's descriptor, or none. The driver may
 * close one at any time.
 */
static int uct_ze_parts_duplicate(const uct_ze_parts_t *parts,
                                  uct_ze_fds_t *fds)
{
    for (unsigned i = 1; i < parts->count; ++i) {
        if (!uct_ze_part_is(parts, i, parts->at[i].fd) ||
            !uct_ze_fds_add_duplicate(fds, parts->at[i].fd) ||
            !uct_ze_part_is(parts, i, fds->at[i])) {
            while (fds->count > 1) {
                close(fds->at[--fds->count]);
            }
            return 0;
        }
    }
    return 1;
}

/*
 * The caller holds the lock. Another allocation in the same place is gone, and
 * need not wait for the thread.
 */
static uct_ze_parts_t *uct_ze_parts_find(const uct_ze_memory_t *memory)
{
    uct_ze_parts_t *parts, *next;

    ucs_list_for_each_safe (parts, next, &uct_ze_parts.list, link) {
        if (parts->memory.driver != memory->driver) {
            continue;
        }
        if (parts->memory.id == memory->id) {
            return parts;
        }
        if (parts->memory.base - memory->base < memory->size) {
            uct_ze_parts_release(parts);
        }
    }
    return NULL;
}

/* The caller holds the lock. `fd` has just been opened. */
static uct_ze_error_t uct_ze_parts_create(const uct_ze_memory_t *memory,
                                          uint32_t count, int fd,
                                          uct_ze_parts_t **parts_p)
{
    struct rlimit limit;

    /* The application keeps half of its descriptors. */
    if ((getrlimit(RLIMIT_NOFILE, &limit) != 0) ||
        ((rlim_t)fd >= limit.rlim_cur / 2)) {
        return UCT_ZE_ERR_NO_FDS;
    }

    /* Nothing tells when the physical memory behind a mapping is freed. */
    if ((uct_ze_memory_ask_virtual(memory) !=
         ZE_RESULT_ERROR_INVALID_ARGUMENT) ||
        !uct_ze_parts_start_watching()) {
        return UCT_ZE_ERR_TILES;
    }

    *parts_p = ucs_calloc(1, sizeof(**parts_p), "ze_parts");
    if (*parts_p == NULL) {
        return UCT_ZE_ERR_NO_MEMORY;
    }

    (*parts_p)->memory = *memory;
    (*parts_p)->count  = count;
    ucs_list_add_head(&uct_ze_parts.list, &(*parts_p)->link);
    return UCT_ZE_OK;
}

static uct_ze_error_t uct_ze_parts_export(const uct_ze_memory_t *memory,
                                          uint32_t count, uct_ze_fds_t *fds)
{
    uct_ze_error_t error = UCT_ZE_OK;
    uct_ze_parts_t *parts;

    pthread_mutex_lock(&uct_ze_parts.lock);
    parts = uct_ze_parts_find(memory);
    if (parts == NULL) {
        error = uct_ze_parts_create(memory, count, fds->at[0], &parts);
    }
    if ((error == UCT_ZE_OK) && !uct_ze_parts_duplicate(parts, fds)) {
        uct_ze_parts_fetch(parts);
        if (!uct_ze_parts_duplicate(parts, fds)) {
            error = uct_ze_handle_blame(UCT_ZE_ERR_TILES);
        }
    }
    pthread_mutex_unlock(&uct_ze_parts.lock);
    return error;
}

uct_ze_error_t uct_ze_handle_export_own(const uct_ze_memory_t *memory,
                                        uct_ze_object_t *object)
{
    uint32_t count         = uct_ze_handle_count_parts(memory);
    uct_ze_handle_t handle = {0};
    uct_ze_error_t error;

    /* Linux gives host pages to an object that is exported before its bind. */
    if (memory->device != NULL) {
        uct_ze_memory_make_resident(memory, memory->device);
    }

    /* This is the first part's. The driver would drop a pointer's offset. */
    *object = (uct_ze_object_t){0};
    if ((count == 0) ||
        (UCT_ZE_TRY(zeMemGetIpcHandle, memory->driver->context,
                    (void *)memory->base, &handle.handle) != UCS_OK)) {
        return uct_ze_handle_blame(UCT_ZE_ERR_DRIVER);
    }

    /* At once, as a later put could release another buffer's descriptor. */
    error = uct_ze_handle_parse(handle, memory, object);
    uct_ze_handle_put(memory, &handle);

    if ((error == UCT_ZE_OK) && (count > 1)) {
        error = uct_ze_parts_export(memory, count, &object->fds);
    }
    if (error != UCT_ZE_OK) {
        uct_ze_fds_close(&object->fds);
    }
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
    if ((object->offset == 0) && (object->size > memory->size) &&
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
        return uct_ze_handle_blame(UCT_ZE_ERR_DRIVER);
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

static ucs_status_t uct_ze_handle_import(const uct_ze_device_t *device,
                                         const ze_ipc_mem_handle_t *handle,
                                         const uct_ze_fds_t *fds,
                                         void **address_p)
{
    ze_context_handle_t context                     = device->driver->context;
    uct_ze_open_handles_func_t zexMemOpenIpcHandles = NULL;
    uct_ze_handle_t local[UCT_ZE_MAX_TILES]         = {0};
    ucs_status_t status;

    /* The handle came from a peer: trust it with nothing that names things. */
    for (unsigned i = 0; i < fds->count; ++i) {
        local[i].handle = *handle;
        memset(&local[i], 0, offsetof(uct_ze_handle_layout_t, rest));
        local[i].fields.fd = fds->at[i];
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
        error = uct_ze_handle_blame(UCT_ZE_ERR_NO_IMPORT);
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
