/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Whom an exporter serves, and that no client can keep it from the others. */

#include <common/containers.h>
#include <common/ucp.h>
#include <common/wire.h>

#include <atomic>
#include <dlfcn.h>
#include <execinfo.h>
#include <fstream>
#include <malloc.h>
#include <netinet/in.h>
#include <thread>

namespace
{

using Key = uct_ze_ipc_key_t;

/* Returns 0 if there was none. Only a grant may bring descriptors or a key. */
int answer(const Key &key, const std::string &request)
{
    Message reply = ask(key, request);
    int result    = parse<uct_ze_ipc_reply_t>(reply.bytes).answer;

    if ((result != UCT_ZE_IPC_GRANTED) && (result != 0)) {
        EXPECT_TRUE(reply.fds.empty());
        EXPECT_EQ(
                reply.bytes.substr(1,
                                   offsetof(uct_ze_ipc_reply_t, checksum) - 1),
                std::string(offsetof(uct_ze_ipc_reply_t, checksum) - 1, '\0'));
    }
    reply.close_fds();
    return result;
}

/* The body is the client of a server in its own process. */
void run_with_exporter(const std::function<void(Gpu &, Uct &)> &body)
{
    run_alone([&](const Rank &) {
        Gpu gpu(0);
        Uct uct("ze_ipc");

        body(gpu, uct);
    });
}

TEST_WITH(ONE_DRIVER, access,
          a_request_that_differs_in_one_bit_or_in_length_gets_nothing)
{
    run_with_exporter([](Gpu &gpu, Uct &uct) {
        Buffer buffer(gpu, MiB, 0), neighbour(gpu, MiB, 0);
        auto key            = parse<Key>(uct.pack(uct.reg(buffer)));
        auto other          = parse<Key>(uct.pack(uct.reg(neighbour)));
        std::string request = fds_request(key);

        /* What follows only names the sender, for the status page. */
        for (size_t bit = 0; bit < 8 * offsetof(uct_ze_ipc_request_t, sender);
             ++bit) {
            EXPECT_NE(answer(key, flipped(request, bit)), UCT_ZE_IPC_GRANTED)
                    << bit;
        }
        for (size_t length = 0; length < request.size(); ++length) {
            EXPECT_EQ(answer(key, request.substr(0, length)), 0) << length;
        }
        EXPECT_EQ(answer(key, request + '\0'), 0);
        EXPECT_EQ(answer(key, request), UCT_ZE_IPC_GRANTED);

        /* One buffer's secret is not the next one's. */
        memcpy(other.ticket.secret, key.ticket.secret,
               sizeof(key.ticket.secret));
        EXPECT_EQ(answer(key, fds_request(other)), UCT_ZE_IPC_WITHDRAWN);
    });
}

TEST_WITH(ONE_DRIVER, access, deregistration_revokes_a_key_for_good)
{
    run_with_exporter([](Gpu &gpu, Uct &uct) {
        Buffer buffer(gpu, MiB, 0);
        uct_mem_h memh = uct.reg(buffer);
        auto key       = parse<Key>(uct.pack(memh));
        Key spent      = key;

        EXPECT_EQ(answer(key, fds_request(key)), UCT_ZE_IPC_GRANTED);
        uct.withdraw(memh);
        EXPECT_EQ(answer(key, fds_request(key)), UCT_ZE_IPC_WITHDRAWN);
        spent.ticket.serial = 0;
        EXPECT_EQ(answer(key, fds_request(spent)), UCT_ZE_IPC_WITHDRAWN);

        /* Its successor's numbers are easy to guess, but the secret is new. */
        auto next = parse<Key>(uct.pack(uct.reg(buffer)));
        EXPECT_EQ(answer(key, fds_request(key)), UCT_ZE_IPC_WITHDRAWN);
        EXPECT_EQ(answer(key, fds_request(next)), UCT_ZE_IPC_GRANTED);
        memcpy(next.ticket.secret, key.ticket.secret,
               sizeof(key.ticket.secret));
        EXPECT_EQ(answer(key, fds_request(next)), UCT_ZE_IPC_WITHDRAWN);
    });
}

TEST_WITH(ONE_DRIVER, access, a_range_gives_no_piece_outside_its_registration)
{
    run_with_exporter([](Gpu &gpu, Uct &uct) {
        VirtualRange range(gpu, 4);
        Region middle(gpu, range.data + VirtualRange::piece,
                      2 * VirtualRange::piece);
        Buffer other(gpu, MiB, 0);
        uct_mem_h memh = uct.reg(middle);
        auto key       = parse<Key>(uct.pack(memh)),
             single    = parse<Key>(uct.pack(uct.reg(other)));
        uint64_t end   = key.base + key.size;

        for (uint64_t address :
             {key.base - 1, end, other.address(), 0UL, UINT64_MAX}) {
            EXPECT_EQ(answer(key, piece_request(key, address)),
                      UCT_ZE_IPC_HOLE);
        }
        EXPECT_EQ(answer(key, piece_request(single, key.base)),
                  UCT_ZE_IPC_WITHDRAWN);

        Key piece = parse<uct_ze_ipc_reply_t>(
                            ask(key, piece_request(key, end - 1)).bytes)
                            .key;
        EXPECT_EQ(piece.base + piece.size, end);
        EXPECT_EQ(answer(key, fds_request(piece)), UCT_ZE_IPC_GRANTED);

        uct.withdraw(memh);
        EXPECT_EQ(answer(key, fds_request(piece)), UCT_ZE_IPC_WITHDRAWN);
        EXPECT_EQ(answer(key, piece_request(key, key.base)),
                  UCT_ZE_IPC_WITHDRAWN);
    });
}

/* Else a request could open a socket again as the server is being stopped. */
TEST_WITH(ONE_DRIVER, access,
          a_missing_socket_is_made_for_a_new_key_and_not_for_a_request)
{
    SocketDir dir;
    auto body = [&](const Rank &) {
        Gpu gpu(0);
        Uct uct("ze_ipc");
        VirtualRange range(gpu, 2);
        Region pieces(gpu, range.data, 2 * VirtualRange::piece);
        Buffer other(gpu, MiB, 0);
        ExpectLog log("cannot make a socket in UCX_ZE_IPC_SOCKET_DIR");

        MUST(rmdir(dir.path.c_str()));
        auto key = parse<Key>(uct.pack(uct.reg(pieces)));
        MUST(mkdir(dir.path.c_str(), 0700));

        EXPECT_EQ(answer(key, piece_request(key, key.base)),
                  UCT_ZE_IPC_GRANTED);
        EXPECT_EQ(dir.files().size(), 0U);
        uct.pack(uct.reg(other));
        EXPECT_EQ(dir.files().size(), 1U);
    };

    run_alone(body, dir.setting());
}

TEST_WITH(ONE_DRIVER, access, an_importer_cannot_write_the_table_of_grants)
{
    run_with_exporter([](Gpu &gpu, Uct &uct) {
        Buffer buffer(gpu, MiB, 0);
        auto key  = parse<Key>(uct.pack(uct.reg(buffer)));
        int table = ask(key, fds_request(key)).fds.at(0);

        EXPECT_EQ(pwrite(table, "x", 1, 0), -1);
        EXPECT_EQ(ftruncate(table, 0), -1);
        EXPECT_EQ(fallocate(table, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                            0, 4096),
                  -1);
    });
}

/* The settings are the importer's and the exporter's UCX_ZE_IPC_ANY_USER. */
void import_as_another_user(const std::string &settings, int namespaces)
{
    SocketDir dir;
    auto import = [&](const Rank &rank) {
        setenv("UCX_ZE_IPC_ANY_USER", settings.substr(0, 1).c_str(), 1);
        Gpu gpu(0);
        Buffer local(gpu, KiB, own_seed);
        Uct uct("ze_ipc");

        uct.connect(rank);
        become_another_user();
        if (settings == "yy") {
            EXPECT_TRUE(uct.reads(local, Remote(rank), peer_seed));
        } else {
            ExpectLog log("Run both as one user, or set UCX_ZE_IPC_ANY_USER=y");

            EXPECT_EQ(Remote(rank).status, UCS_ERR_UNREACHABLE);
        }
        rank.meet();
    };
    auto offer = [&](const Rank &rank) {
        enter_namespaces(namespaces);
        setenv("UCX_ZE_IPC_ANY_USER", settings.substr(1).c_str(), 1);
        serve_buffer(rank, KiB, peer_seed);
    };

    SCOPED_TRACE(settings);
    run_ranks({import, offer}, dir.setting());
}

TEST_WITH(ONE_DRIVER, access, two_users_share_memory_only_if_both_allow_it)
{
    if (geteuid() != 0) {
        GTEST_SKIP() << "needs the right to become another user";
    }
    for (const char *settings : {"yn", "ny", "yy"}) {
        import_as_another_user(settings, 0);
        import_as_another_user(settings, CLONE_NEWNET);
    }
}

std::atomic<unsigned> driver_prctls, plugin_prctls;

void note_caller(int /* signal */)
{
    void *frames[8];
    Dl_info info;

    for (int i = 0, count = backtrace(frames, 8); i < count; ++i) {
        std::string_view file =
                (dladdr(frames[i], &info) != 0) ? info.dli_fname : "";

        if (file.find("libze_sim") != std::string_view::npos) {
            ++driver_prctls;
            return;
        }
        if (file.find("_ze.so") != std::string_view::npos) {
            ++plugin_prctls;
            return;
        }
    }
}

TEST_WITH(ONE_DRIVER, access, only_the_driver_calls_prctl)
{
    auto body = [](const Rank &rank) {
        void *frame;

        /* Its first call loads a library, which a handler may not. */
        backtrace(&frame, 1);
        signal(SIGSYS, note_caller);
        filter_call(SYS_prctl, SECCOMP_RET_TRAP);
        Gpu gpu(rank.index);
        Buffer local(gpu, KiB, own_seed), shared(gpu, KiB, peer_seed);
        Uct uct("ze_ipc");

        uct.connect(rank);
        uct.offer(rank, shared);
        EXPECT_TRUE(uct.reads(local, Remote(rank), peer_seed));
        rank.meet();
        EXPECT_GT(driver_prctls, 0U);
        EXPECT_EQ(plugin_prctls, 0U);
    };

    for (const char *route : {"auto", "pidfd"}) {
        run_pair(body, on_software_driver({{"UCX_ZE_IPC_FD_ROUTE", route}}));
    }
}

using Import = std::function<void()>;

/*
 * The rogue has a key and a connected socket, and calls for honest imports when
 * it likes. The exporter must be left with the memory and descriptors it had.
 */
void run_rogue(const std::function<void(const Key &, int server,
                                        const Import &)> &rogue)
{
    auto misbehave = [&](const Rank &rank) {
        Initiator self(rank, KiB);
        auto key      = parse<Key>(self.remote.packed);
        Import import = [&] {
            unsigned long before = cache_counter("socket_fetches");

            self.local.fill(own_seed);
            EXPECT_TRUE(self.uct.reads(
                    self.local, Remote(key.base, bytes_of(key)), peer_seed));
            EXPECT_GT(cache_counter("socket_fetches"), before);
        };

        self.remote.release();
        rank.meet();
        rank.meet();
        rogue(key, open_socket(key.exporter.id), import);
        import();
        rank.meet();
    };
    auto serve = [](const Rank &rank) {
        serve_buffer(rank, KiB, peer_seed, [&] {
            size_t fds = count_fds(), heap = mallinfo2().uordblks;
            rank.meet();
            rank.meet();
            await([&] { return count_fds() <= fds; });

            /* The C library keeps a little for each thread that has served. */
            await([&] { return mallinfo2().uordblks <= heap + (16 * KiB); });
        });
    };

    run_ranks({misbehave, serve}, {{"UCX_ZE_IPC_ENABLE_CACHE", "n"},
                                   {"UCX_ZE_IPC_PEER_TIMEOUT", "30s"}});
}

TEST_WITH(ONE_DRIVER, access, clients_that_stall_or_never_read_hold_up_nobody)
{
    run_rogue([](const Key &key, int server, const Import &import) {
        int pair[2];

        for (int client = 0; client < 50; ++client) {
            open_socket(key.exporter.id);
            MUST(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair));
            for (int i = 0; i < 10; ++i) {
                MUST((Message{fds_request(key), {pair[1]}}.send(server)));
            }
            close(pair[1]);
        }
        import();

        /* Others may have been told to come back, but one at most is served. */
        size_t fds = 0;
        for (Message reply;
             !(reply = Message::receive(pair[0])).bytes.empty();) {
            fds += reply.fds.size();
        }
        EXPECT_LE(fds, 3U);
    });
}

