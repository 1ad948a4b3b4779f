/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The software driver's controls. */

#include "objects.h"
#include "simulated.h"

#include <atomic>
#include <thread>

namespace
{

/* Such as "lists=2 queues=1 ", for the kinds whose number has changed */
std::string live_since(const sim_stats_t &before)
{
    sim_stats_t now = driver_stats();
    std::string text;

#define ADD_CHANGE(_kind) \
    if (now.live._kind != before.live._kind) { \
        text += #_kind "=" + \
                std::to_string(now.live._kind - before.live._kind) + " "; \
    }
    SIM_OBJECT_KINDS(ADD_CHANGE)
    return text;
}

TEST_WITH(ONE_DRIVER, software_driver,
          counts_live_objects_exports_imports_and_calls)
{
    run_simulated([](Gpu &gpu) {
        sim_stats_t before = driver_stats();
        auto *get =
                find_function<const sim_control_t *()>(gpu, SIM_GET_CONTROL);

        EXPECT_EQ(get(), &control());
        MUST(zeDeviceGetStatus(gpu.device));
        EXPECT_EQ(driver_stats().calls, before.calls + 1);
        {
            Buffer buffer(gpu, KiB, 0),
                    host(gpu, KiB, 0, UCS_MEMORY_TYPE_ZE_HOST);
            VirtualRange range(gpu, 2);
            Engine engine(gpu);
            Handle handle(gpu, buffer.data);
            void *view;

            MUST(handle.open(gpu, handle.fd(), &view));
            EXPECT_EQ(live_since(before),
                      "queues=2 lists=2 fences=1 event_pools=1 events=1 "
                      "host_allocations=1 device_allocations=1 reservations=1 "
                      "physical_memories=2 mappings=2 exports=1 imports=1 ");
            EXPECT_EQ(device_stats(gpu.device).lists, 3U);
            EXPECT_EQ(device_stats(gpu.device).allocations, 1U);
            MUST(zeMemCloseIpcHandle(gpu.context, view));
        }
        EXPECT_EQ(live_since(before), "");
        EXPECT_EQ(driver_stats().exports, before.exports + 1);
        EXPECT_EQ(driver_stats().imports, before.imports + 1);
    });
}

TEST_WITH(ONE_DRIVER, software_driver, fails_the_nth_call_once_or_from_then_on)
{
    run_simulated([](Gpu &gpu) {
        auto outcomes = [&](sim_failure_t plan) {
            std::string text;

            EXPECT_TRUE(control().fail(&plan));
            for (int round = 0; round < 2; ++round) {
                text += zeDeviceGetStatus(gpu.device) ? 'x' : '.';
                text += zeMemPutIpcHandle(gpu.context, Handle()) ? 'x' : '.';
            }
            plan.nth = 0;
            control().fail(&plan);

            const char *failed = control().failed_function();
            return text + ((failed != nullptr) ? failed : "");
        };
        const ze_result_t lost = ZE_RESULT_ERROR_DEVICE_LOST;

        EXPECT_EQ(outcomes({2, false, lost, nullptr, false}),
                  ".x..zeMemPutIpcHandle");
        EXPECT_EQ(outcomes({3, true, lost, nullptr, false}),
                  "..xxzeDeviceGetStatus");
        EXPECT_EQ(outcomes({1, true, lost, nullptr, true}),
                  "x.x.zeDeviceGetStatus");
        EXPECT_EQ(outcomes({2, false, lost, "zeMemPutIpcHandle", false}),
                  "...xzeMemPutIpcHandle");
        EXPECT_EQ(outcomes({5, false, lost, nullptr, false}), "....");

        sim_failure_t next = {};
        next.nth           = 1;
        control().fail(&next);
        EXPECT_EQ(zeDeviceGetStatus(gpu.device),
                  ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
    });
}

TEST_WITH(ONE_DRIVER, software_driver, the_environment_fails_a_call_of_start_up)
{
    auto body = [](const Rank &) {
        EXPECT_EQ(ze_tool_gpu_count(), 0U);
        ASSERT_NE(control().failed_function(), nullptr);
        EXPECT_EQ(strncmp(control().failed_function(), "zeInit", 6), 0);
    };

    run_alone(body, on_software_driver({{"ZE_SIM_FAIL_CALL", "1"},
                                        {"ZE_SIM_FAIL_LASTING", "1"}}));
}

TEST_WITH(ONE_DRIVER, software_driver,
          a_hanging_device_does_its_work_later_and_a_lost_one_never)
{
    run_simulated([](Gpu &gpu) {
        Gpu other(1);
        Buffer src(gpu, KiB, 1), dst(other, KiB, 2);
        Engine engine(gpu);
        auto hang_with_a_copy = [&] {
            MUST(zeEventHostReset(engine.event));
            control().hang_device(gpu.device, true);
            MUST(zeCommandListAppendMemoryCopy(engine.immediate, dst.data,
                                               src.data, KiB, engine.event, 0,
                                               nullptr));
            EXPECT_EQ(zeEventHostSynchronize(engine.event, 10000000),
                      ZE_RESULT_NOT_READY);
            EXPECT_TRUE(dst.holds());
        };

        hang_with_a_copy();
        control().hang_device(gpu.device, false);
        MUST(zeEventHostSynchronize(engine.event, UINT64_MAX));
        EXPECT_TRUE(dst.holds({{0, KiB, 1, 0}}));

        dst.fill(3);
        hang_with_a_copy();
        control().lose_device(gpu.device);
        EXPECT_EQ(zeEventHostSynchronize(engine.event, UINT64_MAX),
                  ZE_RESULT_ERROR_DEVICE_LOST);
        EXPECT_TRUE(dst.holds());
        MUST(zeDeviceGetStatus(other.device));
    });
}

TEST_WITH(ONE_DRIVER, software_driver,
          the_controls_work_while_other_threads_use_the_driver)
{
    run_simulated([](Gpu &gpu) {
        Buffer shared(gpu, KiB, 1);
        sim_stats_t before  = driver_stats();
        sim_failure_t never = {};
        std::vector<std::thread> threads(3);
        std::atomic<size_t> running(threads.size());

        for (std::thread &thread : threads) {
            thread = std::thread([&] {
                for (int round = 0; round < 20; ++round) {
                    Gpu own(1);
                    Handle handle(gpu, shared.data);
                    void *view;

                    MUST(handle.open(own, handle.fd(), &view));
                    MUST(zeMemPutIpcHandle(gpu.context, handle));
                    EXPECT_TRUE(Region(own, view, KiB).holds({{0, KiB, 1, 0}}));
                    MUST(zeMemCloseIpcHandle(own.context, view));
                }
                --running;
            });
        }

        ze_device_handle_t device = Gpu(1).device;
        for (never.nth = UINT64_MAX; running > 0; usleep(100)) {
            control().hang_device(device, true);
            control().fail(&never);
            EXPECT_LE(device_stats(device).imports, threads.size());
            control().hang_device(device, false);
        }
        for (std::thread &thread : threads) {
            thread.join();
        }
        EXPECT_EQ(live_since(before), "");
        EXPECT_EQ(device_stats(device).resident_peer_bytes, 0U);
    });
}

} // namespace
