/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Ranks in namespaces of their own, and under a container's seccomp filter. */

#include <common/containers.h>
#include <common/keys.h>
#include <common/seats.h>

#include <fstream>
#include <optional>

namespace
{

constexpr int pod = CLONE_NEWPID | CLONE_NEWNET;

/* UCP's own messages cross both kinds of namespace in System V memory. */
Environment with_sysv(Environment environment = {})
{
    environment["UCX_TLS"] = "sysv,ze";

    /* A new namespace's loopback is down, which UCP would warn of. */
    environment["UCX_NET_DEVICES"] = "";
    return environment;
}

void see_one_gpu(const Rank &rank)
{
    if (driver_name() != "system") {
        setenv("ZE_AFFINITY_MASK", (rank.index == 0) ? "0" : "1", 1);
        turn_compression_off();
    }
}

void expect_route(const char *counter)
{
    EXPECT_GT(cache_counter(counter), 0U);
    EXPECT_EQ(cache_counter("socket_fetches") + cache_counter("pidfd_fetches"),
              cache_counter(counter));
}

void expect_direct(Ucp &ucp, Region &local, const char *route)
{
    size_t moved = get_and_put(ucp, local);

    EXPECT_EQ(ucp.direct_bytes(), moved);
    if (ucp.rank.index == 0) {
        expect_route(route);
    }
}

void expect_direct(const Rank &rank, const char *route)
{
    Gpu gpu(rank.index);
    Buffer local(gpu, MiB, 0);
    Ucp ucp(rank);

    expect_direct(ucp, local, route);
}

/* The importer gives the message once, however many buffers follow. */
void expect_staged(const Rank &rank, const char *message)
{
    std::optional<ExpectLog> log;
    Gpu gpu(rank.index);
    Ucp ucp(rank);

    if (rank.index == 0) {
        log.emplace(message);
    }
    for (size_t size : {4 * KiB, 256 * KiB}) {
        Buffer local(gpu, size, 0);

        get_and_put(ucp, local);
        EXPECT_EQ(ucp.direct_bytes(), 0U);
    }
}

TEST_WITH(ONE_SETUP, containers,
          a_put_needs_neither_pidfd_nor_the_targets_progress)
{
    run_pair([](const Rank &rank) {
        const Piece pushed = {3, 4 * MiB, seeds[0], 1};

        filter_call(SYS_pidfd_getfd, SECCOMP_RET_ERRNO | EPERM);
        see_one_gpu(rank);
        Gpu gpu(rank.index);
        Buffer local(gpu, pushed.length + 8, seeds[rank.index]);
        Ucp ucp(rank);

        ucp.share(local);
        if (rank.index == 0) {
            MUST(ucp.wait(ucp.put(local, pushed)));
            expect_route("socket_fetches");
        }
        rank.meet();
        EXPECT_TRUE((rank.index == 0) || local.holds({pushed}));
        EXPECT_EQ(ucp.direct_bytes(), pushed.length);
    });
}

TEST_WITH(ONE_SETUP, containers,
          pods_that_share_a_directory_copy_buffers_and_ranges_directly)
{
    SocketDir dir;
    auto body = [](const Rank &rank) {
        enter_namespaces(pod);
        Gpu gpu(rank.index);
        Buffer buffer(gpu, 64 * KiB, 0);
        VirtualRange range(gpu, 2);
        Region across(gpu, range.data + VirtualRange::piece - (32 * KiB),
                      64 * KiB);
        Ucp ucp(rank);

        expect_direct(ucp, buffer, "socket_fetches");
        expect_direct(ucp, across, "socket_fetches");
    };

    run_pair(body, with_sysv(dir.setting()));
}

TEST_WITH(ONE_DRIVER, containers, a_refused_pidfd_getfd_changes_nothing)
{
    for (int error : {EPERM, ENOSYS}) {
        run_pair([=](const Rank &rank) {
            filter_call(SYS_pidfd_getfd, SECCOMP_RET_ERRNO | error);
            expect_direct(rank, "socket_fetches");
        });
    }
}

TEST_WITH(ONE_DRIVER, containers,
          a_refused_pidfd_getfd_is_named_where_it_is_the_last_route)
{
    for (int error : {EPERM, ENOSYS}) {
        std::string message =
                std::string("(socket: other namespace; pidfd_getfd: ") +
                strerror(error) +
                "); staging through the host. Set UCX_ZE_IPC_SOCKET_DIR";
        auto body = [&](const Rank &rank) {
            enter_namespaces(CLONE_NEWNET);
            filter_call(SYS_pidfd_getfd, SECCOMP_RET_ERRNO | error);
            expect_staged(rank, message.c_str());
        };

        run_pair(body, with_sysv());
    }
}

TEST_WITH(ONE_DRIVER, containers, pidfd_getfd_crosses_network_namespaces)
{
    auto body = [](const Rank &rank) {
        if (rank.index == 1) {
            enter_namespaces(CLONE_NEWNET);
        }
        expect_direct(rank, "pidfd_fetches");
    };

    run_pair(body, with_sysv());
}

TEST_WITH(ONE_DRIVER, containers, pods_with_one_gpu_each_get_64_mib_directly)
{
    SocketDir dir;

    for (int flags : {CLONE_NEWPID, pod | CLONE_NEWUSER}) {
        auto body = [=](const Rank &rank) {
            const Piece pulled = {0, 64 * MiB, seeds[1], 0};

            enter_namespaces(flags);
            see_one_gpu(rank);
            Gpu gpu(rank.index);
            Buffer local(gpu, pulled.length, seeds[rank.index]);
            Ucp ucp(rank);

            ucp.share(local);
            if (rank.index == 0) {
                MUST(ucp.wait(ucp.get(local, pulled)));
                EXPECT_TRUE(local.holds({pulled}));
            }
            rank.meet();
            EXPECT_EQ(ucp.direct_bytes(), pulled.length);
        };

        run_pair(body, with_sysv((flags == CLONE_NEWPID) ? Environment() :
                                                           dir.setting()));
    }
}

/* Each is process 1, so the peer's PID would name the importer itself. */
TEST_WITH(ONE_DRIVER, containers,
          pods_that_share_nothing_stage_and_resolve_no_foreign_pid)
{
    auto body = [](const Rank &rank) {
        enter_namespaces(pod);
        filter_call(SYS_pidfd_open, SECCOMP_RET_KILL_PROCESS);
        see_one_gpu(rank);
        expect_staged(rank, " (socket: other namespace; "
                            "pidfd_getfd: other namespace); "
                            "staging through the host. Set "
                            "UCX_ZE_IPC_SOCKET_DIR in both processes");
    };

    run_pair(body, with_sysv());
}

TEST_WITH(ONE_DRIVER, containers, pods_with_different_directories_stage)
{
    SocketDir dirs[2];
    auto body = [&](const Rank &rank) {
        enter_namespaces(pod);
        setenv("UCX_ZE_IPC_SOCKET_DIR", dirs[rank.index].path.c_str(), 1);
        expect_staged(rank, "to a directory that both containers mount");
    };

    run_pair(body, with_sysv());
}

TEST_WITH(ONE_DRIVER, containers, an_explicit_route_is_the_only_one_tried)
{
    auto without_pidfd = [](const Rank &rank) {
        filter_call(SYS_pidfd_getfd, SECCOMP_RET_ERRNO | EPERM);
        expect_staged(rank,
                      "(socket: ruled out by UCX_ZE_IPC_FD_ROUTE; pidfd_getfd: "
                      "Operation not permitted); "
                      "staging through the host. Unset UCX_ZE_IPC_FD_ROUTE");
    };
    auto without_socket = [](const Rank &rank) {
        enter_namespaces(CLONE_NEWNET);
        filter_call(SYS_pidfd_open, SECCOMP_RET_KILL_PROCESS);
        expect_staged(rank, "pidfd_getfd: ruled out by UCX_ZE_IPC_FD_ROUTE");
    };

    run_pair([](const Rank &rank) { expect_direct(rank, "pidfd_fetches"); },
             {{"UCX_ZE_IPC_FD_ROUTE", "pidfd"}});
    run_pair(without_pidfd, {{"UCX_ZE_IPC_FD_ROUTE", "pidfd"}});
    run_pair(without_socket, with_sysv({{"UCX_ZE_IPC_FD_ROUTE", "socket"}}));
}

TEST_WITH(ONE_DRIVER, containers,
          exporters_with_equal_pids_and_addresses_are_told_apart)
{
    auto import = [](const Rank &rank) {
        Gpu gpu(0);
        Buffer local(gpu, 4 * KiB, own_seed);
        Uct uct("ze_ipc");
        uct_ep_h eps[] = {uct.connect(rank, 1), uct.connect(rank, 2)};

        uct.reg(local);
        Remote remotes[] = {Remote(rank, 1), Remote(rank, 2)};
        for (const Remote &remote : remotes) {
            EXPECT_EQ(remote.address, remotes[0].address);
            altered(remote.packed,
                    [](auto &key) { EXPECT_TRUE(key.exporter.pid == 1); });
        }
        for (unsigned i = 0; i < 100; ++i) {
            uct.ep = eps[i % 2];
            EXPECT_TRUE(uct.reads(
                    local,
                    Remote(remotes[i % 2].address, remotes[i % 2].packed),
                    11 + (i % 2)));
        }
        EXPECT_EQ(cache_counter("imports"), 2U);
        rank.meet(1);
        rank.meet(2);
    };
    auto offer = [](const Rank &rank) {
        enter_namespaces(CLONE_NEWPID);
        serve_buffer(rank, MiB, 10 + rank.index);
    };

    run_ranks({import, offer, offer}, on_software_driver({}));
}

void offer_from_pod_and_die(const Rank &rank)
{
    enter_namespaces(pod);
    serve_buffer(rank, MiB, peer_seed, Rank::vanish);
}

TEST_WITH(ONE_DRIVER, containers,
          an_idle_importer_lets_go_of_a_dead_pods_memory)
{
    SocketDir dir;
    auto import = [](const Rank &rank) {
        Initiator self(rank, MiB);

        EXPECT_TRUE(self.uct.reads(self.local, self.remote, peer_seed));
        self.remote.release();
        EXPECT_EQ(cache_counter("mappings"), 1U);
        rank.meet();
        await([] { return cache_counter("mappings") == 0; });
    };

    run_ranks({import, offer_from_pod_and_die}, dir.setting());
}

TEST_WITH(ONE_DRIVER, containers, the_key_of_a_dead_pod_fails_the_endpoint)
{
    SocketDir dir;
    auto import = [](const Rank &rank) {
        Uct uct("ze_ipc");
        char byte;

        uct.connect(rank);
        auto address       = rank.receive<uint64_t>();
        std::string packed = rank.receive_bytes();
        rank.meet();
        rank.await_death();

        Remote remote(address, packed);
        MUST(remote.status);
        EXPECT_EQ(uct.get(&byte, 1, address, remote.bundle.rkey),
                  UCS_ERR_CONNECTION_RESET);
        uct_worker_progress(uct.worker);
        EXPECT_EQ(uct.failures.size(), 1U);
    };

    run_ranks({import, offer_from_pod_and_die}, dir.setting());
}

/* Has a rank export a buffer, and then end in this way. */
void export_and(const SocketDir &dir, const std::function<void()> &end)
{
    auto body = [&](const Rank &) {
        Gpu gpu(0);
        Buffer buffer(gpu, KiB, 0);
        Uct uct("ze_ipc");

        uct.pack(uct.reg(buffer));
        end();
    };

    run_alone(body, dir.setting());
}

TEST_WITH(ONE_DRIVER, containers, the_socket_file_goes_at_close_and_at_exit)
{
    SocketDir dir;
    auto close = [&](const Rank &) {
        Gpu gpu(0);
        Buffer buffer(gpu, KiB, 0);

        for (int round = 0; round < 2; ++round) {
            EXPECT_TRUE(dir.files().empty());
            Uct uct("ze_ipc");

            uct.pack(uct.reg(buffer));
            ASSERT_EQ(dir.files().size(), 1U);
            EXPECT_EQ(status(dir.files()[0]).permissions(),
                      std::filesystem::perms(0600));
        }
    };

    run_alone(close, dir.setting());
    export_and(dir, [&] { exit((dir.files().size() == 1) ? 0 : 1); });
    EXPECT_TRUE(dir.files().empty());
}

TEST_WITH(ONE_DRIVER, containers,
          a_later_exporter_removes_stale_sockets_and_nothing_else)
{
    SocketDir dir;
    auto age_files = [&] {
        for (const auto &file : dir.files()) {
            last_write_time(file,
                            last_write_time(file) - std::chrono::hours(1));
        }
    };

    export_and(dir, Rank::vanish);
    ASSERT_EQ(dir.files().size(), 1U);
    const std::filesystem::path stale = dir.files()[0];
    std::ofstream(stale.string() + ".txt").put('x');

    /* One so young could still be in the making. */
    export_and(dir, [&] { EXPECT_TRUE(exists(stale)); });

    auto body = [&](const Rank &rank) {
        enter_namespaces(CLONE_NEWNET);
        Gpu gpu(0);
        Buffer buffer(gpu, KiB, 0);
        Uct uct("ze_ipc");

        for (unsigned turn = 0; turn < 2; ++turn) {
            if (turn == rank.index) {
                uct.pack(uct.reg(buffer));
                age_files();
            }
            rank.meet();
        }
        EXPECT_FALSE(exists(stale));
        EXPECT_EQ(dir.files().size(), 3U);
        rank.meet();
    };

    run_pair(body, dir.setting());
}

TEST_WITH(ONE_DRIVER, containers, a_bad_setting_is_refused_by_name)
{
    const std::pair<const char *, std::string> settings[] = {
            {"UCX_ZE_IPC_SOCKET_DIR", "."},
            {"UCX_ZE_IPC_SOCKET_DIR", "/dev/null"},
            {"UCX_ZE_IPC_SOCKET_DIR", std::string(75, '/')},
            {"UCX_ZE_IPC_PEER_TIMEOUT", "0"}};

    for (const auto &setting : settings) {
        auto body = [&](const Rank &) {
            ExpectLog log(setting.first);

            EXPECT_EQ(Uct::try_open("ze_ipc"), UCS_ERR_INVALID_PARAM);
        };

        run_alone(body, {setting});
    }
}

} // namespace
