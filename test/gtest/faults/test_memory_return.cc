/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What an exporter gives up comes back, though its importer does nothing more.
 */

#include <common/ucp.h>
#include <common/uct.h>
#include <contract/objects.h>
#include <contract/simulated.h>

#include <optional>

namespace
{

/* A small card has room for one such buffer only. */
constexpr size_t size = 10 * MiB;

enum Ending {
    HOOKED_FREE,
    UNHOOKED_FREE,
    CLOSE,
    KILL
};

Environment small_cards(const SharedState &state)
{
    return on_software_driver(
            {{"ZE_SIM_MEMORY_MIB", "16"}, {"ZE_SIM_STATE", state.file()}});
}

bool has_room(const Gpu &gpu)
{
    void *data = allocate(gpu, size);

    return (data != nullptr) &&
           (ze_tool_gpu_free(&gpu, data) == ZE_RESULT_SUCCESS);
}

/* Offers a buffer, and gives it up when told to. It stays registered. */
Body exporter(Ending ending)
{
    return [=](const Rank &rank) {
        Gpu gpu(1);
        std::optional<Buffer> buffer(std::in_place, gpu, size, peer_seed);
        std::optional<Uct> uct("ze_ipc");

        uct->connect(rank);
        uct->offer(rank, *buffer);
        rank.send(getpid());
        rank.meet();
        if (ending == CLOSE) {
            uct.reset();
        }
        buffer->bypass_hooks = (ending != HOOKED_FREE);
        buffer.reset();
        rank.meet();
    };
}

void expect_key_is_refused(Initiator &self)
{
    ExpectLog log("cannot reach", ExpectLog::perhaps);
    const Remote &remote = self.remote;

    self.local.fill(own_seed);
    EXPECT_EQ(self.uct.get(self.local.data, 8, remote.address,
                           remote.bundle.rkey),
              UCS_ERR_CONNECTION_RESET);
    EXPECT_EQ(self.uct.put(self.local.data, 8, remote.address,
                           remote.bundle.rkey),
              UCS_ERR_CONNECTION_RESET);
    EXPECT_TRUE(self.local.holds());
}

enum Key {
    RELEASED,
    HELD /* as NIXL does, for as long as it knows the peer */
};

/* Leaves an idle mapping, has the exporter end, and calls no progress after. */
Body importer(Ending ending, const Body &await_return, Key key = RELEASED)
{
    return [=](const Rank &rank) {
        Initiator self(rank, 4 * KiB);
        auto pid = rank.receive<pid_t>();

        EXPECT_TRUE(self.uct.reads(self.local, self.remote, peer_seed));
        if (key == RELEASED) {
            self.remote.release();
        }
        EXPECT_EQ(cache_counter("mappings"), 1U);

        size_t fds = count_fds();
        show_time("until the memory is back", [&] {
            if (ending == KILL) {
                kill_rank(pid);
            } else {
                rank.meet();
            }
            await_return(rank);
        });
        if (key == HELD) {
            expect_key_is_refused(self);
            self.remote.release();
        }
        await([&] {
            return (cache_counter("mappings") == 0) && (count_fds() < fds);
        });
        if (ending != KILL) {
            rank.meet();
        }
    };
}

void await_unmapping(const Rank &)
{
    await([] { return cache_counter("mappings") == 0; });
}

void expect_mapping_goes(Ending ending, const Environment &environment = {})
{
    run_ranks({importer(ending, await_unmapping), exporter(ending)},
              environment);
}

TEST(memory_return, a_free_ends_the_idle_mapping)
{
    expect_mapping_goes(HOOKED_FREE);
}

TEST(memory_return, a_free_past_the_hooks_ends_the_idle_mapping)
{
    expect_mapping_goes(UNHOOKED_FREE, all_gpus);
}

/* With one GPU the driver keeps the buffer for reuse, and hides the free. */
TEST_WITH(ONE_DRIVER, memory_return,
          a_buffer_that_the_driver_kept_follows_once_it_lets_go)
{
    auto offer = [](const Rank &rank) {
        Gpu gpu(0);
        Uct uct("ze_ipc");

        uct.connect(rank);
        {
            Buffer buffer(gpu, 7 * MiB, peer_seed);

            buffer.bypass_hooks = true;
            uct.offer(rank, buffer);
            rank.send(getpid());
            rank.meet();
        }

        await([&] { return has_room(gpu); });
        rank.meet();
    };
    SharedState state;
    Environment environment = small_cards(state);

    environment["ZE_AFFINITY_MASK"] = "0";
    run_ranks({importer(UNHOOKED_FREE, await_unmapping), offer}, environment);
}

TEST(memory_return, a_close_ends_the_idle_mapping)
{
    expect_mapping_goes(CLOSE);
}

TEST(memory_return, a_kill_ends_the_idle_mapping)
{
    expect_mapping_goes(KILL);
}

TEST(memory_return, a_key_that_is_held_keeps_no_import_and_gives_an_error)
{
    for (Ending ending : {HOOKED_FREE, UNHOOKED_FREE, CLOSE, KILL}) {
        run_ranks({importer(ending, await_unmapping, HELD), exporter(ending)},
                  all_gpus);
    }
}

/* A check shows itself by closing the import of a decoy. */
void await_two_checks(const Rank &rank)
{
    for (int i = 0; i < 2; ++i) {
        Remote decoy(rank);
        unsigned long with_decoy = cache_counter("mappings");

        rank.meet();
        await([&] { return cache_counter("mappings") < with_decoy; });
    }
}

void offer_two_decoys(const Rank &rank, Uct &uct, Gpu &gpu)
{
    Buffer decoy(gpu, size, 0);

    for (int i = 0; i < 2; ++i) {
        uct_mem_h memh = uct.offer(rank, decoy);

        rank.meet();
        MUST(uct.withdraw(memh));
    }
}

/* Rank 0 holds the key of a buffer, which is withdrawn between the bodies. */
void run_withdrawal(const std::function<void(Initiator &)> &before,
                    const std::function<void(Initiator &)> &after,
                    const Environment &environment = {})
{
    auto import = [&](const Rank &rank) {
        Initiator self(rank, size);

        before(self);
        rank.meet();
        await_two_checks(rank);
        after(self);
        rank.meet();
    };
    auto offer = [](const Rank &rank) {
        Gpu gpu(1);
        Buffer buffer(gpu, size, peer_seed);
        Uct uct("ze_ipc");

        uct.connect(rank);
        uct_mem_h memh = uct.offer(rank, buffer);
        rank.meet();
        MUST(uct.withdraw(memh));
        offer_two_decoys(rank, uct, gpu);
        rank.meet();
    };

    run_ranks({import, offer}, environment);
}

void expect_transfer_fails(Initiator &self)
{
    ExpectLog log("during a transfer");

    EXPECT_EQ(self.uct.flush(), UCS_ERR_CONNECTION_RESET);
}

TEST(memory_return, a_copy_in_flight_keeps_its_import_until_it_has_ended)
{
    run_withdrawal(
            [](Initiator &self) {
                self.uct.get(self.local, self.remote,
                             {{0, size, peer_seed, 0}});
            },
            [](Initiator &self) {
                EXPECT_EQ(cache_counter("mappings"), 1U);
                expect_transfer_fails(self);
                await_unmapping(self.rank);
            });
}

TEST(memory_return, a_queued_copy_keeps_no_import_and_never_runs)
{
    run_withdrawal(
            [](Initiator &self) {
                self.uct.get(self.local, self.remote, {{0, 8, peer_seed, 0}});
            },
            [](Initiator &self) {
                EXPECT_EQ(cache_counter("mappings"), 0U);
                expect_transfer_fails(self);
                EXPECT_TRUE(self.local.holds());
            });
}

TEST_WITH(ARC_B, memory_return,
          a_pointer_from_a_key_keeps_its_import_until_the_release)
{
    void *pointer = nullptr;

    run_withdrawal(
            [&](Initiator &self) {
                MUST(uct_rkey_ptr(self.remote.component, &self.remote.bundle,
                                  self.remote.address, &pointer));
            },
            [&](Initiator &self) {
                EXPECT_TRUE(Region(self.gpu, pointer, size)
                                    .holds({{0, size, peer_seed, 0}}));
                self.remote.release();
                EXPECT_EQ(cache_counter("mappings"), 0U);
            });
}

TEST(memory_return, an_import_stays_for_a_live_key_and_returns_for_a_new_one)
{
    auto import = [](const Rank &rank) {
        Initiator self(rank, size);
        Remote second(rank);

        rank.meet();
        await_two_checks(rank);
        expect_key_is_refused(self);
        EXPECT_TRUE(self.uct.reads(self.local, second, peer_seed));
        EXPECT_EQ(cache_counter("mappings"), 1U);
        rank.meet();
        await_unmapping(rank);

        Remote third(rank);
        EXPECT_TRUE(self.uct.reads(self.local, third, peer_seed));
        expect_key_is_refused(self);
        rank.meet();
    };
    auto offer = [](const Rank &rank) {
        Gpu gpu(1);
        Buffer buffer(gpu, size, peer_seed);
        Uct uct("ze_ipc");

        uct.connect(rank);
        uct_mem_h first  = uct.offer(rank, buffer);
        uct_mem_h second = uct.offer(rank, buffer);
        rank.meet();
        MUST(uct.withdraw(first));
        offer_two_decoys(rank, uct, gpu);
        rank.meet();
        MUST(uct.withdraw(second));
        uct.offer(rank, buffer);
        rank.meet();
    };

    run_ranks({import, offer});
}

/* Rank 2 allocates when told to, on the exporter's card. */
void succeed_the_exporter(const Rank &rank)
{
    Gpu gpu(1);

    rank.meet();
    await([&] { return has_room(gpu); });
    rank.meet();
}

void await_successor(const Rank &rank)
{
    rank.meet(2);
    rank.meet(2);
}

TEST_WITH(ONE_DRIVER, memory_return,
          it_can_be_allocated_again_however_the_exporter_ends)
{
    for (Ending ending : {HOOKED_FREE, UNHOOKED_FREE, CLOSE, KILL}) {
        for (Key key : {RELEASED, HELD}) {
            SharedState state;

            run_ranks({importer(ending, await_successor, key), exporter(ending),
                       succeed_the_exporter},
                      small_cards(state));
        }
    }
}

TEST_WITH(ONE_DRIVER, memory_return,
          a_departed_peers_memory_stays_only_while_it_is_used)
{
    auto import = [](const Rank &rank) {
        Initiator self(rank, size);
        uct_ep_h kept = self.uct.ep;
        auto pid      = rank.receive<pid_t>();
        Gpu peers(1);

        self.uct.get(self.local, self.remote, {{0, size, peer_seed, 0}});
        self.uct.connect(self.peer_address);
        self.uct.disconnect();
        self.uct.ep = kept;
        MUST(self.uct.flush());
        EXPECT_TRUE(self.local.holds({{0, size, peer_seed, 0}}));

        void *pointer;
        MUST(uct_rkey_ptr(self.remote.component, &self.remote.bundle,
                          self.remote.address, &pointer));
        self.uct.disconnect();
        kill_rank(pid);
        EXPECT_FALSE(has_room(peers));
        self.remote.release();
        await_successor(rank);
    };
    SharedState state;

    run_ranks({import, exporter(KILL), succeed_the_exporter},
              small_cards(state));
}

/* No allocation may fail, and none waits: the next send frees the last. */
TEST_WITH(ONE_DRIVER, memory_return,
          sends_from_ever_new_addresses_pin_one_dead_buffer)
{
    constexpr unsigned rounds = 100;

    for (bool bypass_hooks : {false, true}) {
        auto body = [=](const Rank &rank) {
            Gpu gpu(rank.index);
            VirtualRange range(gpu, 0, rounds);
            Ucp ucp(rank);

            range.bypass_hooks = bypass_hooks;
            for (unsigned round = 0; round < rounds; ++round) {
                Region local(gpu, range.data + (round * VirtualRange::piece),
                             16 * KiB);

                range.map(round);
                local.fill((2 * round) + rank.index);
                ucp.transfer(local, {0, local.size, 2UL * round, 0});
                range.unmap(round);
                ASSERT_LE(cache_counter("mappings"), 1U);
            }
            EXPECT_EQ(ucp.direct_bytes(), 16 * KiB * rounds);
        };
        SharedState state;

        run_pair(body, small_cards(state));
    }
}

} // namespace
