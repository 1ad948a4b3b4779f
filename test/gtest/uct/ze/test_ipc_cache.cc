/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The importer's cache: what it maps, keeps and lets go. */

#include <common/keys.h>
#include <contract/simulated.h>

#include <ucs/datastruct/string_buffer.h>
#include <ucs/vfs/base/vfs_obj.h>

#include <algorithm>
#include <deque>
#include <thread>

namespace
{

/* Offers buffers whose seeds count up from 100 times its rank, and sleeps. */
Body offer_buffers(size_t count, size_t size)
{
    return [=](const Rank &rank) {
        Gpu gpu(1);
        std::deque<Buffer> buffers;
        Uct uct("ze_ipc");

        uct.connect(rank);
        for (size_t i = 0; i < count; ++i) {
            uct.offer(rank, buffers.emplace_back(gpu, size,
                                                 (100UL * rank.index) + i));
        }
        rank.meet();
    };
}

struct Importer : Uct {
    explicit Importer(const Rank &rank) : Uct("ze_ipc"), rank(rank)
    {
        connect(rank);
    }

    std::deque<Remote> accept(size_t count) const
    {
        std::deque<Remote> remotes;

        while (remotes.size() < count) {
            MUST(remotes.emplace_back(rank).status);
        }
        return remotes;
    }

