/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What a registration's end means to peers, and what peers cannot do to an
 * owner. Rank 1 owns the buffer, and the cases use UCP as it comes.
 */

#include <contract/simulated.h>
#include <relay/relay.h>

#include <csignal>
#include <filesystem>
#include <list>
#include <sys/mman.h>
#include <thread>
#include <utility>

namespace
{

constexpr size_t size        = MiB;
constexpr uint64_t next_seed = 9;
constexpr auto device        = UCS_MEMORY_TYPE_ZE_DEVICE;
constexpr auto peer_errors   = UCP_ERR_HANDLING_MODE_PEER;

const Piece got = {0, size, seeds[1], 0}, sent = {0, size, seeds[0], 0};

/* As between nodes without RDMA */
const Environment staged = {{"UCX_TLS", "tcp,ze_copy"}};

void expect_key_fails(Ucp &ucp, Region &local, bool is_put)
{
    ExpectLog log("deregistered or freed", ExpectLog::perhaps);

    local.fill(next_seed + ucp.rank.index);
    ucp.barrier();
    if (ucp.rank.index == 0) {
        EXPECT_EQ(ucp.flushed(is_put ? ucp.put(local, sent) :
                                       ucp.get(local, got)),
                  UCS_ERR_CONNECTION_RESET);
    }
    ucp.serve();
    EXPECT_TRUE(local.holds());
}

/* Direct or relayed, by this rank */
size_t moved_by_ipc()
{
    return ze_tool_counter("ze_ipc", "bytes") +
           ze_tool_counter("ze_ipc", "relayed_bytes");
}

void expect_read(Ucp &ucp, Region &local)
{
    local.fill(seeds[ucp.rank.index]);
    ucp.barrier();
    if (ucp.rank.index == 0) {
        const size_t before = moved_by_ipc();

        MUST(ucp.wait(ucp.get(local, got)));
        EXPECT_TRUE(local.holds({got}));
        EXPECT_EQ(moved_by_ipc(), before + size);
    }
    ucp.barrier();
}

void send_from_owner(const Ucp &ucp, Region &local)
{
    local.fill(seeds[ucp.rank.index]);
    MUST(ucp.wait((ucp.rank.index == 1) ? ucp.send(local, got) :
                                          ucp.receive(local, got)));
    EXPECT_TRUE(local.holds({got}));
}

enum Sent {
    NEVER,
    BEFORE,
    MEANWHILE
};

void expect_unmap_revokes(ucs_memory_type_t type, Sent when, bool is_put)
{
    run_pair([=](const Rank &rank) {
        Gpu gpu(rank.index);
        Buffer local(gpu, size, 0, (rank.index == 1) ? type : device);
        Ucp ucp(rank, peer_errors);

        if (when == BEFORE) {
            send_from_owner(ucp, local);
        }
        ucp.share(local);
        expect_read(ucp, local);
        if (when == MEANWHILE) {
            send_from_owner(ucp, local);
        }
        if (rank.index == 1) {
            ucp.unshare();
        }
        expect_key_fails(ucp, local, is_put);
    });
}

/* A send leaves a registration in UCP's cache. */
TEST(lifetime, unmap_revokes_a_key_whether_or_not_the_buffer_was_sent)
{
    for (ucs_memory_type_t type : {device, UCS_MEMORY_TYPE_HOST}) {
        expect_unmap_revokes(type, NEVER, true);
        expect_unmap_revokes(type, BEFORE, false);
        expect_unmap_revokes(type, MEANWHILE, true);
    }
}

TEST(lifetime, unmap_spares_another_registration_of_the_buffer)
{
    run_pair([](const Rank &rank) {
        Gpu gpu(rank.index);
        Buffer local(gpu, size, 0);
        Ucp ucp(rank);
        ucp_mem_h other;

        MUST(ze_tool_link_register(&ucp, local.data, size, &other));
        ucp.share(local);
        expect_read(ucp, local);
        MUST(ucp_mem_unmap(ucp.context, other));
        expect_read(ucp, local);
    });
}

TEST_WITH(ONE_DRIVER, lifetime,
          unmap_waits_for_a_put_that_a_peers_gpu_has_begun)
{
    auto body = [](const Rank &rank) {
        Gpu gpu(rank.index);
        Buffer local(gpu, size, 0);
        Ucp ucp(rank, peer_errors);
        ExpectLog log("deregistered or freed", ExpectLog::perhaps);

        ucp.share(local);
        expect_read(ucp, local);
        local.fill(seeds[rank.index]);
        if (rank.index == 1) {
            rank.meet();
            ucp.unshare();
            EXPECT_TRUE(local.holds({sent}));
            return;
        }

        control().hang_device(gpu.device, true);
        ucs_status_ptr_t put = ucp.put(local, sent);
        ucp_worker_progress(ucp.worker);
        rank.meet();
        usleep(300000);
        control().hang_device(gpu.device, false);
        ucp.flushed(put);
    };

    run_pair(body, on_software_driver({}));
}

/* A wait for either would end only with the rank's timeout. */
TEST_WITH(ONE_SETUP, lifetime,
          unmap_of_an_idle_buffer_waits_for_no_peer_and_no_worker)
{
    auto body = [](const Rank &rank) {
        Gpu gpu(rank.index);
        Buffer local(gpu, size, 0), idle(gpu, size, 0);
        Buffer host(gpu, size, seeds[1], UCS_MEMORY_TYPE_HOST);
        Ucp ucp(rank);
        ze_tool_remote_t relayed;
        ucp_mem_h memh;

        ucp.share(local);
        expect_read(ucp, local);
        if (rank.index == 1) {
            MUST(ze_tool_link_register(&ucp, host.data, size, &memh));
            MUST(ze_tool_link_offer(&ucp, host.data, memh));
            rank.send(getpid());
            rank.meet();
            MUST(ucp_mem_unmap(ucp.context, memh));
            return;
        }

        MUST(ze_tool_link_accept(&ucp, &relayed));
        const auto owner = rank.receive<pid_t>();
        MUST(ze_tool_link_register(&ucp, idle.data, size, &memh));
        stop_rank(owner);
        std::thread other([&] {
            usleep(100000);
            EXPECT_EQ(ucp_mem_unmap(ucp.context, memh), UCS_OK);
            kill(owner, SIGCONT);
        });
        ucp_request_free(ucp.get(local, {0, KiB, seeds[1], 0}));
        ucp_rkey_destroy(std::exchange(ucp.remote, relayed).rkey);
        MUST(ucp.wait(ucp.get(local, got)));
        other.join();
        EXPECT_TRUE(local.holds({got}));
        rank.meet();
    };

    run_pair(body, {{"UCX_ZE_IPC_PEER_TIMEOUT", "1000s"}});
}

/* Allocations of the driver's page size follow each other in some order. */
TEST(lifetime, one_registration_spans_adjacent_allocations)
{
    run_pair([](const Rank &rank) {
        Gpu gpu(rank.index);
        std::map<char *, std::unique_ptr<Buffer>> buffers;
        const size_t half = 4 * KiB;
        char *low         = nullptr;
        Ucp ucp(rank);

        while ((low == nullptr) && (buffers.size() < 64)) {
            auto buffer =
                    std::make_unique<Buffer>(gpu, 2 * MiB, seeds[rank.index]);
            char *data = buffer->data;

            buffers[data] = std::move(buffer);
            if (buffers.count(data + (2 * MiB)) +
                        buffers.count(data - (2 * MiB)) >
                0) {
                low = (buffers.count(data + (2 * MiB)) > 0) ? data :
                                                              data - (2 * MiB);
            }
        }
        if (low == nullptr) {
            skip_test("this driver leaves gaps between its allocations");
        }

        ucp.share(Region(gpu, low, 4 * MiB));
        if (rank.index == 0) {
            MUST(ucp.wait(ucp.get(*buffers[low],
                                  {0, 2 * half, 0, (2 * MiB) - half})));
            EXPECT_TRUE(
                    buffers[low]->holds({{0, half, seeds[1], (2 * MiB) - half},
                                         {half, half, seeds[1], 0}}));
        }
        EXPECT_EQ(ucp.direct_bytes(), 2 * half);
    });
}

using Damage = std::function<void(void *pages, int file)>;

TEST(lifetime, a_put_to_pages_that_cannot_be_written_fails_and_spares_the_owner)
{
    const Damage damages[] = {
            [](void *pages, int) { MUST(mprotect(pages, size, PROT_READ)); },
            [](void *pages, int) { MUST(mprotect(pages, size, PROT_NONE)); },
            [](void *, int file) { MUST(ftruncate(file, size / 2)); }};

    for (const Damage &damage : damages) {
        run_pair([&](const Rank &rank) {
            const int file = memfd_create("pages", 0);
            Gpu gpu(rank.index);
            Buffer local(gpu, size, seeds[0]);
            Ucp ucp(rank, peer_errors);
            ExpectLog log("no memory", ExpectLog::perhaps);

            MUST(ftruncate(file, size));
            void *pages = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                               MAP_SHARED, file, 0);
            ucp.share(Region(pages, size));
            damage(pages, file);
            ucp.barrier();
            if (rank.index == 0) {
                EXPECT_EQ(ucp.flushed(ucp.put(local, sent)),
                          UCS_ERR_INVALID_ADDR);
            }
            ucp.serve();
        });
    }
}

