/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Pairs of GPUs that cannot, or must not, reach each other. */

#include <common/seats.h>
#include <common/uct.h>
#include <contract/simulated.h>

#include <optional>

namespace
{

const char *const corrupts = "a test copy between them succeeded with wrong";

unsigned long relayed_bytes()
{
    return ze_tool_counter("ze_ipc", "relayed_bytes");
}

/* Cards 0 and 1 of three are the bad pair, and rank 1 has its memory on 1. */
void expect_only_the_pair_is_relayed(const char *message,
                                     Environment environment)
{
    auto body = [=](Gpu &gpu, Ucp &ucp) {
        bool initiates = ucp.rank.index == 0;
        std::optional<ExpectLog> log;
        Gpu good(initiates ? 2 : 1);
        size_t relayed = 0;

        if (initiates && (message != nullptr)) {
            log.emplace(message);
        }
        for (size_t size : {16 * KiB, (9 * MiB) + 1}) {
            Buffer on_bad(gpu, size, 0), on_good(good, size, 0);

            relayed += get_and_put(ucp, on_bad);
            EXPECT_EQ(ucp.direct_bytes(), 0U);
            EXPECT_EQ(relayed_bytes(), initiates ? relayed : 0);

            size_t moved = get_and_put(ucp, on_good);
            EXPECT_EQ(ucp.direct_bytes(), moved);
        }
    };

    environment["ZE_SIM_GPUS"] = "3";
    run_seated(environment, {"", 0}, {"", 1}, body);
}

TEST_WITH(ONE_SETUP, peers, a_pair_without_access_is_relayed_with_one_message)
{
    expect_only_the_pair_is_relayed(
            "GPU0 at 0000:e0:00.0 cannot map the memory of the GPU at "
            "0000:e1:00.0, so that data is relayed or staged, "
            "as they have no peer access",
            {{"ZE_SIM_NO_PEER", "0>1"}});
}

TEST_WITH(ONE_SETUP, peers,
          a_pair_that_fails_at_import_is_relayed_with_one_message)
{
    expect_only_the_pair_is_relayed("as the driver refused the import",
                                    {{"ZE_SIM_NO_IMPORT", "0>1"}});
}

TEST_WITH(ONE_SETUP, peers,
          one_setting_keeps_a_corrupting_pair_from_copying_directly)
{
    expect_only_the_pair_is_relayed(
            nullptr, {{"ZE_SIM_CORRUPT", "0>1"},
                      {"UCX_ZE_STAGE_PAIRS",
                       "0000:e0:00.0/0000:e2:00.0,0000:E1:00.0/0000:e0:00.0"}});
}

TEST_WITH(ONE_SETUP, peers,
          a_pair_that_corrupts_in_any_way_is_relayed_with_no_setting)
{
    for (const char *only : {"", "read", "write", "immediate", "list"}) {
        SCOPED_TRACE(only);
        expect_only_the_pair_is_relayed(
                corrupts,
                {{"ZE_SIM_CORRUPT", "0>1"}, {"ZE_SIM_CORRUPT_ONLY", only}});
    }
}

TEST_WITH(ONE_SETUP, peers, a_corrupting_pair_is_found_by_pidfd_too)
{
    expect_only_the_pair_is_relayed(
            corrupts,
            {{"ZE_SIM_CORRUPT", "0>1"}, {"UCX_ZE_IPC_FD_ROUTE", "pidfd"}});
}

TEST_WITH(ONE_SETUP, peers,
          a_pair_that_corrupts_only_under_the_kernel_keeps_its_copy_engines)
{
    auto body = [](Initiator &self) {
        ExpectLog log("a test copy by the gather kernel between GPU0 and the "
                      "GPU at 0000:e1:00.0");
        const auto blocks = scatter(100, KiB, peer_seed);

        for (int i = 0; i < 3; ++i) {
            self.local.fill(own_seed);
            self.uct.get(self.local, self.remote, blocks);
            MUST(self.uct.flush());
            EXPECT_TRUE(self.local.holds(blocks));
        }
        EXPECT_EQ(self.uct.counter("bytes"), 300 * KiB);
        EXPECT_EQ(self.uct.counter("kernel_launches"), 0U);
    };

    run_initiator(MiB, body,
                  on_software_driver({{"ZE_SIM_CORRUPT", "0>1"},
                                      {"ZE_SIM_CORRUPT_ONLY", "kernel"},
                                      {"UCX_ZE_IPC_GATHER", "y"}}));
}

TEST_WITH(ONE_SETUP, peers, a_pair_is_checked_once)
{
    auto body = [](Gpu &gpu, Ucp &ucp) {
        auto copied = [&] {
            return device_stats(gpu.device).engines[SIM_GROUP_COPY][0].bytes;
        };

        for (int i = 0; i < 3; ++i) {
            Buffer local(gpu, MiB, seeds[ucp.rank.index]);
            uint64_t before = copied();

            ucp.share(local);
            if (ucp.rank.index == 0) {
                MUST(ucp.wait(ucp.get(local, {0, MiB, seeds[1], 0})));
                EXPECT_EQ(copied() - before > MiB, i == 0);
                EXPECT_TRUE(local.holds({{0, MiB, seeds[1], 0}}));
            }
            EXPECT_EQ(ucp.direct_bytes(), MiB);
            ucp.unshare();
        }
    };

    run_seated({}, {"", 0}, {"", 1}, body);
}

TEST_WITH(ONE_SETUP, peers,
          where_a_mask_hides_the_owner_it_relays_or_ucp_stages)
{
    const std::pair<Environment, const char *> cases[] = {
            {{{"ZE_SIM_NO_PEER", "0>1"}}, "as they have no peer access"},
            {{{"ZE_SIM_NO_IMPORT", "0>1"}}, "as the driver refused the import"},
            {{{"ZE_SIM_CORRUPT", "0>1"},
              {"UCX_ZE_STAGE_PAIRS", "0000:e0:00.0/0000:e1:00.0"}},
             nullptr},
            {{{"ZE_SIM_CORRUPT", "0>1"}}, corrupts}};

    for (const auto &[fault, text] : cases) {
        auto body = [message = text](Gpu &gpu, Ucp &ucp) {
            const bool counts =
                    (ucp.rank.index == 0) &&
                    (getenv("UCX_ZE_IPC_RELAY_MAX_SIZE") == nullptr);
            std::optional<ExpectLog> log;
            size_t moved = 0;

            if ((ucp.rank.index == 0) && (message != nullptr)) {
                log.emplace(message);
            }
            for (size_t size : {16 * KiB, 3 * MiB}) {
                Buffer local(gpu, size, 0);

                moved += get_and_put(ucp, local);
                EXPECT_EQ(ucp.direct_bytes(), 0U);
                EXPECT_EQ(relayed_bytes(), counts ? moved : 0);
            }
        };

        run_seated(uncompressed(fault), {"0", 0}, {"1", 0}, body);
        run_seated(without_relay(uncompressed(fault)), {"0", 0}, {"1", 0},
                   body);
    }
}

TEST_WITH(ONE_SETUP, peers,
          a_key_serves_a_gpu_without_access_through_one_with_access)
{
    auto body = [](Gpu &gpu, Ucp &ucp) {
        Buffer first(gpu, MiB, seeds[ucp.rank.index]);
        Piece whole = {0, MiB, seeds[1], 0};

        ucp.share(first);
        if (ucp.rank.index == 0) {
            ExpectLog log("as they have no peer access");
            Gpu bad(1);
            Buffer second(bad, MiB, seeds[0]);

            for (const Buffer *local : {&second, &first}) {
                MUST(ucp.wait(ucp.get(*local, whole)));
                EXPECT_TRUE(local->holds({whole}));
            }
            EXPECT_EQ(relayed_bytes(), MiB);
        }
        EXPECT_EQ(ucp.direct_bytes(), MiB);
        ucp.unshare();
    };

    run_seated(uncompressed({{"ZE_SIM_GPUS", "3"}, {"ZE_SIM_NO_PEER", "1>2"}}),
               {"0,1", 0}, {"2", 0}, body);
}

TEST_WITH(ONE_SETUP, peers, a_malformed_list_of_pairs_is_refused_by_name)
{
    for (const char *value :
         {"0/1", "0000:e0:00.0", "0000:e0:00.0/0000:e0:00.0",
          "0000:e0:00.0/0000:e1:00.8", "0000:e0:00.0/0000:e1:00.0,",
          "0000:e0:00.0/0000:e1:00.0x", "0000:", "ALL"}) {
        run_alone(
                [](const Rank &) {
                    ExpectLog log("UCX_ZE_STAGE_PAIRS must be",
                                  ExpectLog::some);

                    EXPECT_EQ(Uct::try_open("ze_ipc"), UCS_ERR_INVALID_PARAM);
                    EXPECT_EQ(Uct::try_open("ze_copy"), UCS_ERR_INVALID_PARAM);
                },
                {{"UCX_ZE_STAGE_PAIRS", value}});
    }
}

} // namespace
