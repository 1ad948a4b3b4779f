/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Short copies that the CPU makes through a mapping, and those it must not. */

#include <common/containers.h>
#include <common/ucp.h>
#include <contract/objects.h>
#include <contract/simulated.h>

#include <fstream>
#include <optional>
#include <sys/mount.h>

namespace
{

constexpr auto host = UCS_MEMORY_TYPE_HOST, device = UCS_MEMORY_TYPE_ZE_DEVICE;

enum Copier {
    CPU,
    DRIVER
};

struct Loop : Uct {
    Loop() : Uct("ze_copy")
    {
        connect(address());
    }

    ucs_status_t put_short(const Region &dst, const Region &src,
                           const Piece &piece) const
    {
        return uct_ep_put_short(ep, src.data + piece.position, piece.length,
                                dst.address() + piece.offset, 0);
    }

    ucs_status_t get_short(const Region &dst, const Region &src,
                           const Piece &piece) const
    {
        return uct_ep_get_short(ep, dst.data + piece.offset, piece.length,
                                src.address() + piece.position, 0);
    }

    /* Copies by a put and by a get, and checks the bytes and who moved them. */
    void expect(Copier copier, Region &dst, const Region &src,
                const Piece &piece) const
    {
        for (auto copy : {&Loop::put_short, &Loop::get_short}) {
            unsigned long bytes = counter("bytes"), cpu = counter("cpu_bytes"),
                          batches = counter("batches");

            dst.fill(~piece.seed);
            MUST((this->*copy)(dst, src, piece));
            EXPECT_TRUE(dst.holds({piece})) << piece.length << " bytes";
            EXPECT_EQ(counter("bytes") - bytes, piece.length);
            EXPECT_EQ(counter("cpu_bytes") - cpu,
                      (copier == CPU) ? piece.length : 0);
            EXPECT_EQ(counter("batches") - batches, (copier == CPU) ? 0U : 1U);
        }
    }

