/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* ucp_rkey_ptr() gives the application a peer's memory for its own copies. */

#include <common/seats.h>

namespace
{

ucs_status_t pointer_at(const Ucp &ucp, size_t offset, void **pointer)
{
    return ucp_rkey_ptr(ucp.remote.rkey, ucp.remote.address + offset, pointer);
}

void expect_none(Ucp &ucp)
{
    void *pointer;

    ucp.barrier();
    if (ucp.rank.index == 0) {
        EXPECT_EQ(pointer_at(ucp, 0, &pointer), UCS_ERR_UNREACHABLE);
    }
}

/* The small buffer is the second of a pool, where the driver has pools. */
TEST_WITH(ARC_B, key_pointer, reads_and_writes_the_peers_buffer_without_ucx)
{
    run_pair([](const Rank &rank) {
        Gpu gpu(rank.index);
        Ucp ucp(rank);

        for (size_t size : {4 * KiB, 3 * MiB}) {
            Buffer first(gpu, size, 3), local(gpu, size, seeds[rank.index]);
            void *pointer;

            ucp.share(local);
            if (rank.index == 0) {
                MUST(pointer_at(ucp, 64, &pointer));
                Region view(gpu, pointer, size - 64);

                EXPECT_TRUE(view.holds({{0, view.size, seeds[1], 64}}));
                view.fill(seeds[0]);
                EXPECT_EQ(pointer_at(ucp, size, &pointer),
                          UCS_ERR_INVALID_ADDR);
            }
            ucp.barrier();
            if (rank.index == 1) {
                EXPECT_TRUE(local.holds({{64, size - 64, seeds[0], 0}}));
            }
            ucp.unshare();
        }
        EXPECT_EQ(ucp.direct_bytes(), 0U);
    });
}

TEST_WITH(ONE_SETUP, key_pointer, a_range_of_several_pieces_gives_none)
{
    run_pair([](const Rank &rank) {
        Gpu gpu(rank.index);
        VirtualRange range(gpu, 2);
        Ucp ucp(rank);

        ucp.share(Region(gpu, range.data, 2 * VirtualRange::piece));
        expect_none(ucp);
    });
}

TEST_WITH(ONE_SETUP, key_pointer, a_buffer_that_was_freed_gives_none)
{
    run_pair([](const Rank &rank) {
        Gpu gpu(rank.index);
        Ucp ucp(rank);
        {
            Buffer local(gpu, 3 * MiB, 0);

            ucp.share(local);
            ucp.barrier();
            if (rank.index == 1) {
                ucp.unshare();
            }
        }
        expect_none(ucp);
    });
}

/* Another card would get the first tile's half alone, and fault. */
TEST_WITH(GPU_MAX, key_pointer, memory_on_two_tiles_gives_one_only_to_one_card)
{
    auto body = [](Gpu &gpu, Ucp &ucp) {
        Buffer local(gpu, 4 * MiB, seeds[ucp.rank.index]);
        void *pointer;

        ucp.share(local);
        if (ze_tool_gpu_count() > 1) {
            expect_none(ucp);
        } else if (ucp.rank.index == 0) {
            MUST(pointer_at(ucp, 0, &pointer));
            EXPECT_TRUE(Region(gpu, pointer, local.size)
                                .holds({{0, local.size, seeds[1], 0}}));
        }
        ucp.barrier();
        ucp.unshare();
    };

    run_seated_on(on_gpu_max("COMPOSITE"), {"", 0}, {"", 1}, body);
    run_seated_on(on_gpu_max("COMPOSITE"), {"0", 0}, {"1", 0}, body);
}

TEST_WITH(ONE_DRIVER, key_pointer, memory_that_is_relayed_gives_none)
{
    run_seated({{"UCX_ZE_STAGE_PAIRS", "all"}}, {"", 0}, {"", 1},
               [](Gpu &gpu, Ucp &ucp) {
                   Buffer local(gpu, MiB, 0);

                   get_and_put(ucp, local);
                   ucp.share(local);
                   expect_none(ucp);
                   ucp.unshare();
               });
}

} // namespace
