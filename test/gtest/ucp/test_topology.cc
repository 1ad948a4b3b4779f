/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Machines of several cards and tiles, which the test drivers pose as. */

#include <common/containers.h>
#include <common/seats.h>
#include <contract/objects.h>
#include <contract/simulated.h>

#include <algorithm>
#include <list>
#include <optional>

namespace
{

void expect_direct(Gpu &gpu, Ucp &ucp)
{
    /* On a card of two tiles, the second has a part on each. */
    for (size_t size : {4 * KiB, MiB + (64 * KiB) + 1}) {
        Buffer local(gpu, size, 0);
        size_t moved = get_and_put(ucp, local);

        EXPECT_EQ(ucp.direct_bytes(), moved);
    }
}

Environment pvc(const char *hierarchy, Environment more = {})
{
    more.insert({{"ZE_SIM_MACHINE", "pvc"},
                 {"ZE_FLAT_DEVICE_HIERARCHY", hierarchy}});
    return more;
}

TEST_WITH(ONE_SETUP, topology, two_cards_on_pcie_go_direct_under_any_masks)
{
    const Environment arc = uncompressed({{"ZE_SIM_MACHINE", "arc"}});

    run_seated(arc, {"0", 0}, {"1", 0}, expect_direct);
    run_seated(arc, {"1", 0}, {"0", 0}, expect_direct);
    run_seated(arc, {"0,1", 0}, {"1,0", 1}, expect_direct);
    run_seated(arc, {"", 1}, {"0", 0}, expect_direct);
}

TEST_WITH(ONE_SETUP, topology,
          tiles_go_direct_in_the_flat_and_combined_hierarchies)
{
    for (const char *hierarchy : {"FLAT", "COMBINED"}) {
        run_seated(pvc(hierarchy), {"", 0}, {"", 1}, expect_direct);
        run_seated(pvc(hierarchy), {"", 11}, {"", 2}, expect_direct);
        run_seated(pvc(hierarchy), {"0", 0}, {"1", 0}, expect_direct);
        run_seated(pvc(hierarchy), {"3,4", 1}, {"9", 0}, expect_direct);
    }
}

TEST_WITH(ONE_SETUP, topology, allocations_that_span_two_tiles_go_direct)
{
    for (const char *route : {"socket", "pidfd"}) {
        Environment machine =
                pvc("COMPOSITE", {{"UCX_ZE_IPC_FD_ROUTE", route}});

        run_seated(machine, {"", 0}, {"", 5}, expect_direct);
        run_seated(machine, {"2", 0}, {"2", 0}, expect_direct);
        run_seated(machine, {"0.1", 0}, {"3", 0}, expect_direct);
    }
}

TEST_WITH(ONE_SETUP, topology, so_they_do_where_the_loader_wraps_handles)
{
    run_seated(pvc("COMPOSITE", {{"ZE_ENABLE_LOADER_INTERCEPT", "1"},
                                 {"ZE_ENABLE_LOADER_DRIVER_DDI_PATH", "0"}}),
               {"", 0}, {"", 5}, expect_direct);
}

TEST_WITH(ONE_SETUP, topology,
          single_tiles_go_direct_in_the_composite_hierarchy)
{
    run_seated(pvc("COMPOSITE"), {"0.0", 0}, {"0.1", 0}, expect_direct);
    run_seated(pvc("COMPOSITE"), {"4", 0}, {"0.1,1.0", 1}, expect_direct);
}

TEST_WITH(ONE_SETUP, topology, one_process_uses_one_key_from_several_gpus)
{
    run_seated(pvc("FLAT"), {"", 0}, {"", 4}, [](Gpu &gpu, Ucp &ucp) {
        Buffer shared(gpu, MiB, seeds[1]);

        ucp.share(shared);
        for (unsigned ordinal = 0; (ucp.rank.index == 0) && (ordinal < 12);
             ++ordinal) {
            Gpu other(ordinal);
            Buffer local(other, MiB, seeds[0]);

            MUST(ucp.wait(ucp.get(local, {1, MiB - 3, seeds[1], 2})));
            EXPECT_TRUE(local.holds({{1, MiB - 3, seeds[1], 2}}));
        }
        EXPECT_EQ(ucp.direct_bytes(), 12 * (MiB - 3));
        ucp.unshare();
    });
}

/* What each engine of the initiator's GPU ran for gets, one after the other */
std::vector<uint64_t> engines_after_gets(Gpu &gpu, Ucp &ucp, size_t size,
                                         unsigned count)
{
    Buffer local(gpu, size, seeds[ucp.rank.index]);
    std::vector<uint64_t> bytes;

    /*
     * The key is then tried on this GPU, and the pair's test copies are over.
     */
    ucp_mem_h memh;
    MUST(ze_tool_link_register(&ucp, local.data, size, &memh));
    MUST(ucp_mem_unmap(ucp.context, memh));

    ucp.share(local);
    if (ucp.rank.index == 0) {
        sim_device_stats_t before = device_stats(gpu.device);

        for (unsigned i = 0; i < count; ++i) {
            MUST(ucp.wait(ucp.get(local, {0, size, seeds[1], 0})));
        }
        sim_device_stats_t after = device_stats(gpu.device);
        EXPECT_TRUE(local.holds({{0, size, seeds[1], 0}}));

        bytes.push_back(after.engines[SIM_GROUP_COPY][0].bytes -
                        before.engines[SIM_GROUP_COPY][0].bytes);
        for (unsigned i = 0; i < SIM_MAX_QUEUES; ++i) {
            bytes.push_back(after.engines[SIM_GROUP_LINK][i].bytes -
                            before.engines[SIM_GROUP_LINK][i].bytes);
        }
    }
    EXPECT_EQ(ucp.direct_bytes(), count * size);
    ucp.unshare();
    return bytes;
}

void expect_engines(unsigned peer_tile, size_t size,
                    const std::vector<uint64_t> &expected, unsigned count = 1)
{
    run_seated(pvc("FLAT"), {"", 0}, {"", peer_tile}, [&](Gpu &gpu, Ucp &ucp) {
        std::vector<uint64_t> bytes = engines_after_gets(gpu, ucp, size, count);

        EXPECT_TRUE((ucp.rank.index == 1) || (bytes == expected))
                << testing::PrintToString(bytes);
    });
}

TEST_WITH(ONE_SETUP, topology,
          the_main_engine_serves_a_card_and_link_engines_share_the_rest)
{
    constexpr uint64_t part = 5 * MiB;

    expect_engines(1, 7 * part, {7 * part, 0, 0, 0, 0, 0, 0, 0});
    expect_engines(2, 7 * part, {0, part, part, part, part, part, part, part});
    expect_engines(2, 2 * part, {0, part, part, 0, 0, 0, 0, 0});
    expect_engines(2, part, {0, part, 0, 0, 0, 0, 0, 0});
}

TEST_WITH(ONE_SETUP, topology,
          one_message_after_another_stays_on_one_link_engine)
{
    expect_engines(2, KiB, {0, 10 * KiB, 0, 0, 0, 0, 0, 0}, 10);
}

TEST_WITH(ONE_SETUP, topology, the_bandwidth_for_ucp_follows_the_link)
{
    const std::pair<Environment, double> cases[] = {
            {{}, 25e9},
            {{{"ZE_SIM_MACHINE", "arc"}}, 31.5e9},
            {pvc("FLAT"), 26e9},
            {pvc("COMPOSITE"), 52e9},
            {pvc("FLAT", {{"ZE_AFFINITY_MASK", "0"}}), 63e9},
            {pvc("FLAT", {{"UCX_ZE_IPC_BW", "1000000000Bs"}}), 1e9}};

    for (const auto &[machine, bandwidth] : cases) {
        run_alone(
                [expected = bandwidth](const Rank &) {
                    Uct uct("ze_ipc");
                    Gpu gpu(0);
                    uct_perf_attr_t attr = {};

                    attr.field_mask = UCT_PERF_ATTR_FIELD_BANDWIDTH;
                    MUST(uct_iface_estimate_perf(uct.iface, &attr));
                    EXPECT_NEAR(attr.bandwidth.dedicated, expected,
                                expected / 50);
                },
                on_software_driver(machine));
    }
}

/* On a card of two tiles, such a buffer has a half on each. */
constexpr size_t spanning = 4 * MiB;

TEST_WITH(GPU_MAX, tiles, go_direct_within_a_card_and_between_cards)
{
    run_seated_on(on_gpu_max("FLAT"), {"", 0}, {"", 1}, expect_direct);
    run_seated_on(on_gpu_max("FLAT"), {"1", 0}, {"2", 0}, expect_direct);
    run_seated_on(on_gpu_max("COMPOSITE"), {"0.1", 0}, {"1", 0}, expect_direct);
    run_seated_on(on_gpu_max("COMPOSITE"), {"0", 0}, {"1.1", 0}, expect_direct);
}

TEST_WITH(GPU_MAX, tiles, memory_of_the_card_above_a_tile_goes_direct)
{
    auto body = [](Gpu &gpu, Ucp &ucp) {
        ze_device_handle_t card;

        MUST(zeDeviceGetRootDevice(gpu.device, &card));
        ASSERT_NE(card, nullptr);
        gpu.device = card;
        expect_direct(gpu, ucp);
    };

    run_seated_on(on_gpu_max("COMBINED"), {"", 0}, {"", 1}, body);
    run_seated_on(on_gpu_max("COMBINED"), {"", 1}, {"", 2}, body);
}

/* Exports the buffer, and keeps nothing of it. */
void export_once(Uct &uct, const Region &buffer)
{
    uct_mem_h memh = uct.reg(buffer);

    uct.pack(memh);
    MUST(uct.withdraw(memh));
}

TEST_WITH(GPU_MAX, tiles, a_buffer_that_is_exported_again_gives_its_own_bytes)
{
    auto body = [](Gpu &gpu, Ucp &ucp) {
        Buffer first(gpu, spanning, 3), second(gpu, spanning, 4);
        Uct uct("ze_ipc");

        export_once(uct, first);
        uct.pack(uct.reg(second));
        size_t moved = get_and_put(ucp, first);
        EXPECT_EQ(ucp.direct_bytes(), moved);
        EXPECT_TRUE(second.holds());
    };

    run_seated_on(on_gpu_max("COMPOSITE"), {"", 0}, {"", 1}, body);
}

/* They take the numbers that an export has used and closed. */
struct Files : std::vector<int> {
    Files() : std::vector<int>(8)
    {
        for (int &fd : *this) {
            fd = open("/dev/null", O_RDONLY);
        }
    }

