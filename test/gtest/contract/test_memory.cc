/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The contract for virtual, large and plentiful memory, and for its figures. */

#include "objects.h"

#include <level_zero/zes_api.h>

#include <algorithm>
#include <numeric>
#include <set>

namespace
{

constexpr size_t page = 64 * KiB;

/* Both drivers that stand in for a GPU hold a descriptor for each import. */
void need_small_pages_and_fds(const Gpu &gpu, size_t fds)
{
    size_t size;

    MUST(zeVirtualMemQueryPageSize(gpu.context, gpu.device, page, &size));
    if (size != page) {
        skip_test("needs 64 KiB pages");
    }
    need_fds(fds);
}

/* A reservation whose pages are mapped one by one */
struct Pages {
    Pages(Gpu &gpu, size_t count) : gpu(gpu), physical(count)
    {
        MUST(zeVirtualMemReserve(gpu.context, nullptr, count * page,
                                 reinterpret_cast<void **>(&data)));
    }

    ~Pages()
    {
        for (size_t i = 0; i < physical.size(); ++i) {
            unmap(i);
        }
        EXPECT_EQ(zeVirtualMemFree(gpu.context, data, physical.size() * page),
                  ZE_RESULT_SUCCESS);
    }

    char *at(size_t index) const
    {
        return data + (index * page);
    }

    void map(size_t index, void *extension = nullptr)
    {
        auto desc = blank<ze_physical_mem_desc_t>(
                ZE_STRUCTURE_TYPE_PHYSICAL_MEM_DESC, extension);

        desc.size = page;
        MUST(zePhysicalMemCreate(gpu.context, gpu.device, &desc,
                                 &physical[index]));
        MUST(zeVirtualMemMap(gpu.context, at(index), page, physical[index], 0,
                             ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE));
    }

    void unmap(size_t index)
    {
        if (physical[index] != nullptr) {
            EXPECT_EQ(zeVirtualMemUnmap(gpu.context, at(index), page),
                      ZE_RESULT_SUCCESS);
            EXPECT_EQ(zePhysicalMemDestroy(gpu.context, physical[index]),
                      ZE_RESULT_SUCCESS);
            physical[index] = nullptr;
        }
    }

