/*
 * The CUDA back end's memory. Device memory comes from CUDA's virtual memory
 * calls, which export real descriptors; host and shared memory is pinned.
 */

#include "cuda_api.h"

#include <fcntl.h>

static const CUmemAllocationProp sim_cuda_exportable = {
        .type                 = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
        .location             = {.type = CU_MEM_LOCATION_TYPE_DEVICE}};

const bool sim_backend_is_host = false;

static size_t sim_cuda_round_up(size_t size)
{
    size_t unit = 1;

    SIM_CUDA(cuMemGetAllocationGranularity, &unit, &sim_cuda_exportable,
             CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    return SIM_ALIGN_UP(size, unit);
}

uintptr_t sim_backend_reserve(size_t size, size_t alignment)
{
    CUdeviceptr address;

    return SIM_CUDA(cuMemAddressReserve, &address, size,
                    sim_cuda_round_up(alignment), 0, 0) ?
                   address :
                   0;
}

void sim_backend_unreserve(uintptr_t address, size_t size)
{
    SIM_CUDA(cuMemAddressFree, address, size);
}

bool sim_backend_map(const sim_backing_t *backing)
{
    CUmemAccessDesc access = {sim_cuda_exportable.location,
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};

    if (!SIM_CUDA(cuMemMap, backing->address, backing->size, 0,
                  backing->parts[0].private, 0)) {
        return false;
    }
    if (!SIM_CUDA(cuMemSetAccess, backing->address, backing->size, &access,
                  1)) {
        sim_backend_unmap(backing);
        return false;
    }
    return true;
}

void sim_backend_unmap(const sim_backing_t *backing)
{
    SIM_CUDA(cuMemUnmap, backing->address, backing->size);
}

/* Takes over the handle. */
static ze_result_t sim_cuda_map(CUmemGenericAllocationHandle handle,
                                size_t size, size_t alignment,
                                sim_backing_t *backing)
{
    backing->address          = sim_backend_reserve(size, alignment);
    backing->size             = size;
    backing->parts[0].private = handle;
    if ((backing->address != 0) && sim_backend_map(backing)) {
        return ZE_RESULT_SUCCESS;
    }

    if (backing->address != 0) {
        sim_backend_unreserve(backing->address, size);
    }
    SIM_CUDA(cuMemRelease, handle);
    return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
}

static ze_result_t sim_cuda_alloc_pinned(size_t size, size_t alignment,
                                         sim_backing_t *backing)
{
    void *start;

    if (!SIM_CUDA(cuMemHostAlloc, &start, size + alignment,
                  CU_MEMHOSTALLOC_DEVICEMAP)) {
        return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    }

    backing->address          = SIM_ALIGN_UP((uintptr_t)start, alignment);
    backing->parts[0].private = (uintptr_t)start;
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_backend_alloc(ze_memory_type_t type, size_t alignment,
                              sim_backing_t *backing)
{
    size_t size = backing->size;
    CUmemGenericAllocationHandle handle;

    if (backing->num_parts > 1) {
        return sim_refuse(ZE_RESULT_ERROR_UNSUPPORTED_FEATURE,
                          "memory that spans tiles needs the host back end");
    }
    if (type != ZE_MEMORY_TYPE_DEVICE) {
        return sim_cuda_alloc_pinned(size, alignment, backing);
    }

    size = sim_cuda_round_up(size);
    if (!SIM_CUDA(cuMemCreate, &handle, size, &sim_cuda_exportable, 0)) {
        return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
    }
    return sim_cuda_map(handle, size, alignment, backing);
}

ze_result_t sim_backend_import(ze_memory_type_t type, const int *fds,
                               size_t size_hint, sim_backing_t *backing)
{
    int fd = fds[0];
    CUmemGenericAllocationHandle handle;

    if ((type != ZE_MEMORY_TYPE_DEVICE) || (backing->num_parts > 1) ||
        (fd < 0) ||
        !SIM_CUDA(cuMemImportFromShareableHandle, &handle, (void *)(intptr_t)fd,
                  CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)) {
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    }

    /* CUDA does not tell the size. Without a hint, it is the smallest. */
    return sim_cuda_map(handle, sim_cuda_round_up(size_hint + (size_hint == 0)),
                        1, backing);
}

void sim_backend_free(ze_memory_type_t type, const sim_backing_t *backing)
{
    if (type != ZE_MEMORY_TYPE_DEVICE) {
        SIM_CUDA(cuMemFreeHost, (void *)backing->parts[0].private);
        return;
    }

    sim_backend_unmap(backing);
    sim_backend_unreserve(backing->address, backing->size);
    SIM_CUDA(cuMemRelease, backing->parts[0].private);
}

bool sim_backend_pin(const sim_backing_t *backing)
{
    return SIM_CUDA(cuMemHostRegister, backing->bytes, backing->size,
                    CU_MEMHOSTREGISTER_DEVICEMAP);
}

void sim_backend_unpin(const sim_backing_t *backing)
{
    SIM_CUDA(cuMemHostUnregister, backing->bytes);
}

int sim_backend_export(ze_memory_type_t type, sim_backing_t *backing,
                       unsigned part)
{
    int fd;

    if ((type != ZE_MEMORY_TYPE_DEVICE) ||
        !SIM_CUDA(cuMemExportToShareableHandle, &fd, backing->parts[0].private,
                  CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0)) {
        return -1;
    }

    fcntl(fd, F_SETFD, FD_CLOEXEC);
    return fd;
}
