/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Each behaviour of Level Zero that the plugin relies on. No UCX takes part.
 * The suite runs on Intel's driver and on ours; where they differ, ours is
 * wrong.
 */

#include "objects.h"

namespace
{

void need_pools(Gpu &gpu)
{
    Buffer first(gpu, KiB, 0), second(gpu, KiB, 0);

    if ((driver_name() == "system") &&
        (Properties(gpu, first.data).id != Properties(gpu, second.data).id)) {
        skip_test("this GPU's driver does not pool allocations");
    }
}

TEST(contract, a_pointer_of_another_context_can_be_asked_about)
{
    run_alone([](const Rank &) {
        Gpu owner(0), other(0);
        const std::pair<ucs_memory_type_t, ze_memory_type_t> types[] = {
                {UCS_MEMORY_TYPE_ZE_HOST, ZE_MEMORY_TYPE_HOST},
                {UCS_MEMORY_TYPE_ZE_DEVICE, ZE_MEMORY_TYPE_DEVICE},
                {UCS_MEMORY_TYPE_ZE_MANAGED, ZE_MEMORY_TYPE_SHARED}};

        for (const auto &[ucx_type, type] : types) {
            Buffer buffer(owner, (3 * MiB) + 1, 0, ucx_type);
            Properties props(other, buffer.data + MiB);

            EXPECT_EQ(props.type, type);
            EXPECT_EQ(props.device,
                      (type == ZE_MEMORY_TYPE_HOST) ? nullptr : owner.device);
            EXPECT_EQ(range_of(other, buffer.data + MiB),
                      Range(buffer.data, buffer.size));
            EXPECT_TRUE(Region(other, buffer.data, buffer.size).holds());
        }
    });
}

TEST(contract, ordinary_memory_has_no_type_range_or_handle)
{
    run_alone([](const Rank &) {
        Gpu gpu(0);
        ze_ipc_mem_handle_t handle;

        EXPECT_EQ(Properties(gpu, &handle).type, ZE_MEMORY_TYPE_UNKNOWN);
        EXPECT_EQ(range_of(gpu, &handle), no_range);
        EXPECT_EQ(zeMemGetIpcHandle(gpu.context, &handle, &handle),
                  ZE_RESULT_ERROR_INVALID_ARGUMENT);
    });
}

TEST_WITH(ARC_B, contract, a_handle_holds_descriptor_offset_and_process)
{
    run_alone([](const Rank &) {
        Gpu gpu(0);
        Buffer buffer(gpu, 3 * MiB, 0);
        Handle handle(gpu, buffer.data);

        EXPECT_EQ(fcntl(handle.fd(), F_GETFD), FD_CLOEXEC);
        EXPECT_EQ(handle.at<int>(4), 0);
        EXPECT_EQ(handle.pool_offset(), 0U);
        EXPECT_EQ(handle.at<uint16_t>(20), 0);

        /* Hardware may have an older driver, whose layout lacks these. */
        if (driver_name() != "system") {
            EXPECT_EQ(handle.at<pid_t>(16), getpid());
            EXPECT_EQ(handle.at<int>(22), handle.fd());
        }
        MUST(zeMemPutIpcHandle(gpu.context, handle));
    });
}

TEST(contract, the_driver_owns_the_descriptor_until_the_last_put_or_the_free)
{
    run_alone([](const Rank &) {
        Gpu gpu(0);
        int fd;

        {
            Buffer buffer(gpu, 3 * MiB, 0);
            Handle first(gpu, buffer.data), second(gpu, buffer.data);

            EXPECT_EQ(first.fd(), second.fd());
            MUST(zeMemPutIpcHandle(gpu.context, first));
            EXPECT_TRUE(is_open(first.fd()));
            MUST(zeMemPutIpcHandle(gpu.context, second));
            EXPECT_FALSE(is_open(first.fd()));
            fd = Handle(gpu, buffer.data).fd();
        }
        EXPECT_FALSE(is_open(fd));
    });
}

TEST_WITH(ARC_B, contract,
          a_duplicate_opens_in_another_process_after_put_and_free)
{
    auto import = [](const Rank &rank) {
        Gpu gpu(0);
        auto handle = rank.receive<Handle>();
        int fd      = receive_fd(rank);
        void *address;

        MUST(handle.open(gpu, fd, &address));
        EXPECT_EQ(close(fd), 0) << "the descriptor stays the caller's";
        rank.await_death();

        EXPECT_EQ(Properties(gpu, address).device, gpu.device);
        EXPECT_GE(range_of(gpu, address).second, 3 * MiB);
        MUST(zeContextMakeMemoryResident(gpu.context, gpu.device, address,
                                         3 * MiB));
        EXPECT_TRUE(Region(gpu, address, 3 * MiB).holds({{0, 3 * MiB, 5, 0}}));
        MUST(zeContextEvictMemory(gpu.context, gpu.device, address, 3 * MiB));
        MUST(zeMemCloseIpcHandle(gpu.context, address));
    };
    auto share = [](const Rank &rank) {
        Gpu gpu(1);
        int fd;

        {
            Buffer buffer(gpu, 3 * MiB, 5);
            Handle handle(gpu, buffer.data);

            rank.send(handle);
            fd = dup(handle.fd());
            MUST(zeMemPutIpcHandle(gpu.context, handle));
        }
        send_fd(rank, fd);
    };

    run_ranks({import, share}, uncompressed({}));
}

TEST(contract, a_descriptor_of_something_else_does_not_open)
{
    run_alone([](const Rank &) {
        Gpu gpu(0);
        Buffer buffer(gpu, 3 * MiB, 0);
        Handle handle(gpu, buffer.data);
        void *address;

        EXPECT_EQ(handle.open(gpu, open("/dev/null", O_RDWR), &address),
                  ZE_RESULT_ERROR_INVALID_ARGUMENT);
        MUST(zeMemPutIpcHandle(gpu.context, handle));
    });
}

TEST(contract, with_two_cards_an_address_and_descriptor_return_with_a_new_id)
{
    auto body = [](const Rank &) {
        need_two_gpus();
        Gpu gpu(0);
        auto allocate_and_free = [&] {
            Buffer buffer(gpu, 3 * MiB, 0);

            return std::make_tuple(buffer.address(),
                                   Handle(gpu, buffer.data).fd(),
                                   Properties(gpu, buffer.data).id);
        };
        auto [address, fd, id]                = allocate_and_free();
        auto [next_address, next_fd, next_id] = allocate_and_free();

        EXPECT_EQ(next_address, address);
        EXPECT_EQ(next_fd, fd);
        EXPECT_NE(next_id, id);
        EXPECT_EQ(Properties(gpu, reinterpret_cast<void *>(address)).type,
                  ZE_MEMORY_TYPE_UNKNOWN);
    };

    run_alone(body, all_gpus);
}

TEST_WITH(ARC_B, contract,
          with_one_card_an_id_returns_only_with_the_same_memory)
{
    auto body = [](const Rank &) {
        Gpu gpu(0);
        void *view;
        uint64_t id;

        need_pools(gpu);
        {
            Buffer first(gpu, 3 * MiB, 1);
            Handle handle(gpu, first.data);

            id = Properties(gpu, first.data).id;
            MUST(handle.open(gpu, handle.fd(), &view));
        }

        Buffer second(gpu, 3 * MiB, 2);
        EXPECT_EQ(Properties(gpu, second.data).id, id);
        EXPECT_TRUE(Region(gpu, view, 3 * MiB).holds({{0, 3 * MiB, 2, 0}}));
        MUST(zeMemCloseIpcHandle(gpu.context, view));
    };

    run_alone(body, one_gpu);
}

TEST_WITH(ARC_B, contract,
          pooled_allocations_share_id_and_descriptor_but_not_range)
{
    auto body = [](const Rank &) {
        Gpu gpu(0);
        need_pools(gpu);
        Buffer first(gpu, 4 * KiB, 1), second(gpu, 4 * KiB, 2);
        Handle one(gpu, first.data), other(gpu, second.data);
        void *pool;

        EXPECT_EQ(Properties(gpu, first.data).id,
                  Properties(gpu, second.data).id);
        EXPECT_EQ(range_of(gpu, second.data + 1), Range(second.data, 4 * KiB));
        EXPECT_EQ(one.fd(), other.fd());
        EXPECT_EQ(first.address() - one.pool_offset(),
                  second.address() - other.pool_offset());

        MUST(other.open(gpu, other.fd(), &pool));
        EXPECT_GE(range_of(gpu, pool).second, other.pool_offset() + (4 * KiB));
        EXPECT_TRUE(Region(gpu, static_cast<char *>(pool) + other.pool_offset(),
                           4 * KiB)
                            .holds({{0, 4 * KiB, 2, 0}}));
        MUST(zeMemCloseIpcHandle(gpu.context, pool));
    };

    run_alone(body, one_gpu);
}

TEST_WITH(ARC_B, contract, a_freed_piece_of_a_pool_has_a_type_but_no_range)
{
    auto body = [](const Rank &) {
        Gpu gpu(0);
        need_pools(gpu);
        Buffer neighbour(gpu, 4 * KiB, 0);
        void *freed =
                ze_tool_gpu_alloc(&gpu, UCS_MEMORY_TYPE_ZE_DEVICE, 4 * KiB);

        MUST(ze_tool_gpu_free(&gpu, freed));
        EXPECT_EQ(Properties(gpu, freed).type, ZE_MEMORY_TYPE_DEVICE);
        EXPECT_EQ(range_of(gpu, freed), no_range);
    };

    run_alone(body, one_gpu);
}

TEST(contract, each_virtual_mapping_is_an_allocation_with_its_own_id)
{
    run_alone([](const Rank &) {
        Gpu gpu(0);
        VirtualRange range(gpu, 2, 1);
        char *second = range.data + VirtualRange::piece;
        uint64_t id  = Properties(gpu, second).id;

        EXPECT_EQ(Properties(gpu, second).type, ZE_MEMORY_TYPE_DEVICE);
        EXPECT_EQ(range_of(gpu, second + 1),
                  Range(second, VirtualRange::piece));
        EXPECT_NE(Properties(gpu, range.data).id, id);
        EXPECT_EQ(Properties(gpu, second + VirtualRange::piece).type,
                  ZE_MEMORY_TYPE_UNKNOWN);
        range.replace(1);
        EXPECT_NE(Properties(gpu, second).id, id);
    });
}

/* Appends many copies, lets `finish` wait for them, and checks; twice. */
void expect_all_copies_land(ze_command_list_handle_t Engine::*list,
                            const std::function<void(Engine &)> &finish)
{
    run_alone([&](const Rank &) {
        Gpu gpu(0);
        Buffer src(gpu, 8 * MiB, 0), dst(gpu, 8 * MiB, 1);
        Engine engine(gpu);

        for (uint64_t seed : {2, 3}) {
            std::vector<Piece> pieces = scatter(64, 65535, seed);

            src.fill(seed);
            for (const Piece &piece : pieces) {
                MUST(zeCommandListAppendMemoryCopy(
                        engine.*list, dst.data + piece.offset,
                        src.data + piece.position, piece.length, nullptr, 0,
                        nullptr));
            }
            finish(engine);
            EXPECT_TRUE(dst.holds(pieces));
        }
    });
}

TEST(contract, a_barriers_event_covers_all_earlier_copies_and_can_be_reset)
{
    expect_all_copies_land(&Engine::immediate, [](Engine &engine) {
        EXPECT_EQ(zeEventQueryStatus(engine.event), ZE_RESULT_NOT_READY);
        MUST(zeCommandListAppendBarrier(engine.immediate, engine.event, 0,
                                        nullptr));
        while (zeEventQueryStatus(engine.event) == ZE_RESULT_NOT_READY) {
        }
        MUST(zeEventHostReset(engine.event));
    });
}

TEST(contract, a_fence_covers_a_list_and_both_can_be_reset)
{
    expect_all_copies_land(&Engine::list, [](Engine &engine) {
        EXPECT_EQ(zeFenceQueryStatus(engine.fence), ZE_RESULT_NOT_READY);
        MUST(zeCommandListClose(engine.list));
        MUST(zeCommandQueueExecuteCommandLists(engine.queue, 1, &engine.list,
                                               engine.fence));
        while (zeFenceQueryStatus(engine.fence) == ZE_RESULT_NOT_READY) {
        }
        MUST(zeCommandListReset(engine.list));
        MUST(zeFenceReset(engine.fence));
    });
}

TEST_WITH(ENDS_ABRUPTLY | ARC_B, contract,
          a_gpu_fault_shows_in_the_device_and_never_in_the_event)
{
    run_alone([](const Rank &) {
        if ((driver_name() != "host") && (driver_name() != "intel")) {
            skip_test("injects a fault, which would reset a real GPU");
        }

        Gpu gpu(0);
        Buffer src(gpu, 3 * MiB, 0);
        Engine engine(gpu);

        /* The list writes to memory that is gone by the time it runs. */
        MUST(zeCommandListAppendMemoryCopy(engine.list,
                                           VirtualRange(gpu, 1).data, src.data,
                                           MiB, engine.event, 0, nullptr));
        MUST(zeCommandListClose(engine.list));
        MUST(zeCommandQueueExecuteCommandLists(engine.queue, 1, &engine.list,
                                               nullptr));
        while (zeDeviceGetStatus(gpu.device) != ZE_RESULT_ERROR_DEVICE_LOST) {
            ASSERT_EQ(zeEventQueryStatus(engine.event), ZE_RESULT_NOT_READY);
        }
        EXPECT_EQ(zeEventQueryStatus(engine.event), ZE_RESULT_NOT_READY);
        Rank::vanish();
    });
}

} // namespace