/*
 * Atomics need an endpoint without error handling, which UCP cannot close then.
 */
void expect_atomic_fails(ucs_memory_type_t type, bool unmaps, bool frees)
{
    run_pair([&](const Rank &rank) {
        Gpu gpu(rank.index);
        auto local = std::make_unique<Buffer>(gpu, 8 * MiB, 0, type);
        Ucp ucp(rank, UCP_ERR_HANDLING_MODE_NONE, UCP_FEATURE_AMO64);
        ExpectLog any("", ExpectLog::perhaps);
        ucp_request_param_t params = {};
        uint64_t one = 1, old = 7;

        params.op_attr_mask =
                UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
        params.datatype     = ucp_dt_make_contig(sizeof(one));
        params.reply_buffer = &old;
        ucp.share(*local);
        if ((rank.index == 1) && unmaps) {
            ucp.unshare();
        }
        if ((rank.index == 1) && frees) {
            local.reset();
        }
        ucp.barrier();
        if (rank.index == 0) {
            void *request = ucp_atomic_op_nbx(ucp.ep, UCP_ATOMIC_OP_ADD, &one,
                                              1, ucp.remote.address,
                                              ucp.remote.rkey, &params);

            await([&] {
                return (ucp_worker_progress(ucp.worker), ucp.failure != UCS_OK);
            });
            EXPECT_EQ(ucp.wait(request), UCS_ERR_CONNECTION_RESET);
            EXPECT_EQ(old, 7U);
        }
        ucp.serve();
        EXPECT_TRUE(frees || local->holds());
        Rank::vanish();
    });
}

