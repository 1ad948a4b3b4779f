/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* What may happen between two steps of a transfer. */

#include <common/uct.h>
#include <contract/simulated.h>

#include <ucm/api/ucm.h>

#include <chrono>
#include <climits>
#include <utility>

namespace
{

/* Lets the peer act once, after the plugin's handler and before the unmap. */
void yield_to_peer(ucm_event_type_t, ucm_event_t *, void *arg)
{
    const Rank *rank = std::exchange(*static_cast<const Rank **>(arg), nullptr);

    if (rank != nullptr) {
        rank->meet();
        rank->meet();
    }
}

TEST(between, the_hook_and_the_unmap_a_get_does_not_pin_the_old_piece)
{
    constexpr size_t size   = 4 * MiB;
    constexpr uint64_t anew = 3;

    auto offer = [](const Rank &rank) {
        Gpu gpu(1);
        Uct uct("ze_ipc");
        VirtualRange range(gpu, 2);
        Region region(gpu, range.data, size);
        const Rank *once = &rank;

        region.fill(peer_seed);
        uct.connect(rank);
        uct.offer(rank, region);
        MUST(ucm_set_event_handler(UCM_EVENT_MEM_TYPE_FREE, INT_MAX,
                                   yield_to_peer, static_cast<void *>(&once)));
        range.replace(1);
        ucm_unset_event_handler(UCM_EVENT_MEM_TYPE_FREE, yield_to_peer,
                                static_cast<void *>(&once));
        ASSERT_EQ(once, nullptr);
        region.fill(anew);
        rank.meet();
        rank.meet();
    };

    run_ranks({reader_of(size, {peer_seed, anew}), offer});
}

TEST_WITH(ONE_DRIVER, lost_gpu, a_slow_one_is_not_hung_for_a_few_failed_queries)
{
    auto body = [](Initiator &self) {
        const sim_failure_t queries = {1, true, ZE_RESULT_ERROR_UNKNOWN,
                                       "zeEventQueryStatus", false},
                            none    = {};
        auto progress_for           = [&](std::chrono::milliseconds time) {
            auto end = std::chrono::steady_clock::now() + time;

            while (std::chrono::steady_clock::now() < end) {
                uct_worker_progress(self.uct.worker);
            }
        };

        control().hang_device(self.gpu.device, true);
        self.uct.get(self.local, self.remote, {{0, KiB, peer_seed, 0}});
        progress_for(std::chrono::milliseconds(1500));
        control().fail(&queries);
        await([&] {
            progress_for(std::chrono::milliseconds(300));
            return control().failed_function() != nullptr;
        });
        control().fail(&none);
        control().hang_device(self.gpu.device, false);

        MUST(self.uct.flush());
        EXPECT_TRUE(self.local.holds({{0, KiB, peer_seed, 0}}));
    };

    run_initiator(KiB, body, on_software_driver({}));
}

} // namespace
