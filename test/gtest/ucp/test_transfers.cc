/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Transfers through UCP: the bytes are right, and ze_ipc carried all of them.
 */

#include <common/ucp.h>

#include <deque>

namespace
{

enum Operation {
    GET,
    PUT,
    SEND
};

constexpr size_t guard = 64;

Piece odd_piece(Operation operation, size_t length)
{
    return {3, length, seeds[operation == GET], 17};
}

/* The target of a put or get calls no progress until it is complete. */
void move(Ucp &ucp, Operation operation, const Region &local,
          const Piece &piece)
{
    unsigned sink = (operation == GET) ? 0 : 1;

    if (operation == SEND) {
        ucp.transfer(local, piece);
    } else {
        ucp.share(local);
        if (ucp.rank.index == 0) {
            MUST(ucp.wait((operation == GET) ? ucp.get(local, piece) :
                                               ucp.put(local, piece)));
        }
        ucp.rank.meet();
        if (ucp.rank.index == sink) {
            EXPECT_TRUE(local.holds({piece})) << piece.length << " bytes";
        }
        ucp.unshare();
    }
    EXPECT_EQ(ucp.direct_bytes(), piece.length);
}

void move_each_way(Ucp &ucp, Region &local, size_t length)
{
    for (Operation operation : {GET, PUT, SEND}) {
        local.fill(seeds[ucp.rank.index]);
        move(ucp, operation, local, odd_piece(operation, length));
    }
}

void run_sizes(Operation operation, const std::vector<size_t> &sizes)
{
    run_pair([&](const Rank &rank) {
        Gpu gpu(rank.index);
        Ucp ucp(rank);

        for (size_t size : sizes) {
            move(ucp, operation, Buffer(gpu, size + guard, seeds[rank.index]),
                 odd_piece(operation, size));
        }
    });
}

void run_each_way(const Environment &environment,
                  ucp_err_handling_mode_t mode = UCP_ERR_HANDLING_MODE_NONE,
                  uint64_t features            = 0)
{
    auto body = [=](const Rank &rank) {
        Gpu gpu(rank.index);
        Ucp ucp(rank, mode, features);

        /*
         * Over TCP, which peer mode takes, UCP sends about 1 KiB inside the
         * message.
         */
        for (size_t size :
             {(mode == UCP_ERR_HANDLING_MODE_PEER) ? 4 * KiB : 8, 3 * MiB}) {
            Buffer local(gpu, size + guard, 0);

            move_each_way(ucp, local, size);
        }
    };

    run_pair(body, environment);
}

const std::vector<size_t> odd_sizes = {
        1,     2,       7,   8,       255,         4097, 8 * KiB,
        65537, MiB - 1, MiB, MiB + 1, 5 * MiB + 3, 64,   33 * MiB + 1};

TEST(ucp, get_is_right_at_odd_sizes_and_offsets)
{
    run_sizes(GET, odd_sizes);
}

TEST(ucp, put_is_right_at_odd_sizes_and_offsets)
{
    run_sizes(PUT, odd_sizes);
}

TEST(ucp, send_is_right_at_odd_sizes_and_offsets)
{
    run_sizes(SEND, odd_sizes);
}

TEST_WITH(ONE_SETUP | GIBIBYTES, ucp,
          get_put_and_send_are_right_at_one_gibibyte)
{
    run_pair([](const Rank &rank) {
        Gpu gpu(rank.index);
        Ucp ucp(rank);
        Buffer local(gpu, GiB + guard, 0);

        move_each_way(ucp, local, GiB);
    });
}

TEST(ucp, peer_error_mode_with_wakeup_stays_direct)
{
    run_each_way({}, UCP_ERR_HANDLING_MODE_PEER, UCP_FEATURE_WAKEUP);
}

TEST(ucp, works_with_the_memtype_cache_off_or_on)
{
    run_each_way({{"UCX_MEMTYPE_CACHE", "n"}});
    run_each_way({{"UCX_MEMTYPE_CACHE", "y"}});
}

TEST(ucp, works_without_ucps_registration_cache)
{
    run_each_way({{"UCX_RCACHE_ENABLE", "n"}});
}

TEST(ucp, upstreams_transport_names_work)
{
    run_each_way({{"UCX_TLS", "sm,self,ze"}});
    run_each_way({{"UCX_TLS", "tcp,ze_copy,ze_ipc"}},
                 UCP_ERR_HANDLING_MODE_PEER);
}

TEST(ucp, upstreams_settings_are_accepted)
{
    run_each_way({{"UCX_ZE_IPC_MAX_POLL", "1"},
                  {"UCX_ZE_IPC_MAX_CMD_LISTS", "2"},
                  {"UCX_ZE_IPC_ENABLE_CACHE", "n"},
                  {"UCX_ZE_IPC_BW", "50000MBs"},
                  {"UCX_ZE_IPC_LAT", "1.8us"},
                  {"UCX_ZE_IPC_OVERHEAD", "4us"},
                  {"UCX_ZE_IPC_DEVICE_ORDINAL", "0"},
                  {"UCX_ZE_COPY_DEVICE_ORDINAL", "0"}});
}

TEST(ucp, rendezvous_by_put_is_direct_too)
{
    run_each_way({{"UCX_RNDV_SCHEME", "put_zcopy"}, {"UCX_RNDV_THRESH", "0"}},
                 UCP_ERR_HANDLING_MODE_PEER);
}

TEST(ucp, short_sends_go_eagerly_where_the_driver_copies_them_with_the_cpu)
{
    auto body = [](const Rank &rank) {
        bool is_intels =
                (driver_name() == "intel") || (driver_name() == "system");
        Gpu gpu(rank.index);
        Ucp ucp(rank);

        for (size_t size : {size_t{8}, size_t{512}, 4 * KiB}) {
            Buffer local(gpu, size + guard, seeds[rank.index]);

            ucp.transfer(local, odd_piece(SEND, size));
            EXPECT_EQ(ucp.direct_bytes(),
                      (is_intels && (size < KiB)) ? 0 : size);

            /* These must not come to need the target's progress. */
            for (Operation operation : {GET, PUT}) {
                local.fill(seeds[rank.index]);
                move(ucp, operation, local, odd_piece(operation, size));
            }
        }
    };

    run_pair(body, {{"UCX_ZE_COPY_CPU_COPIES", "auto"}});
}

TEST(ucp, memory_older_than_ucx_goes_direct)
{
    run_pair([](const Rank &rank) {
        Gpu gpu(rank.index);
        Buffer local(gpu, MiB + guard, 0);
        Ucp ucp(rank);

        move_each_way(ucp, local, 8);
        move_each_way(ucp, local, MiB);
    });
}

TEST(ucp, an_interior_range_can_be_registered)
{
    run_pair([](const Rank &rank) {
        Gpu gpu(rank.index);
        Ucp ucp(rank);
        Buffer whole(gpu, 8 * MiB, 9);
        Region inner(gpu, whole.data + MiB + 1, MiB + guard);

        move_each_way(ucp, inner, MiB);
        inner.fill(8);
        EXPECT_TRUE(whole.holds({{MiB + 1, inner.size, 8, 0}}));
    });
}

TEST(ucp, pooled_allocations_leave_their_neighbours_alone)
{
    auto body = [](const Rank &rank) {
        Gpu gpu(0);
        Ucp ucp(rank);
        std::deque<Buffer> buffers;

        for (uint64_t i = 0; i < 32; ++i) {
            buffers.emplace_back(gpu, 256, 100 + i);
        }
        for (size_t i = 0; i < buffers.size(); i += 2) {
            move_each_way(ucp, buffers[i], 256 - 17);
        }
        for (size_t i = 1; i < buffers.size(); i += 2) {
            EXPECT_TRUE(buffers[i].holds());
        }
    };

    run_pair(body, one_gpu);
}

void run_reallocations(bool bypass_hooks)
{
    run_pair([=](const Rank &rank) {
        const size_t sizes[] = {3 * MiB, 3 * MiB, 7 * MiB, MiB, 100};
        Gpu gpu(rank.index);
        Ucp ucp(rank);

        for (uint64_t round = 0; round < 30; ++round) {
            Operation operation = static_cast<Operation>(round % 3);
            size_t size         = sizes[round % 5];
            Buffer local(gpu, size + guard, (2 * round) + rank.index);

            local.bypass_hooks = bypass_hooks;
            move(ucp, operation, local,
                 {3, size, (2 * round) + (operation == GET), 17});
        }
    });
}

TEST(ucp, new_buffers_at_old_addresses_give_new_bytes)
{
    run_reallocations(false);
}

TEST(ucp, new_buffers_at_old_addresses_give_new_bytes_without_hooks)
{
    run_reallocations(true);
}

TEST(ucp, a_local_host_buffer_goes_direct_to_a_remote_gpu)
{
    run_pair([](const Rank &rank) {
        Gpu gpu(rank.index);
        Ucp ucp(rank);

        for (auto type : all_memory_types) {
            for (size_t size : {size_t{8}, 3 * MiB}) {
                for (Operation operation : {GET, PUT}) {
                    Buffer local(gpu, size + guard, seeds[rank.index],
                                 (rank.index == 0) ? type :
                                                     UCS_MEMORY_TYPE_ZE_DEVICE);

                    move(ucp, operation, local, odd_piece(operation, size));
                }
            }
        }
    });
}

void run_many_gets(size_t count, const Environment &environment)
{
    auto body = [=](const Rank &rank) {
        std::vector<Piece> pieces = scatter(count, 257, seeds[1]);
        Gpu gpu(rank.index);
        Ucp ucp(rank, UCP_ERR_HANDLING_MODE_PEER);
        Buffer local(gpu, 2 * count * 257, seeds[rank.index]);

        ucp.share(local);
        if (rank.index == 0) {
            for (const Piece &piece : pieces) {
                ucs_status_ptr_t request = ucp.get(local, piece);

                ASSERT_TRUE(UCS_PTR_IS_PTR(request));
                ucp_request_free(request);
            }
            MUST(ucp.flush());
            EXPECT_TRUE(local.holds(pieces));
        }
        EXPECT_EQ(ucp.direct_bytes(), count * 257);
    };

    run_pair(body, environment);
}

TEST_WITH(ONE_SETUP | MANY_OPERATIONS, ucp,
          a_hundred_thousand_gets_before_one_flush_all_arrive)
{
    run_many_gets(100000, {});
}

TEST_WITH(ONE_SETUP | MANY_OPERATIONS, ucp,
          a_hundred_thousand_gets_all_arrive_under_back_pressure)
{
    run_many_gets(100000, {{"UCX_ZE_IPC_MAX_BATCHES", "2"},
                           {"UCX_ZE_IPC_GATHER", "n"}});
}

/* With keepalives, `flushes` would wait for the target on UCX's TCP lane. */
void run_with_sleeping_target(const char *keepalive_interval, bool flushes)
{
    auto body = [=](const Rank &rank) {
        const Piece pulled = {0, MiB, seeds[1], MiB},
                    pushed = {0, MiB, seeds[0], MiB};
        Gpu gpu(rank.index);
        Ucp ucp(rank, UCP_ERR_HANDLING_MODE_PEER);
        Buffer local(gpu, 2 * MiB, seeds[rank.index]);

        ucp.share(local);
        if (rank.index == 0) {
            /* UCP considers a keepalive in one of 32 calls. */
            for (int i = 0; i < 1000; ++i) {
                ucp_worker_progress(ucp.worker);
            }
            MUST(ucp.wait(ucp.get(local, pulled)));
            MUST(ucp.wait(ucp.put(local, pushed)));
            MUST(flushes ? ucp.flush() : UCS_OK);
        }
        rank.meet();
        EXPECT_TRUE(local.holds({(rank.index == 0) ? pulled : pushed}));
        MUST(ucp.flush());
        EXPECT_EQ(ucp.direct_bytes(), 2 * MiB);
    };

    run_pair(body, {{"UCX_KEEPALIVE_INTERVAL", keepalive_interval}});
}

TEST(ucp, puts_and_gets_need_no_progress_of_the_target_after_a_keepalive)
{
    run_with_sleeping_target("1us", false);
}

TEST(ucp, without_keepalives_a_flush_needs_no_progress_of_the_target)
{
    run_with_sleeping_target("inf", true);
}

TEST(ucp, a_scatter_list_put_goes_direct)
{
    auto body = [](const Rank &rank) {
        std::vector<Piece> pieces = scatter(3000, 501, seeds[0]);
        Gpu gpu(rank.index);
        Ucp ucp(rank, UCP_ERR_HANDLING_MODE_PEER);
        Buffer local(gpu, 3 * MiB, seeds[rank.index]);

        ucp.share(local);
        if (rank.index == 0) {
            std::vector<size_t> lengths(pieces.size(), 501);
            std::vector<ucp_rkey_h> rkeys(pieces.size(), ucp.remote.rkey);
            std::vector<uint64_t> addresses;
            std::vector<void *> buffers;

            for (const Piece &piece : pieces) {
                buffers.push_back(local.data + piece.position);
                addresses.push_back(ucp.remote.address + piece.offset);
            }

            ucp_dt_local_sgl_t from = {UCP_DT_LOCAL_SGL_FIELD_BUFFERS |
                                               UCP_DT_LOCAL_SGL_FIELD_LENGTHS,
                                       buffers.data(),
                                       lengths.data(),
                                       nullptr,
                                       nullptr,
                                       nullptr};
            ucp_dt_remote_sgl_t to  = {UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS |
                                               UCP_DT_REMOTE_SGL_FIELD_LENGTHS |
                                               UCP_DT_REMOTE_SGL_FIELD_RKEYS,
                                       addresses.data(), lengths.data(),
                                       rkeys.data()};
            ucp_request_param_t param = {};

            param.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE |
                                 UCP_OP_ATTR_FIELD_REMOTE_DATATYPE |
                                 UCP_OP_ATTR_FIELD_REMOTE |
                                 UCP_OP_ATTR_FIELD_REMOTE_COUNT;
            param.datatype = param.remote_datatype = ucp_dt_make_sgl();
            param.remote                           = &to;
            param.remote_count                     = pieces.size();
            MUST(ucp.wait(ucp_put_nbx(ucp.ep, &from, pieces.size(),
                                      UCP_REMOTE_ADDR_INVALID, UCP_RKEY_INVALID,
                                      &param)));
        }
        EXPECT_EQ(ucp.direct_bytes(), 3000U * 501);
        if (rank.index == 1) {
            EXPECT_TRUE(local.holds(pieces));
        }
    };

    run_pair(body);
    run_pair(body, beside_nic());
}

TEST(ucp, a_window_of_sends_in_both_directions_arrives)
{
    run_pair([](const Rank &rank) {
        std::vector<Piece> pieces = scatter(64, 40000, seeds[1 - rank.index]);
        std::vector<ucs_status_ptr_t> requests;
        Gpu gpu(rank.index);
        Ucp ucp(rank);
        Buffer outgoing(gpu, 5 * MiB, seeds[rank.index]),
                incoming(gpu, 5 * MiB, 9);

        for (const Piece &piece : pieces) {
            requests.push_back(ucp.send(outgoing, piece));
            requests.push_back(ucp.receive(incoming, piece));
        }
        for (ucs_status_ptr_t request : requests) {
            MUST(ucp.wait(request));
        }
        EXPECT_TRUE(incoming.holds(pieces));
        EXPECT_EQ(ucp.direct_bytes(), 2U * 64 * 40000);
    });
}

TEST(ucp, a_worker_that_sleeps_between_events_misses_no_completion)
{
    run_pair([](const Rank &rank) {
        Gpu gpu(rank.index);
        Ucp ucp(rank, UCP_ERR_HANDLING_MODE_PEER, UCP_FEATURE_WAKEUP);
        Buffer local(gpu, MiB, seeds[rank.index]);
        std::vector<Piece> pieces = scatter(50, 9999, seeds[0]);

        for (const Piece &piece : pieces) {
            void *request = (rank.index == 0) ? ucp.send(local, piece) :
                                                ucp.receive(local, piece);

            while (UCS_PTR_IS_PTR(request) &&
                   (ucp_request_check_status(request) == UCS_INPROGRESS)) {
                if (ucp_worker_progress(ucp.worker) == 0) {
                    MUST(ucp_worker_wait(ucp.worker));
                }
            }
            MUST(ucp.wait(request));
        }
        EXPECT_EQ(ucp.direct_bytes(), 50U * 9999);
        if (rank.index == 1) {
            EXPECT_TRUE(local.holds(pieces));
        }
    });
}

} // namespace
