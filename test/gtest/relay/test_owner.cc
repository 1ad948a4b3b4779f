/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The owner's half: its checks, its bounds, and peers that misbehave. */

#include "relay.h"

#include <common/wire.h>
#include <contract/simulated.h>

#include <uct/ze/ipc/wire/ze_ipc_relay.h>

#include <csignal>
#include <fstream>
#include <list>
#include <mutex>
#include <set>
#include <sstream>
#include <sys/mman.h>
#include <sys/wait.h>
#include <thread>

namespace
{

constexpr auto device = UCS_MEMORY_TYPE_ZE_DEVICE, host = UCS_MEMORY_TYPE_HOST;

void sleep_until_met(const Rank &rank, Uct &, Buffer &buffer, uct_mem_h)
{
    rank.meet();
    EXPECT_TRUE(buffer.holds());
}

/* Under an earlier release of the driver, the buffer is a file. */
Environment by_file(Environment environment = {})
{
    environment.emplace("ZE_SIM_HANDLE", "opaque-a");
    return on_software_driver(through_host(environment));
}

/* Each file counts once, however often it is mapped. */
size_t count_relay_mappings()
{
    std::ifstream maps("/proc/self/maps");
    std::set<std::string> inodes;

    for (std::string line; std::getline(maps, line);) {
        std::istringstream fields(line);
        std::string skipped, inode;

        fields >> skipped >> skipped >> skipped >> skipped >> inode;
        if (line.find("ucx-ze-relay") != std::string::npos) {
            inodes.insert(inode);
        }
    }
    return inodes.size();
}

/* A channel that the test drives itself */
struct RawChannel {
    explicit RawChannel(const uct_ze_ipc_key_t &key) : ticket(key.ticket)
    {
        int server = open_socket(key.exporter.id), pair[2];

        MUST(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair));
        MUST((Message{bytes_of(uct_ze_ipc_request_t{UCT_ZE_IPC_VERSION,
                                                    UCT_ZE_IPC_ASK_CHANNEL,
                                                    ticket,
                                                    0,
                                                    {}}),
                      {pair[1]}}
                      .send(server)));
        close(pair[1]);
        close(server);
        sock = pair[0];

        Message message = Message::receive(sock);
        reply           = parse<uct_ze_ipc_reply_t>(message.bytes);
        message.close_fds();
    }

    RawChannel(const RawChannel &)            = delete;
    RawChannel &operator=(const RawChannel &) = delete;

    ~RawChannel()
    {
        close(sock);
    }

    std::string put(uint64_t address, uint64_t length, uint8_t slot = 0) const
    {
        return bytes_of(uct_ze_ipc_order_t{slot, 0, 1, 1}) +
               bytes_of(uct_ze_ipc_run_t{ticket, 1}) +
               bytes_of(uct_ze_ipc_row_t{address, length});
    }

    /* Returns 0 if the owner hangs up. */
    uint8_t order(const std::string &bytes) const
    {
        send(sock, bytes.data(), bytes.size(), MSG_NOSIGNAL);
        return parse<uct_ze_ipc_report_t>(Message::receive(sock).bytes).answer;
    }

    uct_ze_ipc_ticket_t ticket;
    uct_ze_ipc_reply_t reply;
    int sock;
};

uct_ze_ipc_key_t key_of(const Initiator &self)
{
    return parse<uct_ze_ipc_key_t>(self.remote.packed);
}

void expect_relayed_get(Initiator &self)
{
    const unsigned long before = self.uct.counter("relayed_bytes");

    self.local.fill(own_seed);
    EXPECT_TRUE(self.uct.reads(self.local, self.remote, peer_seed));
    EXPECT_GT(self.uct.counter("relayed_bytes"), before);
}

