/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The contract for mappings at an offset, and for telling reservations. */

#include "objects.h"

namespace
{

constexpr size_t page = 2 * MiB;

/* Three pages of physical memory, with the pattern of seed 1 */
struct Physical {
    explicit Physical(Gpu &gpu) : gpu(gpu)
    {
        auto desc = blank<ze_physical_mem_desc_t>(
                ZE_STRUCTURE_TYPE_PHYSICAL_MEM_DESC);

        desc.size = size;
        MUST(zeVirtualMemReserve(gpu.context, nullptr, size, &address));
        MUST(zePhysicalMemCreate(gpu.context, gpu.device, &desc, &handle));
        MUST(map(0, size));
        Region(gpu, address, size).fill(1);
        MUST(zeVirtualMemUnmap(gpu.context, address, size));
    }

    ~Physical()
    {
        zeVirtualMemUnmap(gpu.context, address, size);
        zePhysicalMemDestroy(gpu.context, handle);
        zeVirtualMemFree(gpu.context, address, size);
    }

    ze_result_t map(size_t offset, size_t length) const
    {
        return zeVirtualMemMap(gpu.context, address, length, handle, offset,
                               ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE);
    }

    static constexpr size_t size = 3 * page;

    Gpu &gpu;
    void *address                   = nullptr;
    ze_physical_mem_handle_t handle = nullptr;
};

TEST(contract, a_mapping_at_an_offset_is_exported_as_its_whole_physical_memory)
{
    run_alone([](const Rank &) {
        need_simulated_arc();
        Gpu gpu(0), importer(1);
        Physical physical(gpu);
        void *view;

        MUST(physical.map(page, page));
        EXPECT_EQ(range_of(gpu, physical.address),
                  Range(physical.address, page));
        EXPECT_TRUE(Region(gpu, physical.address, page)
                            .holds({{0, page, 1, page}}));

        Handle handle(gpu, physical.address);
        EXPECT_EQ(lseek(handle.fd(), 0, SEEK_END),
                  static_cast<off_t>(Physical::size));
        EXPECT_EQ(handle.pool_offset(), 0U);
        MUST(handle.open(importer, handle.fd(), &view));
        EXPECT_TRUE(Region(importer, view, Physical::size)
                            .holds({{0, Physical::size, 1, 0}}));
        MUST(zeMemCloseIpcHandle(importer.context, view));
        MUST(zeMemPutIpcHandle(gpu.context, handle));
    });
}

TEST(contract, the_cpus_view_of_a_mapping_ignores_its_physical_offset)
{
    run_alone([](const Rank &) {
        need_simulated_arc();
        Gpu gpu(0);
        Physical physical(gpu);
        void *host;

        MUST(physical.map(page, page));
        MUST(find_function<sim_map_to_host_t>(gpu,
                                              "zeIntelMemMapDeviceMemToHost")(
                gpu.context, physical.address, &host, nullptr));
        EXPECT_TRUE(Region(host, page).holds({{0, page, 1, 0}}));
    });
}

TEST(contract, a_physical_offset_must_be_aligned_and_within_the_memory)
{
    run_alone([](const Rank &) {
        need_simulated_arc();
        Gpu gpu(0);
        Physical physical(gpu);

        EXPECT_EQ(physical.map(4 * KiB, page),
                  ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT);
        EXPECT_EQ(physical.map(2 * page, 2 * page),
                  ZE_RESULT_ERROR_INVALID_ARGUMENT);
    });
}

TEST_WITH(ONE_DRIVER, software_driver,
          opaque_c_has_the_physical_offset_in_the_handle)
{
    auto body = [](const Rank &) {
        Gpu gpu(0), importer(1);
        Physical physical(gpu);
        void *view;

        MUST(physical.map(page, page));
        Handle handle(gpu, physical.address);
        EXPECT_EQ(handle.pool_offset(), page);
        EXPECT_EQ(handle.at<uint8_t>(21), 3) << "the kind of memory";
        EXPECT_EQ(lseek(handle.fd(), 0, SEEK_END),
                  static_cast<off_t>(Physical::size));

        MUST(zeMemOpenIpcHandle(importer.context, importer.device, handle, 0,
                                &view));
        EXPECT_EQ(range_of(importer, view), Range(view, 2 * page));
        EXPECT_TRUE(Region(importer, view, page).holds({{0, page, 1, page}}));
        MUST(zeMemCloseIpcHandle(importer.context, view));
        MUST(zeMemPutIpcHandle(gpu.context, handle));
    };

    run_alone(body, on_software_driver({{"ZE_SIM_HANDLE", "opaque-c"}}));
}

TEST(contract, a_hole_in_a_reservation_looks_like_host_memory)
{
    run_alone([](const Rank &) {
        Gpu gpu(0);
        VirtualRange range(gpu, 0, 1);
        auto props = blank<ze_memory_allocation_properties_t>(
                ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES);

        MUST(zeMemGetAllocProperties(gpu.context, range.data, &props, nullptr));
        EXPECT_EQ(props.type, ZE_MEMORY_TYPE_UNKNOWN);
        EXPECT_EQ(reinterpret_cast<uintptr_t>(range.data) >> 63, 0U);
    });
}

TEST(contract, only_a_reservation_has_an_access_attribute_in_any_context)
{
    run_alone([](const Rank &) {
        Gpu gpu(0), other(0);
        VirtualRange range(gpu, 1, 1);
        Buffer buffer(gpu, 3 * MiB, 0);
        ze_memory_access_attribute_t access;
        size_t size;
        auto ask = [&](const void *address, size_t length) {
            return zeVirtualMemGetAccessAttribute(other.context, address,
                                                  length, &access, &size);
        };

        for (size_t offset : {size_t(0), size_t(1), page + 1}) {
            MUST(ask(range.data + offset, 1));
            EXPECT_EQ(access, ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE);
            EXPECT_EQ(size, 2 * page);
        }
        EXPECT_EQ(ask(range.data + 1, 2 * page),
                  ZE_RESULT_ERROR_INVALID_ARGUMENT);
        EXPECT_EQ(ask(buffer.data, 1), ZE_RESULT_ERROR_INVALID_ARGUMENT);
    });
}

} // namespace
