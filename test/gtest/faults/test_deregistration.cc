/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Once a local buffer is deregistered, the application may reuse it. */

#include <common/containers.h>
#include <common/ucp.h>
#include <common/uct.h>

#include <atomic>
#include <sys/syscall.h>
#include <thread>

namespace
{

constexpr size_t size = 2 * MiB, block = 4 * KiB;
constexpr uint64_t reused_seed = 9;

/* Enough for batches that run, that wait and that are open */
const Environment small_batches = {{"UCX_ZE_IPC_BATCH_SIZE", "8"},
                                   {"UCX_ZE_IPC_GATHER", "n"}};

std::vector<Piece> blocks()
{
    return scatter(203, block, peer_seed);
}

TEST(deregistration, no_get_lands_later_and_each_still_completes)
{
    auto body = [](Initiator &self) {
        Completion done(static_cast<int>(blocks().size()));

        self.uct.get(self.local, self.remote, blocks(), &done);
        MUST(self.uct.withdraw(self.memh));
        EXPECT_EQ(done.calls, 0U);
        EXPECT_TRUE(self.local.holds(blocks()));

        self.local.fill(reused_seed);
        MUST(self.uct.wait(done));
        EXPECT_TRUE(self.local.holds());
    };
    Environment relayed = small_batches;

    relayed["UCX_ZE_STAGE_PAIRS"] = "all";
    run_initiator(size, body, small_batches);
    run_initiator(size, body, relayed);
}

TEST(deregistration, ends_a_get_that_followed_a_short_copy_of_its_range)
{
    run_initiator(KiB, [](Initiator &self) {
        const std::vector<Piece> whole = {{0, KiB, peer_seed, 0}};
        Uct copy("ze_copy");
        char bytes[KiB];

        copy.connect(copy.address());
        MUST(uct_ep_get_short(copy.ep, bytes, KiB, self.local.address(), 0));
        self.uct.get(self.local, self.remote, whole);
        MUST(self.uct.withdraw(self.memh));
        EXPECT_TRUE(self.local.holds(whole));
        MUST(self.uct.flush());
    });
}

/* Two processes often have their buffers at one address. */
TEST_WITH(ONE_DRIVER, deregistration, a_relays_remote_address_is_no_local_one)
{
    auto body = [](Initiator &self) {
        Buffer other(self.gpu, size, own_seed);
        const Piece piece = {0, block, peer_seed, 0};

        ASSERT_EQ(self.local.address(), self.remote.address);
        self.uct.get(other, self.remote, {piece});
        MUST(self.uct.withdraw(self.memh));
        EXPECT_EQ(self.uct.counter("relayed_bytes"), 0U);
        MUST(self.uct.flush());
        EXPECT_EQ(self.uct.counter("relayed_bytes"), block);
        EXPECT_TRUE(other.holds({piece}));
    };

    run_initiator(size, body,
                  on_software_driver({{"UCX_ZE_STAGE_PAIRS", "all"}}));
}

TEST(deregistration, a_put_sends_what_the_buffer_held_before)
{
    const std::vector<Piece> pieces = scatter(203, block, own_seed);
    auto body                       = [&](Initiator &self) {
        self.uct.put(self.local, self.remote, pieces);
        MUST(self.uct.withdraw(self.memh));
        self.local.fill(reused_seed);
        MUST(self.uct.flush());
    };

    run_initiator(size, body, small_batches, pieces);
}

TEST(deregistration, of_another_buffer_leaves_the_copies_queued)
{
    run_initiator(size, [](Initiator &self) {
        const Piece piece = {block, block, peer_seed, 0};

        self.uct.get(self.local, self.remote, {piece});
        for (size_t offset : {size_t(0), 2 * block}) {
            Region neighbour(self.gpu, self.local.data + offset, block);

            MUST(self.uct.withdraw(self.uct.reg(neighbour)));
        }
        EXPECT_EQ(self.uct.counter("batches"), 0U);
        MUST(self.uct.flush());
        EXPECT_TRUE(self.local.holds({piece}));
    });
}

TEST(deregistration, from_a_completion_ends_the_later_gets)
{
    auto body = [](Initiator &self) {
        const std::vector<Piece> pieces = blocks();
        Completion first;

        first.then = [&] {
            MUST(self.uct.withdraw(self.memh));
            self.local.fill(reused_seed);
        };
        self.uct.get(self.local, self.remote, {pieces[0]}, &first);
        self.uct.get(self.local, self.remote, pieces);
        MUST(self.uct.flush());
        EXPECT_EQ(first.calls, 1U);
        EXPECT_TRUE(self.local.holds());
    };

    run_initiator(size, body, small_batches);
}

/* The worker's thread goes on with another buffer, as NIXL's calls progress. */
TEST(deregistration, from_another_thread_ends_the_gets_of_a_busy_worker)
{
    auto body = [](Initiator &self) {
        Buffer other(self.gpu, size, own_seed);
        const Piece piece = {0, block, peer_seed, 0};

        for (unsigned round = 0; round < 10; ++round) {
            uct_md_mem_dereg_params_t params = {};
            std::atomic<bool> is_done        = false;

            params.field_mask = UCT_MD_MEM_DEREG_FIELD_MEMH;
            MUST(uct_md_mem_reg(self.uct.md, self.local.data, size,
                                UCT_MD_MEM_ACCESS_RMA, &params.memh));
            self.uct.get(self.local, self.remote, blocks());
            std::thread thread([&] {
                MUST(uct_md_mem_dereg_v2(self.uct.md, &params));
                self.local.fill(reused_seed + round);
                is_done = true;
            });
            for (unsigned posted = 0; !is_done; ++posted) {
                if (posted < 100) {
                    self.uct.get(other, self.remote, {piece});
                }
                uct_worker_progress(self.uct.worker);
            }
            thread.join();
            self.uct.get(other, self.remote, {piece});
            MUST(self.uct.flush());
            ASSERT_TRUE(self.local.holds());
        }
        EXPECT_TRUE(other.holds({piece}));
    };

    run_initiator(size, body, small_batches);
}

/* As NIXL releases a request and deregisters its memory */
void expect_unmap_ends_gets(
        ucs_memory_type_t type, Environment environment,
        const std::function<void()> &prepare = [] {})
{
    auto body = [=](const Rank &rank) {
        prepare();
        Gpu gpu(rank.index);
        Buffer local(gpu, size, seeds[rank.index],
                     (rank.index == 0) ? type : UCS_MEMORY_TYPE_ZE_DEVICE);
        Ucp ucp(rank);
        ucp_mem_map_params_t params = {};
        ucp_mem_h memh;

        params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                            UCP_MEM_MAP_PARAM_FIELD_LENGTH;
        params.address    = local.data;
        params.length     = size;
        ucp.share(local);
        if (rank.index == 0) {
            MUST(ucp_mem_map(ucp.context, &params, &memh));
            for (const Piece &piece : blocks()) {
                ucp_request_free(ucp.get(local, piece));
            }
            MUST(ucp_mem_unmap(ucp.context, memh));
            EXPECT_TRUE(local.holds(blocks()));
            local.fill(reused_seed);
            MUST(ucp.flush());
            EXPECT_TRUE(local.holds());
        }
        EXPECT_EQ(ucp.direct_bytes(), blocks().size() * block);
    };

    environment.insert(small_batches.begin(), small_batches.end());
    run_pair(body, environment);
}

TEST(deregistration, ucp_mem_unmap_ends_the_gets_without_ucps_cache)
{
    expect_unmap_ends_gets(UCS_MEMORY_TYPE_ZE_DEVICE,
                           {{"UCX_RCACHE_ENABLE", "n"}});
}

TEST(deregistration, ucp_mem_unmap_ends_the_gets_although_ucp_caches)
{
    for (ucs_memory_type_t type :
         {UCS_MEMORY_TYPE_ZE_DEVICE, UCS_MEMORY_TYPE_HOST}) {
        expect_unmap_ends_gets(type, {});
    }
}

TEST(deregistration, it_ends_more_gets_than_the_engine_has_batches_for)
{
    expect_unmap_ends_gets(UCS_MEMORY_TYPE_ZE_DEVICE,
                           {{"UCX_ZE_IPC_MAX_BATCHES", "2"}});
}

/* UCX's own thread has that name. */
TEST(deregistration, it_ends_them_on_a_thread_of_any_name)
{
    expect_unmap_ends_gets(UCS_MEMORY_TYPE_ZE_DEVICE, {}, [] {
        MUST(pthread_setname_np(pthread_self(), "async"));
    });
}

TEST(deregistration, it_ends_them_where_a_sandbox_refuses_membarrier)
{
    expect_unmap_ends_gets(UCS_MEMORY_TYPE_ZE_DEVICE, {}, [] {
        filter_call(SYS_membarrier, SECCOMP_RET_ERRNO | EPERM);
    });
}

} // namespace