TEST_WITH(ONE_DRIVER, access, a_flood_holds_up_nobody)
{
    run_rogue([](const Key &key, int server, const Import &import) {
        std::atomic<unsigned> sent = 0;
        std::atomic<bool> done     = false;
        std::thread flood([&] {
            for (; !done; ++sent) {
                Message rubbish = {fds_request(key), {server}};

                rubbish.bytes.resize((sent * 7) % 4096, 'x');
                EXPECT_EQ(rubbish.send(server), 0);
            }
        });

        for (unsigned round = 1; round <= 10; ++round) {
            await([&] { return sent > 500 * round; });
            import();
        }
        done = true;
        flood.join();
    });
}

TEST_WITH(ONE_DRIVER, access, odd_descriptors_get_no_answer_and_are_closed)
{
    run_rogue([](const Key &key, int server, const Import &import) {
        int ends[4][2];
        char byte;

        MUST(pipe(ends[0]));
        MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, ends[1]));
        MUST(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends[2]));
        MUST(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends[3]));
        for (size_t count : {0, 2, 6, 253}) {
            MUST((Message{fds_request(key), std::vector<int>(count, ends[3][1])}
                          .send(server)));
        }
        for (int fd : {ends[0][1], ends[1][1], ends[2][1], server}) {
            MUST((Message{fds_request(key), {fd}}.send(server)));
        }
        import();
        for (auto &pair : ends) {
            close(pair[1]);
            MUST(fcntl(pair[0], F_SETFL, O_NONBLOCK));
            EXPECT_LE(read(pair[0], &byte, 1), 0);
        }
    });
}

