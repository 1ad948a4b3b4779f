/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Peers that are killed or stopped, GPUs that fail, and descriptors that run
 * out.
 */

#include <common/seats.h>
#include <common/uct.h>
#include <contract/simulated.h>

#include <csignal>
#include <deque>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>
#include <utility>

namespace
{

constexpr size_t size = 4 * MiB, blocks = 64;

/* Counts the completions of UCP's gets and of a flush after them. */
class Gets
{
public:
    Gets(const Ucp &ucp, ucp_ep_h ep, const Region &local,
         const ze_tool_remote_t &remote, uint64_t seed)
        : ucp(ucp), local(local), pieces(scatter(blocks, 32 * KiB, seed))
    {
        for (const Piece &piece : pieces) {
            track([&](const ucp_request_param_t *param) {
                return ucp_get_nbx(ep, local.data + piece.offset, piece.length,
                                   remote.address + piece.position, remote.rkey,
                                   param);
            });
        }
    }

    /* Returns how many failed. Those that succeeded have left their bytes. */
    size_t finish()
    {
        size_t failed = 0;

        for (size_t i = 0; i < pieces.size(); ++i) {
            const Piece &piece = pieces[i];
            Region block(local.gpu, local.data + piece.offset, piece.length);

            progress_until([&] { return !ends[i].empty(); });
            failed += ends[i][0] != UCS_OK;
            EXPECT_TRUE((ends[i][0] != UCS_OK) ||
                        block.holds({{0, piece.length, piece.seed,
                                      piece.position}}));
        }
        return failed;
    }

    ~Gets()
    {
        for (const auto &statuses : ends) {
            EXPECT_EQ(statuses.size(), 1U);
        }
    }

    void progress_until(const std::function<bool()> &condition) const
    {
        await([&] {
            while (ucp_worker_progress(ucp.worker) > 0) {
            }
            return condition();
        });
    }

private:
    void
    track(const std::function<ucs_status_ptr_t(const ucp_request_param_t *)>
                  &post)
    {
        ucp_request_param_t param = {};

        param.op_attr_mask =
                UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
        param.user_data = &ends.emplace_back();
        param.cb.send   = [](void *request, ucs_status_t status, void *end) {
            static_cast<std::vector<ucs_status_t> *>(end)->push_back(status);
            ucp_request_free(request);
        };

        ucs_status_ptr_t request = post(&param);
        if (!UCS_PTR_IS_PTR(request)) {
            ends.back().push_back(UCS_PTR_STATUS(request));
        }
    }

    const Ucp &ucp;
    const Region &local;
    const std::vector<Piece> pieces;
    std::deque<std::vector<ucs_status_t>> ends;
};

/* Rank 0's endpoint to one of several peers, all on one worker */
class Link
{
public:
    Link(const Ucp &ucp, unsigned peer) : link(ucp)
    {
        ucp_worker_attr_t own  = {};
        ucp_ep_params_t params = {};

        own.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS;
        MUST(ucp_worker_query(link.worker, &own));
        std::string address = ucp.rank.exchange(
                {reinterpret_cast<char *>(own.address), own.address_length},
                peer);
        ucp_worker_release_address(link.worker, own.address);

        params.field_mask  = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                             UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                             UCP_EP_PARAM_FIELD_ERR_HANDLER;
        params.address     = reinterpret_cast<ucp_address_t *>(address.data());
        params.err_mode    = UCP_ERR_HANDLING_MODE_PEER;
        params.err_handler = {[](void *self, ucp_ep_h, ucs_status_t status) {
                                  static_cast<Link *>(self)->failures.push_back(
                                          status);
                              },
                              this};
        link.sock          = ucp.rank.sock(peer);
        MUST(ucp_ep_create(link.worker, &params, &link.ep));
        MUST(ze_tool_link_flush(&link));
        MUST(ze_tool_link_barrier(&link));
        pid = ucp.rank.receive<pid_t>(peer);
    }

    Link(const Link &)            = delete;
    Link &operator=(const Link &) = delete;

    ~Link()
    {
        ucp_request_param_t force = {};

        force.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
        force.flags        = UCP_EP_CLOSE_FLAG_FORCE;
        ucp_rkey_destroy(remote.rkey);
        ze_tool_link_wait(&link, ucp_ep_close_nbx(link.ep, &force));
    }

