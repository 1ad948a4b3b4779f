/* When the gather kernel runs, and what happens where it cannot. */

#include <common/uct.h>

namespace
{

/* Every pair of alignments, with lengths around each width of access */
std::vector<Piece> all_alignments(uint64_t seed)
{
    std::vector<Piece> pieces;
    size_t at = 0;

    for (size_t length : {1, 3, 15, 16, 17, 63, 4097, 20001}) {
        for (size_t skew = 0; skew < 256; ++skew) {
            pieces.push_back(
                    {at + (skew / 16), length, seed, at + (skew % 16)});
            at += (length + 47) / 16 * 16;
        }
    }
    return pieces;
}

/* Returns how many times the kernel was launched for these blocks. */
unsigned long launches_for(Initiator &self, const Region &local,
                           const std::vector<Piece> &pieces)
{
    unsigned long before = self.uct.counter("kernel_launches");

    self.uct.get(local, self.remote, pieces);
    MUST(self.uct.flush());
    EXPECT_TRUE(local.holds(pieces));
    return self.uct.counter("kernel_launches") - before;
}

unsigned long launches_for(Initiator &self, size_t count, size_t size,
                           ucs_memory_type_t type = UCS_MEMORY_TYPE_ZE_DEVICE)
{
    Buffer local(self.gpu, 2 * count * size, own_seed, type);

    return launches_for(self, local, scatter(count, size, peer_seed));
}

TEST(gather, gets_any_alignment_and_length)
{
    run_initiator(8 * MiB, [](Initiator &self) {
        need_kernels();
        EXPECT_EQ(launches_for(self, self.local, all_alignments(peer_seed)),
                  6U);
    });
}

TEST(gather, puts_any_alignment_and_length)
{
    auto body = [](Initiator &self) {
        need_kernels();
        self.uct.put(self.local, self.remote, all_alignments(own_seed));
        MUST(self.uct.flush());
        EXPECT_EQ(self.uct.counter("kernel_launches"), 6U);
    };

    run_initiator(8 * MiB, body, {}, all_alignments(own_seed));
}

TEST(gather, copy_engines_take_any_alignment_and_length_too)
{
    auto body = [](Initiator &self) {
        EXPECT_EQ(launches_for(self, self.local, all_alignments(peer_seed)),
                  0U);
    };

    run_initiator(8 * MiB, body, {{"UCX_ZE_IPC_GATHER", "n"}});
}

TEST(gather, auto_takes_many_small_device_blocks_only)
{
    run_initiator(16 * MiB, [](Initiator &self) {
        need_kernels();
        EXPECT_EQ(launches_for(self, 7, KiB), 0U);
        EXPECT_EQ(launches_for(self, 8, KiB), 1U);
        EXPECT_EQ(launches_for(self, 8, 100 * KiB), 1U);
        EXPECT_EQ(launches_for(self, 8, MiB), 0U);
        EXPECT_EQ(launches_for(self, 100, KiB, UCS_MEMORY_TYPE_HOST), 0U);
    });
}

TEST(gather, auto_leaves_blocks_that_fill_the_link_to_copy_engines)
{
    auto expect = [](unsigned long launches, Environment environment) {
        run_initiator(
                8 * MiB,
                [=](Initiator &self) {
                    EXPECT_EQ(launches_for(self, 16, 128 * KiB), 1U);
                    EXPECT_EQ(launches_for(self, 16, 256 * KiB), launches);
                },
                on_software_driver(std::move(environment)));
    };

    expect(0, {{"ZE_SIM_MACHINE", "arc"}});
    expect(1,
           {{"ZE_SIM_MACHINE", "arc"}, {"UCX_ZE_IPC_GATHER_MAX_SIZE", "256k"}});
    expect(1, {{"ZE_SIM_MACHINE", "arc"}, {"ZE_AFFINITY_MASK", "0"}});
}

TEST(gather, yes_takes_even_one_block)
{
    auto body = [](Initiator &self) {
        need_kernels();
        EXPECT_EQ(launches_for(self, 1, 1), 1U);
    };

    run_initiator(KiB, body, {{"UCX_ZE_IPC_GATHER", "y"}});
}

void expect_copy_engines_take_over(const char *fault, const char *reason)
{
    auto body = [=](Initiator &self) {
        need_fault_injection();
        ExpectLog log(reason);

        EXPECT_EQ(launches_for(self, 1000, KiB), 0U);
        EXPECT_EQ(launches_for(self, 10, 77), 0U);
    };

    run_initiator(2 * MiB, body,
                  {{"UCX_ZE_IPC_GATHER", "y"}, {"ZE_SIM_FAULT", fault}});
}

TEST(gather, a_kernel_that_does_not_build_leaves_copy_engines_in_charge)
{
    expect_copy_engines_take_over("kernel-build", "could not build it");
}

TEST(gather, a_kernel_that_copies_wrongly_never_touches_user_data)
{
    expect_copy_engines_take_over("kernel-wrong", "failed its check");
}

} // namespace
