/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Allocations, offsets and copies that 32 bits cannot hold. */

#include <common/ucp.h>

#include <unistd.h>

namespace
{

constexpr size_t huge = (4 * GiB) + (64 * MiB) + 3, window = 8 * KiB;

/* Pages that nobody touches cost nothing where a GPU is simulated. */
struct Huge {
    explicit Huge(Gpu &gpu)
        : whole(gpu, ze_tool_gpu_alloc(&gpu, UCS_MEMORY_TYPE_ZE_DEVICE, huge),
                huge)
    {
        if (whole.data == nullptr) {
            skip_test("needs more than 4 GiB of device memory");
        }
    }

    Huge(const Huge &)            = delete;
    Huge &operator=(const Huge &) = delete;

    ~Huge()
    {
        ze_tool_gpu_free(&whole.gpu, whole.data);
    }

    Region at(size_t offset) const
    {
        return {whole.gpu, whole.data + offset, window};
    }

    const Region whole;
};

TEST_WITH(ONE_SETUP | GIBIBYTES, large,
          offsets_above_four_gibibytes_do_not_wrap)
{
    run_pair([](const Rank &rank) {
        Gpu gpu(rank.index);
        Ucp ucp(rank);
        Huge buffer(gpu);
        Region low = buffer.at(0), high = buffer.at(4 * GiB);
        std::vector<Piece> pieces = scatter(16, 201, seeds[1]);

        low.fill(7);
        high.fill(seeds[rank.index]);
        ucp.share(buffer.whole);
        if (rank.index == 0) {
            for (const Piece &piece : pieces) {
                ucp_request_free(ucp.get(high, {piece.offset, piece.length, 0,
                                                (4 * GiB) + piece.position}));
            }
            MUST(ucp.flush());
            EXPECT_TRUE(high.holds(pieces));
            MUST(ucp.wait(ucp.put(low, {(4 * GiB) + 1, 4 * KiB, 7, 0})));
        }
        EXPECT_EQ(ucp.direct_bytes(), (16UL * 201) + (4 * KiB));
        EXPECT_TRUE(low.holds());
        if (rank.index == 1) {
            EXPECT_TRUE(high.holds({{1, 4 * KiB, 7, 0}}));
        }
    });
}

/* Windows at each 256 MiB and at the end have bytes of their own. */
void expect_one_huge_get(Environment environment)
{
    /* A simulated GPU takes a page fault for each 4 KiB: slow, but not hung. */
    environment["UCX_ZE_IPC_TIMEOUT"] = "inf";

    auto body = [](const Rank &rank) {
        alarm(400);
        Gpu gpu(rank.index);
        Ucp ucp(rank);
        Huge buffer(gpu);
        std::vector<size_t> offsets = {0, huge - window};

        for (size_t at = 256 * MiB; at < huge; at += 256 * MiB) {
            offsets.push_back(at - (window / 2));
        }
        for (size_t at : offsets) {
            buffer.at(at).fill(at + rank.index);
        }

        ucp.share(buffer.whole);
        if (rank.index == 0) {
            MUST(ucp.wait(ucp.get(buffer.whole, {0, huge, 0, 0})));
            for (size_t at : offsets) {
                EXPECT_TRUE(buffer.at(at).holds({{0, window, at + 1, 0}}))
                        << at;
            }
        }
        rank.meet();
        EXPECT_EQ(ucp.direct_bytes(), huge);
    };

    run_pair(body, environment);
}

TEST_WITH(ONE_SETUP | GIBIBYTES, large,
          one_copy_above_four_gibibytes_completes_after_all_of_it)
{
    expect_one_huge_get({});
}

TEST_WITH(ONE_DRIVER | GIBIBYTES, large,
          one_copy_above_four_gibibytes_is_right_over_several_engines)
{
    expect_one_huge_get(on_software_driver(
            {{"ZE_SIM_MACHINE", "pvc"}, {"ZE_AFFINITY_MASK", "0,2"}}));
}

TEST_WITH(ONE_SETUP | GIBIBYTES, large,
          addresses_with_the_top_bit_set_work_throughout)
{
    auto body = [](const Rank &rank) {
        Gpu gpu(rank.index);
        Ucp ucp(rank);

        for (size_t size : {64 * KiB, 5 * MiB}) {
            Buffer local(gpu, size, seeds[rank.index]);

            if ((local.address() >> 63) == 0) {
                skip_test("needs a GPU with such addresses");
            }
            ucp.transfer(local, {1, size - 1, seeds[0], 0});
            EXPECT_EQ(ucp.direct_bytes(), size - 1);
        }
    };

    run_pair(body, {{"UCX_ZE_IPC_CACHE_MAX_REGIONS", "1"}});
}

} // namespace