/* A get that is taken, and then fails its endpoint */
ucs_status_t failing_get(Initiator &self, uint64_t address, size_t length)
{
    Completion comp;

    EXPECT_EQ(self.uct.get(self.local.data, length, address,
                           self.remote.bundle.rkey, &comp),
              UCS_INPROGRESS);
    const ucs_status_t status = self.uct.wait(comp);
    uct_worker_progress(self.uct.worker);
    EXPECT_EQ(self.uct.failures, std::vector<ucs_status_t>{status});
    EXPECT_TRUE(self.local.holds());
    return status;
}

TEST(relay_owner, each_row_is_checked_against_the_registration_and_the_secret)
{
    auto forge = [](Initiator &self) {
        const uint64_t start = self.remote.address;
        RawChannel channel(key_of(self));

        for (auto [address, length] :
             std::vector<std::pair<uint64_t, size_t>>{{start - 1, 2},
                                                      {start + MiB - 1, 2},
                                                      {start + MiB, 1},
                                                      {0, 8},
                                                      {UINT64_MAX - 3, 8}}) {
            EXPECT_EQ(channel.order(channel.put(address, length)),
                      UCT_ZE_IPC_OUTSIDE);
        }
        for (size_t bit = 0; bit < 8 * sizeof(channel.ticket); ++bit) {
            EXPECT_EQ(channel.order(
                              flipped(channel.put(start, 8),
                                      (8 * sizeof(uct_ze_ipc_order_t)) + bit)),
                      UCT_ZE_IPC_WITHDRAWN);
        }
        expect_relayed_get(self);
        self.rank.meet();
    };

    /* The allocation goes on before and after the registration. */
    for (auto type : {device, host}) {
        auto own = [=](const Rank &rank) {
            Gpu gpu(1);
            Buffer buffer(gpu, 3 * MiB, peer_seed, type);
            Region middle(gpu, buffer.data + MiB, MiB, type);
            Uct uct("ze_ipc");

            middle.fill(peer_seed);
            uct.connect(rank);
            uct.offer(rank, middle);
            rank.meet();
            EXPECT_TRUE(buffer.holds({{MiB, MiB, peer_seed, 0}}));
        };

        run_ranks({initiator_of(MiB, forge), own}, through_host());
    }
}

TEST(relay_owner, a_malformed_order_ends_its_channel_and_no_other)
{
    auto body = [](Initiator &self) {
        const uint64_t start    = self.remote.address;
        const std::string sound = RawChannel(key_of(self)).put(start, 8);
        const RawChannel maker(key_of(self));

        expect_relayed_get(self);
        for (const std::string &order :
             {std::string(), sound.substr(0, sound.size() - 1), sound + '\0',
              std::string(100 * KiB, '\1'), maker.put(start, 0),
              maker.put(start, 8, UCT_ZE_IPC_ORDER_SLOTS),
              maker.put(start, (maker.reply.offer.size / 4) + 1),
              maker.put(start, UINT64_MAX),
              flipped(sound,
                      8 * (sound.size() - sizeof(uct_ze_ipc_row_t) - 1))}) {
            EXPECT_EQ(RawChannel(key_of(self)).order(order), 0);
        }
        expect_relayed_get(self);
        self.rank.meet();
    };

    run_ranks({initiator_of(MiB, body), owner_of(MiB, device, sleep_until_met)},
              through_host());
}

TEST(relay_owner, a_peer_that_floods_and_never_reads_is_dropped)
{
    auto body = [](Initiator &self) {
        const RawChannel flood(key_of(self)), stalled(key_of(self));
        const std::string order = flood.put(0, 8);

        while (send(flood.sock, order.data(), order.size(), MSG_NOSIGNAL) > 0) {
        }
        expect_relayed_get(self);
        self.rank.meet();
    };

    run_ranks({initiator_of(MiB, body), owner_of(MiB, device, sleep_until_met)},
              through_host());
}

