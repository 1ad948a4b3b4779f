/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The contract for the order of work, and for what waits for it. */

#include "objects.h"

namespace
{

constexpr uint64_t a_while_ns = 20000000;
constexpr size_t size         = 3 * MiB;

/* The later work is of another context, and on lists of both kinds. */
void expect_later_work_waits(Gpu &gpu, uint32_t group)
{
    Gpu other_context(0);
    Engine first(other_context, group), second(other_context, group);
    Gate gate(gpu, group);

    MUST(zeCommandListAppendSignalEvent(first.immediate, first.event));
    MUST(zeCommandListAppendBarrier(second.list, nullptr, 0, nullptr));
    MUST(second.execute());
    EXPECT_EQ(zeEventHostSynchronize(first.event, a_while_ns),
              ZE_RESULT_NOT_READY);
    EXPECT_EQ(zeFenceQueryStatus(second.fence), ZE_RESULT_NOT_READY);

    gate.open();
    MUST(zeFenceHostSynchronize(second.fence, UINT64_MAX));
    EXPECT_EQ(zeEventQueryStatus(first.event), ZE_RESULT_SUCCESS);
}

void expect_engine_works(const Gpu &gpu, uint32_t group)
{
    Engine engine(gpu, group);

    MUST(zeCommandListAppendSignalEvent(engine.immediate, engine.event));
    MUST(zeEventHostSynchronize(engine.event, UINT64_MAX));
}

TEST(contract, a_waiting_list_holds_up_all_later_work_on_the_copy_engine)
{
    run_on_arc([](Gpu &gpu) { expect_later_work_waits(gpu, gpu.copy_group); });
}

TEST_WITH(COMPUTE, kernel_contract,
          a_waiting_list_holds_up_all_later_work_on_the_compute_engine)
{
    run_on_arc([](Gpu &gpu) {
        need_kernels();
        expect_later_work_waits(gpu, compute_group);
    });
}

TEST(contract, a_waiting_list_holds_up_no_other_card)
{
    run_on_arc([](Gpu &gpu) {
        Gpu other_card(1);
        Gate gate(gpu, gpu.copy_group);

        expect_engine_works(other_card, other_card.copy_group);
    });
}

TEST_WITH(COMPUTE, kernel_contract,
          a_waiting_list_holds_up_no_other_engine_of_its_card)
{
    run_on_arc([](Gpu &gpu) {
        need_kernels();
        for (auto [held, free] : {std::pair(compute_group, gpu.copy_group),
                                  std::pair(gpu.copy_group, compute_group)}) {
            Gate gate(gpu, held);

            expect_engine_works(gpu, free);
        }
    });
}

TEST_WITH(COMPUTE | ARC_B, kernel_contract,
          an_offloaded_copy_holds_the_copy_engine_behind_compute_work)
{
    run_on_arc([](Gpu &gpu) {
        need_kernels();
        Buffer src(gpu, 256, 1), dst(gpu, 256, 2, UCS_MEMORY_TYPE_ZE_HOST);
        Engine work(gpu, compute_group), other(gpu);
        SyclQueue sycl(gpu);
        Gate gate(gpu, compute_group);

        MUST(zeCommandListAppendSignalEvent(sycl.list, work.event));
        MUST(append_copy(sycl.list, dst.data, src.data, 256));
        MUST(zeCommandListAppendSignalEvent(other.immediate, other.event));
        EXPECT_EQ(zeEventHostSynchronize(other.event, a_while_ns),
                  ZE_RESULT_NOT_READY);

        gate.open();
        MUST(zeEventHostSynchronize(other.event, UINT64_MAX));
        EXPECT_TRUE(dst.holds({{0, 256, 1, 0}}));
    });
}

TEST(contract, an_empty_list_passes_through_the_ring)
{
    run_on_arc([](Gpu &gpu) {
        Engine engine(gpu);
        Gate gate(gpu, gpu.copy_group);

        MUST(engine.execute());
        EXPECT_EQ(zeFenceHostSynchronize(engine.fence, a_while_ns),
                  ZE_RESULT_NOT_READY);
        gate.open();
        MUST(zeFenceHostSynchronize(engine.fence, UINT64_MAX));
    });
}

TEST(contract, destroying_a_list_or_queue_waits_for_no_work_of_another)
{
    run_on_arc([](Gpu &gpu) {
        auto done = std::make_unique<Engine>(gpu);

        MUST(zeCommandListAppendSignalEvent(done->immediate, done->event));
        MUST(done->execute());
        MUST(zeFenceHostSynchronize(done->fence, UINT64_MAX));

        Gate gate(gpu, gpu.copy_group);
        done.reset();
    });
}

TEST(contract, nothing_comes_between_the_commands_of_one_execution)
{
    run_on_arc([](Gpu &gpu) {
        Buffer scratch(gpu, KiB, 0);
        auto pass_through_scratch = [&](uint64_t seed) {
            const size_t count = 128, length = 8;
            Buffer src(gpu, KiB, seed), dst(gpu, KiB, 0);
            Engine engine(gpu);

            for (size_t at = 0; at < count * length; at += length) {
                MUST(append_copy(engine.list, scratch.data, src.data + at,
                                 length));
                MUST(append_copy(engine.list, dst.data + at, scratch.data,
                                 length));
            }
            MUST(zeCommandListClose(engine.list));
            for (int round = 0; round < 50; ++round) {
                MUST(zeCommandQueueExecuteCommandLists(engine.queue, 1,
                                                       &engine.list, nullptr));
                MUST(zeCommandQueueSynchronize(engine.queue, UINT64_MAX));
                ASSERT_TRUE(dst.holds({{0, KiB, seed, 0}}));
            }
        };
        std::thread rival(pass_through_scratch, 1);

        pass_through_scratch(2);
        rival.join();
    });
}

TEST(contract, a_free_waits_for_the_work_that_names_the_memory)
{
    run_on_arc([](Gpu &gpu) {
        auto src  = std::make_unique<Buffer>(gpu, size, 1);
        auto idle = std::make_unique<Buffer>(gpu, size, 2);
        Buffer dst(gpu, size, 3);
        Engine engine(gpu);
        Gate gate(gpu, gpu.copy_group);

        MUST(append_copy(engine.immediate, dst.data, src->data, size));
        idle.reset();
        EXPECT_TRUE(gate.holds_up([&] { src.reset(); }));
        EXPECT_TRUE(dst.holds({{0, size, 1, 0}}));
    });
}

TEST_WITH(ARC_B, contract, closing_an_import_waits_for_the_work_that_names_it)
{
    run_on_arc([](Gpu &gpu) {
        Gpu owner(1);
        Buffer src(owner, size, 1), dst(gpu, size, 2);
        Handle handle(owner, src.data);
        Engine engine(gpu);
        void *view;

        MUST(handle.open(gpu, handle.fd(), &view));
        Gate gate(gpu, gpu.copy_group);
        MUST(append_copy(engine.immediate, dst.data, view, size));
        EXPECT_TRUE(gate.holds_up(
                [&] { MUST(zeMemCloseIpcHandle(gpu.context, view)); }));
        EXPECT_TRUE(dst.holds({{0, size, 1, 0}}));
    });
}

TEST_WITH(ARC_B, contract,
          with_one_card_a_free_keeps_the_memory_and_waits_for_nothing)
{
    auto body = [](Gpu &gpu) {
        for (size_t length : {4 * KiB, size}) {
            auto src = std::make_unique<Buffer>(gpu, length, 1);
            Buffer dst(gpu, length, 2);
            Engine engine(gpu);
            Gate gate(gpu, gpu.copy_group);

            MUST(append_copy(engine.immediate, dst.data, src->data, length));
            src.reset();
            gate.open();
            EXPECT_TRUE(dst.holds({{0, length, 1, 0}}));
        }
    };

    run_on_arc(body, one_gpu);
}

} // namespace
