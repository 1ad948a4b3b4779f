/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_objects.h"

#include <uct/ze/base/ze_memory.h>

/* Fills *_handle_p, which stays NULL if the driver fails. */
#define UCT_ZE_CREATE_ONCE(_handle_p, _function, ...) \
    ucs_typeof(*(_handle_p)) created = NULL; \
    ucs_status_t status              = UCS_OK; \
    if (*(_handle_p) == NULL) { \
        status       = UCT_ZE_CALL(_function, __VA_ARGS__, &created); \
        *(_handle_p) = (status == UCS_OK) ? created : NULL; \
    } \
    return status

static ze_command_queue_desc_t uct_ze_queue_desc(uint32_t group, uint32_t index)
{
    return (ze_command_queue_desc_t){
            .stype   = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
            .ordinal = group,
            .index   = index,
            .mode    = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS};
}

ucs_status_t uct_ze_need_immediate_list(const uct_ze_device_t *device,
                                        uint32_t group, uint32_t index,
                                        ze_command_list_handle_t *list_p)
{
    ze_command_queue_desc_t desc = uct_ze_queue_desc(group, index);

    UCT_ZE_CREATE_ONCE(list_p, zeCommandListCreateImmediate,
                       device->driver->context, device->handle, &desc);
}

ucs_status_t uct_ze_need_list(const uct_ze_device_t *device, uint32_t group,
                              ze_command_list_handle_t *list_p)
{
    ze_command_list_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC,
                                   .commandQueueGroupOrdinal = group};

    UCT_ZE_CREATE_ONCE(list_p, zeCommandListCreate, device->driver->context,
                       device->handle, &desc);
}

ucs_status_t uct_ze_need_queue(const uct_ze_device_t *device, uint32_t group,
                               uint32_t index,
                               ze_command_queue_handle_t *queue_p)
{
    ze_command_queue_desc_t desc = uct_ze_queue_desc(group, index);

    UCT_ZE_CREATE_ONCE(queue_p, zeCommandQueueCreate, device->driver->context,
                       device->handle, &desc);
}

ucs_status_t uct_ze_need_fence(ze_command_queue_handle_t queue,
                               ze_fence_handle_t *fence_p)
{
    ze_fence_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_FENCE_DESC};

    UCT_ZE_CREATE_ONCE(fence_p, zeFenceCreate, queue, &desc);
}

ucs_status_t uct_ze_need_event_pool(const uct_ze_device_t *device,
                                    unsigned count,
                                    ze_event_pool_handle_t *pool_p)
{
    ze_event_pool_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_EVENT_POOL_DESC,
                                 .flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
                                 .count = count};
    ze_device_handle_t handle = device->handle;

    UCT_ZE_CREATE_ONCE(pool_p, zeEventPoolCreate, device->driver->context,
                       &desc, 1, &handle);
}

ucs_status_t uct_ze_need_event(ze_event_pool_handle_t pool, unsigned index,
                               ze_event_handle_t *event_p)
{
    /* Host scope flushes the caches that would hide the bytes from a peer. */
    ze_event_desc_t desc = {.stype  = ZE_STRUCTURE_TYPE_EVENT_DESC,
                            .index  = index,
                            .signal = ZE_EVENT_SCOPE_FLAG_HOST,
                            .wait   = ZE_EVENT_SCOPE_FLAG_HOST};

    UCT_ZE_CREATE_ONCE(event_p, zeEventCreate, pool, &desc);
}

ucs_status_t uct_ze_need_host_memory(const uct_ze_device_t *device, size_t size,
                                     void **address_p)
{
    ze_host_mem_alloc_desc_t desc = {
            .stype = ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC};

    UCT_ZE_CREATE_ONCE(address_p, zeMemAllocHost, device->driver->context,
                       &desc, size, 0);
}

ucs_status_t uct_ze_alloc_exportable(const uct_ze_device_t *device, size_t size,
                                     uintptr_t *address_p)
{
    ze_external_memory_export_desc_t exportable = {
            .stype = ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC,
            .flags = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF};
    ze_device_mem_alloc_desc_t desc = {
            .stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC,
            .pNext = &exportable};
    void *address       = NULL;
    ucs_status_t status = UCT_ZE_TRY(zeMemAllocDevice, device->driver->context,
                                     &desc, size, 0, device->handle, &address);

    *address_p = (status == UCS_OK) ? (uintptr_t)address : 0;
    return status;
}

/*
 * Intel's driver unmaps host memory before it unbinds that from a second card.
 * Another thread's allocation may get the address in between, and would lose
 * its binding.
 */
static void uct_ze_unbind_host_memory(const uct_ze_memory_t *memory)
{
    const uct_ze_device_t *device;

    for (unsigned i = 0; (device = uct_ze_device_at(i)) != NULL; ++i) {
        if (device->driver == memory->driver) {
            UCT_ZE_TRY(zeContextEvictMemory, device->driver->context,
                       device->handle, (void *)memory->base, memory->size);
        }
    }
}

void uct_ze_free_memory(const uct_ze_device_t *device, void *address)
{
    uct_ze_memory_t memory;

    if ((address == NULL) || uct_ze_is_inherited) {
        return;
    }

    /* A pool stays mapped, and its other pieces need their binding. */
    if (!uct_ze_device_is_only_card(device) &&
        (uct_ze_memory_query((uintptr_t)address, &memory) == UCS_OK) &&
        (memory.type == UCS_MEMORY_TYPE_ZE_HOST) &&
        !uct_ze_memory_shares_object(&memory)) {
        uct_ze_unbind_host_memory(&memory);
    }
    UCT_ZE_TRY(zeMemFree, device->driver->context, address);
}
