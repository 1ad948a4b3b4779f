/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* IPC handles, in each layout that Intel's driver has had, and in one more. */

#include "compression.h"
#include "release.h"

#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Where each field starts; but for the first, 0 means that it is absent. */
typedef struct {
    uint8_t fd_at;
    uint8_t offset;
    uint8_t pid;
    uint8_t kind;
    uint8_t fd_again;
    uint8_t is_compressed;
} sim_layout_t;

/* What the handle is of */
enum {
    SIM_KIND_DEVICE         = 0,
    SIM_KIND_HOST           = 1,
    SIM_KIND_OFFSET_MAPPING = 3 /* whose offset is into its physical memory */
};

/* In the bytes that Intel's driver keeps for fabric data */
#define SIM_HANDLE_SIZE_HINT 32

static const sim_layout_t sim_layouts[SIM_HANDLE_LAST] = {
        [SIM_HANDLE_OPAQUE_C] = {0, 8, 16, 21, 22, 62},
        [SIM_HANDLE_OPAQUE_B] = {0, 8, 16, 21, 22, 62},
        [SIM_HANDLE_OPAQUE_A] = {0, 8, 16, 21, 0, 54},
        [SIM_HANDLE_OPAQUE_0] = {0, 8, 16, 21, 0, 0},
        [SIM_HANDLE_RAW_2]    = {0, 8, 0, 16, 0, 0},
        [SIM_HANDLE_RAW_1]    = {0, 0, 0, 8, 0, 0},
        [SIM_HANDLE_RAW_0]    = {0, 0, 0, 0, 0, 0},
        [SIM_HANDLE_FUTURE]   = {40, 48, 56, 61, 0, 0},
};

static bool sim_handles_have_physical_offset(void)
{
    return sim_config.handle_layout == SIM_HANDLE_OPAQUE_C;
}

static void sim_put_field(ze_ipc_mem_handle_t *handle, unsigned at, size_t size,
                          uint64_t value)
{
    if (at != 0) {
        memcpy(&handle->data[at], &value, size);
    }
}

static uint64_t sim_get_field(const ze_ipc_mem_handle_t *handle, unsigned at,
                              size_t size)
{
    uint64_t value = 0;

    if (at != 0) {
        memcpy(&value, &handle->data[at], size);
    }
    return value;
}

static int sim_handle_fd(const ze_ipc_mem_handle_t *handle)
{
    int fd;

    memcpy(&fd, &handle->data[sim_layouts[sim_config.handle_layout].fd_at],
           sizeof(fd));
    return fd;
}

static void sim_fill_handle(ze_ipc_mem_handle_t *handle,
                            const sim_object_t *object, uintptr_t address,
                            int fd)
{
    const sim_layout_t *layout = &sim_layouts[sim_config.handle_layout];

    /* Intel's never writes the last byte either. */
    memset(handle->data, 0, sizeof(handle->data) - 1);
    memcpy(&handle->data[layout->fd_at], &fd, sizeof(int));
    sim_put_field(handle, layout->fd_again, sizeof(int), fd);
    sim_put_field(handle, layout->offset, sizeof(uint64_t),
                  sim_pool_offset(object, address));
    sim_put_field(handle, layout->pid, sizeof(pid_t), getpid());
    sim_put_field(handle, layout->kind, 1,
                  (object->type == ZE_MEMORY_TYPE_HOST) ? SIM_KIND_HOST :
                                                          SIM_KIND_DEVICE);
    if (sim_handles_have_physical_offset() && (object->physical_offset != 0)) {
        sim_put_field(handle, layout->kind, 1, SIM_KIND_OFFSET_MAPPING);
        sim_put_field(handle, layout->offset, sizeof(uint64_t),
                      object->physical_offset);
    }
    sim_put_field(handle, layout->is_compressed, 1,
                  sim_object_claims_compression(object));
    sim_put_field(handle, SIM_HANDLE_SIZE_HINT, sizeof(uint64_t),
                  sim_backend_is_host ? 0 : object->backing.size);
}

static ze_result_t sim_fill_handles(sim_object_t *object, uintptr_t address,
                                    uint32_t count,
                                    ze_ipc_mem_handle_t *handles)
{
    for (uint32_t i = 0; i < count; ++i) {
        int fd = sim_object_export(object, i);

        /* Intel's takes back none of the earlier ones either. */
        if (fd < 0) {
            return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
        }
        sim_fill_handle(&handles[i], object, address, fd);
    }
    return ZE_RESULT_SUCCESS;
}

/* In Intel's driver, an import of several parts has only the first one's. */
static uint32_t sim_count_handles(const sim_object_t *object)
{
    return object->backing.is_imported ? 1 : object->backing.num_parts;
}

ze_result_t sim_zexMemGetIpcHandles(ze_context_handle_t context,
                                    const void *pointer, uint32_t *count,
                                    ze_ipc_mem_handle_t *handles)
{
    ze_result_t result = ZE_RESULT_ERROR_INVALID_ARGUMENT;
    sim_object_t *object, unmapped = {.type = ZE_MEMORY_TYPE_DEVICE};

    /* As Intel's driver does, for importers that use pidfd_getfd under Yama */
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);

    pthread_rwlock_wrlock(&sim_memory_lock);
    object = sim_object_find((uintptr_t)pointer);

    /* Its handle calls all physical memory device memory. */
    if ((object == NULL) && (sim_release() >= SIM_RELEASE_26_27)) {
        unmapped.physical = sim_physical_find(pointer);
    }
    if (unmapped.physical != NULL) {
        unmapped.backing = unmapped.physical->backing;
        object           = &unmapped;
    }
    if (object != NULL) {
        /* Intel's fills an array even where the count came as 0. */
        sim_list_size(count, handles, sim_count_handles(object));
        result = sim_fill_handles(object, (uintptr_t)pointer,
                                  (handles != NULL) ? *count : 0, handles);
    }
    pthread_rwlock_unlock(&sim_memory_lock);
    return result;
}