TEST_WITH(ONE_SETUP, relay_owner,
          one_peer_gets_half_of_the_limit_and_then_waits)
{
    auto hoard = [](Initiator &self) {
        std::list<RawChannel> channels;
        size_t taken = 0;

        while (channels.emplace_back(key_of(self)).reply.answer ==
               UCT_ZE_IPC_GRANTED) {
            taken += channels.back().reply.offer.size;
        }
        EXPECT_EQ(channels.back().reply.answer, UCT_ZE_IPC_LATER);
        EXPECT_EQ(taken, 16 * MiB);

        Completion comp;
        self.uct.get(self.local, self.remote, {{0, MiB, peer_seed, 0}}, &comp);
        for (int i = 0; i < 1000; ++i) {
            uct_worker_progress(self.uct.worker);
            usleep(100);
        }
        EXPECT_EQ(comp.calls, 0U);

        /* Another process is still served. */
        if (fork() == 0) {
            _exit((RawChannel(key_of(self)).reply.answer ==
                   UCT_ZE_IPC_GRANTED) ?
                          0 :
                          1);
        }
        int status = -1;
        wait(&status);
        EXPECT_EQ(status, 0);

        channels.clear();
        EXPECT_EQ(self.uct.wait(comp), UCS_OK);
        EXPECT_TRUE(self.local.holds({{0, MiB, peer_seed, 0}}));
        EXPECT_EQ(self.uct.counter("relayed_bytes"), MiB);
        self.rank.meet();
    };

    run_ranks({initiator_of(MiB, hoard), owner_of(MiB, host, sleep_until_met)},
              {{"UCX_ZE_IPC_RELAY_MAX_SIZE", "32m"}});
}

TEST(relay_owner, the_smallest_buffer_carries_any_transfer)
{
    const std::vector<Piece> all = {{1, (9 * MiB) - 1, peer_seed, 0}};
    auto body                    = [&](Initiator &self) {
        for (const auto &pieces : {all, scatter(3000, 1500, peer_seed)}) {
            self.local.fill(own_seed);
            self.uct.get(self.local, self.remote, pieces);
            MUST(self.uct.flush());
            EXPECT_TRUE(self.local.holds(pieces));
        }
        self.rank.meet();
    };
    auto own = [](const Rank &rank, Uct &, Buffer &, uct_mem_h) {
        rank.meet();
        EXPECT_EQ(owner_counter("bytes_via_host"), (9 * MiB) - 1 + 4500000);
    };

    run_ranks({initiator_of(9 * MiB, body), owner_of(9 * MiB, device, own)},
              through_host({{"UCX_ZE_IPC_RELAY_SIZE", "1m"}}));
}

/* What the threads of that name have done since they began */
unsigned long count_relay_wakeups()
{
    unsigned long sum = 0;

    for (const auto &task :
         std::filesystem::directory_iterator("/proc/self/task")) {
        std::ifstream status(task.path() / "status");
        std::string word, name;

        status >> word >> name;
        for (unsigned long count; (name == "ze_ipc") && (status >> word);) {
            if ((word.find("ctxt_switches") != std::string::npos) &&
                (status >> count)) {
                sum += count;
            }
        }
    }
    return sum;
}

TEST_WITH(ONE_SETUP | ENDS_ABRUPTLY, relay_owner,
          a_channel_comes_with_first_use_sleeps_and_goes_with_its_peer)
{
    auto body = [](Initiator &self) {
        self.rank.meet();
        self.rank.meet();
        expect_relayed_get(self);
        self.uct.disconnect();
        self.rank.meet();
        self.rank.meet();
        self.uct.connect(self.peer_address);
        expect_relayed_get(self);
        self.rank.meet();
        self.rank.meet();
        Rank::vanish();
    };
    auto own = [](const Rank &rank, Uct &, Buffer &, uct_mem_h) {
        auto is_gone = [] {
            return (owner_counter("channels") == 0) &&
                   (owner_counter("buffer_bytes") == 0) &&
                   (count_relay_mappings() == 0);
        };

        rank.meet();
        EXPECT_TRUE(is_gone());
        rank.meet();
        rank.meet();
        await(is_gone);
        rank.meet();
        rank.meet();
        EXPECT_EQ(owner_counter("buffer_bytes"), 32 * MiB);
        EXPECT_EQ(count_relay_mappings(), 1U);
        await([] {
            const unsigned long before = count_relay_wakeups();

            usleep(300000);
            return (before > 0) && (count_relay_wakeups() == before);
        });
        rank.meet();
        await(is_gone);
    };

    run_ranks({initiator_of(MiB, body), owner_of(MiB, device, own)}, by_file());
}

