/* Virtual memory. As in Intel's driver, each mapping is an allocation. */

#include "memory.h"

#include <stdlib.h>

#define SIM_VIRTUAL_PAGE (2UL << 20)

typedef struct _ze_physical_mem_handle_t {
    sim_backing_t backing;
    sim_device_t *device;
    bool is_mapped;
} sim_physical_t;

static bool sim_is_whole_pages(size_t size)
{
    return (size > 0) && (size % SIM_VIRTUAL_PAGE == 0);
}

ze_result_t sim_zeVirtualMemQueryPageSize(ze_context_handle_t context,
                                          ze_device_handle_t device,
                                          size_t size, size_t *page_size)
{
    *page_size = SIM_VIRTUAL_PAGE;
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeVirtualMemReserve(ze_context_handle_t context,
                                    const void *hint, size_t size,
                                    void **address_p)
{
    if (!sim_is_whole_pages(size)) {
        return ZE_RESULT_ERROR_UNSUPPORTED_SIZE;
    }

    *address_p = (void *)sim_backend_reserve(size, SIM_VIRTUAL_PAGE);
    return (*address_p != NULL) ? ZE_RESULT_SUCCESS :
                                  ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
}

ze_result_t sim_zeVirtualMemFree(ze_context_handle_t context,
                                 const void *address, size_t size)
{
    sim_backend_unreserve((uintptr_t)address, size);
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zePhysicalMemCreate(ze_context_handle_t context,
                                    ze_device_handle_t device,
                                    ze_physical_mem_desc_t *desc,
                                    ze_physical_mem_handle_t *physical_p)
{
    sim_physical_t *physical;

    if (!sim_is_whole_pages(desc->size)) {
        return ZE_RESULT_ERROR_UNSUPPORTED_SIZE;
    }

    physical = calloc(1, sizeof(*physical));
    if ((physical == NULL) ||
        (device->root->used + desc->size > sim_config.memory_size) ||
        (sim_backend_alloc(ZE_MEMORY_TYPE_DEVICE, desc->size, 1,
                           &physical->backing) != ZE_RESULT_SUCCESS)) {
        free(physical);
        return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
    }

    device->root->used += desc->size;
    physical->device = device;
    *physical_p      = physical;
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zePhysicalMemDestroy(ze_context_handle_t context,
                                     ze_physical_mem_handle_t physical)
{
    if (physical->is_mapped) {
        return sim_refuse(ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE,
                          "physical memory is destroyed while it is mapped");
    }

    physical->device->root->used -= physical->backing.size;
    sim_backend_free(ZE_MEMORY_TYPE_DEVICE, &physical->backing);
    free(physical);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t sim_map_physical(sim_physical_t *physical, uintptr_t address)
{
    sim_backing_t backing = physical->backing;
    sim_object_t *object;

    backing.address = address;
    for (size_t at = 0; at < backing.size; at += SIM_VIRTUAL_PAGE) {
        if (sim_object_find(address + at) != NULL) {
            return sim_refuse(ZE_RESULT_ERROR_INVALID_ARGUMENT,
                              "0x%lx is mapped already", address + at);
        }
    }
    if (!sim_backend_map(&backing)) {
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    }

    object = sim_object_create(ZE_MEMORY_TYPE_DEVICE, physical->device,
                               &backing);
    if (object == NULL) {
        sim_backend_unmap(&backing);
        return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    }

    object->physical    = physical;
    physical->is_mapped = true;
    return ZE_RESULT_SUCCESS;
}

ze_result_t
sim_zeVirtualMemMap(ze_context_handle_t context, const void *address,
                    size_t size, ze_physical_mem_handle_t physical,
                    size_t offset, ze_memory_access_attribute_t access)
{
    ze_result_t result;

    if (physical->is_mapped || (offset != 0) ||
        (size != physical->backing.size) ||
        !sim_is_whole_pages((uintptr_t)address)) {
        return sim_refuse(ZE_RESULT_ERROR_INVALID_ARGUMENT,
                          "physical memory is mapped whole, once, and at a "
                          "page boundary");
    }

    pthread_rwlock_wrlock(&sim_memory_lock);
    result = sim_map_physical(physical, (uintptr_t)address);
    pthread_rwlock_unlock(&sim_memory_lock);
    return result;
}

ze_result_t sim_zeVirtualMemUnmap(ze_context_handle_t context,
                                  const void *address, size_t size)
{
    pthread_rwlock_wrlock(&sim_memory_lock);
    for (size_t at = 0; at < size; at += SIM_VIRTUAL_PAGE) {
        sim_object_t *object = sim_object_find((uintptr_t)address + at);

        if ((object != NULL) && (object->physical != NULL)) {
            object->physical->is_mapped = false;
            sim_backend_unmap(&object->backing);
            sim_object_destroy(object);
        }
    }
    pthread_rwlock_unlock(&sim_memory_lock);
    return ZE_RESULT_SUCCESS;
}
