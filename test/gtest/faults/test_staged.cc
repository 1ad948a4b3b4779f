/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Puts and gets that UCP stages, as between nodes without RDMA. Its messages
 * carry an address and no key. Rank 1 owns the buffer.
 */

#include <common/ucp.h>

#include <memory>
#include <unistd.h>

namespace
{

constexpr auto peer_errors = UCP_ERR_HANDLING_MODE_PEER;

const Environment staged = {{"UCX_TLS", "tcp,ze_copy"}};

ucs_status_ptr_t post(const Ucp &ucp, const Region &local, size_t length,
                      bool is_get)
{
    const Piece piece = {0, length, 0, 0};

    return is_get ? ucp.get(local, piece) : ucp.put(local, piece);
}

enum End {
    FREE       = 1,
    DEREGISTER = 2
};

void end(Ucp &ucp, std::unique_ptr<Buffer> &buffer, int how)
{
    if (how & DEREGISTER) {
        ucp.unshare();
    }
    if (how & FREE) {
        buffer.reset();
    }
}

void expect_fails_after(int how, size_t length, bool is_get)
{
    auto body = [&](const Rank &rank) {
        Gpu gpu(rank.index);
        auto local = std::make_unique<Buffer>(gpu, 8 * MiB, 0);
        Ucp ucp(rank, peer_errors);
        ExpectLog any("", ExpectLog::perhaps);

        ucp.share(*local);
        if (rank.index == 0) {
            MUST(ucp.flushed(post(ucp, *local, length, is_get)));
        }
        ucp.barrier();
        local->fill(seeds[rank.index]);
        if (rank.index == 1) {
            end(ucp, local, how);
        }
        ucp.barrier();
        if (rank.index == 0) {
            EXPECT_NE(ucp.flushed(post(ucp, *local, length, is_get)), UCS_OK);
        }
        ucp.serve();
        EXPECT_TRUE((local == nullptr) || local->holds());
    };

    SCOPED_TRACE(std::to_string(length) + (is_get ? " got" : " put"));
    run_pair(body, staged);
}

/* A driver that sees one GPU keeps the memory, and still calls it its own. */
TEST(staged, a_get_or_put_after_a_free_fails_and_spares_the_owner)
{
    for (size_t length : {size_t(64), MiB}) {
        expect_fails_after(FREE, length, true);
        expect_fails_after(FREE, length, false);
    }
}

TEST(staged, a_get_or_put_after_a_deregistration_fails_and_moves_nothing)
{
    for (size_t length : {size_t(64), MiB}) {
        expect_fails_after(DEREGISTER, length, true);
        expect_fails_after(DEREGISTER, length, false);
    }
}

TEST(staged, each_of_overlapping_registrations_keeps_its_own_range_in_reach)
{
    auto body = [](const Rank &rank) {
        Gpu gpu(rank.index);
        Buffer local(gpu, MiB, seeds[rank.index]);
        Ucp ucp(rank, peer_errors);
        ExpectLog any("", ExpectLog::perhaps);
        const Piece inside = {0, 3000, seeds[1], 5000};
        std::vector<ucp_mem_h> handles(4);

        ucp.share(local);
        for (size_t i = 0; i < handles.size(); ++i) {
            MUST(ze_tool_link_register(&ucp, local.data + 5000 - (i / 2), 3000,
                                       &handles[i]));
        }
        ucp.barrier();
        if (rank.index == 1) {
            ucp.unshare();
        }
        for (size_t i : {2, 0, 3, 1}) {
            ucp.barrier();
            if (rank.index == 0) {
                local.fill(seeds[0]);
                MUST(ucp.wait(ucp.get(local, inside)));
                EXPECT_TRUE(local.holds({inside}));
            }
            ucp.barrier();
            MUST(ucp_mem_unmap(ucp.context, handles[i]));
        }
        ucp.barrier();
        if (rank.index == 0) {
            EXPECT_NE(ucp.wait(ucp.get(local, inside)), UCS_OK);
        }
        ucp.serve();
    };

    Environment without_cache = staged;

    without_cache["UCX_RCACHE_ENABLE"] = "n";
    run_pair(body, staged);
    run_pair(body, without_cache);
}

/* A flush counts replies, so a later put's could pass for the first one's. */
TEST(staged, a_flush_after_a_failed_put_fails_and_no_later_put_lands)
{
    auto body = [](const Rank &rank) {
        Gpu gpu(rank.index);
        Buffer local(gpu, MiB, seeds[rank.index]);
        Ucp ucp(rank, peer_errors);
        ExpectLog any("", ExpectLog::perhaps);
        const ucp_request_param_t none = {};
        ucp_mem_h half                 = nullptr;

        ucp.share(local);
        if (rank.index == 0) {
            MUST(ucp.flushed(ucp.get(local, {0, 0, 0, 0})));
        }
        ucp.barrier();
        if (rank.index == 1) {
            MUST(ze_tool_link_register(&ucp, local.data, MiB / 2, &half));
            ucp.unshare();
        }
        rank.meet();
        if (rank.index == 0) {
            void *bad   = ucp.put(local, {MiB - 8, 8, 0, 0});
            void *flush = ucp_ep_flush_nbx(ucp.ep, &none);
            void *good  = ucp.put(local, {0, 8, 0, 0});

            rank.meet();
            EXPECT_NE(ucp.wait(flush), UCS_OK);
            ucp.wait(bad);
            ucp.wait(good);
        } else {
            rank.meet();
        }
        ucp.serve();
        EXPECT_TRUE(local.holds());
        if (half != nullptr) {
            MUST(ucp_mem_unmap(ucp.context, half));
        }
    };

    run_pair(body, staged);
}

/* The owner ends its buffer as soon as it has staged the first bytes. */
void expect_fails_midway(int how, bool is_get, const Environment &environment,
                         ucs_memory_type_t type = UCS_MEMORY_TYPE_ZE_DEVICE)
{
    constexpr size_t size = 48 * MiB;
    auto body             = [&](const Rank &rank) {
        Gpu gpu(rank.index);
        auto local =
                std::make_unique<Buffer>(gpu, size, seeds[rank.index], type);
        Ucp ucp(rank, peer_errors);
        ExpectLog any("", ExpectLog::perhaps);

        ucp.share(*local);
        ucp.barrier();
        if (rank.index == 0) {
            void *request = post(ucp, *local, size, is_get);

            while (rank.receive<bool>()) {
                ucp_worker_progress(ucp.worker);
                rank.meet();
            }
            EXPECT_NE(ucp.flushed(request), UCS_OK);
            ucp.serve();
            return;
        }

        /* They take turns, or one call could move all through the socket. */
        for (int turn = 0; ze_tool_counter("ze_copy", "bytes") == 0; ++turn) {
            ASSERT_LT(turn, 1000000) << "ze_copy stages none of it";
            rank.send(true);
            rank.meet();
            ucp_worker_progress(ucp.worker);
        }
        end(ucp, local, how);
        if (local != nullptr) {
            local->fill(9);
        }
        rank.send(false);
        ucp.serve();
        EXPECT_TRUE((local == nullptr) || local->holds());
    };

    SCOPED_TRACE(std::to_string(how) + (is_get ? ", get" : ", put"));
    run_pair(body, environment);
}

/* UCX 1.23.0-rc1 takes a rendezvous by default, and others if they are told. */
Environment by_rendezvous(const char *scheme)
{
    Environment environment = staged;

    environment.insert({{"UCX_RMA_PPLN_ENABLE", "y"},
                        {"UCX_WARN_UNUSED_ENV_VARS", "n"},
                        {"UCX_RNDV_SCHEME", scheme},
                        {"UCX_PROTOS", "^put/am/*,get/am/*"}});
    return environment;
}

TEST_WITH(ONE_SETUP, staged,
          an_end_in_the_middle_fails_the_peer_and_spares_the_owner)
{
    for (const Environment &environment :
         {staged, by_rendezvous("am"), by_rendezvous("put_ppln")}) {
        for (int how : {FREE, DEREGISTER}) {
            expect_fails_midway(how, true, environment);
            expect_fails_midway(how, false, environment);
        }
    }
}

/* UCP would copy it with the CPU. */
TEST_WITH(ONE_SETUP, staged, so_does_a_free_of_ze_host_or_managed_memory)
{
    for (auto type : {UCS_MEMORY_TYPE_ZE_HOST, UCS_MEMORY_TYPE_ZE_MANAGED}) {
        expect_fails_midway(FREE, true, by_rendezvous("am"), type);
        expect_fails_midway(FREE, false, by_rendezvous("am"), type);
    }
}

/* Its lane for the data is ready before the peer has answered. */
TEST_WITH(ONE_SETUP, staged, a_get_by_rendezvous_can_be_the_first_operation)
{
    auto body = [](const Rank &rank) {
        Gpu gpu(rank.index);
        Buffer local(gpu, MiB, seeds[rank.index]);
        Ucp ucp(rank);
        const Piece all = {0, MiB, seeds[1], 0};

        ucp.share(local);
        if (rank.index == 0) {
            MUST(ucp.flushed(ucp.get(local, all)));
            EXPECT_TRUE(local.holds({all}));
        }
        ucp.barrier();
        EXPECT_EQ(ucp.direct_bytes(), MiB);
    };

    run_pair(body, {{"UCX_RMA_PPLN_ENABLE", "y"},
                    {"UCX_WARN_UNUSED_ENV_VARS", "n"},
                    {"UCX_PROTOS", "put/rndv,get/rndv,rndv/*,egr/*,am/*"}});
}

} // namespace