/* A driver that sees one card keeps freed memory for the next allocation. */
TEST(relay_owner, the_application_never_gets_the_buffer_of_a_closed_channel)
{
    auto allocate = [](Gpu &gpu) {
        await([] { return count_relay_mappings() == 0; });
        EXPECT_TRUE(Buffer(gpu, 4 * MiB, 7, UCS_MEMORY_TYPE_ZE_HOST).holds());
    };
    auto body = [&](Initiator &self) {
        expect_relayed_get(self);
        self.uct.disconnect();
        self.rank.meet();
        allocate(self.gpu);
    };
    auto own = [&](const Rank &rank, Uct &, Buffer &buffer, uct_mem_h) {
        rank.meet();
        allocate(buffer.gpu);
    };

    for (const auto &environment :
         {through_host({{"UCX_ZE_IPC_RELAY_SIZE", "4m"}}),
          by_file({{"UCX_ZE_IPC_RELAY_SIZE", "4m"}})}) {
        run_ranks({initiator_of(MiB, body), owner_of(MiB, device, own)},
                  environment);
    }
}

/* A GPU would have a file as the process's own pages, which Linux may move. */
TEST(relay_owner, a_host_buffer_is_the_drivers_own_memory)
{
    for (auto remote : {device, host}) {
        run_pair(
                [=](const Rank &rank) {
                    need_two_cards();
                    Gpu gpu(rank.index);
                    Buffer buffer(gpu, 5 * MiB, 0,
                                  (rank.index == 0) ? device : remote);
                    ExpectLog log("relayed or staged", ExpectLog::perhaps);
                    Ucp ucp(rank);

                    expect_relayed(ucp, buffer, via_host);
                    EXPECT_EQ(count_relay_mappings(), 0U);
                    EXPECT_EQ(owner_counter("channels"), rank.index);
                    rank.meet();
                },
                through_host());
    }
}

TEST_WITH(ONE_DRIVER, relay_owner, a_peer_that_cannot_import_that_gets_a_file)
{
    auto body = [](const Rank &rank) {
        if (rank.index == 0) {
            setenv("ZE_SIM_HANDLE", "raw-2", 1);
        }
        Gpu gpu(rank.index);
        Buffer buffer(gpu, 5 * MiB, 0);
        ExpectLog log("relayed or staged", ExpectLog::perhaps);
        Ucp ucp(rank);

        expect_relayed(ucp, buffer, via_host);
        EXPECT_EQ(count_relay_mappings(), 1U);
        rank.meet();
    };

    run_pair(body, on_software_driver(through_host()));
}

void tell_pid_and_pause(const Rank &rank, Uct &, Buffer &, uct_mem_h)
{
    rank.send(getpid());
    pause();
}

TEST_WITH(ONE_SETUP | ENDS_ABRUPTLY, relay_owner,
          a_dead_owner_gives_an_error_and_its_buffer_goes)
{
    auto body = [](Initiator &self) {
        expect_relayed_get(self);
        self.local.fill(own_seed);
        kill_rank(self.rank.receive<pid_t>());

        /* With the key and the endpoint held, and no call to UCX */
        await([] { return count_relay_mappings() == 0; });
        EXPECT_EQ(self.uct.get(self.local.data, 8, self.remote.address,
                               self.remote.bundle.rkey),
                  UCS_ERR_CONNECTION_RESET);
        uct_worker_progress(self.uct.worker);
        EXPECT_EQ(self.uct.failures.size(), 1U);
        EXPECT_TRUE(self.local.holds());
    };

    run_ranks(
            {initiator_of(MiB, body), owner_of(MiB, host, tell_pid_and_pause)},
            by_file());
}

