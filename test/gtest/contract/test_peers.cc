/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * How the software driver's cards reach, hold and pay for each other's memory.
 */

#include "kernel.h"
#include "simulated.h"

namespace
{

constexpr size_t size = 4 * MiB;

/* Each rank sees only its own card, and has a descriptor of the other's. */
struct Side {
    explicit Side(const Rank &rank)
        : gpu(own_card(rank)), own(gpu, size, rank.index), handle(gpu, own.data)
    {
        for (unsigned sender = 0; sender < 2; ++sender) {
            if (rank.index == sender) {
                send_fd(rank, handle.fd());
            } else {
                fd = receive_fd(rank);
            }
        }
    }

    static unsigned own_card(const Rank &rank)
    {
        setenv("ZE_AFFINITY_MASK", std::to_string(rank.index).c_str(), 1);
        return 0;
    }

    Gpu gpu;
    Buffer own;
    Handle handle;
    int fd = -1;
};

/* Rank 0 meets the fault, and rank 1, going the other way, must not. */
void run_one_way(const char *variable,
                 const std::function<void(Side &)> &faulty)
{
    auto body = [&](const Rank &rank) {
        Side side(rank);
        void *peer;

        if (rank.index == 1) {
            MUST(side.handle.open(side.gpu, side.fd, &peer));
            MUST(zeContextMakeMemoryResident(side.gpu.context, side.gpu.device,
                                             peer, size));
            EXPECT_TRUE(Region(side.gpu, peer, size).holds({{0, size, 0, 0}}));
        }
        rank.meet();
        if (rank.index == 0) {
            faulty(side);
        }
        rank.meet();
    };

    /* Another card could not use compressed memory at all. */
    run_pair(body, on_software_driver(uncompressed({{variable, "0>1"}})));
}

TEST_WITH(ONE_DRIVER, software_driver,
          without_peer_access_an_open_succeeds_and_its_use_fails)
{
    run_one_way("ZE_SIM_NO_PEER", [](Side &side) {
        void *peer;

        MUST(side.handle.open(side.gpu, side.fd, &peer));
        EXPECT_EQ(zeContextMakeMemoryResident(side.gpu.context, side.gpu.device,
                                              peer, size),
                  ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
        EXPECT_EQ(ze_tool_gpu_copy(&side.gpu, side.own.data, peer, size),
                  ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
        EXPECT_TRUE(side.own.holds());
    });
}

TEST_WITH(ONE_DRIVER, software_driver,
          peer_access_is_missing_within_a_process_too)
{
    auto body = [](const Rank &) {
        Gpu first(0), second(1);
        Buffer a(first, size, 1), b(second, size, 2);
        ze_bool_t forth, back;

        MUST(zeDeviceCanAccessPeer(first.device, second.device, &forth));
        MUST(zeDeviceCanAccessPeer(second.device, first.device, &back));
        EXPECT_TRUE(!forth && back);
        EXPECT_EQ(ze_tool_gpu_copy(&first, b.data, a.data, size),
                  ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
        MUST(ze_tool_gpu_copy(&second, b.data, a.data, size));
        EXPECT_TRUE(b.holds({{0, size, 1, 0}}));
    };

    run_alone(body, on_software_driver({{"ZE_SIM_NO_PEER", "0>1"}}));
}

TEST_WITH(ONE_DRIVER, software_driver, a_pair_can_fail_at_the_open)
{
    run_one_way("ZE_SIM_NO_IMPORT", [](Side &side) {
        size_t fds = count_fds();
        void *peer;

        EXPECT_EQ(side.handle.open(side.gpu, side.fd, &peer),
                  ZE_RESULT_ERROR_INVALID_ARGUMENT);
        EXPECT_EQ(count_fds(), fds);
    });
}

TEST_WITH(ONE_DRIVER, software_driver,
          a_corrupting_pair_succeeds_with_wrong_bytes_both_ways)
{
    run_one_way("ZE_SIM_CORRUPT", [](Side &side) {
        Buffer back(side.gpu, size, 7);
        void *peer;

        MUST(side.handle.open(side.gpu, side.fd, &peer));
        EXPECT_FALSE(Region(side.gpu, peer, size).holds({{0, size, 1, 0}}));
        MUST(ze_tool_gpu_copy(&side.gpu, peer, back.data, size));
        MUST(ze_tool_gpu_copy(&side.gpu, back.data, peer, size));
        EXPECT_FALSE(back.holds());
        EXPECT_TRUE(side.own.holds());
    });
}

TEST_WITH(ONE_DRIVER, software_driver,
          the_kernel_crosses_pieces_and_corrupts_only_with_the_pair)
{
    run_one_way("ZE_SIM_CORRUPT", [](Side &side) {
        const size_t at = VirtualRange::piece - 100;
        VirtualRange range(side.gpu, 2);
        Region dst(side.gpu, range.data, size);
        Gather gather(side.gpu);
        void *peer;

        dst.fill(5);
        MUST(gather.copy(dst.data + at, side.own.data, KiB));
        EXPECT_TRUE(dst.holds({{at, KiB, 0, 0}}));

        MUST(side.handle.open(side.gpu, side.fd, &peer));
        MUST(make_resident(side.gpu, peer));
        MUST(gather.copy(dst.data + at, peer, KiB));
        EXPECT_FALSE(dst.holds({{at, KiB, 1, 0}}));
        EXPECT_EQ(device_stats(side.gpu.device)
                          .engines[SIM_GROUP_COMPUTE][0]
                          .bytes,
                  2 * KiB);
    });
}

/* Which copies go wrong: a read and a write by each of the three paths */
std::string corrupted_paths(Gpu &gpu)
{
    Gpu owner(1);
    Engine engine(gpu);
    Gather gather(gpu);
    const std::function<ze_result_t(void *, void *)> paths[] = {
            [&](void *dst, void *src) {
                return ze_tool_gpu_copy(&gpu, dst, src, KiB);
            },
            [&](void *dst, void *src) {
                MUST(zeCommandListReset(engine.list));
                MUST(append_copy(engine.list, dst, src, KiB));
                MUST(engine.execute());
                return zeFenceHostSynchronize(engine.fence, UINT64_MAX);
            },
            [&](void *dst, void *src) { return gather.copy(dst, src, KiB); }};
    std::string text;

    for (const auto &copy : paths) {
        Buffer theirs(owner, KiB, 1), own(gpu, KiB, 2);

        MUST(make_resident(gpu, theirs.data));
        MUST(copy(own.data, theirs.data));
        text += own.holds({{0, KiB, 1, 0}}) ? '.' : 'r';
        own.fill(3);
        MUST(copy(theirs.data, own.data));
        text += theirs.holds({{0, KiB, 3, 0}}) ? '.' : 'w';
    }
    return text;
}

TEST_WITH(ONE_DRIVER, software_driver,
          corruption_can_be_limited_to_a_direction_or_a_path)
{
    const std::pair<const char *, const char *> limits[] = {
            {"all", "rwrwrw"},       {"read", "r.r.r."}, {"write", ".w.w.w"},
            {"immediate", "rw...."}, {"list", "..rw.."}, {"kernel", "....rw"}};

    for (const auto &limit : limits) {
        run_simulated(
                [&](Gpu &gpu) {
                    EXPECT_EQ(corrupted_paths(gpu), limit.second);
                },
                {{"ZE_SIM_CORRUPT", "0>1"},
                 {"ZE_SIM_CORRUPT_ONLY", limit.first}});
    }
}

TEST_WITH(ONE_DRIVER, software_driver,
          peer_memory_is_resident_from_its_use_to_evict_or_close)
{
    auto body = [](const Rank &) {
        Gpu gpu(0), owner(1), other(2);
        Buffer own(gpu, size, 0), theirs(owner, size, 1);
        Handle handle(owner, theirs.data);
        Engine engine(gpu);
        auto resident = [](const Gpu &on) {
            return device_stats(on.device).resident_peer_bytes;
        };
        void *peer;

        MUST(handle.open(gpu, handle.fd(), &peer));
        EXPECT_EQ(resident(gpu), 0U);
        MUST(zeContextMakeMemoryResident(gpu.context, gpu.device, peer, 1));
        MUST(ze_tool_gpu_copy(&gpu, own.data, peer, 1));
        EXPECT_EQ(resident(gpu), size);
        MUST(zeContextEvictMemory(gpu.context, gpu.device, peer, size));

        MUST(zeCommandListAppendMemoryCopy(engine.list, own.data, peer, 1,
                                           nullptr, 0, nullptr));
        MUST(zeCommandListClose(engine.list));
        EXPECT_EQ(resident(gpu), 0U);
        MUST(zeCommandQueueExecuteCommandLists(engine.queue, 1, &engine.list,
                                               nullptr));
        MUST(zeCommandQueueSynchronize(engine.queue, UINT64_MAX));
        MUST(ze_tool_gpu_copy(&gpu, own.data, theirs.data, 1));
        EXPECT_EQ(resident(gpu), 2 * size);
        EXPECT_EQ(resident(owner) + resident(other), 0U);

        MUST(zeMemCloseIpcHandle(gpu.context, peer));
        EXPECT_EQ(resident(gpu), size);
        MUST(zeCommandQueueExecuteCommandLists(engine.queue, 1, &engine.list,
                                               nullptr));
        EXPECT_EQ(zeCommandQueueSynchronize(engine.queue, UINT64_MAX),
                  ZE_RESULT_ERROR_DEVICE_LOST);
    };

    run_alone(body, on_software_driver({{"ZE_SIM_GPUS", "3"}}));
}

TEST_WITH(ONE_DRIVER, software_driver,
          memory_counts_until_the_last_holder_lets_go)
{
    SharedState state;
    auto import = [](const Rank &rank) {
        Gpu gpu(0), owners(1);
        auto handle = rank.receive<Handle>();
        int fd      = receive_fd(rank);
        void *peer;

        rank.await_death();
        EXPECT_EQ(usable_memory(owners.device), 24 * MiB);
        EXPECT_EQ(allocate(owners, 40 * MiB), nullptr)
                << "a descriptor holds it";

        MUST(handle.open(gpu, fd, &peer));
        close(fd);
        EXPECT_EQ(allocate(owners, 40 * MiB), nullptr) << "a mapping holds it";
        EXPECT_EQ(usable_memory(gpu.device), 64 * MiB);
        EXPECT_TRUE(Region(gpu, peer, KiB).holds({{0, KiB, 1, 0}}));

        MUST(zeMemCloseIpcHandle(gpu.context, peer));
        void *all = allocate(owners, 64 * MiB);
        EXPECT_EQ(usable_memory(owners.device), 0U);
        MUST(ze_tool_gpu_free(&owners, all));
    };
    auto share = [](const Rank &rank) {
        Gpu gpu(1);
        Region shared(gpu, allocate(gpu, 40 * MiB), KiB);
        Handle handle(gpu, shared.data);

        shared.fill(1);
        EXPECT_NE(allocate(gpu, 8 * MiB), nullptr);
        rank.send(handle);
        send_fd(rank, handle.fd());
        Rank::vanish();
    };

    run_ranks({import, share},
              on_software_driver({{"ZE_SIM_STATE", state.file()},
                                  {"ZE_SIM_MEMORY_MIB", "64"}}));
}

} // namespace