ze_result_t sim_zeMemGetIpcHandle(ze_context_handle_t context,
                                  const void *pointer,
                                  ze_ipc_mem_handle_t *handle)
{
    return sim_zexMemGetIpcHandles(context, pointer, &(uint32_t){1}, handle);
}

/*
 * It goes by the number alone, so a stale handle can release another buffer's.
 */
ze_result_t sim_zeMemPutIpcHandle(ze_context_handle_t context,
                                  ze_ipc_mem_handle_t handle)
{
    pthread_rwlock_wrlock(&sim_memory_lock);
    sim_export_put(sim_handle_fd(&handle));
    pthread_rwlock_unlock(&sim_memory_lock);
    return ZE_RESULT_SUCCESS;
}

static int sim_fetch_fd(pid_t pid, int fd)
{
    int pidfd = (int)syscall(SYS_pidfd_open, pid, 0);
    int local = (int)syscall(SYS_pidfd_getfd, pidfd, fd, 0);

    if (pidfd >= 0) {
        close(pidfd);
    }
    return local;
}

/* Completes the import from the last of its handles. */
static ze_result_t sim_open(sim_device_t *device, sim_import_t import,
                            const ze_ipc_mem_handle_t *last, void **address_p)
{
    const sim_layout_t *layout = &sim_layouts[sim_config.handle_layout];
    uint64_t kind              = sim_get_field(last, layout->kind, 1);
    uint64_t offset = sim_get_field(last, layout->offset, sizeof(offset));
    ze_result_t result;

    if ((kind == SIM_KIND_OFFSET_MAPPING) &&
        sim_handles_have_physical_offset()) {
        import.physical_offset = offset;
        offset                 = 0;
    } else if (kind > SIM_KIND_HOST) {
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    }

    import.type = (kind == SIM_KIND_HOST) ? ZE_MEMORY_TYPE_HOST :
                                            ZE_MEMORY_TYPE_DEVICE;
    import.size_hint =
            sim_get_field(last, SIM_HANDLE_SIZE_HINT, sizeof(uint64_t));
    result = sim_memory_import(device, &import, address_p);
    if (result == ZE_RESULT_SUCCESS) {
        *address_p = (char *)*address_p + offset;
    }
    return result;
}

ze_result_t
sim_zexMemOpenIpcHandles(ze_context_handle_t context, ze_device_handle_t device,
                         uint32_t count, ze_ipc_mem_handle_t *handles,
                         ze_ipc_memory_flags_t flags, void **address_p)
{
    const sim_layout_t *layout = &sim_layouts[sim_config.handle_layout];
    int fds[SIM_MAX_TILES];

    if ((count == 0) || (count > SIM_MAX_TILES)) {
        return sim_refuse(ZE_RESULT_ERROR_INVALID_ARGUMENT,
                          "no allocation has %u handles", count);
    }

    for (uint32_t i = 0; i < count; ++i) {
        if (sim_get_field(&handles[i], layout->kind, 1) != SIM_KIND_DEVICE) {
            return ZE_RESULT_ERROR_INVALID_ARGUMENT;
        }
        fds[i] = sim_handle_fd(&handles[i]);
    }
    return sim_open(device, (sim_import_t){.fds = fds, .count = count},
                    &handles[count - 1], address_p);
}

ze_result_t
sim_zeMemOpenIpcHandle(ze_context_handle_t context, ze_device_handle_t device,
                       ze_ipc_mem_handle_t handle, ze_ipc_memory_flags_t flags,
                       void **address_p)
{
    const sim_layout_t *layout = &sim_layouts[sim_config.handle_layout];
    pid_t pid      = (pid_t)sim_get_field(&handle, layout->pid, sizeof(pid_t));
    int fd         = sim_handle_fd(&handle);
    bool is_remote = (layout->fd_again != 0) ?
                             (sim_get_field(&handle, layout->fd_again,
                                            sizeof(int)) == (uint64_t)fd) :
                             (pid != 0);
    ze_result_t result;

    if (is_remote) {
        fd = sim_fetch_fd(pid, fd);
    }

    /* Of all ways to import, only this one heeds the flag. */
    result =
            sim_open(device,
                     (sim_import_t){.fds           = &fd,
                                    .count         = 1,
                                    .is_compressed = sim_get_field(
                                            &handle, layout->is_compressed, 1)},
                     &handle, address_p);

    /* From 26.27 at the latest, it closes that of host memory in any case. */
    if ((fd >= 0) && (is_remote || ((sim_get_field(&handle, layout->kind, 1) ==
                                     SIM_KIND_HOST) &&
                                    (sim_release() >= SIM_RELEASE_26_27)))) {
        close(fd);
    }
    return result;
}

ze_result_t sim_zeMemCloseIpcHandle(ze_context_handle_t context,
                                    const void *pointer)
{
    return sim_zeMemFree(context, (void *)pointer);
}