TEST_WITH(ONE_SETUP | ENDS_ABRUPTLY, relay_owner,
          an_owner_that_dies_with_orders_out_fails_them)
{
    auto body = [](Initiator &self) {
        const auto owner = self.rank.receive<pid_t>();
        Completion comp;

        expect_relayed_get(self);
        stop_rank(owner);
        self.uct.get(self.local, self.remote, {{0, 4 * MiB, peer_seed, 0}},
                     &comp);
        uct_worker_progress(self.uct.worker);
        kill_rank(owner);

        ExpectLog log("the peer exited", ExpectLog::perhaps);
        EXPECT_EQ(self.uct.wait(comp), UCS_ERR_CONNECTION_RESET);
    };

    run_ranks({initiator_of(4 * MiB, body),
               owner_of(4 * MiB, device, tell_pid_and_pause)},
              through_host({{"UCX_ZE_IPC_PEER_TIMEOUT", "inf"}}));
}

TEST_WITH(ONE_SETUP, relay_owner,
          a_stopped_owner_times_out_and_later_drops_the_put)
{
    auto body = [](Initiator &self) {
        const auto owner = self.rank.receive<pid_t>();
        ExpectLog log(
                "did not relay a transfer, as it has not answered in time");

        expect_relayed_get(self);
        self.local.fill(own_seed);
        stop_rank(owner);
        self.uct.put(self.local, self.remote, {{0, KiB, own_seed, 0}});
        EXPECT_EQ(self.uct.flush(), UCS_ERR_ENDPOINT_TIMEOUT);
        MUST(kill(owner, SIGCONT));
        self.rank.meet();
    };
    auto own = [](const Rank &rank, Uct &, Buffer &buffer, uct_mem_h) {
        rank.send(getpid());
        rank.meet();
        await([] { return owner_counter("channels") == 0; });
        EXPECT_TRUE(buffer.holds());
    };

    run_ranks({initiator_of(MiB, body), owner_of(MiB, device, own)},
              through_host());
}

using OwnerStep = std::function<void(Uct &, Buffer &, uct_mem_h)>;

void deregister(Uct &uct, Buffer &, uct_mem_h memh)
{
    MUST(uct.withdraw(memh));
}

/* Only the hook can wait here, and the buffer stays to be checked. */
void free_in_vain(Uct &, Buffer &buffer, uct_mem_h)
{
    sim_failure_t failure = {};

    failure.nth      = 1;
    failure.function = "zeMemFree";
    ASSERT_TRUE(control().fail(&failure));
    EXPECT_NE(ze_tool_gpu_free(&buffer.gpu, buffer.data), ZE_RESULT_SUCCESS);
}

/*
 * The owner's GPU takes a put, and does not run it for a while. Each step
 * starts meanwhile, on a thread of its own, and must wait for the put.
 */
void run_with_held_put(useconds_t hold, const std::vector<OwnerStep> &steps)
{
    const std::vector<Piece> put = {{0, KiB, own_seed, 0}};
    auto body                    = [&](Initiator &self) {
        expect_relayed_get(self);
        self.local.fill(own_seed);
        self.rank.meet();
        self.rank.meet();
        self.uct.put(self.local, self.remote, put);
        MUST(self.uct.flush());
        self.rank.meet();
    };
    auto own = [&](const Rank &rank, Uct &uct, Buffer &buffer, uct_mem_h memh) {
        std::atomic<bool> is_held = true;
        std::list<std::thread> threads;
        std::mutex checking;

        rank.meet();
        control().hang_device(buffer.gpu.device, true);
        const unsigned long idle = count_relay_wakeups();
        rank.meet();
        await([&] { return count_relay_wakeups() > idle + 20; });

        for (const OwnerStep &step : steps) {
            threads.emplace_back([&] {
                step(uct, buffer, memh);
                EXPECT_FALSE(is_held);

                const std::scoped_lock lock(checking);
                EXPECT_TRUE(buffer.holds(put));
            });
            usleep(hold / steps.size());
        }
        is_held = false;
        control().hang_device(buffer.gpu.device, false);
        for (std::thread &thread : threads) {
            thread.join();
        }
        rank.meet();
    };

    run_ranks({initiator_of(MiB, body), owner_of(MiB, device, own)},
              on_software_driver(through_host()));
}

