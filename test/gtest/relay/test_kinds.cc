/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Each kind of memory that cannot be imported, through UCP, its owner asleep.
 */

#include "relay.h"

#include <common/seats.h>
#include <contract/objects.h>

#include <optional>

namespace
{

/* More than all slots hold at first, and no multiple of anything */
constexpr size_t size = (5 * MiB) + 4099;

const ucp_err_handling_mode_t modes[] = {UCP_ERR_HANDLING_MODE_NONE,
                                         UCP_ERR_HANDLING_MODE_PEER};

/* Each rank sees one card, and leaves compression as the driver has it. */
void expect_under_masks(const Environment &environment, const char *via)
{
    for (auto mode : modes) {
        run_pair(
                [=](const Rank &rank) {
                    need_simulated_arc();
                    setenv("ZE_AFFINITY_MASK", (rank.index == 0) ? "0" : "1",
                           1);
                    ExpectLog log("relayed or staged", ExpectLog::perhaps);
                    Gpu gpu(0);
                    Buffer buffer(gpu, size, 0);
                    Ucp ucp(rank, mode);

                    expect_relayed(ucp, buffer, via);
                },
                environment);
    }
}

TEST_WITH(ONE_SETUP | ARC_B, relay_kinds,
          compressed_memory_crosses_the_link_once)
{
    expect_under_masks({{"NEOReadDebugKeys", ""}}, via_gpu);
}

TEST_WITH(ONE_SETUP | ARC_B, relay_kinds,
          a_pair_that_is_ruled_out_goes_through_the_host)
{
    expect_under_masks(through_host(), via_host);
}

TEST_WITH(ONE_DRIVER, relay_kinds,
          masked_cards_without_peer_access_go_through_the_host)
{
    for (const char *fault : {"ZE_SIM_NO_PEER", "ZE_SIM_NO_IMPORT"}) {
        expect_under_masks(
                on_software_driver(uncompressed({{fault, "0>1,1>0"}})),
                via_host);
    }
}

TEST_WITH(ONE_DRIVER, relay_kinds,
          compressed_memory_avoids_a_link_that_corrupts)
{
    expect_under_masks(on_software_driver({{"NEOReadDebugKeys", ""},
                                           {"ZE_SIM_CORRUPT", "0>1,1>0"}}),
                       via_host);
}

TEST_WITH(ONE_DRIVER, relay_kinds, handles_that_cannot_be_trusted_are_not_used)
{
    auto with = [](const char *layout, Environment environment = {}) {
        environment.insert(
                {{"NEOReadDebugKeys", ""}, {"ZE_SIM_HANDLE", layout}});
        return on_software_driver(environment);
    };

    expect_under_masks(with("opaque-0"), via_gpu);
    expect_under_masks(with("raw-2"), via_gpu);
    expect_under_masks(with("future"), via_host);

    /* That release cannot pin the buffer. */
    expect_under_masks(with("raw-2", through_host()), via_host);
}

TEST_WITH(ONE_DRIVER, relay_kinds, a_full_gpu_leaves_the_buffer_to_the_host)
{
    expect_under_masks(on_software_driver({{"NEOReadDebugKeys", ""},
                                           {"ZE_SIM_MEMORY_MIB", "24"}}),
                       via_host);
}

TEST_WITH(ONE_DRIVER, relay_kinds, small_allocations_of_a_pool_stay_apart)
{
    run_seated({{"NEOReadDebugKeys", ""}, {"ZE_SIM_HANDLE", "future"}},
               {"0", 0}, {"1", 0}, [](Gpu &gpu, Ucp &ucp) {
                   ExpectLog log("unknown layout", ExpectLog::perhaps);
                   Buffer first(gpu, 640 * KiB, 0), second(gpu, 640 * KiB, 0);

                   expect_relayed(ucp, second, via_host);
                   expect_relayed(ucp, first, via_host);
               });
}

TEST(relay_kinds, host_and_managed_memory_is_reached_from_any_gpu_memory)
{
    for (auto mode : modes) {
        run_pair([=](const Rank &rank) {
            Gpu gpu(rank.index);
            Ucp ucp(rank, mode);

            for (auto local : all_memory_types) {
                for (auto remote : all_memory_types) {
                    if ((remote == UCS_MEMORY_TYPE_ZE_DEVICE) ||
                        (remote == UCS_MEMORY_TYPE_ZE_HOST) ||
                        ((local == UCS_MEMORY_TYPE_HOST) &&
                         (remote == local))) {
                        continue;
                    }
                    SCOPED_TRACE(std::to_string(local) + " and " +
                                 std::to_string(remote));
                    Buffer buffer(gpu, MiB + 4099, 0,
                                  (rank.index == 0) ? local : remote);

                    expect_relayed(ucp, buffer, via_host);
                }
            }
        });
    }
}

TEST(relay_kinds, host_to_host_traffic_keeps_the_transports_of_ucx)
{
    for (auto mode : modes) {
        run_pair([=](const Rank &rank) {
            Gpu gpu(rank.index);
            Buffer buffer(gpu, 3 * MiB, 0, UCS_MEMORY_TYPE_HOST);
            Ucp ucp(rank, mode);

            get_and_put(ucp, buffer);
            buffer.fill(seeds[rank.index]);
            ucp.transfer(buffer, {0, buffer.size, seeds[0], 0});
            EXPECT_EQ(ze_tool_counter("ze_ipc", "batches"), 0U);
            EXPECT_EQ(ze_tool_counter("ze_ipc", "relayed_bytes"), 0U);
            EXPECT_EQ(owner_counter("channels"), 0U);
        });
    }
}

/* The rank that is named sees no GPU, and so has host memory. */
void run_with_one_gpu(unsigned without,
                      const std::function<void(Ucp &, Region &)> &body)
{
    for (auto mode : modes) {
        run_pair([&](const Rank &rank) {
            std::vector<char> bytes(size);
            std::optional<Gpu> gpu;

            if (rank.index == without) {
                setenv("ZE_AFFINITY_MASK", "9", 1);
                ASSERT_EQ(ze_tool_gpu_count(), 0U);
                Region region(bytes.data(), size);
                Ucp ucp(rank, mode);

                body(ucp, region);
            } else {
                Buffer buffer(gpu.emplace(0), size, 0);
                Ucp ucp(rank, mode);

                body(ucp, buffer);
            }
        });
    }
}

TEST_WITH(ONE_SETUP, no_gpu, such_a_process_gets_and_puts_device_memory)
{
    run_with_one_gpu(0, [](Ucp &ucp, Region &region) {
        expect_relayed(ucp, region, via_host);
    });
}

TEST_WITH(ONE_SETUP, no_gpu, its_host_memory_is_reached_from_a_gpu)
{
    run_with_one_gpu(1, [](Ucp &ucp, Region &region) {
        expect_relayed(ucp, region, via_host);
    });
}

TEST_WITH(ONE_SETUP, no_gpu, it_exchanges_messages_with_device_memory)
{
    for (unsigned without : {0, 1}) {
        run_with_one_gpu(without, [](Ucp &ucp, Region &region) {
            for (size_t length : {1UL, 900UL, 70 * KiB, size}) {
                region.fill(seeds[ucp.rank.index]);
                ucp.transfer(region, {0, length, seeds[0], 0});
            }

            size_t relayed = ze_tool_counter("ze_ipc", "relayed_bytes");
            ucp.rank.send(relayed);
            EXPECT_GE(relayed + ucp.rank.receive<size_t>(), size);
        });
    }
}

TEST_WITH(ONE_SETUP, no_gpu, two_such_processes_do_not_reach_each_other)
{
    run_pair(
            [](const Rank &rank) {
                /* Before this, the mask could still change. */
                zeInit(0);
                Uct uct("ze_ipc");

                EXPECT_FALSE(uct.can_reach(rank.exchange(uct.address())));
                EXPECT_FALSE(uct.can_reach(uct.address()));
            },
            {{"ZE_AFFINITY_MASK", "9"}});
}

TEST_WITH(COMPUTE | ONE_SETUP, relay_kinds,
          both_halves_gather_small_blocks_with_the_kernel)
{
    const auto blocks           = scatter(2500, 1000, peer_seed);
    const Environment gathering = {{"UCX_ZE_IPC_GATHER", "y"},
                                   {"UCX_ZE_IPC_PEER_TIMEOUT", "60s"}};

    /* Each GPU is the far one once, as a pinned buffer serves only its own. */
    auto body = [&](const Rank &rank) {
        need_kernels();
        need_two_cards();
        Gpu gpu(rank.index);
        Buffer offered(gpu, size, peer_seed), local(gpu, size, own_seed);
        Uct uct("ze_ipc");

        uct.connect(rank);
        uct.reg(local);
        uct.offer(rank, offered);
        Remote remote(rank);

        uct.get(local, remote, blocks);
        MUST(uct.flush());
        EXPECT_TRUE(local.holds(blocks));
        EXPECT_EQ(uct.counter("relayed_bytes"), 2500U * 1000);
        EXPECT_GT(uct.counter("kernel_launches"), 0U);
        rank.meet();
        EXPECT_GT(owner_counter("kernel_launches"), 0U);
    };

    run_pair(body, through_host(gathering));
}

} // namespace
