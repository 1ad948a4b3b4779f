/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The events that libucm_ze gives to UCX. */

#include <common/buffer.h>

#include <ucm/api/ucm.h>

#include <dlfcn.h>
#include <tuple>

namespace
{

using Event = std::tuple<int, void *, size_t, ucs_memory_type_t>;

class Listener
{
public:
    Listener()
    {
        MUST(ucm_set_event_handler(kinds, 0, record, this));
    }

    ~Listener()
    {
        ucm_unset_event_handler(kinds, record, this);
    }

    std::vector<Event> events;

private:
    static constexpr int kinds =
            UCM_EVENT_MEM_TYPE_ALLOC | UCM_EVENT_MEM_TYPE_FREE;

    static void record(ucm_event_type_t kind, ucm_event_t *event, void *arg)
    {
        static_cast<Listener *>(arg)->events.emplace_back(
                kind, event->mem_type.address, event->mem_type.size,
                event->mem_type.mem_type);
    }
};

TEST(events, each_allocation_and_free_is_reported_with_its_range_and_type)
{
    run_alone([](const Rank &) {
        Gpu gpu(0);

        for (auto type : {UCS_MEMORY_TYPE_ZE_HOST, UCS_MEMORY_TYPE_ZE_DEVICE,
                          UCS_MEMORY_TYPE_ZE_MANAGED}) {
            Listener listener;
            void *address = ze_tool_gpu_alloc(&gpu, type, 5000);

            MUST(ze_tool_gpu_free(&gpu, address));
            EXPECT_EQ(listener.events,
                      (std::vector<Event>{
                              {UCM_EVENT_MEM_TYPE_ALLOC, address, 5000, type},
                              {UCM_EVENT_MEM_TYPE_FREE, address, 5000, type}}));
        }
    });
}

TEST(events, a_free_with_a_policy_of_older_memory_is_reported)
{
    run_alone([](const Rank &) {
        ze_memory_free_ext_desc_t desc = {
                ZE_STRUCTURE_TYPE_MEMORY_FREE_EXT_DESC, nullptr,
                ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_BLOCKING_FREE};
        Gpu gpu(0);
        void *address =
                ze_tool_gpu_alloc(&gpu, UCS_MEMORY_TYPE_ZE_DEVICE, 3 * MiB);
        Listener listener;

        MUST(zeMemFreeExt(gpu.context, &desc, address));
        EXPECT_EQ(listener.events,
                  (std::vector<Event>{{UCM_EVENT_MEM_TYPE_FREE, address,
                                       3 * MiB, UCS_MEMORY_TYPE_ZE_DEVICE}}));
    });
}

TEST(events, calls_by_pointers_that_were_looked_up_earlier_are_reported)
{
    run_alone([](const Rank &) {
        /* As SYCL's allocator does */
        void *loader   = dlopen("libze_loader.so.1", RTLD_NOW);
        auto *allocate = reinterpret_cast<decltype(&zeMemAllocDevice)>(
                dlsym(loader, "zeMemAllocDevice"));
        auto *release = reinterpret_cast<decltype(&zeMemFree)>(
                dlsym(loader, "zeMemFree"));
        const ze_device_mem_alloc_desc_t desc = {
                ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC, nullptr, 0, 0};
        const auto type = UCS_MEMORY_TYPE_ZE_DEVICE;
        Gpu gpu(0);
        Listener listener;
        void *address;

        MUST(allocate(gpu.context, &desc, MiB, 0, gpu.device, &address));
        MUST(release(gpu.context, address));
        EXPECT_EQ(listener.events,
                  (std::vector<Event>{
                          {UCM_EVENT_MEM_TYPE_ALLOC, address, MiB, type},
                          {UCM_EVENT_MEM_TYPE_FREE, address, MiB, type}}));
    });
}

TEST(events, a_failed_allocation_is_not_reported)
{
    run_alone([](const Rank &) {
        Gpu gpu(0);
        Listener listener;

        EXPECT_EQ(ze_tool_gpu_alloc(&gpu, UCS_MEMORY_TYPE_ZE_DEVICE, GiB * MiB),
                  nullptr);
        EXPECT_TRUE(listener.events.empty());
    });
}

} // namespace