    /* Returns once the peer has packed its key. */
    void await_key() const
    {
        char bytes[64];

        await([&] {
            return recv(link.sock, bytes, sizeof(bytes), MSG_PEEK) ==
                   sizeof(bytes);
        });
    }

    void unpack()
    {
        MUST(ze_tool_link_accept(&link, &remote));
    }

    ze_tool_link_t link;
    ze_tool_remote_t remote = {};
    pid_t pid;
    std::vector<ucs_status_t> failures;
};

/*
 * Its buffer's seed is its rank plus one. It calls no progress after the offer.
 */
void serve_until_killed(const Rank &rank)
{
    Gpu gpu(1);
    Buffer buffer(gpu, size, rank.index + 1);
    Ucp ucp(rank, UCP_ERR_HANDLING_MODE_PEER);
    ucp_mem_h memh;

    rank.send(getpid());
    MUST(ze_tool_link_register(&ucp, buffer.data, size, &memh));
    MUST(ze_tool_link_offer(&ucp, buffer.data, memh));
    rank.receive_bytes();
}

/* Rank 1 is the bystander, 2 the victim, and 3 starts in the victim's place. */
struct Survivor {
    explicit Survivor(const Rank &rank)
        : gpu(0), local(gpu, size, seeds[0]),
          ucp(rank, UCP_ERR_HANDLING_MODE_PEER)
    {
        /* Shows the transport which GPU to map keys on. */
        MUST(ze_tool_link_register(&ucp, local.data, size, &memh));
        ucp.share(local);
    }

    ~Survivor()
    {
        ucp_mem_unmap(ucp.context, memh);
    }

    void expect_reads(ucp_ep_h ep, const ze_tool_remote_t &remote,
                      uint64_t seed)
    {
        unsigned long before = ze_tool_counter("ze_ipc", "bytes");

        EXPECT_EQ(Gets(ucp, ep, local, remote, seed).finish(), 0U);
        EXPECT_EQ(ze_tool_counter("ze_ipc", "bytes") - before, size / 2);
    }

    void expect_failure(Link &victim, Gets &gets)
    {
        gets.progress_until([&] { return !victim.failures.empty(); });
        EXPECT_NE(ze_tool_link_flush(&victim.link), UCS_OK);
        EXPECT_EQ(Gets(ucp, victim.link.ep, local, victim.remote, 3).finish(),
                  blocks);
        EXPECT_EQ(victim.failures.size(), 1U);
    }

