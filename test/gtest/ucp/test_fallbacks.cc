/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Where ze_ipc cannot carry the bytes, UCP stages them or reports an error. */

#include <common/seats.h>
#include <common/uct.h>

#include <csignal>
#include <optional>
#include <sys/socket.h>
#include <thread>
#include <unistd.h>
#include <utility>

namespace
{

/* Moves a piece each way, with the target's progress, and never by ze_ipc. */
void expect_staged(Ucp &ucp, Region &local)
{
    unsigned rank = ucp.rank.index;
    Piece pulled  = {3, local.size - 20, seeds[1], 17},
          pushed  = {5, local.size - 20, seeds[0], 1};

    local.fill(seeds[rank]);
    ucp.share(local);
    if (rank == 0) {
        MUST(ucp.wait(ucp.get(local, pulled)));
        EXPECT_TRUE(local.holds({pulled}));
        local.fill(seeds[rank]);
        MUST(ucp.wait(ucp.put(local, pushed)));
        MUST(ucp.flush());
    }
    ucp.barrier();
    if (rank == 1) {
        EXPECT_TRUE(local.holds({pushed}));
    }

    local.fill(seeds[rank]);
    ucp.transfer(local, pushed);
    ucp.unshare();
    EXPECT_EQ(ucp.direct_bytes(), 0U);
    EXPECT_GE(ze_tool_counter("ze_copy", "bytes"), 3 * pushed.length);
}

/* Each rank must give the message once, however many transfers follow. */
Body staging_after(const char *message)
{
    return [=](const Rank &rank) {
        std::optional<ExpectLog> log;
        Gpu gpu(rank.index);
        Ucp ucp(rank);

        if (message != nullptr) {
            log.emplace(message);
        }
        for (size_t size : {size_t{100}, 3 * MiB}) {
            Buffer local(gpu, size, 0);

            expect_staged(ucp, local);
        }
    };
}

TEST(fallback, without_ze_ipc_gpu_buffers_travel_through_ze_copy)
{
    run_pair(staging_after("UCX_TLS lacks ze_ipc in this process"),
             {{"UCX_TLS", "tcp,ze_copy"}});
    run_pair(staging_after("UCX_TLS lacks ze_ipc in this process"),
             {{"UCX_TLS", "sm,ze_copy"}});
}

TEST(fallback, a_process_without_ze_ipc_warns_although_it_has_met_no_peer)
{
    run_alone(
            [](const Rank &) {
                ExpectLog log("UCX_TLS lacks ze_ipc in this process");
                Gpu gpu(0);
                Buffer buffer(gpu, KiB, seeds[0]);
                Buffer host(gpu, KiB, seeds[1], UCS_MEMORY_TYPE_HOST);
                ucp_params_t params = {};
                ucp_context_h context;

                params.field_mask = UCP_PARAM_FIELD_FEATURES;
                params.features   = UCP_FEATURE_RMA;
                MUST(ucp_init(&params, nullptr, &context));
                ucp_cleanup(context);

                Uct uct("ze_copy");
                uct.connect(uct.address());
                MUST(uct_ep_get_short(uct.ep, host.data, KiB, buffer.address(),
                                      0));
                EXPECT_TRUE(host.holds({{0, KiB, seeds[0], 0}}));
            },
            {{"UCX_TLS", "tcp,ze_copy"}});
}

/* As between two nodes, where the shared-memory devices do not reach */
TEST(fallback, with_ze_ipc_out_of_reach_gpu_buffers_travel_over_tcp)
{
    auto body = [](const Rank &rank) {
        Gpu gpu(rank.index);

        /* Open here, but with no counterpart in the peer */
        if (rank.index == 1) {
            setenv("UCX_TLS", "tcp,ze_copy", 1);
        }
        ExpectLog log((rank.index == 1) ? "lacks ze_ipc in this process" :
                                          "lacks ze_ipc in a peer");
        Ucp ucp(rank, UCP_ERR_HANDLING_MODE_PEER);
        for (size_t size : {size_t{100}, 9 * MiB}) {
            Buffer local(gpu, size, 0);

            expect_staged(ucp, local);
        }
    };

    run_pair(body, {{"UCX_TLS", "tcp,ze"}});
}

TEST(fallback, without_the_relay_a_failed_import_is_staged_with_one_message)
{
    auto body = [](const Rank &rank) {
        need_fault_injection();
        staging_after("as the driver refused the import")(rank);
    };

    run_pair(body, without_relay({{"ZE_SIM_FAULT", "import"}}));
}

TEST(fallback, without_the_relay_an_unknown_layout_is_staged_with_one_message)
{
    run_pair(staging_after("IPC handles of an unknown layout"),
             on_software_driver(without_relay({{"ZE_SIM_HANDLE", "future"}})));
}

TEST(fallback, every_pair_of_memory_types_gives_the_right_bytes)
{
    run_pair([](const Rank &rank) {
        Gpu gpu(rank.index);
        Ucp ucp(rank);

        for (auto from : all_memory_types) {
            for (auto to : all_memory_types) {
                for (size_t size : {size_t{8}, MiB + 1}) {
                    Buffer local(gpu, size + 8, seeds[rank.index],
                                 (rank.index == 0) ? from : to);

                    SCOPED_TRACE(std::string(ucs_memory_type_names[from]) +
                                 " to " + ucs_memory_type_names[to]);
                    ucp.transfer(local, {3, size, seeds[0], 5});

                    /* With ze-host memory, UCP chooses by its costs. */
                    size_t direct = ucp.direct_bytes();
                    if (((from == UCS_MEMORY_TYPE_ZE_DEVICE) ==
                         (to == UCS_MEMORY_TYPE_ZE_DEVICE)) &&
                        (from != UCS_MEMORY_TYPE_ZE_HOST) &&
                        (to != UCS_MEMORY_TYPE_ZE_HOST)) {
                        EXPECT_EQ(direct, (from == UCS_MEMORY_TYPE_ZE_DEVICE) ?
                                                  size :
                                                  0);
                    }
                }
            }
        }
    });
}

TEST(fallback, every_pair_of_memory_types_takes_puts_and_gets)
{
    run_pair([](const Rank &rank) {
        Gpu gpu(rank.index);
        Ucp ucp(rank);
        unsigned major, minor, release;

        ucp_get_version(&major, &minor, &release);
        for (auto own : all_memory_types) {
            for (auto peers : all_memory_types) {
                for (size_t size : {size_t{128}, MiB + 1}) {
                    Buffer local(gpu, size, 0, (rank.index == 0) ? own : peers);

                    SCOPED_TRACE(std::string(ucs_memory_type_names[own]) +
                                 " and " + ucs_memory_type_names[peers]);
                    size_t moved  = get_and_put(ucp, local);
                    size_t direct = ucp.direct_bytes();

                    /* UCX 1.23 can have the target copy instead. */
                    bool is_direct = (peers == UCS_MEMORY_TYPE_ZE_DEVICE) ||
                                     (peers == UCS_MEMORY_TYPE_ZE_HOST) ||
                                     ((own == UCS_MEMORY_TYPE_ZE_DEVICE) &&
                                      (minor >= 23) && (direct > 0));
                    EXPECT_EQ(direct, is_direct ? moved : 0);
                }
            }
        }
    });
}

TEST(fallback, a_get_outside_the_peers_buffer_fails)
{
    run_pair([](const Rank &rank) {
        Gpu gpu(rank.index);
        Ucp ucp(rank, UCP_ERR_HANDLING_MODE_PEER);
        Buffer local(gpu, 4 * KiB, seeds[rank.index]);

        ucp.share(local);
        if (rank.index == 0) {
            ExpectLog log("outside the peer's allocation");

            EXPECT_EQ(ucp.wait(ucp.get(local, {0, 100, seeds[1], 4000})),
                      UCS_ERR_INVALID_ADDR);
            EXPECT_TRUE(local.holds());
        }
    });
}

TEST(fallback, a_lost_gpu_shows_in_the_flush_and_the_error_handler)
{
    auto body = [](const Rank &rank) {
        need_fault_injection();
        Gpu gpu(rank.index);
        Ucp ucp(rank, UCP_ERR_HANDLING_MODE_PEER);
        Buffer local(gpu, MiB, seeds[rank.index]);

        ucp.share(local);
        if (rank.index == 0) {
            ExpectLog log("was lost with copies in flight");

            ucp_request_free(ucp.get(local, {0, 12345, seeds[1], 0}));
            EXPECT_EQ(ucp.flush(), UCS_ERR_IO_ERROR);
            EXPECT_EQ(ucp.failure, UCS_ERR_IO_ERROR);
        }
        ucp.barrier();
    };

    run_pair(body, {{"ZE_SIM_FATAL_COPY_SIZE", "12345"}});
}

/*
 * The sender must stop in its staging copy, and nothing may reach the receiver.
 */
void expect_sender_stops(size_t sent, const Environment &environment)
{
    auto send = [=](const Rank &rank) {
        static ExpectLog stop("so the process stops");
        ExpectLog cause("", ExpectLog::perhaps);
        Gpu gpu(0);
        Ucp ucp(rank);
        Buffer local(gpu, 6 * MiB, seeds[0]);

        signal(SIGABRT, [](int) {
            _exit((stop.count == 1) ? EXIT_SUCCESS : EXIT_FAILURE);
        });
        ucp.wait(ucp.send(local, {0, sent, seeds[0], 0}));
        ADD_FAILURE() << "the send ended";
        Rank::vanish();
    };
    auto receive = [=](const Rank &rank) {
        ExpectLog log("UCX_TLS lacks ze_ipc", ExpectLog::perhaps);
        Gpu gpu(1);
        Ucp ucp(rank);
        Buffer local(gpu, sent, seeds[1]);
        void *request = ucp.receive(local, {0, sent, seeds[0], 0});

        EXPECT_EQ(ze_tool_link_barrier(&ucp), UCS_ERR_CONNECTION_RESET);
        EXPECT_EQ(ucp_request_check_status(request), UCS_INPROGRESS);
        Rank::vanish();
    };

    run_ranks({send, receive}, environment);
}

TEST_WITH(ENDS_ABRUPTLY, fallback, a_failed_staging_copy_never_passes_for_data)
{
    expect_sender_stops(8 * MiB,
                        on_software_driver({{"UCX_TLS", "sm,ze_copy"}}));
    expect_sender_stops(3 * MiB, on_software_driver({{"UCX_TLS", "sm,ze_copy"},
                                                     {"ZE_SIM_FATAL_COPY_SIZE",
                                                      "524288"}}));
}

TEST(fallback, a_bad_get_from_the_own_worker_is_only_an_error)
{
    for (const char *transport : {"ze_copy", "ze_ipc"}) {
        auto body = [=](const Rank &) {
            Gpu gpu(0);
            Loopback self(UCP_ERR_HANDLING_MODE_NONE);
            Buffer source(gpu, 6 * MiB, seeds[1]),
                    local(gpu, (5 * MiB) - 1, seeds[0]);
            ExpectLog log("overrun the allocation");

            self.share_with_itself(source);
            EXPECT_EQ(self.wait(self.get(local, {0, 5 * MiB, seeds[1], 0})),
                      UCS_ERR_INVALID_ADDR);
            MUST(self.wait(self.get(local, {1, MiB, seeds[1], 3})));
            EXPECT_TRUE(local.holds({{1, MiB, seeds[1], 3}}));
            EXPECT_EQ(ze_tool_counter(transport, "bytes"), MiB);
            self.unshare();
        };

        run_alone(body,
                  {{"UCX_TLS", std::string("self,tcp,ze_copy,") + transport}});
    }
}

/*
 * The gets that succeeded have left their bytes, and others only if they may.
 */
void expect_all_end(const Ucp &ucp, const Region &local,
                    const std::vector<Piece> &pieces,
                    const std::vector<ucs_status_ptr_t> &requests,
                    bool failed_may_land = false)
{
    std::vector<Piece> arrived;

    for (size_t i = 0; i < pieces.size(); ++i) {
        if (ucp.wait(requests[i]) == UCS_OK) {
            arrived.push_back(pieces[i]);
        } else if (failed_may_land) {
            Region(local.gpu, local.data + pieces[i].offset, pieces[i].length)
                    .fill(0);
            arrived.push_back({pieces[i].offset, pieces[i].length, 0, 0});
        }
    }
    EXPECT_TRUE(local.holds(arrived));
}

TEST(fallback, a_dead_peer_is_reported_and_every_request_ends)
{
    run_pair(
            [](const Rank &rank) {
                Gpu gpu(rank.index);
                Ucp ucp(rank, UCP_ERR_HANDLING_MODE_PEER);
                Buffer local(gpu, 8 * MiB, seeds[rank.index]);
                std::vector<Piece> pieces = scatter(64, 64 * KiB, seeds[1]);
                std::vector<ucs_status_ptr_t> requests;

                ucp.transfer(Buffer(gpu, 8, seeds[rank.index]),
                             {0, 8, seeds[0], 0});
                ucp.share(local);
                rank.meet();
                if (rank.index == 1) {
                    Rank::vanish();
                }

                /* The timer may notice the death with gets in flight. */
                ExpectLog log("the peer exited", ExpectLog::perhaps);
                rank.await_death();
                requests.reserve(pieces.size());
                for (const Piece &piece : pieces) {
                    requests.push_back(ucp.get(local, piece));
                }
                expect_all_end(ucp, local, pieces, requests, true);
                while (ucp.failure == UCS_OK) {
                    ucp_worker_progress(ucp.worker);
                }
            },
            {{"UCX_KEEPALIVE_INTERVAL", "100ms"}});
}

/* With a memory handle UCP keeps the key alive; see docs/reliability.md. */
TEST(fallback, a_send_that_was_closed_by_force_never_delivers_later_bytes)
{
    run_pair([](const Rank &rank) {
        ExpectLog any("", ExpectLog::perhaps);
        Gpu gpu(rank.index);
        Ucp ucp(rank, UCP_ERR_HANDLING_MODE_PEER);
        Buffer local(gpu, 4 * MiB, seeds[rank.index]);
        const Piece whole         = {0, local.size, seeds[0], 0};
        ucp_request_param_t force = {};
        ucp_tag_recv_info_t info;

        ucp.transfer(local, whole);
        EXPECT_EQ(ucp.direct_bytes(), local.size);
        local.fill(seeds[rank.index]);
        ucs_status_ptr_t sent =
                (rank.index == 0) ? ucp.send(local, whole) : nullptr;
        while ((rank.index == 1) &&
               (ucp_tag_probe_nb(ucp.worker, 0, 0, 0, &info) == nullptr)) {
            ucp_worker_progress(ucp.worker);
        }
        ucp.barrier();

        if (rank.index == 0) {
            force.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
            force.flags        = UCP_EP_CLOSE_FLAG_FORCE;
            ucp.wait(ucp_ep_close_nbx(std::exchange(ucp.ep, nullptr), &force));
            EXPECT_NE(ucp.wait(sent), UCS_OK);
            local.fill(3);
        }
        rank.meet();
        if (rank.index == 1) {
            EXPECT_NE(ucp.wait(ucp.receive(local, whole)), UCS_OK);
            EXPECT_TRUE(local.holds());
        }
        ucp.barrier();
    });
}

TEST(fallback, an_endpoint_can_be_closed_by_force_with_copies_in_flight)
{
    run_pair(
            [](const Rank &rank) {
                Gpu gpu(rank.index);
                Ucp ucp(rank, UCP_ERR_HANDLING_MODE_PEER);
                Buffer local(gpu, 8 * MiB, seeds[rank.index]);
                std::vector<Piece> pieces = scatter(2000, KiB, seeds[1]);
                std::vector<ucs_status_ptr_t> requests;
                ucp_request_param_t force = {};

                ucp.share(local);
                if (rank.index == 0) {
                    for (const Piece &piece : pieces) {
                        requests.push_back(ucp.get(local, piece));
                    }
                    force.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
                    force.flags        = UCP_EP_CLOSE_FLAG_FORCE;
                    MUST(ucp.wait(ucp_ep_close_nbx(
                            std::exchange(ucp.ep, nullptr), &force)));
                    expect_all_end(ucp, local, pieces, requests);
                }
                ucp.barrier();
            },
            {{"UCX_ZE_IPC_MAX_BATCHES", "2"}});
}

} // namespace