TEST_WITH(ENDS_ABRUPTLY, lifetime,
          an_atomic_after_unmap_fails_and_changes_nothing)
{
    for (auto type :
         {device, UCS_MEMORY_TYPE_ZE_HOST, UCS_MEMORY_TYPE_ZE_MANAGED}) {
        expect_atomic_fails(type, true, false);
    }
}

/* Intel's driver keeps freed memory, as its own or as ordinary pages. */
TEST_WITH(ENDS_ABRUPTLY, lifetime,
          an_atomic_after_a_free_fails_and_spares_the_owner)
{
    for (auto type :
         {device, UCS_MEMORY_TYPE_ZE_HOST, UCS_MEMORY_TYPE_ZE_MANAGED}) {
        expect_atomic_fails(type, true, true);
        expect_atomic_fails(type, false, true);
    }
}

TEST_WITH(ONE_DRIVER, lifetime, a_staging_copy_that_fails_once_is_repeated)
{
    auto body = [](const Rank &rank) {
        Gpu gpu(rank.index);
        Buffer local(gpu, 6000, seeds[rank.index]);
        Ucp ucp(rank);
        ExpectLog log("zeCommandListAppendMemoryCopy", ExpectLog::perhaps);
        ExpectLog note("UCX_TLS lacks ze_ipc", ExpectLog::perhaps);
        sim_failure_t once = {};

        once.nth      = 1;
        once.function = "zeCommandListAppendMemoryCopy";
        ASSERT_TRUE(control().fail(&once));
        ucp.transfer(local, {0, local.size, seeds[0], 0});
        EXPECT_NE(control().failed_function(), nullptr);
        EXPECT_GE(ze_tool_counter("ze_copy", "bytes"), local.size);
    };

    run_pair(body, on_software_driver(staged));
}

TEST_WITH(ONE_DRIVER, lifetime,
          an_owner_that_waits_for_its_gpu_is_not_taken_for_stopped)
{
    auto body = [](const Rank &rank) {
        Gpu gpu(rank.index);
        Buffer local(gpu, size, seeds[rank.index],
                     (rank.index == 1) ? UCS_MEMORY_TYPE_ZE_MANAGED : device);
        Ucp ucp(rank, peer_errors);

        ucp.share(local);
        control().hang_device(gpu.device, rank.index == 1);
        rank.meet();
        if (rank.index == 0) {
            MUST(ucp.wait(ucp.get(local, got)));
            EXPECT_TRUE(local.holds({got}));
            EXPECT_EQ(moved_by_ipc(), size);
        } else {
            sleep(3);
            control().hang_device(gpu.device, false);
        }
    };

    run_pair(body, on_software_driver({}));
}