/* Its last close waits for an hour, for a reader that never comes. */
int lingering_socket(int listener)
{
    static const char data[64 * KiB] = {};
    const linger hour                = {1, 3600};
    int sock                         = new_socket(AF_INET, SOCK_STREAM);
    sockaddr address;
    socklen_t length = sizeof(address);

    MUST(getsockname(listener, &address, &length));
    MUST(connect(sock, &address, length));
    MUST(setsockopt(sock, SOL_SOCKET, SO_LINGER, &hour, sizeof(hour)));
    while (send(sock, data, sizeof(data), MSG_DONTWAIT) > 0) {
    }
    return sock;
}

/*
 * While the exporter is stopped, a child sends, and leaves it the last copies.
 */
void run_lingerer(
        const std::function<void(const Key &, int server, int lingering)> &send)
{
    run_rogue([&](const Key &key, int server, const Import &) {
        sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
        int listener        = new_socket(AF_INET, SOCK_STREAM), status;

        MUST(bind(listener, reinterpret_cast<sockaddr *>(&address),
                  sizeof(address)));
        MUST(listen(listener, 1));
        stop_rank(static_cast<pid_t>(key.exporter.pid));
        if (fork() == 0) {
            send(key, server, lingering_socket(listener));
            Rank::vanish();
        }
        wait(&status);
        EXPECT_EQ(status, 0);
        MUST(kill(static_cast<pid_t>(key.exporter.pid), SIGCONT));
    });
}

TEST_WITH(ONE_DRIVER, access, a_socket_that_lingers_holds_up_nobody)
{
    for (size_t before_it : {0, 100}) {
        run_lingerer([=](const Key &key, int server, int lingering) {
            Message request = {fds_request(key),
                               std::vector<int>(before_it, server)};

            request.fds.push_back(lingering);
            MUST(request.send(server));
        });
    }
}

TEST_WITH(ONE_DRIVER, access, what_a_stranger_sends_never_reaches_the_exporter)
{
    run_lingerer([](Key key, int server, int lingering) {
        int pair[2];

        MUST(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair));
        MUST((Message{"hidden", {lingering}}.send(pair[0])));

        /* More than the queue of a stopped exporter would take */
        key.ticket.password ^= 1;
        for (int i = 0; i < 1000; ++i) {
            MUST((Message{fds_request(key), {pair[1]}}.send(server,
                                                            MSG_DONTWAIT)));
        }
    });
}

} // namespace