    ~Files()
    {
        for (int fd : *this) {
            EXPECT_EQ(close(fd), 0) << "our file " << fd << " was closed";
        }
    }
};

TEST_WITH(GPU_MAX, tiles, an_export_spares_the_applications_copies_and_files)
{
    auto body = [](const Rank &) {
        Gpu gpu(0), other(1);
        Uct uct("ze_ipc");
        std::list<Files> files;
        Buffer buffer(gpu, spanning, 3);

        for (unsigned round = 0; round < 2; ++round) {
            export_once(uct, buffer);
            files.emplace_back();

            /* For another card, the driver exports the buffer itself. */
            EXPECT_TRUE(Region(other, buffer.data, spanning)
                                .holds({{0, spanning, 3, 0}}));
            files.emplace_back();
        }
    };

    run_alone(body, on_gpu_max("COMPOSITE"));
}

size_t count_open_halves()
{
    std::filesystem::directory_iterator fds("/proc/self/fd");

    return std::count_if(begin(fds), end(fds), [](const auto &fd) {
        std::error_code no_file;

        return fd.file_size(no_file) == spanning / 2;
    });
}

void free_later(const Gpu &gpu, void *address)
{
    auto desc = blank<ze_memory_free_ext_desc_t>(
            ZE_STRUCTURE_TYPE_MEMORY_FREE_EXT_DESC);

    desc.freePolicy = ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_DEFER_FREE;
    MUST(zeMemFreeExt(gpu.context, &desc, address));
}

TEST_WITH(GPU_MAX, tiles, a_deferred_free_leaves_no_half_even_after_ucx_closed)
{
    auto body = [](const Rank &) {
        Gpu gpu(0);
        std::optional<Uct> uct("ze_ipc");
        const size_t halves = count_open_halves();
        std::vector<void *> buffers(40);

        for (void *&buffer : buffers) {
            buffer = allocate(gpu, spanning);
            export_once(uct.value(), Region(gpu, buffer, spanning));
        }
        uct.reset();
        EXPECT_GE(count_open_halves(), halves + buffers.size());
        for (void *buffer : buffers) {
            free_later(gpu, buffer);
        }
        await([&] { return count_open_halves() == halves; });
    };

    run_alone(body, on_gpu_max("COMPOSITE"));
}

TEST_WITH(GPU_MAX, tiles, a_buffer_whose_halves_cannot_be_kept_open_is_relayed)
{
    auto body = [](Gpu &gpu, Ucp &ucp) {
        ExpectLog log("not all of its parts can be exported",
                      ExpectLog::perhaps);
        Buffer local(gpu, spanning, 0);

        filter_call(SYS_prctl, SECCOMP_RET_ERRNO | EPERM);
        size_t moved = get_and_put(ucp, local);
        EXPECT_EQ(ucp.direct_bytes(), 0U);
        EXPECT_EQ(ze_tool_counter("ze_ipc", "relayed_bytes"),
                  (ucp.rank.index == 0) ? moved : 0);
    };

    run_seated_on(on_gpu_max("COMPOSITE"), {"", 0}, {"", 1}, body);
}

TEST_WITH(GPU_MAX, tiles, the_applications_import_is_relayed_to_another_card)
{
    auto body = [](const Rank &) {
        ExpectLog log("not all of its parts can be exported");
        Gpu gpu(0), other(1);
        Buffer buffer(gpu, spanning, 3), target(other, spanning, 4);
        auto handles = list_of<Handle>(
                find_function<sim_get_handles_t>(gpu, "zexMemGetIpcHandles"),
                gpu.context, buffer.data);
        Uct copy("ze_copy");
        void *import;

        MUST(find_function<sim_open_handles_t>(gpu, "zexMemOpenIpcHandles")(
                gpu.context, gpu.device, handles.size(), handles.data(), 0,
                &import));
        copy.connect(copy.address());
        copy.get(target.data, spanning, reinterpret_cast<uint64_t>(import), 0);
        MUST(copy.flush());
        EXPECT_TRUE(target.holds({{0, spanning, 3, 0}}));
        EXPECT_EQ(copy.counter("relayed_bytes"), spanning);
        MUST(zeMemCloseIpcHandle(gpu.context, import));
    };

    run_alone(body, on_gpu_max("COMPOSITE"));
}

TEST_WITH(GPU_MAX, tiles,
          a_reset_of_a_cards_copy_engine_is_a_loss_and_no_timeout)
{
    auto body = [](Initiator &self) {
        ExpectLog log("was lost with copies in flight");

        self.uct.get(self.local.data, 12345, self.remote.address,
                     self.remote.bundle.rkey);
        EXPECT_EQ(self.uct.flush(), UCS_ERR_IO_ERROR);
        EXPECT_EQ(log.count, 1U);
        self.rank.meet();
        Rank::vanish();
    };

    run_initiator(spanning, body,
                  on_gpu_max("COMPOSITE", {{"XE_EMULATION_FATAL_COPY", "12345"},
                                           {"ZE_SIM_FATAL_COPY_SIZE", "12345"},
                                           {"UCX_ZE_IPC_TIMEOUT", "10s"}}));
}

TEST_WITH(GPU_MAX, tiles, the_cpu_copies_to_a_tile_and_never_to_a_whole_card)
{
    for (const char *hierarchy : {"FLAT", "COMPOSITE"}) {
        auto body = [&](const Rank &) {
            if (getenv("ZE_SIM_MACHINE") != nullptr) {
                skip_test("needs the BAR of an emulated card in sysfs");
            }
            Gpu gpu(1);
            Buffer buffer(gpu, spanning, 3),
                    near(gpu, KiB, 4, UCS_MEMORY_TYPE_HOST);
            Uct copy("ze_copy");

            copy.connect(copy.address());
            MUST(uct_ep_put_short(copy.ep, near.data, 100,
                                  buffer.address() + spanning - 100, 0));
            EXPECT_TRUE(buffer.holds({{spanning - 100, 100, 4, 0}}));
            EXPECT_EQ(copy.counter("cpu_bytes"),
                      (strcmp(hierarchy, "FLAT") == 0) ? 100U : 0U);
        };

        run_alone(body, on_gpu_max(hierarchy));
    }
}

} // namespace
