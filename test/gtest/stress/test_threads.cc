/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Work that is spread over the threads of one process. */

#include "usage.h"

#include <common/ucp.h>
#include <common/uct.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <poll.h>
#include <thread>

namespace
{

/* Runs each in a thread of its own. One's failure ends the rank. */
void run_together(const std::vector<std::function<void()>> &bodies)
{
    std::vector<std::thread> threads;

    threads.reserve(bodies.size());
    for (const auto &body : bodies) {
        threads.emplace_back(body);
    }
    for (std::thread &thread : threads) {
        thread.join();
    }
}

/* The driver may give it the addresses of a relay's buffer that we free. */
TEST_WITH(ONE_SETUP, threads,
          a_closing_worker_spares_the_applications_host_memory)
{
    std::atomic<int> num_closing = 2;
    auto open_and_close          = [&] {
        Gpu first(0), second(1);
        Buffer source(second, 64 * KiB, 1), target(first, 64 * KiB, 2);

        for (int i = 0; i < 150; ++i) {
            Uct uct("ze_copy");

            uct.connect(uct.address());
            EXPECT_EQ(uct.put(source.data, source.size, uintptr_t(target.data),
                              0),
                      UCS_INPROGRESS);
            MUST(uct.flush());
        }
        --num_closing;
        EXPECT_TRUE(target.holds({{0, target.size, 1, 0}}));
    };
    auto allocate_and_copy = [&] {
        constexpr size_t size = 16 * MiB;
        Gpu gpu(1);
        Buffer device(gpu, 64 * KiB, 3);

        while (num_closing > 0) {
            void *host = ze_tool_gpu_alloc(&gpu, UCS_MEMORY_TYPE_ZE_HOST, size);

            for (int i = 0; i < 4; ++i) {
                MUST(ze_tool_gpu_copy(&gpu, host, device.data, device.size));
            }
            MUST(zeContextEvictMemory(gpu.context, gpu.device, host, size));
            MUST(zeMemFree(gpu.context, host));
        }
    };
    auto body = [&](const Rank &) {
        need_two_gpus();
        Uct stays("ze_copy");

        run_together({open_and_close, open_and_close, allocate_and_copy,
                      allocate_and_copy, allocate_and_copy});
    };

    run_ranks({body},
              {{"UCX_ZE_STAGE_PAIRS", "all"}, {"ZE_AFFINITY_MASK", ""}});
}

/* It uses a lock, as ThreadSanitizer does not see the tests' atomics. */
template <typename T> class Mailbox
{
public:
    void send(T item)
    {
        std::lock_guard<std::mutex> guard(lock);

        items.push_back(std::move(item));
        filled.notify_one();
    }

    T receive()
    {
        std::unique_lock<std::mutex> guard(lock);

        filled.wait(guard, [&] { return !items.empty(); });
        T item = std::move(items.front());
        items.pop_front();
        return item;
    }

private:
    std::mutex lock;
    std::condition_variable filled;
    std::deque<T> items;
};

/* A UCP context that threads share, set up as NIXL does */
struct Context : ze_tool_link_t {
    Context() : ze_tool_link_t()
    {
        ucp_params_t params = {};

        params.field_mask =
                UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED;
        params.features          = UCP_FEATURE_RMA | UCP_FEATURE_WAKEUP;
        params.mt_workers_shared = 1;
        MUST(ucp_init(&params, nullptr, &context));
    }

    ~Context()
    {
        ucp_cleanup(context);
    }

    ucp_mem_h reg(const Region &region) const
    {
        ucp_mem_h memh;

        MUST(ze_tool_link_register(this, region.data, region.size, &memh));
        return memh;
    }
};

/*
 * Any thread may use it. It has a thread that sleeps on its event descriptor.
 */
class Worker
{
public:
    explicit Worker(const Context &context)
    {
        ucp_worker_params_t params = {};

        params.field_mask  = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
        params.thread_mode = UCS_THREAD_MODE_MULTI;
        MUST(ucp_worker_create(context.context, &params, &worker));
        MUST(ucp_worker_get_efd(worker, &events.fd));
        sleeper = std::thread([this] { sleep_between_events(); });
    }

