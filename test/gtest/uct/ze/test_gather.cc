/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* When the gather kernel runs, and what happens where it cannot. */

#include <common/uct.h>
#include <contract/objects.h>
#include <contract/simulated.h>

#include <optional>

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
    /* Too large for the driver's pools */
    Buffer local(self.gpu, std::max(2 * count * size, 3 * MiB), own_seed, type);

    return launches_for(self, local, scatter(count, size, peer_seed));
}

TEST_WITH(COMPUTE, gather, gets_any_alignment_and_length)
{
    run_initiator(8 * MiB, [](Initiator &self) {
        need_kernels();
        self.await_kernel();
        EXPECT_EQ(launches_for(self, self.local, all_alignments(peer_seed)),
                  6U);
    });
}

TEST_WITH(COMPUTE, gather, puts_any_alignment_and_length)
{
    auto body = [](Initiator &self) {
        need_kernels();
        self.await_kernel();
        self.uct.put(self.local, self.remote, all_alignments(own_seed));
        MUST(self.uct.flush());
        EXPECT_EQ(self.uct.counter("kernel_launches"), 1 + 6U);
    };

    run_initiator(8 * MiB, body, {}, all_alignments(own_seed));
}

TEST_WITH(COMPUTE, gather, copy_engines_take_any_alignment_and_length_too)
{
    auto body = [](Initiator &self) {
        EXPECT_EQ(launches_for(self, self.local, all_alignments(peer_seed)),
                  0U);
    };

    run_initiator(8 * MiB, body, {{"UCX_ZE_IPC_GATHER", "n"}});
}

TEST_WITH(COMPUTE, gather, auto_takes_many_small_device_blocks_only)
{
    run_initiator(16 * MiB, [](Initiator &self) {
        need_kernels();
        self.await_kernel();
        EXPECT_EQ(launches_for(self, 7, KiB), 0U);
        EXPECT_EQ(launches_for(self, 8, KiB), 1U);
        EXPECT_EQ(launches_for(self, 8, 100 * KiB), 1U);
        EXPECT_EQ(launches_for(self, 8, MiB), 0U);
        EXPECT_EQ(launches_for(self, 100, KiB, UCS_MEMORY_TYPE_HOST), 0U);
    });
}

TEST_WITH(COMPUTE, gather,
          auto_leaves_blocks_that_fill_the_link_to_copy_engines)
{
    auto expect = [](unsigned long launches, Environment environment) {
        run_initiator(
                8 * MiB,
                [=](Initiator &self) {
                    self.await_kernel();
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

TEST_WITH(COMPUTE, gather, yes_takes_even_one_block)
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

TEST_WITH(COMPUTE, gather,
          a_kernel_that_does_not_build_leaves_copy_engines_in_charge)
{
    expect_copy_engines_take_over("kernel-build", "could not build it");
}

TEST_WITH(COMPUTE, gather, a_kernel_that_copies_wrongly_never_touches_user_data)
{
    expect_copy_engines_take_over("kernel-wrong", "failed its check");
}

TEST_WITH(COMPUTE, gather, a_lasting_failure_gives_one_warning_with_no_setting)
{
    auto body = [](Initiator &self) {
        ExpectLog log("could not build it");

        for (int i = 0; (i < 20) || (log.count == 0); ++i) {
            EXPECT_EQ(launches_for(self, 10, 77), 0U);
        }
    };

    run_initiator(MiB, body,
                  on_software_driver({{"ZE_SIM_FAULT", "kernel-build"}}));
}

TEST_WITH(COMPUTE, gather,
          a_failure_for_want_of_memory_is_tried_again_without_a_warning)
{
    for (const char *function : {"zeModuleCreate", "zeMemAllocDevice"}) {
        auto body = [=](Initiator &self) {
            const sim_failure_t full = {1, true, ZE_RESULT_SUCCESS, function,
                                        true},
                                none = {};

            control().fail(&full);
            EXPECT_EQ(
                    launches_for(self, self.local, scatter(10, 77, peer_seed)),
                    0U);
            EXPECT_STREQ(control().failed_function(), function);
            control().fail(&none);
            self.await_kernel();
        };

        run_initiator(MiB, body,
                      on_software_driver({{"UCX_ZE_IPC_GATHER", "y"}}));
    }
}

TEST_WITH(COMPUTE, gather, two_workers_share_one_build)
{
    auto body = [](Initiator &self) {
        const auto blocks = scatter(10, 77, peer_seed);
        Uct second("ze_ipc");

        self.await_kernel();
        unsigned long before = second.counter("kernel_launches");
        second.connect(self.peer_address);
        second.get(self.local, self.remote, blocks);
        MUST(second.flush());
        EXPECT_TRUE(self.local.holds(blocks));
        EXPECT_EQ(second.counter("kernel_launches"), before + 1);
        EXPECT_EQ(driver_stats().live.modules, 1U);
    };

    run_initiator(MiB, body, on_software_driver({}));
}

TEST_WITH(COMPUTE, gather, a_buffer_that_is_not_resident_is_made_so)
{
    run_initiator(8 * MiB, [](Initiator &self) {
        need_kernels();
        const auto blocks = scatter(10, 77, peer_seed);

        self.await_kernel();
        EXPECT_EQ(launches_for(self, self.local, blocks), 1U);
        self.local.fill(own_seed);
        MUST(evict(self.gpu, self.local.data));
        EXPECT_EQ(launches_for(self, self.local, blocks), 1U);
    });
}

/* Had we made it resident, its free would evict the pool. */
TEST_WITH(COMPUTE | ARC_B, gather,
          a_pooled_buffer_is_left_to_copy_engines_and_its_pool_stays_bound)
{
    auto body = [](Initiator &self) {
        need_simulated_arc();
        need_kernels();
        const auto blocks = scatter(10, 77, peer_seed);
        Buffer neighbour(self.gpu, 4 * KiB, 3), busy(self.gpu, 4 * KiB, 4);
        std::optional<Buffer> pooled(std::in_place, self.gpu, 4 * KiB,
                                     own_seed);

        self.await_kernel();
        self.uct.pack(self.uct.reg(pooled.value()));
        EXPECT_EQ(launches_for(self, pooled.value(), blocks), 0U);
        {
            Gate gate(self.gpu, self.gpu.copy_group);

            MUST(append_copy(gate.immediate, busy.data, neighbour.data,
                             busy.size));
            pooled.reset();
        }
        EXPECT_TRUE(busy.holds({{0, busy.size, 3, 0}}));
    };

    run_initiator(MiB, body, one_gpu);
}

/*
 * Intel's driver would skip some for good under its flags for indirect access.
 */
TEST_WITH(COMPUTE, gather, buffers_allocated_during_launches_are_reached)
{
    run_initiator(4 * MiB, [](Initiator &self) {
        need_kernels();
        const auto blocks = scatter(8, 64, peer_seed);

        self.await_kernel();
        for (int round = 0; round < 50; ++round) {
            std::optional<Untouched> fresh;
            std::thread allocator([&] { fresh.emplace(self.gpu, 4 * MiB); });

            self.uct.get(self.local, self.remote, blocks);
            MUST(self.uct.flush());
            allocator.join();
            self.uct.get(fresh.value(), self.remote, blocks);
            MUST(self.uct.flush());
            for (const Piece &block : blocks) {
                EXPECT_TRUE(
                        Region(self.gpu, fresh.value().data + block.offset, 64)
                                .holds({{0, 64, peer_seed, block.position}}));
            }
        }
        EXPECT_EQ(self.uct.counter("kernel_launches"), 1 + 100U);
    });
}

} // namespace
