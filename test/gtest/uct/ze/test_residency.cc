/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* A peer's memory is resident only where, and only while, it is used. */

#include <common/uct.h>
#include <common/wire.h>
#include <contract/objects.h>
#include <contract/simulated.h>

extern "C" {
#include <uct/ze/base/ze_usage.h>
}

#include <deque>

namespace
{

constexpr size_t size = 32 * MiB, card_size = 256 * MiB;

/* What the check of a pair keeps on the owner's GPU, and on each that copies */
constexpr size_t probe = MiB, tested = size + (64 * KiB);

/* The importer works on GPU 0 and has a buffer on 2; 1 is the owner. */
struct Machine {
    Machine()
    {
        while (gpus.size() < 4) {
            gpus.emplace_back(gpus.size());
            idle.push_back(device_stats(gpus.back().device));
        }
    }

    std::vector<uint64_t>
    each(const std::function<uint64_t(const Gpu &)> &read) const
    {
        std::vector<uint64_t> values;

        values.reserve(gpus.size());
        for (const Gpu &gpu : gpus) {
            values.push_back(read(gpu));
        }
        return values;
    }

    std::vector<uint64_t> resident() const
    {
        return each([](const Gpu &gpu) {
            return device_stats(gpu.device).resident_peer_bytes;
        });
    }

    std::vector<uint64_t> used() const
    {
        return each([](const Gpu &gpu) {
            return card_size -
                   uct_ze_usage_query(gpu.driver, gpu.device).free_bytes;
        });
    }

    bool has_no_new_queue(unsigned ordinal) const
    {
        return device_stats(gpus[ordinal].device).queues ==
               idle[ordinal].queues;
    }

    std::deque<Gpu> gpus;
    std::vector<sim_device_stats_t> idle;
};

using Bytes = std::vector<uint64_t>;

TEST_WITH(ONE_SETUP, residency,
          only_the_gpu_that_copies_is_touched_and_release_ends_access)
{
    auto import = [](const Rank &rank) {
        Machine machine;
        Buffer local(machine.gpus[0], size, own_seed),
                other(machine.gpus[2], size, 0);
        Uct uct("ze_ipc");

        /* The guess for the key is then GPU 2, and wrong. */
        uct.reg(local);
        uct.reg(other);
        uct.connect(rank);
        Remote remote(rank);
        EXPECT_EQ(machine.resident(), Bytes({0, 0, 0, 0}));

        EXPECT_TRUE(uct.reads(local, remote, peer_seed));
        EXPECT_EQ(machine.resident(), Bytes({size, 0, 0, 0}));
        EXPECT_EQ(machine.used(), Bytes({tested, size + probe, tested, 0}));
        for (unsigned ordinal : {1, 2, 3}) {
            EXPECT_TRUE(machine.has_no_new_queue(ordinal));
        }

        /* Cached */
        remote.release();
        EXPECT_EQ(machine.resident(), Bytes({size, 0, 0, 0}));

        rank.meet();
        await([&] {
            return machine.used() == Bytes({tested, probe, tested, 0});
        });
        await([] {
            return driver_stats().live.imports == 2; /* probes */
        });
        EXPECT_EQ(machine.resident(), Bytes({0, 0, 0, 0}));
        rank.meet();
    };
    auto offer = [](const Rank &rank) {
        Gpu gpu(1);
        Uct uct("ze_ipc");

        uct.connect(rank);
        {
            Buffer buffer(gpu, size, peer_seed);

            uct.offer(rank, buffer);
            rank.meet();
        }
        rank.meet();
    };
    SharedState state;

    run_ranks({import, offer},
              on_software_driver({{"ZE_SIM_GPUS", "4"},
                                  {"ZE_SIM_MEMORY_MIB", "256"},
                                  {"ZE_SIM_STATE", state.file()}}));
}

TEST_WITH(ONE_SETUP, residency, without_the_cache_it_ends_with_the_key)
{
    auto body = [](Initiator &self) {
        EXPECT_TRUE(self.uct.reads(self.local, self.remote, peer_seed));
        EXPECT_EQ(device_stats(self.gpu.device).resident_peer_bytes, 4 * MiB);
        self.remote.release();
        EXPECT_EQ(device_stats(self.gpu.device).resident_peer_bytes, 0U);
        await([] {
            return driver_stats().live.imports == 1; /* the probe */
        });
    };

    run_initiator(4 * MiB, body,
                  on_software_driver({{"UCX_ZE_IPC_ENABLE_CACHE", "n"}}));
}

/* Linux would back it with the host's RAM. */
TEST_WITH(ONE_SETUP, residency, a_buffer_is_bound_before_it_is_exported)
{
    auto body = [](const Rank &) {
        Gpu gpu(0);
        Untouched fresh(gpu, 4 * MiB), pooled(gpu, KiB);
        Uct uct("ze_ipc");

        for (const Untouched *buffer : {&fresh, &pooled}) {
            const auto key =
                    parse<uct_ze_ipc_key_t>(uct.pack(uct.reg(*buffer)));

            EXPECT_EQ(ask(key, fds_request(key)).fds.size(), 3U);
        }
        EXPECT_GT(driver_stats().exports, 0U);
        EXPECT_EQ(driver_stats().unbound_exports, 0U);
    };

    run_alone(body, on_software_driver(one_gpu));
}

} // namespace
