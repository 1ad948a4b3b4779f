/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Virtual memory: ranges of many physical pieces, as PyTorch's allocator has.
 */

#include <common/ucp.h>
#include <common/uct.h>

namespace
{

constexpr size_t piece = VirtualRange::piece;

unsigned long imports()
{
    return ze_tool_counter("ze_ipc_cache", "imports");
}

/* The target calls no progress meanwhile. */
void get_and_check(Ucp &ucp, Region &local, const Piece &pulled)
{
    if (ucp.rank.index == 0) {
        local.fill(seeds[0]);
        MUST(ucp.wait(ucp.get(local, pulled)));
        EXPECT_TRUE(local.holds({pulled}));
    }
    ucp.rank.meet();
    EXPECT_EQ(ucp.direct_bytes(), pulled.length);
}

void move_each_way(Ucp &ucp, Region &local, size_t length)
{
    Piece pushed = {5, length, seeds[0], 1};

    local.fill(seeds[ucp.rank.index]);
    ucp.share(local);
    get_and_check(ucp, local, {3, length, seeds[1], 17});
    ucp.put_and_send(local, pushed);
    EXPECT_EQ(ucp.direct_bytes(), 2 * length);
    ucp.unshare();
}

TEST(virtual_memory, a_range_of_several_pieces_goes_direct)
{
    run_pair([](const Rank &rank) {
        Gpu gpu(rank.index);
        VirtualRange range(gpu, 3);
        Region local(gpu, range.data + MiB + (rank.index * 4097UL), 4 * MiB);
        Ucp ucp(rank);

        move_each_way(ucp, local, local.size - 20);
    });
}

TEST_WITH(ONE_SETUP | MANY_OPERATIONS, virtual_memory,
          four_thousand_pieces_go_direct_with_one_import_each)
{
    run_pair([](const Rank &rank) {
        constexpr size_t count = 4096, small = 64 * KiB;
        size_t page;

        need_fds(4 * count);
        Gpu gpu(rank.index);
        MUST(zeVirtualMemQueryPageSize(gpu.context, gpu.device, small, &page));
        if (page > small) {
            skip_test("needs pages of 64 KiB");
        }

        VirtualRange range(gpu, count, 0, small);
        Region local(gpu, range.data, count * small);
        Ucp ucp(rank, UCP_ERR_HANDLING_MODE_PEER);
        std::vector<Piece> pieces(count - 1);

        local.fill(seeds[rank.index]);
        ucp.share(local);
        get_and_check(ucp, local, {3, local.size - 20, seeds[1], 17});
        if (rank.index == 0) {
            /* Small blocks, each across a border on both sides */
            for (size_t i = 0; i < count - 1; ++i) {
                pieces[i] = {((i + 1) * small) - 30, 100, seeds[0],
                             ((count - 1 - i) * small) - 60};
                ucp_request_free(ucp.put(local, pieces[i]));
            }
            MUST(ucp.flush());

            /* The first piece may have had a trial on another GPU. */
            EXPECT_LE(imports(), count + 1);
        }
        EXPECT_EQ(ucp.direct_bytes(), (count - 1) * 100);
        if (rank.index == 1) {
            /* What rank 0 sent from had come from here, 14 bytes further on. */
            for (size_t i = 0; i < count - 1; ++i) {
                pieces[i] = {((i + 1) * small) - 30, 100, seeds[1],
                             ((count - 1 - i) * small) - 60 + 14};
            }
            EXPECT_TRUE(local.holds(pieces));
        }
    });
}

enum Notice {
    HOOKS_AND_THE_OLD_KEY,
    A_NEW_KEY
};

void expect_new_bytes_after_remap(Notice notice)
{
    run_pair([=](const Rank &rank) {
        Gpu gpu(rank.index);
        VirtualRange range(gpu, 3);
        Region local(gpu, range.data, 3 * piece);
        Ucp ucp(rank);

        range.bypass_hooks = (notice == A_NEW_KEY);
        ucp.share(local);
        for (uint64_t seed = 10; seed < 15; ++seed) {
            if (rank.index == 1) {
                range.replace(1);
                local.fill(seed);
            }
            if (notice == A_NEW_KEY) {
                ucp.unshare();
                ucp.share(local);
            }
            rank.meet();
            get_and_check(ucp, local, {0, 3 * MiB, seed, 3 * MiB / 2});
        }
    });
}

TEST(virtual_memory, a_piece_mapped_anew_gives_the_new_bytes_to_an_old_key)
{
    expect_new_bytes_after_remap(HOOKS_AND_THE_OLD_KEY);
}

TEST(virtual_memory, a_piece_mapped_anew_past_the_hooks_gives_the_new_bytes)
{
    expect_new_bytes_after_remap(A_NEW_KEY);
}

/* As a server sleeps and wakes, while its peer keeps the first key. */
TEST(virtual_memory, one_piece_mapped_anew_gives_the_new_bytes_to_an_old_key)
{
    run_pair([](const Rank &rank) {
        Gpu gpu(rank.index);
        VirtualRange range(gpu, 1);
        Region local(gpu, range.data, piece);
        Ucp ucp(rank, UCP_ERR_HANDLING_MODE_PEER);

        local.fill(seeds[rank.index]);
        ucp.share(local);
        get_and_check(ucp, local, {0, piece, seeds[1], 0});
        for (bool bypass_hooks : {false, true}) {
            range.bypass_hooks = bypass_hooks;
            if (rank.index == 1) {
                range.unmap(0);
            } else {
                ExpectLog log("has no memory mapped at");

                await([] {
                    return ze_tool_counter("ze_ipc_cache", "mappings") == 0;
                });
                EXPECT_EQ(ucp.wait(ucp.get(local, {0, MiB, 0, 0})),
                          UCS_ERR_INVALID_ADDR);
            }
            rank.meet();
            if (rank.index == 1) {
                range.map(0);
                local.fill(10 + bypass_hooks);
            }
            rank.meet();
            get_and_check(ucp, local, {1, MiB, 10U + bypass_hooks, 7});
        }
    });
}

TEST(virtual_memory, the_key_of_one_piece_lasts_as_long_as_its_registration)
{
    auto import = [](const Rank &rank) {
        Initiator self(rank, piece);
        ExpectLog log("it has deregistered or freed the buffer");

        rank.meet();
        rank.meet();
        Remote late(self.remote.address, self.remote.packed);
        EXPECT_TRUE(self.uct.reads(self.local, self.remote, 10));
        EXPECT_TRUE(self.uct.reads(self.local, late, 10));
        rank.meet();
        rank.meet();
        EXPECT_EQ(self.uct.get(self.local.data, 8, self.remote.address,
                               self.remote.bundle.rkey),
                  UCS_ERR_CONNECTION_RESET);
        rank.meet();
    };
    auto offer = [](const Rank &rank) {
        Gpu gpu(1);
        VirtualRange range(gpu, 1);
        Region region(gpu, range.data, piece);
        Buffer local(gpu, piece, own_seed);
        Uct uct("ze_ipc");

        uct.connect(rank);
        uct_mem_h memh = uct.offer(rank, region);
        Remote own(region.address(), uct.pack(memh));
        rank.meet();
        range.replace(0);
        region.fill(10);
        EXPECT_TRUE(uct.reads(local, own, 10));
        rank.meet();
        rank.meet();
        MUST(uct.withdraw(memh));
        rank.meet();
        rank.meet();
    };

    run_ranks({import, offer});
}

TEST(virtual_memory, sends_import_only_the_pieces_that_changed)
{
    run_pair([](const Rank &rank) {
        Gpu gpu(rank.index);
        VirtualRange range(gpu, 3);
        Region local(gpu, range.data, 3 * piece);
        Ucp ucp(rank);

        range.bypass_hooks = true;
        for (uint64_t round = 0; round < 6; ++round) {
            if (round >= 4) {
                range.replace(2);
            }
            local.fill((2 * round) + rank.index);
            ucp.transfer(local, {1, local.size - 9, 2 * round, 8});
            EXPECT_EQ(ucp.direct_bytes(), local.size - 9);
        }
        if (rank.index == 1) {
            EXPECT_EQ(imports(), 3U + 2U);
            EXPECT_EQ(ze_tool_counter("ze_ipc_cache", "socket_fetches"),
                      3U + 2U);
        }
    });
}

TEST(virtual_memory, a_hole_is_an_error_until_it_is_mapped)
{
    run_pair([](const Rank &rank) {
        Gpu gpu(rank.index);
        VirtualRange range(gpu, 3);
        Region local(gpu, range.data, 3 * piece);
        Ucp ucp(rank, UCP_ERR_HANDLING_MODE_PEER);

        local.fill(seeds[rank.index]);
        if (rank.index == 1) {
            range.unmap(1);
        }
        ucp.share(local);
        ucp.transfer(Buffer(gpu, 8, seeds[rank.index]), {0, 8, seeds[0], 0});
        ucp.direct_bytes();
        if (rank.index == 0) {
            ExpectLog log("has no memory mapped at", ExpectLog::some);

            for (const Piece &bad :
                 {Piece{0, 3 * piece, 0, 0}, Piece{piece, 1, 0, piece}}) {
                EXPECT_EQ(ucp.wait(ucp.get(local, bad)), UCS_ERR_INVALID_ADDR);
                EXPECT_EQ(ucp.wait(ucp.put(local, bad)), UCS_ERR_INVALID_ADDR);
            }
            EXPECT_TRUE(local.holds());
        }
        get_and_check(ucp, local, {1, piece, seeds[1], 2 * piece});

        if (rank.index == 1) {
            range.map(1);
            local.fill(seeds[1]);
        }
        rank.meet();
        get_and_check(ucp, local, {0, 3 * piece, seeds[1], 0});
    });
}

TEST(virtual_memory, a_reservation_that_starts_with_a_hole_goes_direct)
{
    run_pair([](const Rank &rank) {
        Gpu gpu(rank.index);
        VirtualRange range(gpu, 0, 3);
        Region whole(gpu, range.data, 3 * piece);
        Region mapped(gpu, range.data + piece, piece);
        Ucp ucp(rank, UCP_ERR_HANDLING_MODE_PEER);

        range.map(1);
        mapped.fill(seeds[rank.index]);
        ucp.share(whole);
        if (rank.index == 0) {
            ExpectLog remote("has no memory mapped at");
            ExpectLog local("no buffer is allocated at");

            EXPECT_EQ(ucp.wait(ucp.get(mapped, {0, MiB, 0, 0})),
                      UCS_ERR_INVALID_ADDR);
            EXPECT_EQ(ucp.wait(ucp.get(whole, {0, MiB, 0, piece})),
                      UCS_ERR_INVALID_ADDR);
            MUST(ucp.wait(ucp.get(mapped, {0, MiB, 0, piece + 5})));
            EXPECT_TRUE(mapped.holds({{0, MiB, seeds[1], 5}}));
            MUST(ucp.wait(ucp.put(mapped, {piece, MiB, 0, MiB})));
            MUST(ucp.flush());
        }
        EXPECT_EQ(ucp.direct_bytes(), 2 * MiB);
        if (rank.index == 1) {
            EXPECT_TRUE(mapped.holds({{0, MiB, seeds[0], MiB}}));
        }
    });
}

TEST(virtual_memory, a_range_goes_direct_by_pidfd_too)
{
    auto body = [](const Rank &rank) {
        Gpu gpu(rank.index);
        VirtualRange range(gpu, 2);
        Region local(gpu, range.data, 2 * piece);
        Ucp ucp(rank);

        local.fill(seeds[rank.index]);
        ucp.transfer(local, {1, 3 * MiB, seeds[0], 2});
        EXPECT_EQ(ucp.direct_bytes(), 3 * MiB);
        EXPECT_EQ(cache_counter("socket_fetches"), 0U);
    };

    run_pair(body, {{"UCX_ZE_IPC_FD_ROUTE", "pidfd"}});
}

} // namespace