    Gpu gpu;
    Buffer local;
    Ucp ucp;
    ucp_mem_h memh = nullptr;
};

void run_with_victim(const std::function<void(Survivor &, Link &)> &harm,
                     const Environment &environment)
{
    auto survive = [&](const Rank &rank) {
        Survivor self(rank);
        Link victim(self.ucp, 2);

        victim.await_key();
        harm(self, victim);
        self.expect_reads(self.ucp.ep, self.ucp.remote, seeds[1]);

        Link successor(self.ucp, 3);
        successor.unpack();
        self.expect_reads(successor.link.ep, successor.remote, 4);
        if (driver_name() == "host") {
            EXPECT_EQ(successor.remote.address, victim.remote.address);
        }
        EXPECT_EQ(self.ucp.failure, UCS_OK);
        kill_rank(successor.pid);
    };
    auto stand_by = [](const Rank &rank) {
        Gpu gpu(1);
        Buffer buffer(gpu, size, seeds[1]);
        Ucp ucp(rank, UCP_ERR_HANDLING_MODE_PEER);
        char byte;

        ucp.share(buffer);
        recv(rank.sock(), &byte, 1, MSG_PEEK);
    };

    run_ranks({survive, stand_by, serve_until_killed, serve_until_killed},
              environment);
}

/* UCP's keepalive must not be needed. */
Environment by(const char *route)
{
    return {{"UCX_ZE_IPC_FD_ROUTE", route}, {"UCX_KEEPALIVE_INTERVAL", "inf"}};
}

TEST_WITH(ONE_DRIVER, lost_peer,
          one_killed_before_its_key_is_unpacked_fails_every_operation)
{
    auto harm = [](Survivor &self, Link &victim) {
        kill_rank(victim.pid);
        show_time("from the kill to the error", [&] {
            victim.unpack();
            Gets gets(self.ucp, victim.link.ep, self.local, victim.remote, 3);

            EXPECT_EQ(gets.finish(), blocks);
            self.expect_failure(victim, gets);
        });
    };

    for (const char *route : {"auto", "socket", "pidfd"}) {
        SCOPED_TRACE(route);
        run_with_victim(harm, by(route));
    }
}

/* Its memory outlives it, so gets succeed until the death is noticed. */
void expect_gets_end(Survivor &self, Link &victim, const Region &local)
{
    ExpectLog log("the peer exited", ExpectLog::perhaps);

    show_time("from the kill to the error", [&] {
        for (size_t failed = 0; failed == 0; usleep(20000)) {
            Gets gets(self.ucp, victim.link.ep, local, victim.remote, 3);

            if (victim.pid != 0) {
                kill_rank(std::exchange(victim.pid, 0));
            }
            failed = gets.finish();
            if (failed > 0) {
                self.expect_failure(victim, gets);
            }
        }
    });
}

TEST(lost_peer, one_killed_with_copies_in_flight_ends_each_operation_once)
{
    auto harm = [](Survivor &self, Link &victim) {
        victim.unpack();
        expect_gets_end(self, victim, self.local);
    };

    for (const char *route : {"socket", "pidfd"}) {
        Environment environment = by(route);

        environment["UCX_ZE_IPC_BATCH_SIZE"]  = "4";
        environment["UCX_ZE_IPC_MAX_BATCHES"] = "8";
        run_with_victim(harm, environment);
    }
}

TEST_WITH(ONE_DRIVER, lost_peer,
          one_killed_before_a_gpus_first_import_fails_the_endpoint)
{
    auto harm = [](Survivor &self, Link &victim) {
        victim.unpack();
        kill_rank(std::exchange(victim.pid, 0));

        Gpu other(1);
        expect_gets_end(self, victim, Buffer(other, size, 0));
    };

    for (const char *route : {"auto", "socket", "pidfd"}) {
        SCOPED_TRACE(route);
        run_with_victim(harm, on_software_driver(by(route)));
    }
}

/* ZE_TEST_DEFAULT_TIMEOUTS shows the times that a user would see. */
Environment impatient(Environment environment)
{
    if (getenv("ZE_TEST_DEFAULT_TIMEOUTS") == nullptr) {
        environment.insert({{"UCX_ZE_IPC_PEER_TIMEOUT", "500ms"},
                            {"UCX_ZE_IPC_TIMEOUT", "200ms"}});
    }
    return on_software_driver(environment);
}

TEST_WITH(ONE_DRIVER, lost_peer, a_stopped_one_is_still_read_once_mapped)
{
    for (const char *route : {"socket", "pidfd"}) {
        auto harm = [=](Survivor &self, Link &victim) {
            victim.unpack();
            stop_rank(victim.pid);
            show_time("from the stop to the data", [&] {
                self.expect_reads(victim.link.ep, victim.remote, 3);
            });
            kill_rank(victim.pid);
        };

        run_with_victim(harm, impatient(by(route)));
    }
}

TEST_WITH(ONE_DRIVER, lost_peer,
          a_stopped_one_that_cannot_be_mapped_fails_the_endpoint)
{
    for (bool is_unpacked : {false, true}) {
        auto harm = [=](Survivor &self, Link &victim) {
            ExpectLog log("has not answered in");
            Gpu other(1);
            Buffer local(other, size, 0);

            if (is_unpacked) {
                victim.unpack();
            }
            stop_rank(victim.pid);
            show_time("from the stop to the error", [&] {
                if (!is_unpacked) {
                    victim.unpack();
                }
                Gets gets(self.ucp, victim.link.ep, local, victim.remote, 3);

                EXPECT_EQ(gets.finish(), blocks);
                self.expect_failure(victim, gets);
            });
            EXPECT_EQ(victim.failures.at(0), UCS_ERR_ENDPOINT_TIMEOUT);
            kill_rank(victim.pid);
        };

        run_with_victim(harm, impatient(by("socket")));
    }
}

/* A wait of PEER_TIMEOUT for each key would outlast the test. */
TEST_WITH(ONE_DRIVER, lost_peer, each_stopped_one_is_waited_for_once)
{
    auto import = [](const Rank &rank) {
        Uct uct("ze_ipc");
        Gpu gpu(0);
        Buffer local(gpu, KiB, own_seed);
        std::vector<std::tuple<pid_t, uint64_t, std::string>> peers;

        for (unsigned peer : {1, 2}) {
            uct.connect(rank, peer);
            auto pid     = rank.receive<pid_t>(peer);
            auto address = rank.receive<uint64_t>(peer);
            peers.emplace_back(pid, address, rank.receive_bytes(peer));
            stop_rank(pid);
        }
        for (int round = 0; round < 70; ++round) {
            for (const auto &[pid, address, key] : peers) {
                EXPECT_EQ(Remote(address, key).status, UCS_OK);
            }
        }
        EXPECT_EQ(cache_counter("imports"), 0U);

        for (const auto &[pid, address, key] : peers) {
            MUST(kill(pid, SIGCONT));
            EXPECT_TRUE(uct.reads(local, Remote(address, key), peer_seed));
        }
        rank.meet(1);
        rank.meet(2);
    };
    auto offer = [](const Rank &rank) {
        Gpu gpu(0);
        Buffer buffer(gpu, KiB, peer_seed);
        Uct uct("ze_ipc");

        uct.connect(rank);
        rank.send(getpid());
        uct.offer(rank, buffer);
        rank.meet();
    };

    run_ranks({import, offer, offer},
              on_software_driver({{"UCX_ZE_IPC_FD_ROUTE", "socket"},
                                  {"UCX_ZE_IPC_PEER_TIMEOUT", "1s"}}));
}

/* The victim's endpoint copies on GPU 2, and the other endpoints on GPU 0. */
void expect_gpu_fails_one_endpoint(const char *message, ucs_status_t status,
                                   const std::function<void(const Gpu &)> &fail)
{
    auto harm = [&](Survivor &self, Link &victim) {
        ExpectLog log(message, ExpectLog::some);
        Gpu other(2);
        Buffer local(other, size, 0);

        victim.unpack();
        EXPECT_EQ(Gets(self.ucp, victim.link.ep, local, victim.remote, 3)
                          .finish(),
                  0U);
        local.fill(0);
        fail(other);
        show_time("from the GPU's failure to the error", [&] {
            Gets gets(self.ucp, victim.link.ep, local, victim.remote, 3);

            while (victim.failures.empty()) {
                ucp_worker_progress(self.ucp.worker);
                usleep(1000);
            }
            EXPECT_EQ(gets.finish(), blocks);
            self.expect_failure(victim, gets);
        });
        EXPECT_EQ(victim.failures.at(0), status);

        /* A GPU that wakes finds all that it was given still in place. */
        control().hang_device(other.device, false);
        if (status == UCS_ERR_TIMED_OUT) {
            await([&] {
                return static_cast<bool>(
                        local.holds(scatter(blocks, 32 * KiB, 3)));
            });
        }
        kill_rank(victim.pid);
    };
    Environment environment = impatient(by("auto"));

    environment["ZE_SIM_GPUS"]       = "3";
    environment["UCX_ZE_IPC_GATHER"] = "n";
    run_with_victim(harm, environment);
}

TEST_WITH(ONE_DRIVER, lost_gpu, a_lost_one_fails_only_the_endpoint_that_uses_it)
{
    expect_gpu_fails_one_endpoint("lost", UCS_ERR_IO_ERROR, [](const Gpu &gpu) {
        control().lose_device(gpu.device);
    });
}

TEST_WITH(ONE_DRIVER, lost_gpu, a_hung_one_fails_only_the_endpoint_that_uses_it)
{
    expect_gpu_fails_one_endpoint(
            "has not finished a batch", UCS_ERR_TIMED_OUT,
            [](const Gpu &gpu) { control().hang_device(gpu.device, true); });
}

/*
 * A lost GPU could not stage either, and UCP would end the process over that.
 */
TEST_WITH(ONE_DRIVER, lost_gpu, a_failed_import_on_it_fails_the_endpoint)
{
    auto body = [](const Rank &rank) {
        Gpu gpu(0);
        Buffer local(gpu, size, seeds[rank.index]);
        Ucp ucp(rank, UCP_ERR_HANDLING_MODE_PEER);
        ExpectLog log("is lost",
                      (rank.index == 0) ? ExpectLog::some : ExpectLog::perhaps),
                any("ze", ExpectLog::perhaps);

        if (rank.index == 0) {
            control().lose_device(gpu.device);
        }
        ucp.share(local);
        if (rank.index == 0) {
            Gets gets(ucp, ucp.ep, local, ucp.remote, seeds[1]);

            EXPECT_EQ(gets.finish(), blocks);
            gets.progress_until([&] { return ucp.failure != UCS_OK; });
            EXPECT_NE(ucp.flush(), UCS_OK);
        }
    };

    run_pair(body, on_software_driver({{"ZE_SIM_FAULT", "import"}}));
}

TEST_WITH(ONE_DRIVER, no_descriptors,
          transfers_are_staged_and_then_go_direct_again)
{
    for (unsigned victim : {0, 1}) {
        auto body = [=](const Rank &rank) {
            Gpu gpu(rank.index);
            Buffer first(gpu, 64 * KiB, 0), second(gpu, 64 * KiB, 0),
                    third(gpu, 64 * KiB, 0);
            Ucp ucp(rank);
            ExpectLog log("limit on open files", (rank.index == victim) ?
                                                         ExpectLog::once :
                                                         ExpectLog::perhaps);
            struct rlimit limit;

            /* The software driver needs descriptors for a GPU's first copy. */
            for (unsigned on_gpu : {0, 1}) {
                ucp.transfer(Buffer(gpu, 6 * KiB, seeds[rank.index],
                                    (rank.index == on_gpu) ?
                                            UCS_MEMORY_TYPE_ZE_DEVICE :
                                            UCS_MEMORY_TYPE_HOST),
                             {0, 6 * KiB, seeds[0], 0});
            }
            ucp.direct_bytes();

            size_t moved = get_and_put(ucp, first);
            EXPECT_EQ(ucp.direct_bytes(), moved);

            MUST(getrlimit(RLIMIT_NOFILE, &limit));
            struct rlimit none = {3, limit.rlim_max};
            MUST(setrlimit(RLIMIT_NOFILE,
                           (rank.index == victim) ? &none : &limit));
            rank.meet();
            get_and_put(ucp, second);
            EXPECT_EQ(ucp.direct_bytes(), 0U);

            MUST(setrlimit(RLIMIT_NOFILE, &limit));
            rank.meet();
            get_and_put(ucp, third);
            EXPECT_EQ(ucp.direct_bytes(), moved);
        };

        run_pair(body, on_software_driver({{"UCX_TLS", "sm,ze"},
                                           {"UCX_RNDV_THRESH", "inf"}}));
    }
}

/*
 * UCP's flush ends with the status of its completion, if any lane takes time.
 */
TEST_WITH(ONE_DRIVER, lost_gpu,
          a_flush_that_fails_at_once_says_so_in_its_completion_too)
{
    auto body = [](Initiator &self) {
        ExpectLog log("cannot copy, as the GPU is lost");
        Completion shared(2);

        control().lose_device(self.gpu.device);
        self.uct.get(self.local, self.remote, {{0, KiB, peer_seed, 0}});
        EXPECT_EQ(self.uct.flush(), UCS_ERR_IO_ERROR);
        EXPECT_EQ(uct_ep_flush(self.ep, 0, &shared), UCS_ERR_IO_ERROR);
        EXPECT_EQ(shared.status, UCS_ERR_IO_ERROR);
        EXPECT_EQ(shared.count, 2);
    };

    run_initiator(KiB, body, on_software_driver({}));
}

TEST(refusal, comes_at_once_from_a_full_engine_and_spares_the_rest)
{
    auto body = [](const Rank &rank) {
        Gpu gpu(rank.index);
        Ucp ucp(rank, UCP_ERR_HANDLING_MODE_PEER);
        Buffer local(gpu, MiB, seeds[rank.index]);
        std::vector<Piece> pieces = scatter(32, KiB, seeds[1]);

        ucp.share(local);
        if (rank.index == 0) {
            ExpectLog log("outside the peer's allocation");

            for (const Piece &piece : pieces) {
                ucp_request_free(ucp.get(local, piece));
            }
            EXPECT_EQ(ucp.wait(ucp.get(local, {0, KiB, seeds[1], MiB - 1})),
                      UCS_ERR_INVALID_ADDR);
            EXPECT_EQ(ucp.flush(), UCS_OK);
            EXPECT_EQ(ucp.failure, UCS_OK);
            EXPECT_TRUE(local.holds(pieces));
        }
        EXPECT_EQ(ucp.direct_bytes(), 32 * KiB);
    };

    run_pair(body,
             {{"UCX_ZE_IPC_BATCH_SIZE", "4"}, {"UCX_ZE_IPC_MAX_BATCHES", "2"}});
}

} // namespace