    Gpu &gpu;
    char *data = nullptr;
    std::vector<ze_physical_mem_handle_t> physical;
};

void store(Gpu &gpu, void *address, uint64_t value)
{
    MUST(ze_tool_gpu_copy(&gpu, address, &value, sizeof(value)));
}

uint64_t load(Gpu &gpu, const void *address)
{
    uint64_t value = 0;

    MUST(ze_tool_gpu_copy(&gpu, &value, address, sizeof(value)));
    return value;
}

char *open_own(const Gpu &gpu, const void *address)
{
    Handle handle(gpu, address);
    void *view;

    MUST(handle.open(gpu, handle.fd(), &view));
    MUST(zeMemPutIpcHandle(gpu.context, handle));
    return static_cast<char *>(view);
}

TEST_WITH(ONE_SETUP, contract,
          each_of_4096_pieces_has_its_own_id_and_can_be_imported)
{
    run_alone([](const Rank &) {
        const size_t count = 4096, stride = 61;
        Gpu gpu(0);
        need_small_pages_and_fds(gpu, 4 * count);
        Pages pages(gpu, count);
        std::vector<char *> views(count);
        std::set<uint64_t> ids;

        for (size_t i = 0; i < count; ++i) {
            pages.map(i);
            ids.insert(Properties(gpu, pages.at(i)).id);
        }
        EXPECT_EQ(ids.size(), count);

        for (size_t i = 0; i < count; i += stride) {
            store(gpu, pages.at(i + 1) - 8, i + 1);
        }
        for (size_t i = 0; i < count; ++i) {
            views[i] = open_own(gpu, pages.at(i));
        }
        for (size_t i = 0; i < count; i += stride) {
            EXPECT_EQ(load(gpu, views[i] + page - 8), i + 1);
            store(gpu, views[i], ~i);
            EXPECT_EQ(load(gpu, pages.at(i)), ~i);
        }
        for (char *view : views) {
            MUST(zeMemCloseIpcHandle(gpu.context, view));
        }
    });
}

TEST(contract, a_piece_mapped_anew_is_new_memory_and_the_old_export_lives_on)
{
    run_alone([](const Rank &) {
        Gpu gpu(0);
        need_small_pages_and_fds(gpu, 0);
        Pages pages(gpu, 3);
        void *old;

        for (size_t i = 0; i < 3; ++i) {
            pages.map(i);
        }
        Region(gpu, pages.data, 3 * page).fill(1);

        Handle handle(gpu, pages.at(1));
        pages.unmap(1);
        EXPECT_EQ(Properties(gpu, pages.at(1)).type, ZE_MEMORY_TYPE_UNKNOWN);
        EXPECT_EQ(range_of(gpu, pages.at(1)), no_range);

        pages.map(1);
        Region(gpu, pages.at(1), page).fill(2);
        MUST(handle.open(gpu, handle.fd(), &old));
        MUST(zeMemPutIpcHandle(gpu.context, handle));
        EXPECT_FALSE(is_open(handle.fd()));

        char *fresh = open_own(gpu, pages.at(1));
        EXPECT_TRUE(Region(gpu, old, page).holds({{0, page, 1, page}}));
        EXPECT_TRUE(Region(gpu, fresh, page).holds({{0, page, 2, 0}}));
        MUST(zeMemCloseIpcHandle(gpu.context, old));
        MUST(zeMemCloseIpcHandle(gpu.context, fresh));
    });
}

TEST(contract, imported_pieces_can_be_mapped_end_to_end)
{
    run_alone([](const Rank &) {
        Gpu owner(0), importer(1);
        need_small_pages_and_fds(owner, 0);
        Pages pages(owner, 2), view(importer, 2);

        if (driver_name() == "system") {
            skip_test("needs Intel's driver 26.18 or later");
        }
        for (size_t i = 0; i < 2; ++i) {
            pages.map(i);
            Handle handle(owner, pages.at(i));
            ze_external_memory_import_fd_t import = {
                    ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD, nullptr,
                    ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF, dup(handle.fd())};

            view.map(i, &import);
            MUST(zeMemPutIpcHandle(owner.context, handle));
        }
        Region(owner, pages.data, 2 * page).fill(3);
        EXPECT_TRUE(Region(importer, view.data, 2 * page)
                            .holds({{0, 2 * page, 3, 0}}));
    });
}

TEST(contract, from_2_mib_physical_memory_comes_in_pages_of_that_size)
{
    run_alone([](const Rank &) {
        Gpu gpu(0);
        auto desc = blank<ze_physical_mem_desc_t>(
                ZE_STRUCTURE_TYPE_PHYSICAL_MEM_DESC);
        ze_physical_mem_handle_t physical;
        size_t size;
        void *address;

        desc.size = (2 * MiB) + page;
        MUST(zeVirtualMemQueryPageSize(gpu.context, gpu.device, desc.size,
                                       &size));
        EXPECT_EQ(size, 2 * MiB);
        EXPECT_EQ(
                zePhysicalMemCreate(gpu.context, gpu.device, &desc, &physical),
                ZE_RESULT_ERROR_UNSUPPORTED_SIZE);
        MUST(zeVirtualMemReserve(gpu.context, nullptr, desc.size, &address));
        MUST(zeVirtualMemFree(gpu.context, address, desc.size));
    });
}

/* The driver takes the copy without complaint. */
void expect_fault(unsigned ordinal, const std::vector<size_t> &mapped)
{
    auto body = [&](const Rank &) {
        if ((driver_name() != "host") && (driver_name() != "intel")) {
            skip_test("injects a fault, which would reset a real GPU");
        }

        Gpu owner(0), gpu(ordinal);
        Pages pages(owner, 64);
        Buffer dst(gpu, 64 * page, 0);
        Engine engine(gpu);

        for (size_t index : mapped) {
            pages.map(index);
            MUST(zeContextMakeMemoryResident(gpu.context, gpu.device,
                                             pages.at(index), page));
        }
        MUST(zeCommandListAppendMemoryCopy(engine.immediate, dst.data,
                                           pages.data, 64 * page, nullptr, 0,
                                           nullptr));
        EXPECT_EQ(zeCommandListHostSynchronize(engine.immediate, UINT64_MAX),
                  ZE_RESULT_ERROR_DEVICE_LOST);
    };

    run_alone(body, all_gpus);
}

TEST(contract, a_copy_across_a_hole_loses_the_device)
{
    expect_fault(0, {0, 63});
}

TEST_WITH(ARC_B, contract,
          a_copy_across_pieces_of_another_card_loses_the_device)
{
    std::vector<size_t> all(64);

    std::iota(all.begin(), all.end(), 0);
    expect_fault(1, all);
}

TEST_WITH(ONE_SETUP | GIBIBYTES | ARC_B, contract,
          an_allocation_above_4_gib_is_imported_whole)
{
    run_alone([](const Rank &) {
        const size_t size = 5 * GiB, far = (4 * GiB) + 8;
        Gpu gpu(0);
        char *data = static_cast<char *>(allocate(gpu, size));

        if ((data == nullptr) && (driver_name() == "system")) {
            skip_test("needs 5 GiB of device memory");
        }
        ASSERT_NE(data, nullptr);
        store(gpu, data + 8, 1);
        store(gpu, data + far, 2);

        char *view = open_own(gpu, data);
        EXPECT_EQ(range_of(gpu, view + far), Range(view, size));
        EXPECT_EQ(load(gpu, view + 8), 1U);
        EXPECT_EQ(load(gpu, view + far), 2U);
        MUST(zeMemCloseIpcHandle(gpu.context, view));
        MUST(ze_tool_gpu_free(&gpu, data));
    });
}

TEST(contract, memory_on_one_tile_has_one_handle_among_the_many)
{
    auto body = [](const Rank &) {
        Gpu gpu(0);
        Buffer buffer(gpu, 3 * MiB, 4);
        auto *get =
                find_function<sim_get_handles_t>(gpu, "zexMemGetIpcHandles");
        auto *open =
                find_function<sim_open_handles_t>(gpu, "zexMemOpenIpcHandles");
        auto handles = list_of<Handle>(get, gpu.context, buffer.data);
        void *view;

        if (!list_of<ze_device_handle_t>(zeDeviceGetSubDevices, gpu.device)
                     .empty()) {
            skip_test("needs a device without tiles");
        }
        ASSERT_EQ(handles.size(), 1U);
        MUST(open(gpu.context, gpu.device, 1, handles.data(), 0, &view));
        EXPECT_TRUE(Region(gpu, view, 3 * MiB).holds({{0, 3 * MiB, 4, 0}}));
        MUST(zeMemCloseIpcHandle(gpu.context, view));
        MUST(zeMemPutIpcHandle(gpu.context, handles[0]));
    };

    run_alone(body, uncompressed({}));
}

TEST(contract, usable_memory_falls_with_an_allocation_and_returns_with_its_free)
{
    run_alone([](const Rank &) {
        Gpu gpu(0);

        if (driver_name() == "system") {
            skip_test("other programs may use this GPU's memory");
        }
        ASSERT_TRUE(lists_usable_memory(gpu));

        uint64_t before = usable_memory(gpu.device);
        void *data      = allocate(gpu, GiB);

        EXPECT_EQ(usable_memory(gpu.device), before - GiB);
        MUST(ze_tool_gpu_free(&gpu, data));
        EXPECT_EQ(usable_memory(gpu.device), before);
    });
}

TEST_WITH(ARC_B, contract,
          sysman_ignores_the_mask_and_has_the_card_under_its_uuid)
{
    auto body = [](const Rank &) {
        if (driver_name() == "system") {
            skip_test("needs two cards without tiles, and the right to sysman");
        }

        Gpu gpu(0);
        auto core = blank<ze_device_properties_t>(
                ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
        auto props = blank<zes_device_properties_t>(
                ZES_STRUCTURE_TYPE_DEVICE_PROPERTIES);
        auto state = blank<zes_mem_state_t>(ZES_STRUCTURE_TYPE_MEM_STATE);

        MUST(zeDeviceGetProperties(gpu.device, &core));
        MUST(zesInit(0));
        auto cards = list_of<zes_device_handle_t>(
                zesDeviceGet, list_of<zes_driver_handle_t>(zesDriverGet).at(0));
        ASSERT_EQ(cards.size(), 2U);
        auto card = std::find_if(cards.begin(), cards.end(), [&](auto *each) {
            MUST(zesDeviceGetProperties(each, &props));
            return memcmp(&props.core.uuid, &core.uuid, sizeof(core.uuid)) == 0;
        });
        ASSERT_NE(card, cards.end());

        MUST(zesMemoryGetState(
                list_of<zes_mem_handle_t>(zesDeviceEnumMemoryModules, *card)
                        .at(0),
                &state));
        EXPECT_GT(state.free, 0U);
        EXPECT_LE(state.free, state.size);
    };

    run_alone(body, {{"ZE_AFFINITY_MASK", "1"}});
}

TEST_WITH(ONE_DRIVER | MANY_OPERATIONS, software_driver,
          holds_100000_allocations_and_reuses_their_addresses)
{
    auto body = [](const Rank &) {
        Gpu gpu(0);
        std::vector<void *> all(100000);

        for (void *&address : all) {
            address = allocate(gpu, KiB);
            ASSERT_NE(address, nullptr);
        }

        store(gpu, all.back(), 7);
        Handle handle(gpu, all.back());
        char *view = open_own(gpu, all.back());
        EXPECT_EQ(load(gpu, view + handle.pool_offset()), 7U);
        MUST(zeMemCloseIpcHandle(gpu.context, view));

        std::set<void *> gaps;
        for (size_t i = 0; i < all.size(); i += 4) {
            MUST(ze_tool_gpu_free(&gpu, all[i]));
            gaps.insert(all[i]);
        }
        size_t reused = 0;
        for (size_t i = 0; i < all.size(); i += 4) {
            all[i] = allocate(gpu, KiB);
            reused += gaps.count(all[i]);
        }

        /* A pool that is not yet full serves its tail too. */
        EXPECT_GE(reused, gaps.size() - (2 * MiB / KiB));
        for (void *address : all) {
            MUST(ze_tool_gpu_free(&gpu, address));
        }
    };

    run_alone(body, on_software_driver({}));
    run_alone(body, on_software_driver(one_gpu));
}

TEST_WITH(ONE_DRIVER, software_driver, misuse_of_a_reservation_is_an_error)
{
    auto body = [](const Rank &) {
        Gpu gpu(0);
        Pages pages(gpu, 3);

        pages.map(0);
        pages.map(2);
        EXPECT_EQ(zeVirtualMemFree(gpu.context, pages.data, 3 * page),
                  ZE_RESULT_ERROR_INVALID_ARGUMENT);
        MUST(zeVirtualMemUnmap(gpu.context, pages.at(2), page));
        EXPECT_EQ(zeVirtualMemMap(gpu.context, pages.at(3), page,
                                  pages.physical[2], 0,
                                  ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE),
                  ZE_RESULT_ERROR_INVALID_ARGUMENT);
    };

    run_alone(body, on_software_driver({}));
}

} // namespace