    /* Writes the last bytes of the region, and reads them. */
    void expect_both_ways(Copier copier, Region &region) const
    {
        Buffer near(region.gpu, KiB, 5, host);

        expect(copier, region, near, {region.size - 100, 100, 5, 3});
        region.fill(6);
        expect(copier, near, region, {3, 100, 6, region.size - 100});
    }
};

void run_with_loop(const std::function<void(Gpu &, Loop &)> &body,
                   const Environment &environment = {})
{
    auto rank = [&](const Rank &) {
        if (environment.count("ZE_ENABLE_ALT_DRIVERS") == 0) {
            need_simulated_arc();
        }
        Gpu gpu(0);
        Loop uct;

        body(gpu, uct);
    };

    run_alone(rank, environment);
}

void expect_copier(Copier copier, const Environment &environment)
{
    auto body = [&](Gpu &gpu, Loop &uct) {
        Buffer buffer(gpu, MiB, 1);

        uct.expect_both_ways(copier, buffer);
    };

    run_with_loop(body, environment);
}

void expect_limits(size_t to_gpu, size_t from_gpu, size_t gpu_to_gpu,
                   const Environment &environment = {})
{
    auto body = [&](Gpu &gpu, Loop &uct) {
        auto check = [&](ucs_memory_type_t to, ucs_memory_type_t from,
                         size_t limit) {
            Buffer dst(gpu, 32 * KiB, 1, to), src(gpu, 32 * KiB, 2, from);

            if (limit > 0) {
                uct.expect(CPU, dst, src, {3, limit, 2, 5});
            }
            uct.expect(DRIVER, dst, src, {3, limit + 1, 2, 5});
        };

        for (auto near : {host, UCS_MEMORY_TYPE_ZE_HOST}) {
            check(device, near, to_gpu);
            check(near, device, from_gpu);
        }
        check(device, device, gpu_to_gpu);
        check(device, UCS_MEMORY_TYPE_ZE_MANAGED, 0);
        check(UCS_MEMORY_TYPE_ZE_MANAGED, device, 0);
    };

    run_with_loop(body, environment);
}

TEST_WITH(ARC_B, copy_cpu, each_direction_has_its_own_limit)
{
    expect_limits(4 * KiB, 256, 128);
}

TEST_WITH(ONE_DRIVER, copy_cpu, the_limits_are_settings)
{
    expect_limits(0, 16 * KiB, 7,
                  {{"UCX_ZE_COPY_CPU_MAX_TO_GPU", "0"},
                   {"UCX_ZE_COPY_CPU_MAX_FROM_GPU", "16k"},
                   {"UCX_ZE_COPY_CPU_MAX_GPU_TO_GPU", "7"}});
}

TEST_WITH(ONE_DRIVER, copy_cpu, reads_start_and_end_anywhere)
{
    run_with_loop([](Gpu &gpu, Loop &uct) {
        Buffer src(gpu, 64 * KiB, 2), dst(gpu, 128, 1, host);

        for (size_t length : {1, 15, 16, 17, 32, 47}) {
            for (size_t gap = 0; gap <= 16; ++gap) {
                uct.expect(CPU, dst, src,
                           {gap, length, 2, src.size - length - gap});
            }
        }
    });
}

TEST_WITH(ARC_B, copy_cpu, a_new_buffer_at_a_freed_address_gets_its_own_bytes)
{
    run_with_loop([](Gpu &gpu, Loop &uct) {
        std::vector<std::unique_ptr<Buffer>> others;

        for (size_t size : {KiB, 3 * MiB, 3 * MiB, 2 * KiB, KiB, 3 * MiB}) {
            std::optional<Buffer> buffer(std::in_place, gpu, size, 1);

            buffer->bypass_hooks = true;
            uct.expect_both_ways(CPU, *buffer);
            buffer.reset();

            /* This takes the addresses at which the CPU saw the old one. */
            others.push_back(std::make_unique<Buffer>(gpu, size, 9, host));
        }
        for (const auto &other : others) {
            EXPECT_TRUE(other->holds());
        }
    });
}

TEST_WITH(ONE_SETUP | ARC_B, copy_cpu,
          more_buffers_than_it_remembers_stay_apart)
{
    run_with_loop([](Gpu &gpu, Loop &uct) {
        std::vector<std::unique_ptr<Buffer>> buffers(70);
        Buffer src(gpu, KiB, 2, host);

        for (auto &buffer : buffers) {
            buffer = std::make_unique<Buffer>(gpu, KiB, 1);
        }
        for (size_t i = 0; i < 2 * buffers.size(); ++i) {
            MUST(uct.put_short(*buffers[i % buffers.size()], src,
                               {i, 8, 2, i}));
        }
        for (size_t i = 0, j = buffers.size(); i < buffers.size(); ++i, ++j) {
            EXPECT_TRUE(buffers[i]->holds({{i, 8, 2, i}, {j, 8, 2, j}}));
        }
        EXPECT_EQ(uct.counter("cpu_bytes"), 16 * buffers.size());
    });
}

TEST_WITH(ONE_SETUP | ARC_B, copy_cpu, the_pieces_of_a_pool_keep_their_bounds)
{
    auto body = [](Gpu &gpu, Loop &uct) {
        Buffer first(gpu, KiB, 1), second(gpu, KiB, 1), src(gpu, KiB, 2, host);
        std::optional<Buffer> third(std::in_place, gpu, KiB, 1);
        Region freed = *third;
        ExpectLog overrun("overrun the allocation"), gone("no buffer is");

        ASSERT_EQ(Properties(gpu, first.data).id,
                  Properties(gpu, freed.data).id);
        uct.expect_both_ways(CPU, second);
        uct.expect_both_ways(CPU, *third);
        EXPECT_TRUE(first.holds());

        Buffer odd(gpu, 100, 1);
        EXPECT_EQ(uct.put_short(odd, src, {96, 8, 2, 0}), UCS_ERR_INVALID_ADDR);
        EXPECT_TRUE(odd.holds());

        third.reset();
        EXPECT_EQ(uct.put_short(freed, src, {0, 8, 2, 0}),
                  UCS_ERR_INVALID_ADDR);
    };

    run_with_loop(body, uncompressed(one_gpu));
}

size_t count_mapped_objects()
{
    std::ifstream maps("/proc/self/maps");
    size_t count = 0;

    for (std::string line; std::getline(maps, line);) {
        count += (line.find("/memfd:") != std::string::npos) ? 1 : 0;
    }
    return count;
}

/* Both test drivers keep device memory in such files. */
TEST_WITH(ONE_SETUP | ARC_B, copy_cpu, nothing_keeps_a_freed_buffer_alive)
{
    auto body = [](Gpu &gpu, Loop &uct) {
        auto use_and_free = [&] {
            Buffer buffer(gpu, MiB, 1);

            buffer.bypass_hooks = true;
            uct.expect_both_ways(CPU, buffer);
            return count_mapped_objects();
        };

        use_and_free();
        size_t mapped = count_mapped_objects(), fds = count_fds();
        EXPECT_GT(use_and_free(), mapped);
        EXPECT_EQ(count_mapped_objects(), mapped);
        EXPECT_EQ(count_fds(), fds);
    };

    run_with_loop(body, all_gpus);
}

TEST_WITH(ARC_B, copy_cpu, does_not_overtake_a_queued_copy)
{
    run_with_loop([](Gpu &gpu, Loop &uct) {
        Buffer middle(gpu, KiB, 1), queued(gpu, KiB, 2),
                near(gpu, KiB, 3, host);

        ASSERT_EQ(uct.put(queued.data, KiB, middle.address(), 0),
                  UCS_INPROGRESS);
        MUST(uct_ep_fence(uct.ep, 0));
        MUST(uct.put_short(middle, near, {0, 8, 3, 0}));
        MUST(uct.flush());
        EXPECT_TRUE(middle.holds({{0, 8, 3, 0}, {8, KiB - 8, 2, 8}}));

        ASSERT_EQ(uct.put(queued.data, KiB, middle.address(), 0),
                  UCS_INPROGRESS);
        MUST(uct_ep_fence(uct.ep, 0));
        MUST(uct.get_short(near, middle, {0, 8, 2, 0}));
        EXPECT_TRUE(near.holds({{0, 8, 2, 0}}));
        EXPECT_EQ(uct.counter("cpu_bytes"), 0U);

        MUST(uct.flush());
        uct.expect_both_ways(CPU, middle);
    });
}

TEST_WITH(ONE_SETUP | ARC_B, copy_cpu, compressed_memory_is_left_to_the_driver)
{
    auto body = [](Gpu &gpu, Loop &uct) {
        auto exportable = blank<ze_external_memory_export_desc_t>(
                ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC);

        exportable.flags = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;
        Untouched compressed(gpu, 4 * MiB), plain(gpu, MiB, &exportable);

        uct.expect_both_ways(DRIVER, compressed);
        uct.expect_both_ways(CPU, plain);
        uct.expect(DRIVER, plain, compressed, {0, 8, 6, 0});
    };

    run_with_loop(body, one_gpu);
}

TEST(copy_cpu, virtual_memory_is_left_to_the_driver)
{
    run_with_loop([](Gpu &gpu, Loop &uct) {
        constexpr size_t page = VirtualRange::piece;
        auto desc             = blank<ze_physical_mem_desc_t>(
                ZE_STRUCTURE_TYPE_PHYSICAL_MEM_DESC);
        ze_physical_mem_handle_t physical;
        VirtualRange range(gpu, 1, 1);
        Region at_offset(gpu, range.data + page, page);

        desc.size = 2 * page;
        MUST(zePhysicalMemCreate(gpu.context, gpu.device, &desc, &physical));
        MUST(zeVirtualMemMap(gpu.context, at_offset.data, page, physical, page,
                             ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE));
        uct.expect_both_ways(DRIVER, at_offset);
        MUST(zeVirtualMemUnmap(gpu.context, at_offset.data, page));
        MUST(zePhysicalMemDestroy(gpu.context, physical));
    });
}

TEST_WITH(ONE_SETUP | ARC_B, copy_cpu,
          an_import_from_another_card_is_left_to_the_driver)
{
    auto body = [](Gpu &gpu, Loop &uct) {
        Gpu other(1);
        Buffer buffer(gpu, MiB, 1);
        Handle handle(gpu, buffer.data);
        void *view;

        MUST(handle.open(other, handle.fd(), &view));
        Region imported(other, view, MiB);
        uct.expect_both_ways(DRIVER, imported);
        MUST(zeMemCloseIpcHandle(other.context, view));
        MUST(zeMemPutIpcHandle(gpu.context, handle));
    };

    run_with_loop(body, all_gpus);
}

TEST_WITH(ONE_SETUP | ARC_B, copy_cpu,
          a_forked_child_does_not_write_to_its_parent)
{
    run_with_loop([](Gpu &gpu, Loop &uct) {
        Buffer buffer(gpu, KiB, 1), src(gpu, KiB, 2, host);
        int status;

        uct.expect_both_ways(CPU, buffer);
        fflush(stdout);
        pid_t child = fork();
        if (child == 0) {
            _exit((uct.put_short(buffer, src, {0, 8, 2, 0}) == UCS_OK) ? 1 : 0);
        }
        EXPECT_EQ(waitpid(child, &status, 0), child);
        EXPECT_EQ(status, 0);
        EXPECT_TRUE(buffer.holds());
    });
}

TEST_WITH(ONE_SETUP | ARC_B, copy_cpu, works_where_the_loader_wraps_handles)
{
    expect_copier(CPU, {{"ZE_ENABLE_LOADER_INTERCEPT", "1"},
                        {"ZE_ENABLE_LOADER_DRIVER_DDI_PATH", "0"}});
}

TEST_WITH(ONE_DRIVER, copy_cpu, an_old_or_failing_driver_copies_by_itself)
{
    expect_copier(DRIVER, on_software_driver({{"ZE_SIM_HANDLE", "opaque-0"}}));
    for (const char *function : {"zeDriverGetExtensionFunctionAddress",
                                 "zeIntelMemMapDeviceMemToHost"}) {
        expect_copier(DRIVER,
                      on_software_driver({{"ZE_SIM_FAIL_CALL", "1"},
                                          {"ZE_SIM_FAIL_LASTING", "1"},
                                          {"ZE_SIM_FAIL_FUNCTION", function}}));
    }
}

TEST_WITH(ONE_DRIVER, copy_cpu,
          tiles_and_integrated_gpus_are_left_to_the_driver)
{
    expect_copier(DRIVER, on_software_driver({{"ZE_SIM_TILES", "2"}}));
    expect_copier(DRIVER, on_software_driver({{"ZE_SIM_FAULT", "integrated"}}));
}

TEST_WITH(ONE_DRIVER, copy_cpu, keeps_off_a_gpu_that_any_worker_found_lost)
{
    auto body = [](Gpu &gpu, Loop &uct) {
        Buffer near(gpu, 8 * KiB, 2, host);
        Untouched far(gpu, 8 * KiB);
        ExpectLog log("lost", ExpectLog::some);

        uct.expect_both_ways(CPU, far);
        control().lose_device(gpu.device);
        EXPECT_EQ(Loop().put_short(far, near, {0, near.size, 2, 0}),
                  UCS_ERR_IO_ERROR);
        EXPECT_EQ(uct.get_short(near, far, {0, 8, 6, 0}), UCS_ERR_IO_ERROR);
        EXPECT_TRUE(near.holds());
    };

    run_with_loop(body, on_software_driver({}));
}

TEST_WITH(ONE_DRIVER, copy_cpu, notices_a_lost_gpu_by_itself)
{
    auto body = [](Gpu &gpu, Loop &uct) {
        Buffer near(gpu, KiB, 2, host);
        Untouched far(gpu, KiB);
        ExpectLog log("the GPU is lost");

        uct.expect_both_ways(CPU, far);
        control().lose_device(gpu.device);
        await([&] {
            return uct.get_short(near, far, {0, 8, 6, 0}) == UCS_ERR_IO_ERROR;
        });
    };

    run_with_loop(body, on_software_driver({}));
}

TEST_WITH(ONE_DRIVER, copy_cpu, keeps_off_a_gpu_that_fails_its_test)
{
    auto body = [](Gpu &gpu, Loop &uct) {
        ExpectLog log("the CPU's short copies gave wrong bytes in their test");
        Buffer buffer(gpu, MiB, 1);

        uct.expect_both_ways(DRIVER, buffer);
    };

    run_with_loop(body, on_software_driver({{"ZE_SIM_FAULT", "view-wrong"}}));
}

/* The first card's BAR has this size in a sysfs of the rank's own, if not 0. */
void expect_with_bar(Copier copier, size_t bar_size)
{
    auto body = [&](const Rank &) {
        const std::string card = "/sys/bus/pci/devices/0000:e0:00.0";

        enter_namespaces(CLONE_NEWNS);
        if ((mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0) ||
            (mount("none", "/sys/bus", "tmpfs", 0, nullptr) != 0)) {
            skip_test("this machine forbids mounts");
        }
        if (bar_size > 0) {
            std::filesystem::create_directories(card);
            std::ofstream(card + "/resource2").close();
            std::filesystem::resize_file(card + "/resource2", bar_size);
        }

        Gpu gpu(0);
        Buffer buffer(gpu, MiB, 1);
        Loop().expect_both_ways(copier, buffer);
    };

    run_alone(body, on_software_driver({{"ZE_SIM_MACHINE", "pvc"}}));
}

TEST_WITH(ONE_DRIVER, copy_cpu, a_gpu_before_xe2_needs_a_bar_as_large_as_memory)
{
    expect_with_bar(CPU, 128 * GiB);
    expect_with_bar(DRIVER, 256 * MiB);
    expect_with_bar(DRIVER, 0);
}

TEST_WITH(ARC_B, copy_cpu, carries_both_ends_of_an_eager_message)
{
    auto body = [](const Rank &rank) {
        need_simulated_arc();
        Gpu gpu(rank.index);
        Ucp ucp(rank);

        for (size_t size : {8, 256}) {
            Buffer local(gpu, KiB, seeds[rank.index]);

            ucp.transfer(local, {3, size, seeds[0], 5});
        }
        EXPECT_EQ(ze_tool_counter("ze_copy", "cpu_bytes"), 8U + 256U);
        EXPECT_EQ(ze_tool_counter("ze_copy", "batches"), 0U);
    };

    run_pair(body, {{"UCX_ZE_COPY_CPU_COPIES", "y"}});
}

} // namespace
