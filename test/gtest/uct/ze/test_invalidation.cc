/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* A deregistration that invalidates calls back only once no put can land. */

#include <common/uct.h>
#include <contract/objects.h>

namespace
{

constexpr size_t size = 4 * MiB;
const Piece whole     = {0, size, own_seed, 0};

/* Rank 0's GPU has the put, behind a gate, as rank 1 deregisters. */
void run_with_put_in_flight(
        const std::function<void(const Rank &, Uct &, const Gate &)> &putter,
        const std::function<void(const Rank &, Uct &, uct_mem_h,
                                 const Region &)> &owner,
        const char *peer_timeout)
{
    auto initiate = [&](const Rank &rank) {
        need_simulated_arc();
        Initiator self(rank, size);
        Gate gate(self.gpu, self.gpu.copy_group);

        self.uct.put(self.local, self.remote, {whole});
        rank.meet();
        putter(rank, self.uct, gate);
        rank.meet();
    };
    auto serve = [&](const Rank &rank) {
        Gpu gpu(1);
        Buffer buffer(gpu, size, peer_seed);
        Uct uct("ze_ipc");

        uct.connect(rank);
        uct_mem_h memh =
                uct.offer(rank, buffer, UCT_MD_MKEY_PACK_FLAG_INVALIDATE_RMA);
        rank.meet();
        owner(rank, uct, memh, buffer);
        rank.meet();
    };

    run_ranks({initiate, serve}, {{"UCX_ZE_IPC_PEER_TIMEOUT", peer_timeout}});
}

TEST(invalidation, waits_for_a_put_that_the_gpu_has)
{
    run_with_put_in_flight(
            [](const Rank &, Uct &uct, const Gate &gate) {
                usleep(300000);
                gate.open();
                EXPECT_EQ(uct.flush(), UCS_OK);
                EXPECT_EQ(uct.counter("bytes"), size);
            },
            [](const Rank &, Uct &uct, uct_mem_h memh, const Region &buffer) {
                EXPECT_EQ(uct.withdraw(memh), UCS_OK);
                EXPECT_TRUE(buffer.holds({whole}));
            },
            "inf");
}

TEST(invalidation, reports_a_put_that_does_not_end_in_time)
{
    run_with_put_in_flight(
            [](const Rank &rank, Uct &uct, const Gate &gate) {
                rank.meet();
                gate.open();
                EXPECT_EQ(uct.flush(), UCS_OK);
            },
            [](const Rank &rank, Uct &uct, uct_mem_h memh, const Region &) {
                ExpectLog log("has not reported the end of its put");

                EXPECT_EQ(uct.withdraw(memh), UCS_ERR_TIMED_OUT);
                rank.meet();
            },
            "1s");
}

TEST_WITH(ONE_SETUP, invalidation, does_not_wait_for_a_peer_that_died)
{
    run_with_put_in_flight(
            [](const Rank &, Uct &, const Gate &) { Rank::vanish(); },
            [](const Rank &, Uct &uct, uct_mem_h memh, const Region &buffer) {
                EXPECT_EQ(uct.withdraw(memh), UCS_OK);
                EXPECT_TRUE(buffer.holds());
                exit(testing::Test::HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS);
            },
            "inf");
}

} // namespace