TEST_WITH(ONE_DRIVER, relay_owner,
          deregistration_waits_for_a_slow_gpu_which_is_no_stopped_owner)
{
    run_with_held_put(2500000, {deregister});
}

/* UCP's cache deregisters on UCX's own thread once it hears of a free. */
TEST_WITH(ONE_DRIVER, relay_owner,
          a_free_and_a_deregistration_both_wait_whichever_comes_first)
{
    run_with_held_put(200000, {deregister, free_in_vain});
    run_with_held_put(200000, {free_in_vain, deregister});
}

TEST_WITH(ONE_DRIVER | ENDS_ABRUPTLY, relay_owner,
          a_buffer_that_a_hung_gpu_keeps_still_counts_against_the_limit)
{
    auto body = [](Initiator &self) {
        ExpectLog log("its half of the copy failed");

        self.rank.meet();
        self.rank.meet();
        EXPECT_EQ(failing_get(self, self.remote.address, KiB),
                  UCS_ERR_IO_ERROR);
        self.uct.disconnect();
        self.rank.meet();
        self.rank.meet();
        EXPECT_EQ(RawChannel(key_of(self)).reply.answer, UCT_ZE_IPC_FULL);
        self.rank.meet();
    };
    auto own = [](const Rank &rank, Uct &, Buffer &buffer, uct_mem_h) {
        ExpectLog log("hung");

        rank.meet();
        control().hang_device(buffer.gpu.device, true);
        rank.meet();
        rank.meet();
        await([] { return owner_counter("channels") == 0; });
        control().hang_device(buffer.gpu.device, false);
        EXPECT_EQ(count_relay_mappings(), 1U);
        EXPECT_EQ(owner_counter("buffer_bytes"), MiB);
        rank.meet();
        rank.meet();
    };

    run_ranks({initiator_of(MiB, body), owner_of(MiB, device, own)},
              by_file({{"UCX_ZE_IPC_TIMEOUT", "200ms"},
                       {"UCX_ZE_IPC_RELAY_MAX_SIZE", "1m"}}));
}

TEST_WITH(ONE_DRIVER, relay_owner, an_owner_whose_gpu_is_lost_gives_an_error)
{
    auto body = [](Initiator &self) {
        ExpectLog log("its half of the copy failed");

        expect_relayed_get(self);
        self.local.fill(own_seed);
        self.rank.meet();
        self.rank.meet();
        EXPECT_EQ(failing_get(self, self.remote.address, KiB),
                  UCS_ERR_IO_ERROR);
        self.rank.meet();
    };
    auto own = [](const Rank &rank, Uct &, Buffer &buffer, uct_mem_h) {
        ExpectLog log("lost", ExpectLog::some);

        rank.meet();
        control().lose_device(buffer.gpu.device);
        rank.meet();
        rank.meet();
    };

    run_ranks({initiator_of(MiB, body), owner_of(MiB, device, own)},
              on_software_driver(through_host()));
}

