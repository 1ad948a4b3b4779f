/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Many buffers, peers and blocks: a tenth of each, unless at full load. */

#include "usage.h"

#include <common/ucp.h>
#include <common/uct.h>

#include <ctime>
#include <deque>
#include <sys/resource.h>

namespace
{

size_t scaled(size_t full)
{
    return is_full_load() ? full : full / 10;
}

void use_default_fd_limit()
{
    struct rlimit limit;

    MUST(getrlimit(RLIMIT_NOFILE, &limit));
    limit.rlim_cur = std::min<rlim_t>(limit.rlim_max, 1024);
    MUST(setrlimit(RLIMIT_NOFILE, &limit));
}

/* Prints the CPU time and memory that each phase took. */
class Meter
{
public:
    explicit Meter(const Gpu &gpu) : gpu(gpu), last(Usage::of_process(gpu))
    {
    }

    /* Returns the growth in descriptors and in heap. */
    std::pair<ssize_t, ssize_t> end_phase(const char *what, size_t count)
    {
        const double ms = 1e3 * double(clock() - start) / CLOCKS_PER_SEC;
        const Usage now = Usage::of_process(gpu);
        const std::pair<ssize_t, ssize_t> growth = {now.fds - last.fds,
                                                    now.heap - last.heap};

        printf("%s, %zu: %.1f ms of CPU, %+zd descriptors, %+zd KiB of heap\n",
               what, count, ms, growth.first, growth.second / ssize_t(KiB));
        last  = now;
        start = clock();
        return growth;
    }

private:
    const Gpu &gpu;
    Usage last;
    clock_t start = clock();
};

constexpr size_t buffer_size = 256;

void offer_buffers(const Rank &rank, size_t count, size_t max_fds)
{
    Gpu gpu(1);
    Uct uct("ze_ipc");
    std::deque<Buffer> buffers;
    std::vector<uct_mem_h> memhs(count);

    uct.connect(rank);
    Meter meter(gpu);
    for (size_t i = 0; i < count; ++i) {
        buffers.emplace_back(gpu, buffer_size, 10 + i);
    }
    meter.end_phase("allocate", count);

    for (size_t i = 0; i < count; ++i) {
        MUST(uct_md_mem_reg(uct.md, buffers[i].data, buffer_size,
                            UCT_MD_MEM_ACCESS_RMA, &memhs[i]));
        uct.pack(memhs[i]);
    }
    auto [fds, heap] = meter.end_phase("register and pack", count);
    EXPECT_LE(fds, ssize_t(max_fds));
    EXPECT_LE(heap, ssize_t(count * 2 * KiB));

    /* Shows what the watch over that many exports costs. */
    sleep(1);
    meter.end_phase("idle for a second", count);

    for (size_t i = 0; i < count; ++i) {
        rank.send(buffers[i].address());
        rank.send_bytes(uct.pack(memhs[i]));
    }
    rank.meet();
    meter.end_phase("serve", count);

    /* The last first, so that no search ends at its first step */
    for (size_t i = count; i-- > 0;) {
        buffers.pop_back();
        MUST(uct_md_mem_dereg(uct.md, memhs[i]));
    }
    meter.end_phase("free and deregister", count);
}

void read_buffers(const Rank &rank, size_t count)
{
    Gpu gpu(0);
    Uct uct("ze_ipc");
    Buffer local(gpu, count * buffer_size, own_seed);
    std::deque<Remote> remotes;
    std::vector<Piece> pieces;

    uct.connect(rank);
    uct.reg(local);
    Meter meter(gpu);
    for (size_t i = 0; i < count; ++i) {
        pieces.push_back({i * buffer_size, buffer_size, 10 + i, 0});
        uct.get(local, remotes.emplace_back(rank), {pieces.back()});
    }
    MUST(uct.flush());
    EXPECT_LE(meter.end_phase("unpack and get", count).second,
              ssize_t((count * 4 * KiB) + (4 * MiB)));

    EXPECT_TRUE(local.holds(pieces));
    EXPECT_EQ(uct.counter("bytes"), local.size);
    rank.meet();
}

TEST_WITH(ONE_DRIVER | MANY_OPERATIONS, scale,
          pooled_buffers_are_all_registered_and_read)
{
    const size_t count = scaled(100000);

    run_pair(
            [&](const Rank &rank) {
                use_default_fd_limit();
                if (rank.index == 0) {
                    read_buffers(rank, count);
                } else {
                    offer_buffers(rank, count, 16 + (count / 500));
                }
            },
            one_gpu);
}

/* A test driver holds a descriptor for each, and the plugin at most another. */
TEST_WITH(ONE_DRIVER | MANY_OPERATIONS, scale,
          separate_buffers_are_all_registered_and_read)
{
    const size_t count = scaled(6000);

    run_pair(
            [&](const Rank &rank) {
                need_fds(3 * count);
                if (rank.index == 0) {
                    read_buffers(rank, count);
                } else {
                    offer_buffers(rank, count, 16 + (2 * count));
                }
            },
            all_gpus);
}

TEST_WITH(ONE_DRIVER | MANY_OPERATIONS, scale,
          a_key_beyond_the_limit_is_refused_until_another_goes)
{
    constexpr size_t limit = 1048573;

    auto read = [](const Rank &rank) {
        Initiator self(rank, buffer_size);
        Remote last(rank), beyond(rank), later(rank);

        EXPECT_EQ(beyond.status, UCS_ERR_UNREACHABLE);
        for (const Remote *remote : {&self.remote, &last, &later}) {
            self.local.fill(own_seed);
            EXPECT_TRUE(self.uct.reads(self.local, *remote, peer_seed));
        }
        rank.meet();
    };
    auto offer = [](const Rank &rank) {
        Gpu gpu(1);
        Buffer buffer(gpu, buffer_size, peer_seed);
        Uct uct("ze_ipc");
        uct_mem_h spare = nullptr;

        uct.connect(rank);
        uct.offer(rank, buffer);
        for (size_t keys = 1; keys < limit - 1; ++keys) {
            spare = uct.reg(buffer);
            uct.pack(spare);
        }
        uct.offer(rank, buffer);
        {
            ExpectLog log("can have 1048573 keys out at once");

            uct.offer(rank, buffer);
        }
        uct.withdraw(spare);
        uct.offer(rank, buffer);
        rank.meet();
    };

    run_ranks({read, offer});
}

TEST_WITH(ONE_DRIVER | MANY_OPERATIONS, scale,
          many_peers_are_read_and_written_at_once)
{
    constexpr size_t size = 64 * KiB;
    const unsigned peers  = scaled(64);

    auto initiate = [&](const Rank &rank) {
        use_default_fd_limit();
        Gpu gpu(0);
        Buffer local(gpu, (peers + 1) * size, own_seed);
        Uct uct("ze_ipc");
        std::deque<Remote> remotes;
        std::vector<uct_ep_h> eps;
        std::vector<Piece> pieces;

        uct.reg(local);
        Meter meter(gpu);
        for (unsigned peer = 1; peer <= peers; ++peer) {
            eps.push_back(uct.connect(rank, peer));
            pieces.push_back({peer * size, size, 10 + peer, 0});
            uct.get(local, remotes.emplace_back(rank, peer), {pieces.back()});
            uct.put(local, remotes.back(), {{size, size / 2, own_seed, peer}});
        }
        for (uct_ep_h ep : eps) {
            uct.ep = ep;
            MUST(uct.flush());
        }

        auto [fds, heap] = meter.end_phase("connect, get and put", peers);
        EXPECT_LE(fds, (4L * peers) + 32);
        EXPECT_LE(heap, ssize_t((128 * KiB * peers) + (4 * MiB)));
        EXPECT_TRUE(local.holds(pieces));
        EXPECT_EQ(uct.counter("bytes"), peers * size * 3 / 2);
        for (unsigned peer = 1; peer <= peers; ++peer) {
            rank.meet(peer);
        }
    };
    auto serve = [](const Rank &rank) {
        Gpu gpu(1);
        Buffer buffer(gpu, 2 * size, 10 + rank.index);
        Uct uct("ze_ipc");

        uct.connect(rank);
        uct.offer(rank, buffer);
        rank.meet();
        EXPECT_TRUE(buffer.holds({{size, size / 2, own_seed, rank.index}}));
    };

    std::vector<Body> bodies(peers + 1, serve);
    bodies[0] = initiate;
    run_ranks(bodies);
}

TEST_WITH(ONE_DRIVER | MANY_OPERATIONS, scale,
          blocks_are_all_posted_before_one_flush)
{
    constexpr size_t size = 32;
    const size_t count    = scaled(1000000);

    run_pair([&](const Rank &rank) {
        use_default_fd_limit();
        Gpu gpu(rank.index);
        Buffer local(gpu, 2 * count * size, seeds[rank.index]);
        Ucp ucp(rank);

        ucp.share(local);
        if (rank.index == 0) {
            const std::vector<Piece> blocks = scatter(count, size, seeds[1]);
            Meter meter(gpu);

            for (const Piece &block : blocks) {
                void *request = ucp.get(local, block);

                ASSERT_TRUE(UCS_PTR_IS_PTR(request));
                ucp_request_free(request);
            }
            MUST(ucp.flush());

            auto [fds, heap] = meter.end_phase("get and flush", count);
            EXPECT_LE(fds, 64);
            EXPECT_LE(heap, ssize_t(count * KiB));
            EXPECT_TRUE(local.holds(blocks));
        }
        rank.meet();
        EXPECT_EQ(ucp.direct_bytes(), count * size);
    });
}

} // namespace
