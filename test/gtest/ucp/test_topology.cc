/* Machines of several cards and tiles, which the software driver poses as. */

#include <common/seats.h>
#include <common/uct.h>
#include <contract/simulated.h>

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

/* What each engine of the initiator's GPU ran for one get */
std::vector<uint64_t> engines_after_get(Gpu &gpu, Ucp &ucp, size_t size)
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

        MUST(ucp.wait(ucp.get(local, {0, size, seeds[1], 0})));
        sim_device_stats_t after = device_stats(gpu.device);
        EXPECT_TRUE(local.holds({{0, size, seeds[1], 0}}));

        bytes.push_back(after.engines[SIM_GROUP_COPY][0].bytes -
                        before.engines[SIM_GROUP_COPY][0].bytes);
        for (unsigned i = 0; i < SIM_MAX_QUEUES; ++i) {
            bytes.push_back(after.engines[SIM_GROUP_LINK][i].bytes -
                            before.engines[SIM_GROUP_LINK][i].bytes);
        }
    }
    EXPECT_EQ(ucp.direct_bytes(), size);
    ucp.unshare();
    return bytes;
}

void expect_engines(unsigned peer_tile, size_t size,
                    const std::vector<uint64_t> &expected)
{
    run_seated(pvc("FLAT"), {"", 0}, {"", peer_tile}, [&](Gpu &gpu, Ucp &ucp) {
        std::vector<uint64_t> bytes = engines_after_get(gpu, ucp, size);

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
                    uct_perf_attr_t attr = {};

                    attr.field_mask = UCT_PERF_ATTR_FIELD_BANDWIDTH;
                    MUST(uct_iface_estimate_perf(Uct("ze_ipc").iface, &attr));
                    EXPECT_NEAR(attr.bandwidth.dedicated, expected,
                                expected / 50);
                },
                on_software_driver(machine));
    }
}

} // namespace
