/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The CUDA back end's memory. Device memory comes from CUDA's virtual memory
 * calls, which export real descriptors; host and shared memory is a pinned
 * file.
 */

#include "cuda_api.h"
#include "ledger.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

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

/* Maps and pins the file at any alignment, and takes over its descriptor. */
static ze_result_t sim_cuda_pin_file(int fd, size_t alignment,
                                     sim_backing_t *backing)
{
    size_t span = backing->size + SIM_ALIGN_UP(alignment, SIM_HOST_PAGE);
    char *area =
            mmap(NULL, span, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    size_t head = SIM_ALIGN_UP((uintptr_t)area, alignment) - (uintptr_t)area;

    backing->bytes            = area + head;
    backing->address          = (uintptr_t)backing->bytes;
    backing->parts[0].private = fd;
    if ((area == MAP_FAILED) ||
        (mmap(backing->bytes, backing->size, PROT_READ | PROT_WRITE,
              MAP_SHARED | MAP_FIXED, fd, 0) == MAP_FAILED) ||
        !sim_backend_pin(backing)) {
        munmap(area, span);
        close(fd);
        return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    }

    munmap(area, head);
    munmap(backing->bytes + backing->size, span - head - backing->size);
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
        return sim_cuda_pin_file(sim_part_file_create(backing->parts),
                                 alignment, backing);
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

    if (type == ZE_MEMORY_TYPE_HOST) {
        if (!sim_part_file_describe(fd, backing->parts)) {
            return ZE_RESULT_ERROR_INVALID_ARGUMENT;
        }
        backing->size = backing->parts[0].size;
        return sim_cuda_pin_file(fcntl(fd, F_DUPFD_CLOEXEC, 0), 1, backing);
    }

    if ((backing->num_parts > 1) || (fd < 0) ||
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
        sim_backend_unpin(backing);
        munmap(backing->bytes, backing->size);
        close((int)backing->parts[0].private);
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

    if (type != ZE_MEMORY_TYPE_DEVICE) {
        return fcntl((int)backing->parts[0].private, F_DUPFD_CLOEXEC, 0);
    }
    if (!SIM_CUDA(cuMemExportToShareableHandle, &fd, backing->parts[0].private,
                  CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0)) {
        return -1;
    }

    fcntl(fd, F_SETFD, FD_CLOEXEC);
    return fd;
}
