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

const bool sim_backend_needs_size_hint = true;

static size_t sim_cuda_round_up(size_t size)
{
    size_t unit = 1;

    SIM_CUDA(cuMemGetAllocationGranularity, &unit, &sim_cuda_exportable,
             CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    return SIM_ALIGN_UP(size, unit);
}

/* Takes over the handle. */
static ze_result_t sim_cuda_map(CUmemGenericAllocationHandle handle,
                                size_t size, size_t alignment,
                                sim_backing_t *backing)
{
    CUmemAccessDesc access = {sim_cuda_exportable.location,
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr address;

    if (!SIM_CUDA(cuMemAddressReserve, &address, size,
                  sim_cuda_round_up(alignment), 0, 0)) {
        goto err_release;
    }
    if (!SIM_CUDA(cuMemMap, address, size, 0, handle, 0)) {
        goto err_unreserve;
    }
    if (!SIM_CUDA(cuMemSetAccess, address, size, &access, 1)) {
        goto err_unmap;
    }

    *backing = (sim_backing_t){
            .address = address, .size = size, .private = handle};
    return ZE_RESULT_SUCCESS;

err_unmap:
    SIM_CUDA(cuMemUnmap, address, size);
err_unreserve:
    SIM_CUDA(cuMemAddressFree, address, size);
err_release:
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

    *backing = (sim_backing_t){
            .address = SIM_ALIGN_UP((uintptr_t)start, alignment),
            .size    = size,
            .private = (uintptr_t)start};
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_backend_alloc(ze_memory_type_t type, size_t size,
                              size_t alignment, sim_backing_t *backing)
{
    CUmemGenericAllocationHandle handle;

    if (type != ZE_MEMORY_TYPE_DEVICE) {
        return sim_cuda_alloc_pinned(size, alignment, backing);
    }

    size = sim_cuda_round_up(size);
    if (!SIM_CUDA(cuMemCreate, &handle, size, &sim_cuda_exportable, 0)) {
        return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
    }
    return sim_cuda_map(handle, size, alignment, backing);
}

ze_result_t sim_backend_import(ze_memory_type_t type, int fd, size_t size_hint,
                               sim_backing_t *backing)
{
    CUmemGenericAllocationHandle handle;

    if ((type != ZE_MEMORY_TYPE_DEVICE) || (fd < 0) ||
        !SIM_CUDA(cuMemImportFromShareableHandle, &handle, (void *)(intptr_t)fd,
                  CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)) {
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    }
    return sim_cuda_map(handle, sim_cuda_round_up(size_hint), 1, backing);
}

void sim_backend_free(ze_memory_type_t type, const sim_backing_t *backing)
{
    if (type != ZE_MEMORY_TYPE_DEVICE) {
        SIM_CUDA(cuMemFreeHost, (void *)backing->private);
        return;
    }

    SIM_CUDA(cuMemUnmap, backing->address, backing->size);
    SIM_CUDA(cuMemAddressFree, backing->address, backing->size);
    SIM_CUDA(cuMemRelease, backing->private);
}

int sim_backend_export(ze_memory_type_t type, const sim_backing_t *backing)
{
    int fd;

    if ((type != ZE_MEMORY_TYPE_DEVICE) ||
        !SIM_CUDA(cuMemExportToShareableHandle, &fd, backing->private,
                  CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0)) {
        return -1;
    }

    fcntl(fd, F_SETFD, FD_CLOEXEC);
    return fd;
}