TEST(relay_owner, host_memory_that_was_taken_away_gives_an_error)
{
    for (bool is_unmapped : {true, false}) {
        auto body = [=](Initiator &self) {
            ExpectLog log(is_unmapped ? "no memory mapped" : "deregistered");

            expect_relayed_get(self);
            self.local.fill(own_seed);
            self.rank.meet();
            self.rank.meet();
            EXPECT_EQ(failing_get(self, self.remote.address + MiB - 8, 8),
                      is_unmapped ? UCS_ERR_INVALID_ADDR :
                                    UCS_ERR_CONNECTION_RESET);
            self.rank.meet();
        };
        auto own = [=](const Rank &rank) {
            Region pages(mmap(nullptr, MiB, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
                         MiB);
            Uct uct("ze_ipc");

            pages.fill(peer_seed);
            uct.connect(rank);
            uct_mem_h memh = uct.offer(rank, pages);
            rank.meet();
            if (is_unmapped) {
                MUST(munmap(pages.data + MiB - (4 * KiB), 4 * KiB));
            } else {
                MUST(uct.withdraw(memh));
            }
            rank.meet();
            rank.meet();
        };

        run_ranks({initiator_of(MiB, body), own});
    }
}

TEST(relay_owner, a_hole_in_host_memory_fails_no_block_beside_it)
{
    const std::vector<Piece> ends = {{0, KiB, peer_seed, 0},
                                     {KiB, KiB, peer_seed, MiB - KiB}};
    auto body                     = [&](Initiator &self) {
        self.rank.meet();
        self.uct.get(self.local, self.remote, ends);
        EXPECT_EQ(self.uct.flush(), UCS_OK);
        EXPECT_TRUE(self.local.holds(ends));
        self.rank.meet();
    };
    auto own = [](const Rank &rank) {
        Region pages(mmap(nullptr, MiB, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
                     MiB);
        Uct uct("ze_ipc");

        pages.fill(peer_seed);
        uct.connect(rank);
        uct.offer(rank, pages);
        MUST(munmap(pages.data + (MiB / 2), 4 * KiB));
        rank.meet();
        rank.meet();
    };

    run_ranks({initiator_of(MiB, body), own});
}

TEST(relay_owner, an_old_key_never_reads_the_buffer_that_took_the_address)
{
    auto body = [](Initiator &self) {
        ExpectLog log("deregistered or freed");

        expect_relayed_get(self);
        self.local.fill(own_seed);
        self.rank.meet();
        self.rank.meet();

        /* The owner's periodic check may have come first. */
        ucs_status_t status =
                self.uct.get(self.local.data, KiB, self.remote.address,
                             self.remote.bundle.rkey);
        EXPECT_EQ((status == UCS_INPROGRESS) ? self.uct.flush() : status,
                  UCS_ERR_CONNECTION_RESET);
        EXPECT_TRUE(self.local.holds());
        self.rank.meet();
    };

    /* Too large for the driver to keep and hand out again with its old id */
    auto own = [](const Rank &rank) {
        Gpu gpu(1);
        void *first = ze_tool_gpu_alloc(&gpu, device, 257 * MiB);
        Region start(gpu, first, MiB);
        Uct uct("ze_ipc");

        start.fill(peer_seed);
        uct.connect(rank);
        uct.offer(rank, start);
        rank.meet();
        MUST(free_unseen(gpu, first));
        void *second = ze_tool_gpu_alloc(&gpu, device, 257 * MiB);
        rank.meet();
        rank.meet();
        MUST(ze_tool_gpu_free(&gpu, second));
    };

    run_ranks({initiator_of(MiB, body), own}, through_host());
}

TEST_WITH(ONE_SETUP | ENDS_ABRUPTLY, relay_owner,
          a_forked_child_does_not_keep_a_channel_open)
{
    auto body = [](Initiator &self) {
        int ends[2];
        char byte;

        expect_relayed_get(self);
        MUST(pipe(ends));
        if (fork() == 0) {
            close(ends[1]);
            const size_t kept = count_relay_mappings();

            /* Once the parent is gone, and the owner has seen that */
            _exit((read(ends[0], &byte, 1) ==
                   0) && (write(self.rank.sock(), &kept, sizeof(kept)) > 0) &&
                                  (read(self.rank.sock(), &byte, 1) == 0) ?
                          0 :
                          1);
        }
        Rank::vanish();
    };
    auto own = [](const Rank &rank, Uct &, Buffer &, uct_mem_h) {
        size_t kept = 1;

        EXPECT_GT(read(rank.sock(), &kept, sizeof(kept)), 0);
        EXPECT_EQ(kept, 0U);
        await([] { return owner_counter("channels") == 0; });
    };

    run_ranks({initiator_of(MiB, body), owner_of(MiB, host, own)}, by_file());
}

} // namespace
