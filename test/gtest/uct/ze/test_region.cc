/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Blocks at a constant stride reach a copy engine as one region copy. */

#include <common/uct.h>

namespace
{

const Environment by_copy_engines = {{"UCX_ZE_IPC_GATHER", "n"}};

struct Shape {
    size_t count, length, to_stride, from_stride;
};

std::vector<Piece> strided(const Shape &shape, uint64_t seed, size_t start = 3)
{
    std::vector<Piece> pieces;

    pieces.reserve(shape.count);
    for (size_t i = 0; i < shape.count; ++i) {
        pieces.push_back({start + (i * shape.to_stride), shape.length, seed,
                          start + 2 + (i * shape.from_stride)});
    }
    return pieces;
}

/* Gets them, checks the bytes, and says how many were rows of a region. */
unsigned long rows_of(Initiator &self, Region &local,
                      const std::vector<Piece> &pieces)
{
    const unsigned long before = self.uct.counter("region_segments");

    local.fill(own_seed);
    self.uct.get(local, self.remote, pieces);
    MUST(self.uct.flush());
    EXPECT_TRUE(local.holds(pieces));
    return self.uct.counter("region_segments") - before;
}

void need_regions()
{
    if ((driver_name() != "host") && (driver_name() != "intel")) {
        skip_test("only Arc B and later get region copies");
    }
}

TEST_WITH(ARC_B, region, only_regular_blocks_become_rows)
{
    static const std::pair<Shape, unsigned> cases[] = {
            {{8, 1, 2, 3}, 8},
            {{60, 333, 333, 1001}, 60},
            {{9, 40 * KiB + 1, 64 * KiB, 41 * KiB}, 9},
            {{8, 100, 200, 256 * KiB - 1}, 8},
            {{8, 100, 200, 256 * KiB}, 0},
            {{7, 100, 200, 200}, 0},
            {{20, 100, 200, 50}, 0},
            {{20, 100, 200, 0}, 0}};
    auto body = [](Initiator &self) {
        need_regions();
        for (const auto &[shape, rows] : cases) {
            EXPECT_EQ(rows_of(self, self.local, strided(shape, peer_seed)),
                      rows)
                    << shape.count << " x " << shape.length;
        }

        std::vector<Piece> pieces = strided({30, 100, 200, 300}, peer_seed);

        pieces[10].length   = 99;
        pieces[25].position = MiB;
        EXPECT_EQ(rows_of(self, self.local, pieces), 24U);
        EXPECT_EQ(rows_of(self, self.local, {pieces.rbegin(), pieces.rend()}),
                  0U);
    };

    run_initiator(2 * MiB, body, by_copy_engines);
}

TEST_WITH(ARC_B, region, a_block_that_would_take_two_commands_is_folded)
{
    static const std::pair<size_t, unsigned> cases[] = {{72 * KiB, 5},
                                                        {17 * KiB, 5},
                                                        {64 * KiB, 0},
                                                        {12 * KiB, 0},
                                                        {(72 * KiB) + 1, 0}};
    auto body                                        = [](Initiator &self) {
        need_regions();
        for (const auto &[length, folded] : cases) {
            const auto blocks =
                    strided({5, length, 300 * KiB, 100 * KiB}, peer_seed);

            EXPECT_EQ(rows_of(self, self.local, blocks), folded) << length;
        }
    };

    run_initiator(2 * MiB, body, by_copy_engines);
}

/* The emulation resets the engine at a command of just the block's length. */
TEST_WITH(ONE_SETUP | ARC_B, region, a_folded_block_is_one_command_of_intels)
{
    for (const std::string setting : {"y", "n"}) {
        auto body = [&](Initiator &self) {
            if (driver_name() != "intel") {
                skip_test("needs the commands of Intel's driver");
            }
            ExpectLog log("was lost with copies in flight", ExpectLog::perhaps);

            self.uct.get(
                    self.local, self.remote,
                    strided({5, 72 * KiB, 300 * KiB, 100 * KiB}, peer_seed));
            EXPECT_EQ(self.uct.flush(),
                      (setting == "y") ? UCS_ERR_IO_ERROR : UCS_OK);
            self.rank.meet();
            Rank::vanish();
        };

        run_initiator(2 * MiB, body,
                      {{"UCX_ZE_IPC_GATHER", "n"},
                       {"UCX_ZE_IPC_REGIONS", setting},
                       {"XE_EMULATION_FATAL_COPY", std::to_string(72 * KiB)}});
    }
}

TEST(region, neighbours_in_descending_order_are_joined)
{
    auto body = [](Initiator &self) {
        const auto blocks          = strided({40, 100, 100, 100}, peer_seed);
        const unsigned long before = self.uct.counter("segments");

        rows_of(self, self.local, {blocks.rbegin(), blocks.rend()});
        EXPECT_EQ(self.uct.counter("segments") - before, 1U);
    };

    run_initiator(16 * KiB, body, by_copy_engines);
}

TEST_WITH(ARC_B, region, puts_become_rows_unless_the_setting_says_no)
{
    const std::vector<Piece> pieces = strided({40, 77, 200, 77}, own_seed);

    for (const std::string setting : {"y", "n"}) {
        auto body = [&](Initiator &self) {
            need_regions();
            self.uct.put(self.local, self.remote, pieces);
            MUST(self.uct.flush());
            EXPECT_EQ(self.uct.counter("region_segments"),
                      (setting == "y") ? 40U : 0U);
        };

        run_initiator(
                16 * KiB, body,
                {{"UCX_ZE_IPC_GATHER", "n"}, {"UCX_ZE_IPC_REGIONS", setting}},
                pieces);
    }
}

TEST_WITH(ONE_DRIVER, region, none_is_used_on_a_gpu_that_fails_their_test)
{
    auto body = [](Initiator &self) {
        ExpectLog log("region copies gave wrong bytes in their test on GPU");

        for (int i = 0; i < 2; ++i) {
            EXPECT_EQ(rows_of(self, self.local,
                              strided({9, 100, 200, 100 * KiB}, peer_seed)),
                      0U);
        }
    };

    run_initiator(MiB, body,
                  on_software_driver({{"UCX_ZE_IPC_GATHER", "n"},
                                      {"ZE_SIM_FAULT", "region-wrong"}}));
}

TEST(region, none_covers_virtual_or_host_memory)
{
    auto body = [](Initiator &self) {
        const auto pieces = strided({40, 100, 100 * KiB, 200}, peer_seed);
        VirtualRange range(self.gpu, 2);
        Region mapped(self.gpu, range.data, 4 * MiB);
        Buffer pinned(self.gpu, 4 * MiB, own_seed, UCS_MEMORY_TYPE_ZE_HOST);

        EXPECT_EQ(rows_of(self, mapped, pieces), 0U);
        EXPECT_EQ(rows_of(self, pinned, pieces), 0U);
    };

    run_initiator(16 * KiB, body, by_copy_engines);
}

/* Intel's driver would copy a region at 4 GiB to the allocation's start. */
TEST_WITH(ONE_SETUP | GIBIBYTES | ARC_B, region,
          none_reaches_far_into_an_allocation)
{
    auto body = [](Initiator &self) {
        const auto pieces = strided({32, 100, 256, 200}, peer_seed);
        char *huge        = static_cast<char *>(ze_tool_gpu_alloc(
                &self.gpu, UCS_MEMORY_TYPE_ZE_DEVICE, (4 * GiB) + MiB));

        need_regions();
        if (huge == nullptr) {
            skip_test("needs more than 4 GiB of device memory");
        }

        Region across(self.gpu, huge + (2 * GiB) - (4 * KiB), 8 * KiB);
        Region beyond(self.gpu, huge + (4 * GiB), 8 * KiB);

        EXPECT_EQ(rows_of(self, across, pieces), 16U);
        EXPECT_EQ(rows_of(self, beyond, pieces), 0U);
        ze_tool_gpu_free(&self.gpu, huge);
    };

    run_initiator(8 * KiB, body, by_copy_engines);
}

} // namespace
