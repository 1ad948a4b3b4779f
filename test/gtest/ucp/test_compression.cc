/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Memory that Intel's driver compresses, with each card in its own process. */

#include <common/seats.h>
#include <common/uct.h>
#include <contract/objects.h>

#include <optional>

namespace
{

const char *const is_compressed =
                          "as that memory is compressed. Start the process "
                          "that owns it with "
                          "NEOReadDebugKeys=1 RenderCompressedBuffersEnabled=0",
                  *const may_be_compressed = "may be compressed";

/* The message comes from the rank that is named; NULL stands for direct. */
void expect_path(Gpu &gpu, Ucp &ucp, const char *message, unsigned speaker)
{
    std::optional<ExpectLog> log;

    if ((message != nullptr) && (ucp.rank.index == speaker)) {
        log.emplace(message);
    }
    for (size_t size : {16 * KiB, 3 * MiB}) {
        Buffer local(gpu, size, 0);
        size_t relayed = ze_tool_counter("ze_ipc", "relayed_bytes");
        size_t moved   = get_and_put(ucp, local);

        EXPECT_EQ(ucp.direct_bytes(), (message == nullptr) ? moved : 0);
        EXPECT_EQ(ze_tool_counter("ze_ipc", "relayed_bytes") - relayed,
                  ((message != nullptr) && (ucp.rank.index == 0)) ? moved : 0);
    }

    /* Virtual memory is never compressed. */
    VirtualRange range(gpu, 2);
    Region pieces(gpu, range.data, 2 * VirtualRange::piece);
    size_t moved = get_and_put(ucp, pieces);
    EXPECT_EQ(ucp.direct_bytes(), moved);
}

void expect_under_masks(const char *first, const char *second,
                        const char *message, Environment environment)
{
    auto body = [=](const Rank &rank) {
        need_simulated_arc();
        setenv("ZE_AFFINITY_MASK", (rank.index == 0) ? first : second, 1);
        Gpu gpu(0);
        Ucp ucp(rank);

        expect_path(gpu, ucp, message, 0);
    };

    environment.emplace("NEOReadDebugKeys", "");
    run_pair(body, environment);
}

TEST_WITH(ONE_SETUP | ARC_B, compression,
          between_two_cards_it_is_relayed_with_its_own_message)
{
    expect_under_masks("0", "1", is_compressed, {});
}

TEST_WITH(ONE_SETUP, compression, turned_off_as_the_message_says_it_goes_direct)
{
    expect_under_masks("0", "1", nullptr, uncompressed({}));
}

TEST_WITH(ONE_SETUP, compression, an_owner_that_sees_both_cards_goes_direct)
{
    expect_under_masks("0", "0,1", nullptr, {});
}

TEST_WITH(ONE_SETUP, compression, on_one_card_it_goes_direct)
{
    expect_under_masks("1", "1", nullptr, {});
}

TEST_WITH(ONE_SETUP | ARC_B, compression,
          on_one_card_it_is_relayed_if_only_the_importer_turned_it_off)
{
    auto body = [](const Rank &rank) {
        need_simulated_arc();
        if (rank.index == 0) {
            turn_compression_off();
        }
        Gpu gpu(0);
        Ucp ucp(rank);

        expect_path(gpu, ucp, is_compressed, 0);
    };

    run_pair(body, one_gpu);
}

void expect_relay_within_process()
{
    Gpu first(0), second(1);
    Buffer to(first, MiB, 1), from(second, MiB, 2);
    Uct uct("ze_copy");

    uct.connect(uct.address());
    EXPECT_EQ(uct.get(to.data, MiB, from.address(), 0), UCS_INPROGRESS);
    MUST(uct.flush());
    EXPECT_TRUE(to.holds({{0, MiB, 2, 0}}));
    EXPECT_EQ(uct.counter("relayed_bytes"), MiB);
}

const char *const compressed_again = "only until the driver next binds it";

/* The body runs in both ranks, on a Linux that decompresses on export. */
void run_with_decompression(const Body &body, Environment environment)
{
    if (driver_name() != "intel") {
        GTEST_SKIP() << "only the emulation poses as such a kernel";
    }
    environment.insert(
            {{"XE_EMULATION_DECOMPRESS", "1"}, {"NEOReadDebugKeys", ""}});
    run_pair(
            [&](const Rank &rank) {
                need_simulated_arc();
                body(rank);
            },
            environment);
}

TEST_WITH(ONE_SETUP | ARC_B, decompression,
          an_evicted_buffer_gives_its_new_bytes)
{
    auto body = [](const Rank &rank) {
        ExpectLog log(compressed_again, ExpectLog::perhaps);
        Gpu gpu(rank.index);
        Ucp ucp(rank);
        Buffer local(gpu, 8 * MiB, seeds[rank.index]);

        ucp.share(local);
        for (uint64_t seed : {5, 6}) {
            if (rank.index == 1) {
                MUST(zeContextEvictMemory(gpu.context, gpu.device, local.data,
                                          local.size));
                local.fill(seed);
            }
            ucp.barrier();
            if (rank.index == 0) {
                MUST(ucp.wait(ucp.get(local, {0, local.size, seed, 0})));
                EXPECT_TRUE(local.holds({{0, local.size, seed, 0}}));
            }
            ucp.barrier();
        }
        ucp.unshare();
        EXPECT_EQ(ze_tool_counter("ze_ipc", "relayed_bytes"),
                  (rank.index == 0) ? 2 * local.size : 0);
    };

    run_with_decompression(body, all_gpus);
}

TEST_WITH(ONE_SETUP | ARC_B, decompression,
          a_pool_that_empties_and_fills_stays_right)
{
    auto body = [](const Rank &rank) {
        ExpectLog log(compressed_again, ExpectLog::perhaps);
        Gpu gpu(0);
        Ucp ucp(rank);
        size_t moved = 0;

        /* As SYCL allocates. Its last free evicts the pool. */
        for (int round = 0; round < 3; ++round) {
            Buffer local(gpu, 2 * MiB, 0);

            MUST(zeContextMakeMemoryResident(gpu.context, gpu.device,
                                             local.data, local.size));
            moved += get_and_put(ucp, local);
        }
        EXPECT_EQ(ze_tool_counter("ze_ipc", "relayed_bytes"),
                  (rank.index == 0) ? moved : 0);
    };

    run_with_decompression(body, one_gpu);
}

TEST_WITH(ONE_SETUP, decompression, memory_that_is_plain_for_good_goes_direct)
{
    auto allocated_by_ucx = [](const Rank &rank) {
        Gpu gpu(0);
        Ucp ucp(rank);
        ucp_mem_h memh;
        Region local(gpu, ucp.allocate(MiB, &memh).address, MiB);
        size_t moved = get_and_put(ucp, local);
        EXPECT_EQ(ucp.direct_bytes(), moved);
        MUST(ucp_mem_unmap(ucp.context, memh));
    };
    auto with_a_title = [](const Rank &rank) {
        set_process_title();
        Gpu gpu(rank.index);
        Ucp ucp(rank);

        expect_path(gpu, ucp, nullptr, 0);
    };

    run_with_decompression(allocated_by_ucx, one_gpu);
    run_with_decompression(with_a_title, uncompressed(all_gpus));
}

TEST_WITH(ONE_SETUP | ARC_B, decompression, two_gpus_of_one_process_relay)
{
    auto body = [](const Rank &) {
        ExpectLog log(compressed_again);

        expect_relay_within_process();
    };

    run_with_decompression(body, all_gpus);
}

void expect_with_layout(const char *layout, Seat first, Seat second,
                        const char *message, Environment environment = {})
{
    SCOPED_TRACE(layout);
    environment.insert({{"ZE_SIM_HANDLE", layout}, {"NEOReadDebugKeys", ""}});
    run_seated(environment, first, second, [=](Gpu &gpu, Ucp &ucp) {
        expect_path(gpu, ucp, message, (message == is_compressed) ? 0 : 1);
    });
}

TEST_WITH(ONE_DRIVER, compression,
          a_handle_without_the_flag_is_relayed_even_on_one_card)
{
    for (const char *layout : {"raw-2", "opaque-0"}) {
        expect_with_layout(layout, {"0", 0}, {"1", 0}, may_be_compressed);
        expect_with_layout(layout, {"0", 0}, {"0", 0}, may_be_compressed);
    }
    expect_with_layout("raw-2", {"", 0}, {"", 1}, may_be_compressed);
    expect_with_layout("opaque-a", {"0", 0}, {"1", 0}, is_compressed);
}

TEST_WITH(ONE_DRIVER, compression,
          a_handle_without_the_flag_goes_direct_where_it_is_off)
{
    expect_with_layout("raw-2", {"0", 0}, {"1", 0}, nullptr, uncompressed({}));
    expect_with_layout("opaque-0", {"", 0}, {"", 1}, nullptr);
    expect_with_layout("opaque-a", {"0", 0}, {"0", 0}, nullptr);
    expect_with_layout("raw-2", {"0", 0}, {"2", 0}, nullptr,
                       {{"ZE_SIM_MACHINE", "pvc"}});
}

TEST_WITH(ONE_DRIVER, compression,
          a_setting_made_after_the_driver_started_is_not_trusted)
{
    for (const char *layout : {"raw-2", "opaque-0"}) {
        for (bool has_title : {false, true}) {
            auto body = [=](Gpu &gpu, Ucp &ucp) {
                if (has_title) {
                    set_process_title();
                }
                setenv("NEOReadDebugKeys", "1", 1);
                setenv("RenderCompressedBuffersEnabled", "0", 1);
                expect_path(gpu, ucp, may_be_compressed, 1);
            };

            run_seated({{"ZE_SIM_HANDLE", layout}}, {"0", 0}, {"1", 0}, body);
        }
    }
}

TEST_WITH(ONE_DRIVER, compression,
          under_a_title_the_driver_is_asked_whether_it_is_off)
{
    for (const char *layout : {"opaque-0", "opaque-a"}) {
        run_seated(uncompressed({{"ZE_SIM_HANDLE", layout}}), {"0", 0},
                   {"1", 0}, [](Gpu &gpu, Ucp &ucp) {
                       set_process_title();
                       expect_path(gpu, ucp, nullptr, 1);
                   });
    }
}

TEST_WITH(ONE_DRIVER, compression,
          without_the_relay_an_importer_that_sees_both_cards_stages)
{
    run_seated(without_relay({{"NEOReadDebugKeys", ""}}), {"", 0}, {"1", 0},
               [](Gpu &gpu, Ucp &ucp) {
                   ExpectLog log(is_compressed, (ucp.rank.index == 0) ?
                                                        ExpectLog::once :
                                                        ExpectLog::perhaps);
                   Buffer local(gpu, MiB, 0);

                   get_and_put(ucp, local);
                   EXPECT_EQ(ucp.direct_bytes(), 0U);
               });
}

TEST_WITH(ONE_DRIVER, compression,
          an_old_driver_relays_between_two_gpus_of_one_process)
{
    auto body = [](const Rank &) {
        ExpectLog log(is_compressed);

        expect_relay_within_process();
    };

    run_alone(body, on_software_driver({{"ZE_SIM_HANDLE", "raw-2"}}));
}

} // namespace
