/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* A peer's ze-host memory is imported, and copied once. */

#include <common/seats.h>
#include <common/uct.h>
#include <relay/relay.h>

namespace
{

constexpr auto pinned = UCS_MEMORY_TYPE_ZE_HOST;

/* The driver pools the first where it sees one GPU. */
constexpr size_t sizes[] = {(640 * KiB) + 3, (5 * MiB) + 4099};

void expect_direct(Gpu &gpu, Ucp &ucp, size_t size,
                   ucs_memory_type_t local = UCS_MEMORY_TYPE_ZE_DEVICE)
{
    const auto type = (ucp.rank.index == 0) ? local : pinned;
    Buffer before(gpu, size, 8, type), buffer(gpu, size, 0, type),
            after(gpu, size, 9, type);
    size_t moved = get_and_put(ucp, buffer);

    EXPECT_EQ(ucp.direct_bytes(), moved);
    EXPECT_EQ(ze_tool_counter("ze_ipc", "relayed_bytes"), 0U);
    EXPECT_EQ(owner_counter("channels"), 0U);
    EXPECT_TRUE(before.holds());
    EXPECT_TRUE(after.holds());
}

TEST(pinned_peer, it_is_reached_directly_from_each_type_of_memory)
{
    run_pair([](const Rank &rank) {
        Gpu gpu(rank.index);
        Ucp ucp(rank, UCP_ERR_HANDLING_MODE_PEER);

        for (auto local : all_memory_types) {
            for (size_t size : sizes) {
                SCOPED_TRACE(std::to_string(local) + ", " +
                             std::to_string(size));
                expect_direct(gpu, ucp, size, local);
            }
        }
    });
}

TEST_WITH(ONE_SETUP, pinned_peer, it_needs_no_path_between_the_cards)
{
    run_pair(
            [](const Rank &rank) {
                Gpu gpu(rank.index);
                Ucp ucp(rank);

                expect_direct(gpu, ucp, MiB);
            },
            through_host());
}

/* Some releases close the descriptor that they are given, and some do not. */
TEST_WITH(ONE_DRIVER, pinned_peer, each_release_imports_it_and_leaks_nothing)
{
    for (const char *layout : {"raw-2", "opaque-0", "opaque-a", "opaque-b"}) {
        run_pair(
                [](const Rank &rank) {
                    Gpu gpu(rank.index);
                    const size_t fds = count_fds();

                    {
                        Ucp ucp(rank);

                        expect_direct(gpu, ucp, MiB);
                    }
                    EXPECT_EQ(count_fds(), fds);
                },
                on_software_driver({{"ZE_SIM_HANDLE", layout}}));
    }
}

TEST_WITH(ONE_DRIVER, pinned_peer,
          it_is_relayed_where_the_driver_cannot_share_it)
{
    for (const Environment &machine :
         {Environment{{"ZE_SIM_HANDLE", "raw-1"}},
          Environment{{"ZE_SIM_HANDLE", "future"}},
          Environment{{"ZE_SIM_FAULT", "import"}}}) {
        run_seated(machine, {"0", 0}, {"1", 0}, [](Gpu &gpu, Ucp &ucp) {
            ExpectLog log("relayed or staged", ExpectLog::perhaps);
            Buffer buffer(gpu, MiB, 0,
                          (ucp.rank.index == 0) ? UCS_MEMORY_TYPE_ZE_DEVICE :
                                                  pinned);

            expect_relayed(ucp, buffer, via_host);
        });
    }
}

TEST_WITH(COMPUTE, pinned_peer, the_kernel_gathers_its_small_blocks)
{
    const auto blocks = scatter(500, 1000, peer_seed);
    auto body         = [&](Initiator &self) {
        self.uct.get(self.local, self.remote, blocks);
        MUST(self.uct.flush());
        EXPECT_TRUE(self.local.holds(blocks));
        EXPECT_EQ(self.uct.counter("bytes"), 500U * 1000);
        EXPECT_GT(self.uct.counter("kernel_launches"), 0U);
        self.rank.meet();
    };
    auto own = [](const Rank &rank, Uct &, Buffer &, uct_mem_h) {
        rank.meet();
    };

    run_alone([](const Rank &) { need_kernels(); });
    if (IsSkipped()) {
        return;
    }
    run_ranks({initiator_of(4 * MiB, body), owner_of(4 * MiB, pinned, own)},
              {{"UCX_ZE_IPC_GATHER", "y"}});
}

TEST(pinned_peer, a_free_ends_its_key_and_a_new_buffer_has_its_own_bytes)
{
    auto import = [](const Rank &rank) {
        ExpectLog log("deregistered or freed", ExpectLog::some);
        Gpu gpu(0);
        Buffer local(gpu, 4 * MiB, own_seed);
        Uct uct("ze_ipc");
        void *pointer;

        uct.connect(rank);
        for (uint64_t seed : {5, 6, 7}) {
            Remote remote(rank);

            EXPECT_TRUE(uct.reads(local, remote, seed));
            EXPECT_EQ(uct_rkey_ptr(remote.component, &remote.bundle,
                                   remote.address, &pointer),
                      UCS_ERR_UNREACHABLE);
            rank.meet();
            rank.meet();
            EXPECT_EQ(uct.put(local.data, KiB, remote.address,
                              remote.bundle.rkey),
                      UCS_ERR_CONNECTION_RESET);
        }
        EXPECT_EQ(uct.counter("relayed_bytes"), 0U);
        rank.meet();
    };
    auto offer = [](const Rank &rank) {
        Gpu gpu(1);
        Uct uct("ze_ipc");

        uct.connect(rank);
        for (uint64_t seed : {5, 6, 7}) {
            {
                Buffer buffer(gpu, 4 * MiB, seed, pinned);

                uct.offer(rank, buffer);
                rank.meet();
            }
            rank.meet();
        }
        rank.meet();
    };

    run_ranks({import, offer});
}

} // namespace
