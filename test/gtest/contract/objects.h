/* Level Zero objects for tests that use the driver directly. */

#ifndef TEST_OBJECTS_H
#define TEST_OBJECTS_H

#include <common/buffer.h>

/* An asynchronous copy queue with one event */
struct Engine {
    explicit Engine(const Gpu &gpu)
    {
        ze_command_queue_desc_t queue_desc = {
                ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
                nullptr,
                gpu.copy_group,
                0,
                0,
                ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS,
                ZE_COMMAND_QUEUE_PRIORITY_NORMAL};
        ze_command_list_desc_t list_desc = {ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC,
                                            nullptr, gpu.copy_group, 0};
        ze_event_pool_desc_t pool_desc   = {ZE_STRUCTURE_TYPE_EVENT_POOL_DESC,
                                            nullptr,
                                            ZE_EVENT_POOL_FLAG_HOST_VISIBLE, 1};
        ze_event_desc_t event_desc = {ZE_STRUCTURE_TYPE_EVENT_DESC, nullptr, 0,
                                      ZE_EVENT_SCOPE_FLAG_HOST,
                                      ZE_EVENT_SCOPE_FLAG_HOST};
        ze_fence_desc_t fence_desc = {ZE_STRUCTURE_TYPE_FENCE_DESC, nullptr, 0};

        MUST(zeCommandListCreateImmediate(gpu.context, gpu.device, &queue_desc,
                                          &immediate));
        MUST(zeCommandQueueCreate(gpu.context, gpu.device, &queue_desc,
                                  &queue));
        MUST(zeCommandListCreate(gpu.context, gpu.device, &list_desc, &list));
        MUST(zeFenceCreate(queue, &fence_desc, &fence));
        MUST(zeEventPoolCreate(gpu.context, &pool_desc, 0, nullptr, &pool));
        MUST(zeEventCreate(pool, &event_desc, &event));
    }

    ~Engine()
    {
        zeCommandListDestroy(immediate);
        zeCommandListDestroy(list);
        zeFenceDestroy(fence);
        zeCommandQueueDestroy(queue);
        zeEventDestroy(event);
        zeEventPoolDestroy(pool);
    }

    ze_command_list_handle_t immediate = nullptr, list = nullptr;
    ze_command_queue_handle_t queue = nullptr;
    ze_fence_handle_t fence         = nullptr;
    ze_event_pool_handle_t pool     = nullptr;
    ze_event_handle_t event         = nullptr;
};

#endif