    const Rank &rank;
};

/* Large enough to stay out of the driver's pools */
constexpr size_t unpooled = 3 * MiB;

void expect_imports_after_many_unpacks(unsigned long imports,
                                       const Environment &environment)
{
    auto body = [=](Initiator &self) {
        self.remote.release();
        for (int i = 0; i < 20; ++i) {
            self.local.fill(own_seed);
            EXPECT_TRUE(self.uct.reads(
                    self.local, Remote(self.remote.address, self.remote.packed),
                    peer_seed));
        }
        EXPECT_EQ(cache_counter("imports"), imports);
    };

    run_initiator(64 * KiB, body, environment);
}

TEST(ipc_cache, one_import_serves_every_unpacking)
{
    expect_imports_after_many_unpacks(1, {});
}

TEST(ipc_cache, keeps_nothing_when_disabled)
{
    expect_imports_after_many_unpacks(21, {{"UCX_ZE_IPC_ENABLE_CACHE", "n"}});
    expect_imports_after_many_unpacks(21, {{"UCX_ZE_IPC_CACHE_MAX_SIZE", "0"}});
}

TEST_WITH(ARC_B, ipc_cache, pooled_allocations_share_one_import)
{
    auto import = [](const Rank &rank) {
        Gpu gpu(0);
        Buffer local(gpu, 4 * KiB, own_seed);
        Importer uct(rank);
        uint64_t seed = 100;

        uct.reg(local);

        for (const Remote &remote : uct.accept(64)) {
            EXPECT_TRUE(uct.reads(local, remote, seed++));
        }

        if ((driver_name() != "host") && (driver_name() != "intel")) {
            skip_test("needs a driver that is known to pool allocations");
        }
        EXPECT_EQ(cache_counter("imports"), 1U);
        rank.meet();
    };

    run_ranks({import, offer_buffers(64, 4 * KiB)}, one_gpu);
}

void expect_limit_keeps(unsigned long idle, const Environment &environment)
{
    auto import = [=](const Rank &rank) {
        Gpu gpu(0);
        Buffer local(gpu, KiB, own_seed);
        Importer uct(rank);
        uct.reg(local);
        std::deque<Remote> remotes = uct.accept(12);
        uint64_t seed              = 100;

        EXPECT_EQ(cache_counter("mappings"), 12U);
        for (Remote &remote : remotes) {
            EXPECT_TRUE(uct.reads(local, remote, seed++));
            remote.release();
        }
        EXPECT_EQ(cache_counter("mappings"), idle);

        /* It is the last ones that were kept. */
        EXPECT_TRUE(uct.reads(
                local, Remote(remotes[11].address, remotes[11].packed), 111));
        EXPECT_EQ(cache_counter("imports"), 12U);
        EXPECT_TRUE(uct.reads(
                local, Remote(remotes[0].address, remotes[0].packed), 100));
        EXPECT_EQ(cache_counter("imports"), 13U);
        rank.meet();
    };

    run_ranks({import, offer_buffers(12, 4 * MiB)}, environment);
}

TEST(ipc_cache, limits_evict_idle_mappings_and_never_one_in_use)
{
    expect_limit_keeps(4, {{"UCX_ZE_IPC_CACHE_MAX_REGIONS", "4"}});
    expect_limit_keeps(2, {{"UCX_ZE_IPC_CACHE_MAX_SIZE", "9m"}});
    expect_limit_keeps(1, {{"UCX_ZE_IPC_CACHE_MAX_SIZE", "1k"}});
}

TEST(ipc_cache, a_copy_in_flight_keeps_its_mapping)
{
    auto body = [](Initiator &self) {
        std::vector<Piece> pieces = scatter(1000, KiB, peer_seed);

        self.uct.get(self.local, self.remote, pieces);
        self.remote.release();
        EXPECT_EQ(cache_counter("mappings"), 1U);
        MUST(self.uct.flush());
        EXPECT_TRUE(self.local.holds(pieces));
        EXPECT_EQ(cache_counter("mappings"), 0U);
    };

    run_initiator(2 * MiB, body, {{"UCX_ZE_IPC_ENABLE_CACHE", "n"}});
}

TEST(ipc_cache, equal_addresses_of_two_peers_stay_apart)
{
    auto import = [](const Rank &rank) {
        Gpu gpu(0);
        Buffer local(gpu, MiB, own_seed);
        Uct uct("ze_ipc");
        uct.reg(local);
        uct_ep_h eps[]  = {uct.connect(rank, 1), uct.connect(rank, 2)};
        Remote offers[] = {Remote(rank, 1), Remote(rank, 2)};

        for (uint64_t round = 0; round < 20; ++round) {
            const Remote &offer = offers[round % 2];

            uct.ep = eps[round % 2];
            EXPECT_TRUE(uct.reads(local, Remote(offer.address, offer.packed),
                                  100 * (1 + (round % 2))));
        }
        EXPECT_EQ(cache_counter("imports"), 2U);
        if (driver_name() == "host") {
            EXPECT_EQ(offers[0].address, offers[1].address);
        }
        rank.meet(1);
        rank.meet(2);
    };

    run_ranks({import, offer_buffers(1, unpooled), offer_buffers(1, unpooled)});
}

/* An exporter's thread closes a request's socket after it has answered. */
size_t count_fds_once_down_to(size_t expected)
{
    for (int tries = 0; (tries < 10000) && (count_fds() > expected); ++tries) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return count_fds();
}

/* The peer keeps one registration for each address, as UCP's cache would. */
void expect_new_bytes_after_each_realloc(const std::vector<size_t> &sizes,
                                         bool bypass_hooks)
{
    constexpr uint64_t warm_up = 10, rounds = warm_up + 200;
    auto import = [&](const Rank &rank) {
        Gpu gpu(0);
        Buffer local(gpu, *std::min_element(sizes.begin(), sizes.end()),
                     own_seed);
        Importer uct(rank);
        size_t fds = 0;

        for (uint64_t round = 0; round < rounds; ++round) {
            ASSERT_TRUE(uct.reads(local, Remote(rank), round))
                    << "round " << round;
            ASSERT_LE(cache_counter("mappings"), sizes.size());
            fds = (round < warm_up) ? std::max(fds, count_fds()) : fds;
            ASSERT_LE(count_fds(), fds);
            rank.meet();
        }
    };
    auto reallocate = [&](const Rank &rank) {
        Gpu gpu(1);
        Uct uct("ze_ipc");
        std::map<std::pair<char *, size_t>, uct_mem_h> registrations;
        size_t fds = 0;

        uct.connect(rank);
        for (uint64_t round = 0; round < rounds; ++round) {
            Buffer buffer(gpu, sizes[round % sizes.size()], round);
            uct_mem_h &memh = registrations[{buffer.data, buffer.size}];

            buffer.bypass_hooks = bypass_hooks;
            memh                = (memh != nullptr) ? memh : uct.reg(buffer);
            rank.send(buffer.address());
            rank.send_bytes(uct.pack(memh));
            rank.meet();
            fds = (round < warm_up) ? std::max(fds, count_fds()) : fds;
            ASSERT_LE(count_fds_once_down_to(fds), fds);
        }
        EXPECT_LT(registrations.size(), rounds / 2)
                << "addresses were not reused";
    };

    run_ranks({import, reallocate});
}

TEST(ipc_cache, get_after_peer_realloc_reads_new_buffer)
{
    expect_new_bytes_after_each_realloc({unpooled}, false);
}

TEST(ipc_cache, get_after_peer_realloc_past_the_hooks_reads_new_buffer)
{
    expect_new_bytes_after_each_realloc({unpooled}, true);
}

TEST(ipc_cache, get_after_peer_realloc_of_other_sizes_reads_new_buffer)
{
    expect_new_bytes_after_each_realloc({MiB, 7 * MiB, unpooled, 100}, true);
}

TEST(ipc_cache, get_after_peer_remap_reads_new_memory)
{
    auto import = [](const Rank &rank) {
        Gpu gpu(0);
        Buffer local(gpu, VirtualRange::piece, own_seed);
        Importer uct(rank);

        for (uint64_t round = 0; round < 5; ++round) {
            EXPECT_TRUE(uct.reads(local, Remote(rank), round));
            rank.meet();
        }
    };
    auto remap = [](const Rank &rank) {
        Gpu gpu(1);
        VirtualRange range(gpu, 2);
        Region second(gpu, range.data + VirtualRange::piece,
                      VirtualRange::piece);
        Uct uct("ze_ipc");
        uct_mem_h memh = uct.reg(second);

        uct.connect(rank);
        for (uint64_t round = 0; round < 5; ++round) {
            range.replace(1);
            second.fill(round);
            rank.send(second.address());
            rank.send_bytes(uct.pack(memh));
            rank.meet();
        }
    };

    run_ranks({import, remap});
}

TEST(ipc_cache, a_new_import_evicts_what_the_peer_gave_up)
{
    auto import = [](const Rank &rank) {
        Importer uct(rank);

        for (int round = 0; round < 10; ++round) {
            uct.accept(1);
            EXPECT_EQ(cache_counter("mappings"), 1U);
            rank.meet();
        }
    };
    auto offer = [](const Rank &rank) {
        Gpu gpu(1);
        std::deque<Buffer> buffers;
        Uct uct("ze_ipc");

        uct.connect(rank);
        for (int round = 0; round < 10; ++round) {
            uct_mem_h memh =
                    uct.offer(rank, buffers.emplace_back(gpu, unpooled, 0));

            rank.meet();
            uct.withdraw(memh);
        }
    };

    run_ranks({import, offer});
}

TEST(ipc_cache, maps_only_on_the_gpus_that_copy)
{
    auto body = [](Initiator &self) {
        need_two_gpus();
        Gpu second(1);
        Buffer on_second(second, MiB, own_seed);

        EXPECT_TRUE(self.uct.reads(self.local, self.remote, peer_seed));
        EXPECT_EQ(cache_counter("imports"), 1U);
        EXPECT_TRUE(self.uct.reads(on_second, self.remote, peer_seed));
        EXPECT_EQ(cache_counter("imports"), 2U);
        EXPECT_EQ(cache_counter("mappings"), 1U);
    };

    run_initiator(
            MiB, body,
            {{"ZE_AFFINITY_MASK", ""}, {"UCX_ZE_IPC_DEVICE_ORDINAL", "0"}});
}

TEST(ipc_cache, a_wrong_guess_of_the_gpu_is_not_repeated)
{
    auto import = [](const Rank &rank) {
        need_two_gpus();
        Gpu gpu(0);
        Buffer local(gpu, KiB, own_seed);
        Importer uct(rank);

        for (uint64_t seed = 100; seed < 104; ++seed) {
            EXPECT_TRUE(uct.reads(local, Remote(rank), seed));
        }
        EXPECT_EQ(cache_counter("imports"), 1U + 4U);
        rank.meet();
    };

    run_ranks({import, offer_buffers(4, unpooled)}, all_gpus);
}

/* The key's first use binds what its unpacking only tried. */
TEST_WITH(ONE_DRIVER, ipc_cache,
          a_bind_that_failed_once_is_tried_for_later_keys)
{
    auto import = [](const Rank &rank) {
        const sim_failure_t once = {
                1, false, {}, "zeContextMakeMemoryResident", false};
        Gpu gpu(1);
        Buffer local(gpu, KiB, own_seed);
        Importer uct(rank);
        Remote first(rank);
        ExpectLog log("relayed", ExpectLog::perhaps);

        ASSERT_TRUE(control().fail(&once));
        EXPECT_TRUE(uct.reads(local, first, 100));
        EXPECT_NE(control().failed_function(), nullptr);
        EXPECT_EQ(cache_counter("imports"), 1U);
        first.release();

        local.fill(own_seed);
        EXPECT_TRUE(uct.reads(local, Remote(first.address, first.packed), 100));
        EXPECT_EQ(cache_counter("imports"), 2U);
        rank.meet();
    };

    run_ranks({import, offer_buffers(1, unpooled)},
              on_software_driver(all_gpus));
}

TEST(ipc_cache, threads_with_their_own_workers_share_it)
{
    auto body = [](Initiator &self) {
        std::vector<std::thread> threads(4);

        self.remote.release();
        for (std::thread &thread : threads) {
            thread = std::thread([&] {
                Buffer local(self.gpu, self.local.size, own_seed);
                Uct uct("ze_ipc");

                uct.connect(self.peer_address);
                for (int i = 0; i < 50; ++i) {
                    local.fill(own_seed);
                    EXPECT_TRUE(uct.reads(
                            local,
                            Remote(self.remote.address, self.remote.packed),
                            peer_seed));
                }
            });
        }
        for (std::thread &thread : threads) {
            thread.join();
        }
        EXPECT_EQ(cache_counter("mappings"), 0U);
    };

    run_initiator(16 * KiB, body, {{"UCX_ZE_IPC_ENABLE_CACHE", "n"}});
}

unsigned long regions_in_rcache(const Remote &remote)
{
    const auto &key =
            *reinterpret_cast<const uct_ze_ipc_key_t *>(remote.packed.data());
    ucs_string_buffer_t text;
    char path[80];

    snprintf(path, sizeof(path), "/ucs/rcache/ze_ipc_cache_%016lx/num_regions",
             key.exporter.id);
    ucs_string_buffer_init(&text);
    MUST(ucs_vfs_path_read_file(path, &text));
    unsigned long count = std::stoul(ucs_string_buffer_cstr(&text));
    ucs_string_buffer_cleanup(&text);
    return count;
}

TEST_WITH(ONE_SETUP, ipc_cache, a_lookup_that_misses_leaves_no_region_behind)
{
    constexpr size_t piece = VirtualRange::piece;
    auto import            = [](const Rank &rank) {
        ExpectLog log("has no memory mapped at", ExpectLog::some);
        Initiator self(rank, KiB);

        EXPECT_TRUE(self.uct.reads(self.local, self.remote, peer_seed));
        for (size_t offset = piece; offset < 2 * piece; offset += 64 * KiB) {
            EXPECT_EQ(self.uct.get(self.local.data, 8,
                                   self.remote.address + offset,
                                   self.remote.bundle.rkey),
                      UCS_ERR_INVALID_ADDR);
        }
        EXPECT_EQ(regions_in_rcache(self.remote), 1U);
        rank.meet();
    };
    auto offer = [](const Rank &rank) {
        Gpu gpu(1);
        VirtualRange range(gpu, 1, 1);
        Uct uct("ze_ipc");

        Region(gpu, range.data, piece).fill(peer_seed);
        uct.connect(rank);
        uct.offer(rank, Region(gpu, range.data, 2 * piece));
        rank.meet();
    };

    run_ranks({import, offer});
}

} // namespace
