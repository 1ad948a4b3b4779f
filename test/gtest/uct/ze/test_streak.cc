/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* A block that follows its like takes a short path, and is checked no less. */

#include <common/uct.h>

namespace
{

const std::vector<Piece> first = {{0, 8, peer_seed, 16}};

TEST(streak, a_block_past_either_allocation_is_refused)
{
    run_initiator(4 * KiB, [](Initiator &self) {
        ExpectLog outside("outside the peer's allocation", ExpectLog::some),
                overrun("overrun the allocation", ExpectLog::some),
                no_key("no key was given", ExpectLog::some);
        Buffer local(self.gpu, 100, own_seed);
        const uint64_t base   = self.remote.address;
        const uct_rkey_t rkey = self.remote.bundle.rkey;
        auto after_first = [&](size_t offset, size_t length, uint64_t address,
                               uct_rkey_t key) {
            self.uct.get(local, self.remote, first);
            return self.uct.get(local.data + offset, length, address, key);
        };

        EXPECT_EQ(after_first(50, 8, base - 1, rkey), UCS_ERR_INVALID_ADDR);
        EXPECT_EQ(after_first(50, 8, base + 4089, rkey), UCS_ERR_INVALID_ADDR);
        EXPECT_EQ(after_first(50, 9, base + 4088, rkey), UCS_ERR_INVALID_ADDR);
        EXPECT_EQ(after_first(93, 8, base, rkey), UCS_ERR_INVALID_ADDR);
        EXPECT_EQ(after_first(50, 8, base, UCT_INVALID_RKEY),
                  UCS_ERR_INVALID_PARAM);
        EXPECT_EQ(after_first(50, 8, base, 0), UCS_ERR_INVALID_PARAM);
        EXPECT_EQ(after_first(50, 0, base, rkey), UCS_OK);
        EXPECT_EQ(after_first(92, 8, base + 4088, rkey), UCS_INPROGRESS);
        MUST(self.uct.flush());
        EXPECT_TRUE(local.holds({first[0], {92, 8, peer_seed, 4088}}));
    });
}

TEST(streak, a_block_in_the_other_direction_keeps_its_own)
{
    const std::vector<Piece> written = {{100, 8, own_seed, 200}};
    auto body                        = [&](Initiator &self) {
        self.uct.get(self.local, self.remote, first);
        self.uct.put(self.local, self.remote, written);
        self.uct.get(self.local, self.remote, {{300, 8, peer_seed, 400}});
        MUST(self.uct.flush());
        EXPECT_TRUE(self.local.holds({first[0], {300, 8, peer_seed, 400}}));
    };

    run_initiator(KiB, body, {}, written);
}

TEST(streak, a_block_of_another_endpoint_is_flushed_with_that)
{
    run_initiator(KiB, [](Initiator &self) {
        self.uct.get(self.local, self.remote, first);
        uct_ep_h other = self.uct.connect(self.peer_address);

        self.uct.get(self.local, self.remote, {{300, 8, peer_seed, 400}});
        EXPECT_EQ(uct_ep_flush(other, 0, nullptr), UCS_INPROGRESS);
        MUST(self.uct.flush());
        EXPECT_TRUE(self.local.holds({first[0], {300, 8, peer_seed, 400}}));
    });
}

TEST(streak, a_block_after_the_peer_has_deregistered_is_refused)
{
    auto initiate = [](const Rank &rank) {
        ExpectLog refused("cannot reach"), dropped("during a transfer");
        Initiator self(rank, KiB);

        self.uct.get(self.local, self.remote, first);
        rank.meet();
        rank.meet();
        EXPECT_EQ(self.uct.get(self.local.data + 50, 8, self.remote.address,
                               self.remote.bundle.rkey),
                  UCS_ERR_CONNECTION_RESET);
        EXPECT_EQ(self.uct.flush(), UCS_ERR_CONNECTION_RESET);
        EXPECT_TRUE(self.local.holds());
        rank.meet();
    };
    auto serve = [](const Rank &rank) {
        Gpu gpu(1);
        Buffer buffer(gpu, KiB, peer_seed);
        Uct uct("ze_ipc");

        uct.connect(rank);
        uct_mem_h memh = uct.offer(rank, buffer);

        rank.meet();
        MUST(uct.withdraw(memh));
        rank.meet();
        rank.meet();
    };

    run_ranks({initiate, serve});
}

} // namespace
