/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The contract for launching the gather kernel, and for what must be resident.
 * On Intel's driver it needs XE_EMULATION_COMPILER=1.
 */

#include "kernel.h"
#include "simulated.h"

namespace
{

constexpr size_t size      = 3 * MiB;
constexpr ze_result_t lost = ZE_RESULT_ERROR_DEVICE_LOST;

void run_with_kernel(const std::function<void(Gpu &)> &body,
                     const Environment &environment = all_gpus)
{
    auto rank = [&](const Rank &) {
        need_kernels();
        Gpu gpu(0);
        body(gpu);
    };

    run_alone(rank, environment);
}

/* For a test that loses the card, or holds up an engine */
void run_with_kernel_on_arc(const std::function<void(Gpu &)> &body,
                            const Environment &environment = all_gpus)
{
    auto checked = [&](Gpu &gpu) {
        need_simulated_arc();
        body(gpu);
    };

    run_with_kernel(checked, environment);
}

TEST_WITH(COMPUTE, kernel_contract,
          a_regular_list_runs_again_and_skips_empty_rows)
{
    run_with_kernel([](Gpu &gpu) {
        Buffer src(gpu, size, 1), dst(gpu, size, 2);
        Gather gather(gpu);

        MUST(make_resident(gpu, src.data));
        MUST(make_resident(gpu, dst.data));
        MUST(gather.copy(dst.data + 1, src.data + 2, KiB));
        MUST(zeEventQueryStatus(gather.engine.event));
        MUST(gather.copy(dst.data + MiB, src.data, 100));
        EXPECT_TRUE(dst.holds({{1, KiB, 1, 2}, {MiB, 100, 1, 0}}));
    });
}

TEST_WITH(COMPUTE | ARC_B, kernel_contract,
          the_table_is_read_when_the_launch_runs)
{
    run_with_kernel_on_arc([](Gpu &gpu) {
        Buffer src(gpu, size, 1), dst(gpu, size, 2);
        Gather gather(gpu);
        Gate gate(gpu, compute_group);

        gather.set({segment(dst.data, src.data, KiB)});
        gather.submit();
        EXPECT_EQ(zeEventHostSynchronize(gather.engine.event, 20000000),
                  ZE_RESULT_NOT_READY);

        gather.set({segment(dst.data + MiB, src.data, KiB)});
        gate.open();
        MUST(gather.wait());
        EXPECT_TRUE(dst.holds({{MiB, KiB, 1, 0}}));
    });
}

TEST_WITH(COMPUTE, kernel_contract,
          a_free_waits_for_a_launch_that_has_it_as_an_argument)
{
    run_with_kernel_on_arc([](Gpu &gpu) {
        auto table = std::make_unique<Untouched>(gpu, size);
        MUST(ze_tool_gpu_set(&gpu, table->data, 0, size));
        MUST(evict(gpu, table->data));
        Gather gather(gpu, 0, table->data);
        Gate gate(gpu, compute_group);

        gather.submit();
        EXPECT_TRUE(gate.holds_up([&] { table.reset(); }));
        MUST(gather.wait());
    });
}

TEST_WITH(COMPUTE, kernel_contract,
          memory_that_was_never_resident_loses_the_card)
{
    run_with_kernel_on_arc([](Gpu &gpu) {
        Untouched memory(gpu, size);

        EXPECT_EQ(Gather(gpu).copy(memory.data, memory.data + KiB, KiB), lost);
        EXPECT_EQ(zeDeviceGetStatus(gpu.device), lost);
    });
}

TEST_WITH(COMPUTE, kernel_contract,
          a_call_a_copy_or_a_fill_makes_a_whole_allocation_resident)
{
    run_with_kernel_on_arc([](Gpu &gpu) {
        Untouched called(gpu, size), read(gpu, size), written(gpu, size),
                filled(gpu, size);
        Engine engine(gpu);
        Gather gather(gpu);

        MUST(make_resident(gpu, called.data));
        MUST(append_copy(engine.list, written.data, read.data, 1));
        MUST(engine.execute());
        MUST(ze_tool_gpu_set(&gpu, filled.data, 0, 1));
        for (const Region *memory : {&called, &read, &written, &filled}) {
            MUST(gather.copy(memory->data + size - KiB, memory->data, KiB));
        }
    });
}

TEST_WITH(COMPUTE, kernel_contract, evicted_memory_of_each_kind_loses_the_card)
{
    auto expect_loss = [](Gpu &gpu, char *data) {
        Gather gather(gpu);

        MUST(make_resident(gpu, data));
        MUST(gather.copy(data, data + KiB, KiB));
        MUST(evict(gpu, data));
        EXPECT_EQ(gather.copy(data, data + KiB, KiB), lost);
    };

    run_with_kernel_on_arc(
            [&](Gpu &gpu) { expect_loss(gpu, Buffer(gpu, size, 0).data); });
    run_with_kernel_on_arc([&](Gpu &gpu) {
        expect_loss(gpu, Buffer(gpu, size, 0, UCS_MEMORY_TYPE_ZE_HOST).data);
    });
    run_with_kernel_on_arc(
            [&](Gpu &gpu) { expect_loss(gpu, VirtualRange(gpu, 1).data); });
}

TEST_WITH(COMPUTE, kernel_contract, a_mapping_is_resident_from_the_start)
{
    run_with_kernel_on_arc([](Gpu &gpu) {
        VirtualRange range(gpu, 2);

        MUST(Gather(gpu).copy(range.data, range.data + VirtualRange::piece,
                              KiB));
    });
}

TEST_WITH(COMPUTE | ARC_B, kernel_contract,
          an_import_is_not_resident_until_it_is_made_so)
{
    run_with_kernel_on_arc([](Gpu &gpu) {
        Gpu owner(1);
        Buffer first(owner, size, 1), second(owner, size, 2), dst(gpu, size, 3);
        Handle one(owner, first.data), other(owner, second.data);
        Gather gather(gpu);
        void *resident, *absent;

        MUST(one.open(gpu, one.fd(), &resident));
        MUST(other.open(gpu, other.fd(), &absent));
        MUST(make_resident(gpu, resident));
        MUST(gather.copy(dst.data, resident, KiB));
        EXPECT_TRUE(dst.holds({{0, KiB, 1, 0}}));
        EXPECT_EQ(gather.copy(dst.data, absent, KiB), lost);
        MUST(zeMemCloseIpcHandle(gpu.context, resident));
        MUST(zeMemCloseIpcHandle(gpu.context, absent));
    });
}

TEST_WITH(COMPUTE | ARC_B, kernel_contract,
          another_cards_allocation_can_be_made_resident_but_not_evicted)
{
    run_with_kernel_on_arc([](Gpu &gpu) {
        Gpu owner(1);
        Buffer src(owner, size, 1), dst(gpu, size, 2);

        MUST(make_resident(gpu, src.data, size));
        EXPECT_EQ(evict(gpu, src.data), ZE_RESULT_ERROR_INVALID_ARGUMENT);
        MUST(Gather(gpu).copy(dst.data, src.data, KiB));
        EXPECT_TRUE(dst.holds({{0, KiB, 1, 0}}));
    });
}

TEST_WITH(COMPUTE | ARC_B, kernel_contract,
          a_pool_is_evicted_with_its_last_resident_piece)
{
    auto body = [](Gpu &gpu) {
        Buffer used(gpu, 8 * KiB, 0);
        auto neighbour = std::make_unique<Untouched>(gpu, 8 * KiB);
        Gather gather(gpu);

        MUST(make_resident(gpu, used.data));
        MUST(make_resident(gpu, neighbour->data));
        MUST(evict(gpu, used.data));
        MUST(gather.copy(used.data, used.data + KiB, KiB));
        neighbour.reset();
        EXPECT_EQ(gather.copy(used.data, used.data + KiB, KiB), lost);
    };

    run_with_kernel_on_arc(body, one_gpu);
}

TEST_WITH(COMPUTE, kernel_contract,
          indirect_access_binds_new_memory_but_not_what_was_evicted)
{
    run_with_kernel_on_arc([](Gpu &gpu) {
        Gpu other_context(0);
        Gather gather(gpu, ZE_KERNEL_INDIRECT_ACCESS_FLAG_HOST);
        Untouched early(other_context, size);

        MUST(gather.copy(early.data, early.data + KiB, KiB));
        Untouched late(gpu, size);
        MUST(gather.copy(late.data, early.data, KiB));
        MUST(evict(gpu, early.data));
        EXPECT_EQ(gather.copy(late.data, early.data, KiB), lost);
    });
}

TEST(contract, residency_is_refused_for_a_range_beyond_the_allocation)
{
    run_alone([](const Rank &) {
        Gpu gpu(0);
        Untouched memory(gpu, size);

        EXPECT_EQ(make_resident(gpu, memory.data + 1, size),
                  ZE_RESULT_ERROR_INVALID_ARGUMENT);
    });
}

TEST_WITH(ONE_DRIVER, software_driver,
          counts_exports_of_memory_that_was_never_resident)
{
    auto body = [](const Rank &) {
        Gpu gpu(0), peer(1);
        Untouched never(gpu, size), once(gpu, size), elsewhere(gpu, size);
        VirtualRange mapped(gpu, 1);
        auto counts = [&](void *address) {
            uint64_t before = driver_stats().unbound_exports;

            MUST(zeMemPutIpcHandle(gpu.context, Handle(gpu, address)));
            return driver_stats().unbound_exports - before;
        };

        MUST(make_resident(gpu, once.data));
        MUST(evict(gpu, once.data));
        MUST(make_resident(peer, elsewhere.data));
        EXPECT_EQ(counts(never.data), 1U);
        EXPECT_EQ(counts(elsewhere.data), 1U);
        EXPECT_EQ(counts(once.data), 0U);
        EXPECT_EQ(counts(mapped.data), 0U);
    };

    run_alone(body, on_software_driver({}));
}

TEST_WITH(ONE_DRIVER, software_driver,
          the_faulty_kernel_misses_a_row_of_a_padded_table)
{
    auto body = [](const Rank &) {
        Gpu gpu(0);
        Buffer src(gpu, KiB, 1), dst(gpu, KiB, 2);

        MUST(Gather(gpu).copy(dst.data, src.data, KiB));
        EXPECT_TRUE(dst.holds());
    };

    run_alone(body, on_software_driver({{"ZE_SIM_FAULT", "kernel-wrong"}}));
}

} // namespace