/* Registered before UCX starts, so it runs after the plugin's own handlers */
TEST_WITH(ONE_SETUP | ENDS_ABRUPTLY, lifetime,
          host_memory_is_served_in_an_exit_handler)
{
    ucs_memory_type_t type;
    auto own = [&](const Rank &rank) {
        static const Rank *peer = &rank;

        MUST(atexit([] {
            peer->meet();
            peer->meet();
            Rank::vanish();
        }));
        Gpu gpu(1);
        Buffer buffer(gpu, size, peer_seed, type);
        Uct uct("ze_ipc");

        uct.connect(rank);
        uct.offer(rank, buffer);
        exit(EXIT_FAILURE);
    };
    auto read = [](const Rank &rank) {
        Gpu gpu(0);
        Buffer local(gpu, size, own_seed);
        Uct uct("ze_ipc");

        uct.connect(rank);
        const auto address    = rank.receive<uint64_t>();
        const std::string key = rank.receive_bytes();

        rank.meet();
        EXPECT_TRUE(uct.reads(local, Remote(address, key), peer_seed));
        EXPECT_EQ(uct.counter("relayed_bytes"), size);
        rank.meet();
    };

    for (auto each : {UCS_MEMORY_TYPE_HOST, UCS_MEMORY_TYPE_ZE_HOST}) {
        type = each;
        run_ranks({read, own});
    }
}

/* Each endpoint reads a host buffer, which only a relay reaches. */
void run_with_host_buffer(const std::function<void(Initiator &)> &body,
                          const std::function<void(const Rank &)> &then)
{
    run_ranks({initiator_of(KiB, body),
               owner_of(KiB, UCS_MEMORY_TYPE_HOST,
                        [&](const Rank &rank, Uct &, Buffer &, uct_mem_h) {
                            then(rank);
                        })});
}

TEST_WITH(ONE_SETUP, lifetime,
          endpoints_come_and_go_share_a_channel_and_give_it_back_when_idle)
{
    auto body = [](Initiator &self) {
        for (unsigned i = 0; i < 400; ++i) {
            self.uct.connect(self.peer_address);
            self.local.fill(own_seed);
            ASSERT_TRUE(self.uct.reads(self.local, self.remote, peer_seed));
            if (i % 2 == 0) {
                self.uct.disconnect();
            }
        }
        self.rank.meet();
        self.rank.meet();
        self.local.fill(own_seed);
        EXPECT_TRUE(self.uct.reads(self.local, self.remote, peer_seed));
        EXPECT_EQ(self.uct.counter("relayed_bytes"), 401 * KiB);
        self.rank.meet();
    };

    run_with_host_buffer(body, [](const Rank &rank) {
        rank.meet();
        EXPECT_EQ(owner_counter("channels"), 1U);
        await([] { return owner_counter("buffer_bytes") == 0; });
        rank.meet();
        rank.meet();
    });
}

size_t count_threads()
{
    const std::filesystem::directory_iterator tasks("/proc/self/task");

    return std::distance(begin(tasks), end(tasks));
}

/* The peers see no GPU, so that each costs little more than its workers. */
TEST_WITH(ONE_DRIVER | MANY_OPERATIONS, lifetime,
          an_owner_relays_for_64_peers_with_16_workers_each)
{
    constexpr unsigned peers = 64, workers = 16;
    constexpr size_t length = 64 * KiB;
    auto own                = [](const Rank &rank) {
        need_fds(2048);
        Gpu gpu(0);
        Buffer buffer(gpu, length, peer_seed);
        Uct uct("ze_ipc");
        const std::string key = uct.pack(uct.reg(buffer));
        const size_t threads  = count_threads();

        for (unsigned peer = 1; peer <= peers; ++peer) {
            rank.send_bytes(uct.address(), peer);
            rank.send_bytes(key, peer);
            rank.send(buffer.address(), peer);
        }
        for (unsigned peer = 1; peer <= peers; ++peer) {
            rank.receive<int>(peer);
            EXPECT_LE(owner_counter("buffer_bytes"), GiB);
            EXPECT_LE(count_threads(), threads + 32);
        }
        EXPECT_EQ(owner_counter(via_host), length * peers * workers);
        for (unsigned peer = 1; peer <= peers; ++peer) {
            rank.meet(peer);
        }
    };
    auto read = [](const Rank &rank) {
        const std::string address = rank.receive_bytes(),
                          key     = rank.receive_bytes();
        std::vector<char> bytes(length);
        Region local(bytes.data(), length);
        std::list<Uct> ucts;

        setenv("ZE_AFFINITY_MASK", "99", 1);
        ucts.emplace_back("ze_ipc");
        const Remote remote(rank.receive<uint64_t>(), key);
        for (unsigned i = 0; i < workers; ++i) {
            Uct &uct = ucts.emplace_back("ze_ipc");

            uct.connect(address);
            local.fill(own_seed);
            EXPECT_TRUE(uct.reads(local, remote, peer_seed));
        }
        rank.send(0);
        rank.meet();
    };
    std::vector<Body> bodies(1 + peers, read);

    bodies[0] = own;
    run_ranks(bodies, on_software_driver({}));
}

} // namespace