    ~Worker()
    {
        ucp_request_param_t params = notifying();

        if (ep != nullptr) {
            params.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
            params.flags  = UCP_EP_CLOSE_FLAG_FORCE;
            void *request = ucp_ep_close_nbx(ep, &params);

            ucp_worker_signal(worker);
            wait(request);
        }
        update([&] { must_stop = true; });
        ucp_worker_signal(worker);
        sleeper.join();
        ucp_worker_destroy(worker);
    }

    std::string address() const
    {
        ucp_worker_attr_t attr = {};

        attr.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS |
                          UCP_WORKER_ATTR_FIELD_THREAD_MODE;
        MUST(ucp_worker_query(worker, &attr));
        EXPECT_EQ(attr.thread_mode, UCS_THREAD_MODE_MULTI);
        std::string bytes(reinterpret_cast<char *>(attr.address),
                          attr.address_length);
        ucp_worker_release_address(worker, attr.address);
        return bytes;
    }

    /* UCP's wire-up, unlike ze_ipc, does not wake the sleeper by itself. */
    void connect(const std::string &peer)
    {
        const ucp_request_param_t flush = notifying();
        ucp_ep_params_t params          = {};

        params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                            UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
        params.address  = reinterpret_cast<const ucp_address_t *>(peer.data());
        params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
        MUST(ucp_ep_create(worker, &params, &ep));
        void *request = ucp_ep_flush_nbx(ep, &flush);

        MUST(ucp_worker_signal(worker));
        MUST(wait(request));
    }

    ucp_rkey_h unpack(const std::string &packed) const
    {
        ucp_rkey_h rkey;

        MUST(ucp_ep_rkey_unpack(ep, packed.data(), &rkey));
        return rkey;
    }

    /* Only the sleeper calls progress, so this hangs if it misses a wake-up. */
    void get(const Region &local, uint64_t remote, ucp_rkey_h rkey)
    {
        const ucp_request_param_t params = notifying();

        MUST(wait(ucp_get_nbx(ep, local.data, local.size, remote, rkey,
                              &params)));
    }

    /* Waits until the sleeper is asleep, and tells how often it has run. */
    size_t turns_once_asleep()
    {
        size_t result = 0;

        await([&] {
            std::lock_guard<std::mutex> guard(lock);
            struct pollfd pending = events;

            result = turns;
            return is_asleep && (poll(&pending, 1, 0) == 0);
        });
        return result;
    }

private:
    void update(const std::function<void()> &change)
    {
        std::lock_guard<std::mutex> guard(lock);

        change();
    }

    void sleep_between_events()
    {
        for (bool stops = false; !stops;) {
            struct pollfd ready = events;
            bool sleeps         = (ucp_worker_progress(worker) == 0) &&
                                  (ucp_worker_arm(worker) == UCS_OK);

            update([&] {
                ++turns;
                stops     = must_stop;
                is_asleep = sleeps;
            });
            if (sleeps && !stops) {
                poll(&ready, 1, -1);
                update([&] { is_asleep = false; });
            } else {
                std::this_thread::yield();
            }
        }
    }

    ucp_request_param_t notifying()
    {
        ucp_request_param_t params = {};

        params.op_attr_mask =
                UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
        params.user_data = &completions;
        params.cb.send   = [](void *, ucs_status_t status, void *mailbox) {
            static_cast<Mailbox<ucs_status_t> *>(mailbox)->send(status);
        };
        return params;
    }

    ucs_status_t wait(void *request)
    {
        if (!UCS_PTR_IS_PTR(request)) {
            return UCS_PTR_STATUS(request);
        }

        ucs_status_t status = completions.receive();
        ucp_request_free(request);
        return status;
    }

    ucp_worker_h worker  = nullptr;
    ucp_ep_h ep          = nullptr;
    struct pollfd events = {-1, POLLIN, 0};
    Mailbox<ucs_status_t> completions;
    std::thread sleeper;

