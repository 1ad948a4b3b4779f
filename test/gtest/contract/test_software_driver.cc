/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* What the software driver promises beyond the contract: to forgive nothing. */

#include "objects.h"

#include <csignal>
#include <sys/wait.h>
#include <unistd.h>

namespace
{

TEST_WITH(ONE_DRIVER, software_driver, device_memory_faults_on_the_cpu)
{
    run_simulated([](Gpu &gpu) {
        Buffer buffer(gpu, KiB, 0);
        int status;

        if (fork() == 0) {
            signal(SIGSEGV, SIG_DFL);
            _exit(*static_cast<volatile char *>(buffer.data));
        }
        wait(&status);
        EXPECT_TRUE(WIFSIGNALED(status) && (WTERMSIG(status) == SIGSEGV));
    });
}

TEST_WITH(ONE_DRIVER | GIBIBYTES, software_driver,
          has_two_sparse_gpus_of_16_gib)
{
    run_simulated([](Gpu &gpu) {
        ze_device_mem_alloc_desc_t strict = {
                ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC, nullptr, 0, 0};
        void *all;

        EXPECT_EQ(ze_tool_gpu_count(), 2U);
        EXPECT_EQ(zeMemAllocDevice(gpu.context, &strict, 5 * GiB, 0, gpu.device,
                                   &all),
                  ZE_RESULT_ERROR_UNSUPPORTED_SIZE);
        all = ze_tool_gpu_alloc(&gpu, UCS_MEMORY_TYPE_ZE_DEVICE, 16 * GiB);
        ASSERT_NE(all, nullptr);
        EXPECT_EQ(ze_tool_gpu_alloc(&gpu, UCS_MEMORY_TYPE_ZE_DEVICE, 1),
                  nullptr);

        Region end(gpu, static_cast<char *>(all) + (16 * GiB) - KiB, KiB);
        end.fill(1);
        EXPECT_TRUE(end.holds());
        MUST(ze_tool_gpu_free(&gpu, all));
    });
}

TEST_WITH(ONE_DRIVER, software_driver,
          a_queue_waits_for_an_event_while_another_engine_works)
{
    run_simulated([](Gpu &gpu) {
        Buffer src(gpu, KiB, 1), dst(gpu, KiB, 2);
        Engine first(gpu, compute_group), second(gpu);

        MUST(zeCommandListAppendMemoryCopy(first.immediate, dst.data, src.data,
                                           KiB, first.event, 1, &second.event));
        EXPECT_EQ(zeEventHostSynchronize(first.event, 1000000),
                  ZE_RESULT_NOT_READY);
        EXPECT_TRUE(dst.holds());

        MUST(zeCommandListAppendSignalEvent(second.immediate, second.event));
        MUST(zeEventHostSynchronize(first.event, UINT64_MAX));
        EXPECT_TRUE(dst.holds({{0, KiB, 1, 0}}));
    });
}

TEST_WITH(ONE_DRIVER, software_driver, a_copy_finishes_though_nobody_asks)
{
    run_simulated([](Gpu &gpu) {
        Buffer dst(gpu, KiB, 0, UCS_MEMORY_TYPE_ZE_HOST);
        const uint32_t pattern = 0x01020304;
        Engine engine(gpu);
        uint32_t last = 0;

        MUST(zeCommandListAppendMemoryFill(engine.immediate, dst.data, &pattern,
                                           sizeof(pattern), KiB, engine.event,
                                           0, nullptr));
        for (; last != pattern; usleep(100)) {
            memcpy(&last, dst.data + KiB - sizeof(last), sizeof(last));
        }
        EXPECT_EQ(zeEventHostSynchronize(engine.event, UINT64_MAX),
                  ZE_RESULT_SUCCESS);
    });
}

TEST_WITH(ONE_DRIVER, software_driver, misuse_is_an_error)
{
    run_simulated([](Gpu &gpu) {
        Buffer small(gpu, 100, 0), large(gpu, KiB, 0);
        Engine engine(gpu);

        EXPECT_NE(ze_tool_gpu_copy(&gpu, small.data, large.data, 101),
                  ZE_RESULT_SUCCESS);
        EXPECT_NE(ze_tool_gpu_free(&gpu, large.data + 64), ZE_RESULT_SUCCESS);
        EXPECT_NE(zeCommandQueueExecuteCommandLists(engine.queue, 1,
                                                    &engine.list, nullptr),
                  ZE_RESULT_SUCCESS);
        MUST(zeCommandListClose(engine.list));
        EXPECT_NE(zeCommandListAppendBarrier(engine.list, nullptr, 0, nullptr),
                  ZE_RESULT_SUCCESS);
        EXPECT_NE(zeEventPoolDestroy(engine.pool), ZE_RESULT_SUCCESS);
    });
}

TEST_WITH(ONE_DRIVER, software_driver, a_handle_opens_as_it_was_received)
{
    auto body = [](const Rank &rank) {
        Gpu gpu(rank.index);
        Buffer own(gpu, KiB, rank.index);
        ze_ipc_mem_handle_t handle = {};
        void *peer;

        MUST(zeMemGetIpcHandle(gpu.context, own.data, &handle));
        rank.send(handle);
        MUST(zeMemOpenIpcHandle(gpu.context, gpu.device,
                                rank.receive<ze_ipc_mem_handle_t>(), 0, &peer));
        EXPECT_TRUE(
                Region(gpu, peer, KiB).holds({{0, KiB, 1 - rank.index, 0}}));
        MUST(zeMemCloseIpcHandle(gpu.context, peer));
        rank.meet();
    };

    run_pair(body, on_software_driver({}));
    run_pair(body, on_software_driver(one_gpu));
}

} // namespace
