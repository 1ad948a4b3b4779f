/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Batching, ordering, back-pressure, wake-up and failure, seen through ze_ipc.
 */

#include <common/uct.h>

#include <deque>
#include <poll.h>
#include <thread>

namespace
{

const Environment copy_engines = {{"UCX_ZE_IPC_GATHER", "n"}};

TEST_WITH(MANY_OPERATIONS, engine, thousands_of_blocks_take_a_few_submissions)
{
    auto body = [](Initiator &self) {
        std::vector<Piece> pieces = scatter(4096, KiB, peer_seed);
        Completion comp(4096);

        self.uct.get(self.local, self.remote, pieces, &comp);

        /* It did not have to wait for the flush: 64, 128 and so on to 2,048. */
        EXPECT_EQ(self.uct.counter("batches"), 6U);
        MUST(self.uct.wait(comp));
        EXPECT_TRUE(self.local.holds(pieces));
        EXPECT_EQ(self.uct.counter("batches"), 7U);
        EXPECT_EQ(self.uct.counter("kernel_launches"), 0U);
    };

    run_initiator(8 * MiB, body, copy_engines);
}

TEST(engine,
     an_idle_gpu_starts_early_and_a_lone_operation_at_the_first_progress)
{
    auto body = [](Initiator &self) {
        std::vector<Piece> pieces = scatter(64, KiB, peer_seed);

        for (unsigned long round = 0; round < 2; ++round) {
            self.uct.get(self.local, self.remote, pieces);
            EXPECT_EQ(self.uct.counter("batches"), (2 * round) + 1);
            MUST(self.uct.flush());

            self.uct.get(self.local, self.remote, {pieces[0]});
            uct_worker_progress(self.uct.worker);
            EXPECT_EQ(self.uct.counter("batches"), (2 * round) + 2);
            MUST(self.uct.flush());
        }
        EXPECT_TRUE(self.local.holds(pieces));
    };

    run_initiator(MiB, body, copy_engines);
}

TEST(engine, neighbours_are_joined)
{
    run_initiator(MiB, [](Initiator &self) {
        std::vector<Piece> pieces;

        pieces.reserve(100);
        for (size_t i = 0; i < 100; ++i) {
            pieces.push_back({1 + (i * 999), 999, peer_seed, 7 + (i * 999)});
        }
        self.uct.get(self.local, self.remote, pieces);
        MUST(self.uct.flush());
        EXPECT_TRUE(self.local.holds(pieces));
        EXPECT_EQ(self.uct.counter("segments"), 1U);
    });
}

TEST(engine, neighbouring_allocations_are_not_joined)
{
    run_initiator(4 * MiB, [](Initiator &self) {
        VirtualRange range(self.gpu, 2);
        Region local(self.gpu, range.data, 4 * MiB);
        std::vector<Piece> pieces = {{(2 * MiB) - 8, 8, peer_seed, 0},
                                     {2 * MiB, 8, peer_seed, 8}};

        local.fill(own_seed);
        self.uct.get(local, self.remote, pieces);
        MUST(self.uct.flush());
        EXPECT_TRUE(local.holds(pieces));
        EXPECT_EQ(self.uct.counter("segments"), 2U);
    });
}

TEST(engine, flush_completes_after_all_earlier_operations)
{
    run_initiator(40 * MiB, [](Initiator &self) {
        std::vector<Piece> large = {{8 * MiB, 32 * MiB, peer_seed, 0}},
                           small = scatter(100, KiB, peer_seed);
        Completion first, second(100), flush, iface_flush;

        flush.then = iface_flush.then = [&] {
            EXPECT_EQ(first.calls + second.calls, 2U);
        };
        self.uct.get(self.local, self.remote, large, &first);
        self.uct.get(self.local, self.remote, small, &second);
        ASSERT_EQ(uct_ep_flush(self.ep, 0, &flush), UCS_INPROGRESS);
        ASSERT_EQ(uct_iface_flush(self.uct.iface, 0, &iface_flush),
                  UCS_INPROGRESS);
        EXPECT_EQ(uct_iface_flush(self.uct.iface, 0, nullptr), UCS_INPROGRESS);

        MUST(self.uct.wait(flush));
        small.push_back(large[0]);
        EXPECT_TRUE(self.local.holds(small));
        MUST(self.uct.wait(iface_flush));
        EXPECT_EQ(uct_iface_flush(self.uct.iface, 0, nullptr), UCS_OK);
    });
}

/* As UCP posts the puts of a rendezvous */
TEST(engine, operations_that_each_end_in_their_own_flush_share_a_batch)
{
    const std::vector<Piece> pieces = scatter(20, KiB, own_seed);
    auto body                       = [&](Initiator &self) {
        std::deque<Completion> comps;

        for (const Piece &piece : pieces) {
            Completion &comp = comps.emplace_back(2);

            ASSERT_EQ(self.uct.put(self.local.data + piece.position,
                                   piece.length,
                                   self.remote.address + piece.offset,
                                   self.remote.bundle.rkey, &comp),
                      UCS_INPROGRESS);
            ASSERT_EQ(uct_ep_flush(self.ep, 0, &comp), UCS_INPROGRESS);
        }
        for (const Completion &comp : comps) {
            MUST(self.uct.wait(comp));
            EXPECT_EQ(comp.calls, 1U);
        }
        EXPECT_EQ(self.uct.counter("batches"), 1U);
    };

    run_initiator(MiB, body, {}, pieces);
}

TEST(engine, more_flushes_than_a_batch_holds_all_complete)
{
    auto body = [](Initiator &self) {
        Completion flushes(10);

        self.uct.get(self.local, self.remote, {{0, KiB, peer_seed, 0}});
        for (int i = 0; i < 10; ++i) {
            ASSERT_EQ(uct_ep_flush(self.ep, 0, &flushes), UCS_INPROGRESS);
        }
        MUST(self.uct.wait(flushes));
        EXPECT_TRUE(self.local.holds({{0, KiB, peer_seed, 0}}));
    };

    run_initiator(KiB, body, {{"UCX_ZE_IPC_BATCH_SIZE", "3"}});
}

/* The small copies take another queue, and would overtake the large one. */
TEST(engine, a_fence_orders_copies_across_queues)
{
    const std::vector<Piece> written = {{0, 32 * MiB, own_seed, 0}};
    auto body                        = [&](Initiator &self) {
        Buffer result(self.gpu, MiB, 3);
        std::vector<Piece> tail = scatter(16, KiB, own_seed);

        for (Piece &piece : tail) {
            piece.position += 31 * MiB;
        }
        self.uct.put(self.local, self.remote, written);
        MUST(uct_ep_fence(self.ep, 0));
        self.uct.get(result, self.remote, tail);
        MUST(self.uct.flush());
        EXPECT_TRUE(result.holds(tail));
    };

    run_initiator(32 * MiB, body, {}, written);
}

TEST(engine, a_completion_may_post_the_next_operation)
{
    run_initiator(MiB, [](Initiator &self) {
        std::vector<Piece> pieces = scatter(50, KiB, peer_seed);
        std::deque<Completion> comps(pieces.size());

        for (size_t i = 1; i < pieces.size(); ++i) {
            comps[i - 1].then = [&, i] {
                self.uct.get(self.local, self.remote, {pieces[i]}, &comps[i]);
            };
        }
        self.uct.get(self.local, self.remote, {pieces[0]}, &comps[0]);
        MUST(self.uct.wait(comps.back()));
        EXPECT_TRUE(self.local.holds(pieces));
    });
}

TEST(engine, destroying_an_endpoint_finishes_its_copies)
{
    run_initiator(4 * MiB, [](Initiator &self) {
        std::vector<Piece> pieces = scatter(1500, KiB, peer_seed);
        Completion comp(1500);

        self.uct.get(self.local, self.remote, pieces, &comp);
        self.uct.disconnect();
        EXPECT_EQ(comp.calls, 1U);
        EXPECT_TRUE(self.local.holds(pieces));
        while (uct_iface_flush(self.uct.iface, 0, nullptr) != UCS_OK) {
            uct_worker_progress(self.uct.worker);
        }
    });
}

const Environment tiny_engine = {{"UCX_ZE_IPC_BATCH_SIZE", "4"},
                                 {"UCX_ZE_IPC_MAX_BATCHES", "2"},
                                 {"UCX_ZE_IPC_MAX_CMD_LISTS", "1"}};

/* A request that UCP held back would be out of a deregistration's reach. */
TEST(engine, a_full_engine_takes_all_and_a_flush_of_the_interface_covers_it)
{
    auto body = [](Initiator &self) {
        const std::vector<Piece> pieces = scatter(100, KiB, peer_seed);
        Completion gets(100), flush;

        self.uct.get(self.local, self.remote, pieces, &gets);
        flush.then = [&] {
            EXPECT_EQ(gets.calls, 1U);
            EXPECT_TRUE(self.local.holds(pieces));
        };
        ASSERT_EQ(uct_iface_flush(self.uct.iface, 0, &flush), UCS_INPROGRESS);
        MUST(self.uct.wait(flush));
        EXPECT_EQ(uct_iface_flush(self.uct.iface, 0, nullptr), UCS_OK);
    };

    run_initiator(MiB, body, tiny_engine);
}

TEST(engine, a_fence_keeps_its_place_in_a_full_engine)
{
    const std::vector<Piece> written = {{0, 32 * MiB, own_seed, 0}};
    auto body                        = [&](Initiator &self) {
        Buffer result(self.gpu, MiB, 3);
        std::vector<Piece> tail = scatter(4, KiB, own_seed);

        for (Piece &piece : tail) {
            piece.position += 31 * MiB;
        }
        self.uct.put(self.local, self.remote, scatter(20, 1, own_seed));
        MUST(uct_iface_fence(self.uct.iface, 0));
        self.uct.put(self.local, self.remote, written);
        MUST(uct_iface_fence(self.uct.iface, 0));
        self.uct.get(result, self.remote, tail);
        MUST(self.uct.flush());
        EXPECT_TRUE(result.holds(tail));
    };

    run_initiator(
            32 * MiB, body,
            {{"UCX_ZE_IPC_BATCH_SIZE", "4"}, {"UCX_ZE_IPC_MAX_BATCHES", "2"}},
            written);
}

TEST(engine, a_worker_sleeps_only_when_idle_and_a_new_operation_wakes_it)
{
    run_initiator(KiB, [](Initiator &self) {
        struct pollfd event = {-1, POLLIN, 0};

        MUST(uct_iface_event_fd_get(self.uct.iface, &event.fd));
        for (int round = 0; round < 2; ++round) {
            MUST(uct_iface_event_arm(self.uct.iface, UCT_EVENT_SEND_COMP));
            EXPECT_EQ(poll(&event, 1, 0), 0);

            self.uct.get(self.local, self.remote, {{0, KiB, peer_seed, 0}});
            EXPECT_EQ(poll(&event, 1, -1), 1);
            EXPECT_EQ(uct_iface_event_arm(self.uct.iface, UCT_EVENT_SEND_COMP),
                      UCS_ERR_BUSY);
            MUST(self.uct.flush());
        }
        EXPECT_TRUE(self.local.holds({{0, KiB, peer_seed, 0}}));
    });
}

TEST(engine, a_sleeper_naps_while_another_thread_posts_a_long_run)
{
    run_initiator(MiB, [](Initiator &self) {
        std::vector<Piece> pieces = scatter(20, KiB, peer_seed);
        struct pollfd event       = {-1, POLLIN, 0};
        auto arm                  = [&] {
            return uct_iface_event_arm(self.uct.iface, UCT_EVENT_SEND_COMP);
        };
        auto post = [&] {
            self.uct.get(self.local, self.remote, pieces);
        };

        MUST(uct_iface_event_fd_get(self.uct.iface, &event.fd));
        post();
        EXPECT_EQ(arm(), UCS_ERR_BUSY);
        MUST(self.uct.flush());

        /*
         * The nap ends by itself, and with no further post there is no other.
         */
        std::thread(post).join();
        EXPECT_EQ(arm(), UCS_OK);
        EXPECT_EQ(poll(&event, 1, -1), 1);
        EXPECT_EQ(arm(), UCS_ERR_BUSY);
        MUST(self.uct.flush());
        EXPECT_TRUE(self.local.holds(pieces));
    });
}

TEST(engine, a_lost_gpu_fails_each_operation_once_and_the_flush)
{
    auto body = [](Initiator &self) {
        need_fault_injection();
        ExpectLog log("was lost with copies in flight");
        std::deque<Completion> comps(8);

        for (size_t i = 0; i < comps.size(); ++i) {
            self.uct.get(self.local, self.remote,
                         {{2 * MiB * i, MiB + 1, peer_seed, 0}}, &comps[i]);
        }
        EXPECT_EQ(self.uct.flush(), UCS_ERR_IO_ERROR);
        for (const Completion &comp : comps) {
            EXPECT_EQ(comp.calls, 1U);
            EXPECT_EQ(comp.status, UCS_ERR_IO_ERROR);
        }
        EXPECT_EQ(self.uct.failures,
                  std::vector<ucs_status_t>{UCS_ERR_IO_ERROR});
        EXPECT_EQ(self.uct.get(self.local.data, 1, self.remote.address,
                               self.remote.bundle.rkey),
                  UCS_ERR_IO_ERROR);
        EXPECT_EQ(self.uct.flush(), UCS_ERR_IO_ERROR);
    };

    run_initiator(16 * MiB, body,
                  {{"ZE_SIM_FATAL_COPY_SIZE", std::to_string(MiB + 1)}});
}

} // namespace