    std::mutex lock; /* guards the rest */
    size_t turns   = 0;
    bool is_asleep = false, must_stop = false;
};

struct Offer {
    uint64_t address;
    std::string packed;
    uint64_t seed;
};

using Importer = std::function<void(Context &, const std::string &peer,
                                    const std::vector<Offer> &)>;

/* Rank 1 offers buffers, and rank 0 runs the body. */
void run_importer(size_t count, size_t size, const Importer &body)
{
    auto import = [&](const Rank &rank) {
        Context context;
        const std::string peer = rank.receive_bytes();
        std::vector<Offer> offers;

        offers.reserve(count);
        for (size_t i = 0; i < count; ++i) {
            offers.push_back(
                    {rank.receive<uint64_t>(), rank.receive_bytes(), 10 + i});
        }
        body(context, peer, offers);
        rank.meet();
    };
    auto offer = [&](const Rank &rank) {
        Gpu gpu(1);
        std::deque<Buffer> buffers;
        Context context;
        Worker worker(context);
        std::vector<ucp_mem_h> memhs;

        rank.send_bytes(worker.address());
        for (size_t i = 0; i < count; ++i) {
            size_t length;
            void *key;

            memhs.push_back(
                    context.reg(buffers.emplace_back(gpu, size, 10 + i)));
            MUST(ucp_rkey_pack(context.context, memhs.back(), &key, &length));
            rank.send(buffers.back().address());
            rank.send_bytes({static_cast<char *>(key), length});
            ucp_rkey_buffer_release(key);
        }
        rank.meet();
        for (ucp_mem_h memh : memhs) {
            MUST(ucp_mem_unmap(context.context, memh));
        }
    };

    /* Over TCP, keepalive would wake the workers. */
    run_ranks({import, offer}, {{"UCX_KEEPALIVE_INTERVAL", "inf"}});
}

TEST_WITH(ONE_SETUP, threads,
          allocate_unpack_post_and_sleep_each_in_its_own_thread)
{
    constexpr size_t count = 32, size = 100 * KiB;

    run_importer(count, size, [&](Context &context, auto &peer, auto &offers) {
        Mailbox<std::pair<std::unique_ptr<Buffer>, ucp_mem_h>> buffers;
        Mailbox<ucp_rkey_h> keys;
        Gpu gpu(0);
        Worker worker(context);

        auto allocate = [&] {
            for (size_t i = 0; i < count; ++i) {
                auto buffer    = std::make_unique<Buffer>(gpu, size, own_seed);
                ucp_mem_h memh = context.reg(*buffer);

                buffers.send({std::move(buffer), memh});
            }
        };
        auto unpack = [&] {
            for (const Offer &offer : offers) {
                keys.send(worker.unpack(offer.packed));
            }
        };
        auto post = [&] {
            for (const Offer &offer : offers) {
                auto [local, memh] = buffers.receive();
                ucp_rkey_h rkey    = keys.receive();

                worker.get(*local, offer.address, rkey);
                EXPECT_TRUE(local->holds({{0, size, offer.seed, 0}}));
                ucp_rkey_destroy(rkey);
                MUST(ucp_mem_unmap(context.context, memh));
            }
        };

        worker.connect(peer);
        run_together({allocate, unpack, post});
        EXPECT_EQ(ze_tool_counter("ze_ipc", "bytes"), count * size);
    });
}

TEST_WITH(ONE_SETUP, threads, ten_workers_get_at_once)
{
    constexpr size_t count = 10, size = 2000000, shifts = 1000;
    const size_t gets = is_full_load() ? shifts : 10;

    run_importer(
            2, size + shifts, [&](Context &context, auto &peer, auto &offers) {
                std::deque<Worker> workers;
                std::vector<std::function<void()>> bodies;

                bodies.reserve(count);
                for (size_t i = 0; i < count; ++i) {
                    bodies.emplace_back(
                            [&, i, &worker = workers.emplace_back(context)] {
                                Gpu gpu(i);
                                Buffer local(gpu, size, own_seed);

                                /*
                                 * A key for each get keeps all threads in the
                                 * cache.
                                 */
                                worker.connect(peer);
                                for (size_t shift = 0; shift < gets; ++shift) {
                                    const Offer &offer =
                                            offers[(i + shift) % offers.size()];
                                    ucp_rkey_h rkey =
                                            worker.unpack(offer.packed);

                                    worker.get(local, offer.address + shift,
                                               rkey);
                                    ucp_rkey_destroy(rkey);
                                    EXPECT_TRUE(local.holds(
                                            {{0, size, offer.seed, shift}}));
                                }
                            });
                }
                run_together(bodies);
                EXPECT_EQ(ze_tool_counter("ze_ipc", "bytes"),
                          count * gets * size);
            });
}

TEST_WITH(ONE_SETUP, threads,
          a_worker_sleeps_while_idle_and_wakes_for_each_post)
{
    constexpr size_t gets = 500, size = 4 * KiB;

    run_importer(
            1, size + gets, [&](Context &context, auto &peer, auto &offers) {
                Gpu gpu(0);
                Buffer local(gpu, size, own_seed);
                Worker worker(context);

                worker.connect(peer);
                ucp_rkey_h rkey = worker.unpack(offers[0].packed);

                /*
                 * A post finds the sleeper asleep, or at any point on its way
                 * there.
                 */
                for (size_t shift = 0; shift < gets; ++shift) {
                    if (shift % 50 == 0) {
                        worker.turns_once_asleep();
                    }
                    worker.get(local, offers[0].address + shift, rkey);
                }
                EXPECT_TRUE(local.holds({{0, size, offers[0].seed, gets - 1}}));
                EXPECT_EQ(ze_tool_counter("ze_ipc", "bytes"), gets * size);

                /* The plugin's timer ticks twice meanwhile. */
                size_t turns = worker.turns_once_asleep();
                usleep(600000);
                EXPECT_EQ(worker.turns_once_asleep(), turns);
                ucp_rkey_destroy(rkey);
            });
}

/* UCP arms a transport only from its first use on. */
TEST_WITH(ONE_SETUP, threads,
          the_first_post_wakes_a_thread_that_could_not_arm_yet)
{
    run_initiator(4 * KiB, [](Initiator &self) {
        struct pollfd events = {-1, POLLIN, 0};

        MUST(uct_iface_event_fd_get(self.uct.iface, &events.fd));
        EXPECT_EQ(poll(&events, 1, 0), 0);
        EXPECT_TRUE(self.uct.reads(self.local, self.remote, peer_seed));
        EXPECT_EQ(poll(&events, 1, 0), 1);
        MUST(uct_iface_event_arm(self.uct.iface, UCT_EVENT_SEND_COMP));
        EXPECT_EQ(poll(&events, 1, 0), 0);
    });
}

TEST_WITH(ONE_SETUP, threads,
          share_one_key_of_a_range_whose_pieces_are_replaced)
{
    constexpr size_t num_threads = 4, rounds = 6, pieces = 12;
    const size_t piece = (driver_name() == "cuda") ? 2 * MiB : 64 * KiB;
    const size_t size  = pieces * piece;

    auto import = [&](const Rank &rank) {
        Gpu gpu(0);
        std::deque<Buffer> locals;
        std::deque<Uct> ucts;
        const std::string peer = rank.receive_bytes();

        for (size_t i = 0; i < num_threads; ++i) {
            locals.emplace_back(gpu, size, own_seed);
            ucts.emplace_back("ze_ipc").connect(peer);
        }

        const Remote remote(rank);
        for (size_t round = 0; round < rounds; ++round) {
            std::vector<std::function<void()>> bodies;

            bodies.reserve(num_threads);
            for (size_t i = 0; i < num_threads; ++i) {
                bodies.emplace_back([&, i] {
                    EXPECT_TRUE(ucts[i].reads(locals[i], remote, 10 + round));
                });
            }
            rank.meet();
            run_together(bodies);
            rank.meet();
        }
        EXPECT_EQ(ucts[0].counter("bytes"), num_threads * rounds * size);
    };
    auto offer = [&](const Rank &rank) {
        Gpu gpu(1);
        Uct uct("ze_ipc");
        VirtualRange range(gpu, pieces, 0, piece);
        Region region(gpu, range.data, size);

        rank.send_bytes(uct.address());
        uct.offer(rank, region);
        for (size_t round = 0; round < rounds; ++round) {
            for (size_t i = round % 2; i < pieces; i += 2) {
                range.replace(i);
            }
            region.fill(10 + round);
            rank.meet();
            rank.meet();
        }
    };

    run_ranks({import, offer});
}

} // namespace
