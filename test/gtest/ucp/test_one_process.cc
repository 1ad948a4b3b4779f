/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Workers of one process copy directly, and import nothing. */

#include <common/ucp.h>

#include <sys/socket.h>
#include <thread>
#include <unistd.h>

namespace
{

const char *const no_access = "they have no peer access";

/* Runs the body as two threads, each with a context and a worker of its own. */
void run_threads(const Body &body)
{
    int socks[2];

    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, socks));
    std::thread second(body, Rank(1, {socks[1]}));
    body(Rank(0, {socks[0]}));
    second.join();
    close(socks[0]);
    close(socks[1]);
}

void move_each_way(Ucp &ucp, Region &local)
{
    Piece pulled = {3, local.size - 20, seeds[1], 17},
          pushed = {5, local.size - 20, seeds[0], 1};

    local.fill(seeds[ucp.rank.index]);
    ucp.share(local);
    if (ucp.rank.index == 0) {
        MUST(ucp.wait(ucp.get(local, pulled)));
        EXPECT_TRUE(local.holds({pulled}));
    }
    ucp.put_and_send(local, pushed);
    ucp.unshare();
}

void expect_counted(const char *counter, unsigned second_gpu,
                    Environment environment, const char *message = nullptr)
{
    auto worker = [=](const Rank &rank) {
        Gpu gpu(rank.index * second_gpu);
        Ucp ucp(rank);
        Buffer small(gpu, 100, 0), large(gpu, 9 * MiB, 0);
        VirtualRange range(gpu, 2);
        Region pieces(gpu, range.data + 1, 3 * MiB);

        for (Region *local :
             std::initializer_list<Region *>{&small, &large, &pieces}) {
            move_each_way(ucp, *local);
        }
        rank.meet();
        EXPECT_EQ(ze_tool_counter("ze_ipc", counter),
                  3 * (100 + (12 * MiB) - 60));
        EXPECT_EQ(ze_tool_counter("ze_ipc_cache", "imports"), 0U);
        EXPECT_EQ(ze_tool_counter("ze_copy", "bytes"), 0U);
    };

    environment.insert(all_gpus.begin(), all_gpus.end());
    run_alone(
            [=](const Rank &) {
                ExpectLog log((message != nullptr) ? message : no_access,
                              (message != nullptr) ? ExpectLog::once :
                                                     ExpectLog::perhaps);

                if (second_gpu > 0) {
                    need_two_gpus();
                }
                run_threads(worker);
            },
            environment);
}

TEST(one_process, two_workers_on_one_gpu_copy_directly)
{
    expect_counted("bytes", 0, {});
}

TEST(one_process, two_workers_on_two_gpus_copy_directly)
{
    expect_counted("bytes", 1, {});
}

TEST(one_process, two_gpus_without_peer_access_are_relayed_with_one_message)
{
    expect_counted("relayed_bytes", 1,
                   on_software_driver({{"ZE_SIM_NO_PEER", "0>1,1>0"}}),
                   no_access);
}

TEST(one_process, two_gpus_that_corrupt_are_relayed_with_no_setting)
{
    expect_counted("relayed_bytes", 1,
                   on_software_driver({{"ZE_SIM_CORRUPT", "0>1,1>0"}}),
                   "a test copy between them succeeded with wrong bytes");
}

TEST(one_process, a_staged_pair_is_relayed)
{
    expect_counted("relayed_bytes", 1,
                   on_software_driver({{"ZE_SIM_CORRUPT", "0>1,1>0"},
                                       {"UCX_ZE_STAGE_PAIRS", "all"}}));
}

void expect_one_copy(Loopback &self, Region &local, Region &remote)
{
    auto count = [](const char *name) {
        return ze_tool_counter("ze_ipc", name) +
               ze_tool_counter("ze_copy", name);
    };
    const unsigned long batches = count("batches"), bytes = count("bytes");
    const Piece pulled = {3, 2 * MiB, seeds[1], 17},
                pushed = {5, MiB, seeds[0], 2 * MiB + 3};

    self.share_with_itself(remote);
    MUST(self.wait(self.get(local, pulled)));
    MUST(self.wait(self.put(local, pushed)));
    EXPECT_TRUE(local.holds({pulled}));
    EXPECT_TRUE(remote.holds({pushed}));
    EXPECT_LE(count("batches") - batches, 2U);
    EXPECT_EQ(count("bytes") - bytes, 3 * MiB);
    self.unshare();
}

TEST(one_process, a_transfer_within_one_worker_is_one_direct_copy)
{
    run_alone([](const Rank &) {
        Gpu gpu(0);

        for (auto mode :
             {UCP_ERR_HANDLING_MODE_NONE, UCP_ERR_HANDLING_MODE_PEER}) {
            Loopback self(mode);

            for (auto type : all_memory_types) {
                for (bool is_local : {true, false}) {
                    Buffer device(gpu, 4 * MiB, seeds[is_local ? 1 : 0]);
                    Buffer other(gpu, 4 * MiB, seeds[is_local ? 0 : 1], type);

                    expect_one_copy(self, is_local ? other : device,
                                    is_local ? device : other);
                }
            }
        }
    });
}

TEST(one_process, deregistration_and_holes_are_errors_here_too)
{
    auto worker = [](const Rank &rank) {
        Gpu gpu(0);
        Ucp ucp(rank);
        VirtualRange range(gpu, 1, 1);
        Region mapped(gpu, range.data, VirtualRange::piece);

        mapped.fill(seeds[rank.index]);
        ucp.share(Region(gpu, range.data, 2 * mapped.size));
        if (rank.index == 0) {
            ExpectLog log("ze", ExpectLog::some);

            for (size_t position : {mapped.size - 4, mapped.size + 4}) {
                EXPECT_EQ(ucp.wait(ucp.get(mapped, {0, 8, 0, position})),
                          UCS_ERR_INVALID_ADDR);
            }
            rank.meet();
            rank.meet();
            EXPECT_EQ(ucp.wait(ucp.get(mapped, {0, 8, 0, 0})),
                      UCS_ERR_CONNECTION_RESET);
        } else {
            rank.meet();
            ucp.unshare();
            rank.meet();
        }
        EXPECT_TRUE(mapped.holds());
    };

    run_alone([&](const Rank &) { run_threads(worker); },
              {{"UCX_RCACHE_ENABLE", "n"}});
}

} // namespace
