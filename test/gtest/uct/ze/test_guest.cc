/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The application's own work holds up an engine, and goes on only once our
 * transfer is done. A transfer that waited for it would wait for ever.
 */

#include <common/uct.h>
#include <contract/kernel.h>
#include <contract/simulated.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <optional>

namespace
{

constexpr size_t size = 4 * MiB;

const Environment default_wait = {{"UCX_ZE_IPC_GATHER_WAIT", ""}};

void need_set_up_beside_a_held_ring()
{
    need_kernels();
    if (driver_name() == "cuda") {
        skip_test("CUDA waits for a held ring as it sets a kernel up or down");
    }
}

void offer(const Rank &rank)
{
    Gpu gpu(1);
    Buffer buffer(gpu, size, peer_seed);
    Uct uct("ze_ipc");

    uct.connect(rank);
    uct.offer(rank, buffer);
    rank.meet();
}

void get_blocks(Initiator &self, const char *when)
{
    const auto blocks            = scatter(512, 4 * KiB, peer_seed);
    const unsigned long bytes    = self.uct.counter("bytes"),
                        launches = self.uct.counter("kernel_launches");

    self.local.fill(own_seed);
    show_time(std::string("512 gets beside a held compute ring, ") + when, [&] {
        self.uct.get(self.local, self.remote, blocks);
        MUST(self.uct.flush());
    });
    EXPECT_TRUE(self.local.holds(blocks));
    EXPECT_EQ(self.uct.counter("bytes") - bytes, 2 * MiB);
    EXPECT_EQ(self.uct.counter("kernel_launches"), launches);
}

/*
 * Intel's driver moves managed memory from a handler that it sets at first use.
 */
TEST_WITH(COMPUTE | ONE_SETUP, guest, managed_memory_survives_the_kernels_build)
{
    auto body = [](const Rank &rank) {
        struct sigaction action = {};

        need_kernels();
        signal(SIGSEGV, SIG_DFL);
        Initiator self(rank, size);

        self.uct.get(self.local, self.remote, scatter(8, 64, peer_seed));
        MUST(self.uct.flush());
        await([&] {
            sigaction(SIGSEGV, nullptr, &action);
            return (action.sa_handler != SIG_DFL) || (driver_name() != "intel");
        });

        Buffer managed(self.gpu, size, own_seed, UCS_MEMORY_TYPE_ZE_MANAGED);
        self.await_kernel();
        EXPECT_TRUE(self.uct.reads(managed, self.remote, peer_seed));
        *static_cast<volatile char *>(managed.data) = 1;
        rank.meet();
    };
    auto own = [](const Rank &rank) {
        need_kernels();
        offer(rank);
    };

    run_ranks({body, own});
}

void get_beside_a_held_ring(Initiator &self)
{
    need_set_up_beside_a_held_ring();
    for (const auto &[when, cause] :
         {std::pair{"as the first transfer", "kernel_not_ready"},
          {"later", "kernel_held_up"}}) {
        {
            Gate gate(self.gpu, compute_group);

            get_blocks(self, when);
            get_blocks(self, "and again");
        }
        EXPECT_GT(self.uct.counter(cause), 0U);
        self.await_kernel();
    }
}

TEST_WITH(COMPUTE, guest,
          gets_pass_a_held_compute_ring_and_the_kernel_returns_afterwards)
{
    run_initiator(size, get_beside_a_held_ring, default_wait);
}

TEST_WITH(ONE_SETUP | COMPUTE, guest,
          gets_pass_a_held_compute_ring_even_where_the_kernel_is_asked_for)
{
    Environment environment = default_wait;

    environment["UCX_ZE_IPC_GATHER"] = "y";
    run_initiator(size, get_beside_a_held_ring, environment);
}

TEST_WITH(ONE_SETUP | COMPUTE, guest, a_launch_that_was_given_up_never_writes)
{
    const auto pushed = scatter(512, 4 * KiB, own_seed);
    auto body         = [&](Initiator &self) {
        need_kernels();
        self.await_kernel();
        {
            Gate gate(self.gpu, compute_group);

            get_blocks(self, "before the buffer is reused");
            self.local.fill(own_seed);
        }
        self.await_kernel();
        EXPECT_TRUE(self.local.holds());

        {
            Gate gate(self.gpu, compute_group);

            self.uct.put(self.local, self.remote, pushed);
            MUST(self.uct.flush());
            self.local.fill(3);
        }

        /* This follows our launch in the ring. */
        Gate(self.gpu, compute_group).open();
    };

    run_initiator(size, body, default_wait, pushed);
}

TEST_WITH(ONE_SETUP | COMPUTE, guest,
          a_launch_that_was_given_up_holds_up_no_free_and_no_close)
{
    auto body = [](Initiator &self) {
        need_set_up_beside_a_held_ring();
        const auto blocks = scatter(512, 4 * KiB, peer_seed);

        self.await_kernel();
        {
            Gate gate(self.gpu, compute_group);
            Buffer passing(self.gpu, size, own_seed);
            Uct second("ze_ipc");

            second.connect(self.peer_address);
            second.get(passing, self.remote, blocks);
            MUST(second.flush());
            EXPECT_TRUE(passing.holds(blocks));
        }
        self.await_kernel();
    };

    run_initiator(size, body, default_wait);
}

/* Polls until the condition holds. */
void progress_until(Initiator &self, const std::function<bool()> &condition)
{
    while (!condition()) {
        uct_worker_progress(self.uct.worker);
    }
}

TEST_WITH(ONE_SETUP | COMPUTE, guest,
          a_launch_copies_what_the_copy_engine_has_not_reached)
{
    auto body = [](Initiator &self) {
        need_kernels();
        const auto blocks = scatter(2000, KiB, peer_seed);

        self.await_kernel();
        self.local.fill(own_seed);
        const unsigned long held_up  = self.uct.counter("kernel_held_up"),
                            launches = self.uct.counter("kernel_launches"),
                            segments = self.uct.counter("segments");
        {
            Gate gate(self.gpu, compute_group);

            self.uct.get(self.local, self.remote, blocks);
            progress_until(self, [&] {
                return self.uct.counter("kernel_held_up") > held_up;
            });
        }
        MUST(self.uct.flush());
        EXPECT_TRUE(self.local.holds(blocks));
        EXPECT_EQ(self.uct.counter("kernel_held_up"), held_up + 1);
        EXPECT_EQ(self.uct.counter("kernel_launches"), launches + 1);
        EXPECT_LE(self.uct.counter("segments") - segments, blocks.size());
    };
    Environment environment = default_wait;

    environment["UCX_ZE_IPC_FIRST_BATCH_SIZE"] = "inf";
    run_initiator(size, body, environment);
}

/*
 * As under SYCL: both rings wait for one step of a model, and by its end the
 * next step holds the copy ring again. The launches are all queued in between.
 */
TEST_WITH(ONE_SETUP | COMPUTE | ARC_B, guest,
          gets_pass_a_held_copy_ring_as_soon_as_the_compute_ring_is_free)
{
    auto body = [](Initiator &self) {
        need_kernels();
        const auto blocks = scatter(400, KiB, peer_seed);

        self.await_kernel();
        self.local.fill(own_seed);
        const unsigned long batches = self.uct.counter("batches"),
                            waits   = self.uct.counter("copy_ring_held_up"),
                            held_up = self.uct.counter("kernel_held_up");
        {
            Gate step(self.gpu, compute_group);
            Gate copy(self.gpu, self.gpu.copy_group);

            self.uct.get(self.local, self.remote, blocks);
            progress_until(self, [&] {
                return self.uct.counter("copy_ring_held_up") > waits;
            });
            EXPECT_GT(self.uct.counter("batches") - batches, 16U);

            Gate next_copy(self.gpu, self.gpu.copy_group);

            copy.open();
            for (int i = 0; i < 1000; ++i) {
                uct_worker_progress(self.uct.worker);
            }
            step.open();
            MUST(self.uct.flush());
        }
        EXPECT_TRUE(self.local.holds(blocks));
        EXPECT_EQ(self.uct.counter("kernel_held_up"), held_up);
    };
    Environment environment = default_wait;

    environment["UCX_ZE_IPC_BATCH_SIZE"] = "16";
    run_initiator(size, body, environment);
}

TEST_WITH(ONE_SETUP | COMPUTE, guest,
          gets_go_on_when_a_held_ring_has_no_room_for_more_launches)
{
    auto body = [](Initiator &self) {
        need_kernels();
        const auto blocks = scatter(2000, 64, peer_seed);

        self.await_kernel();
        {
            Gate gate(self.gpu, compute_group);

            self.local.fill(own_seed);
            self.uct.get(self.local, self.remote, blocks);
            MUST(self.uct.flush());
            EXPECT_TRUE(self.local.holds(blocks));
            self.local.fill(own_seed);
        }
        self.await_kernel();
        EXPECT_TRUE(self.local.holds());
    };
    Environment environment = default_wait;

    environment["UCX_ZE_IPC_BATCH_SIZE"] = "16";
    run_initiator(size, body, environment);
}

/* SYCL's kernels have indirect access, and so count as users of each import. */
TEST_WITH(ONE_SETUP | COMPUTE, guest,
          closing_an_import_does_not_wait_for_the_applications_kernel)
{
    auto body = [](Initiator &self) {
        need_kernels();
        Gather application(self.gpu, ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE);

        application.set({});
        {
            Gate gate(self.gpu, compute_group);

            application.submit();
            self.remote.release();
            EXPECT_EQ(cache_counter("mappings"), 0U);
            EXPECT_TRUE(self.uct.reads(
                    self.local, Remote(self.remote.address, self.remote.packed),
                    peer_seed));
        }
        MUST(application.wait());
    };

    run_initiator(size, body, {{"UCX_ZE_IPC_ENABLE_CACHE", "n"}});
}

/* The ring is free by then, but has yet to run the launches that lost. */
TEST_WITH(ONE_DRIVER | COMPUTE, guest, closing_right_after_a_race_leaks_nothing)
{
    auto body = [](const Rank &) {
        need_kernels();
        const auto blocks = scatter(1000, 64, peer_seed);
        Gpu gpu(0);
        Buffer local(gpu, size, own_seed), far(gpu, size, peer_seed);
        Gate gate(gpu, compute_group);
        const uint64_t contexts = driver_stats().live.contexts;

        gate.open();
        {
            Uct uct("ze_ipc");

            uct.connect(uct.address());
            Remote key(far.address(), uct.pack(uct.reg(far)));

            while (uct.counter("kernel_launches") == 0) {
                uct.get(local, key, blocks);
                MUST(uct.flush());
            }

            local.fill(own_seed);
            MUST(zeEventHostReset(gate.event));
            MUST(zeCommandListAppendWaitOnEvents(gate.immediate, 1,
                                                 &gate.event));
            uct.get(local, key, blocks);
            MUST(uct.flush());
            EXPECT_GT(uct.counter("kernel_held_up"), 0U);
            EXPECT_TRUE(local.holds(blocks));
            gate.open();
        }
        EXPECT_EQ(driver_stats().live.contexts, contexts);
    };

    run_alone(body, on_software_driver(default_wait));
}

/* With a warm kernel a launch is left in the ring, and else its check. */
TEST_WITH(ONE_SETUP | COMPUTE, guest, ucx_closes_beside_a_held_compute_ring)
{
    for (bool is_warm : {false, true}) {
        auto initiate = [=](const Rank &rank) {
            need_set_up_beside_a_held_ring();
            Initiator self(rank, size);

            if (is_warm) {
                self.await_kernel();
            }

            Gate gate(self.gpu, compute_group);
            get_blocks(self, "before the close");
            self.remote.release();
            self.uct.~Uct();
            rank.meet();
            Rank::vanish();
        };

        run_ranks({initiate, offer}, default_wait);
    }
}

/* A thread that was joined may still be listed, but has no memory then. */
void require_no_build()
{
    for (const auto &task :
         std::filesystem::directory_iterator("/proc/self/task")) {
        std::string name;
        size_t pages = 0;

        std::ifstream(task.path() / "comm") >> name;
        std::ifstream(task.path() / "statm") >> pages;
        if ((name == "ze_gather_setup") && (pages > 0)) {
            abort();
        }
    }
}

TEST_WITH(ONE_SETUP | COMPUTE, guest,
          a_process_can_exit_while_the_kernel_is_being_built)
{
    useconds_t delay = 0;
    auto body        = [&](Initiator &self) {
        need_kernels();
        const auto blocks = scatter(8, 64, peer_seed);

        self.uct.get(self.local, self.remote, blocks);
        MUST(self.uct.flush());
        EXPECT_TRUE(self.local.holds(blocks));
        self.rank.meet();
        usleep(delay);

        /* As the compiler's destructors are, this is younger than ours. */
        ASSERT_EQ(atexit(require_no_build), 0);

        /* From a thread that has never used UCX */
        std::thread([] {
            exit(testing::Test::HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS);
        }).join();
    };

    for (delay = 0; delay <= 40000; delay += 10000) {
        run_initiator(size, body,
                      {{"ZEL_ENABLE_BASIC_LEAK_CHECKER", ""},
                       {"NEO_CACHE_PERSISTENT", "0"}});
    }
}

TEST_WITH(ONE_SETUP | COMPUTE, guest,
          a_transfer_in_an_exit_handler_starts_no_build)
{
    static Initiator *initiator;

    auto get_blocks = [] {
        std::thread([] {
            const auto blocks = scatter(8, 64, peer_seed);

            initiator->uct.get(initiator->local, initiator->remote, blocks);
            MUST(initiator->uct.flush());
            require_no_build();
            EXPECT_TRUE(initiator->local.holds(blocks));
            initiator->rank.meet();
        }).join();
        if (testing::Test::HasFailure()) {
            _exit(EXIT_FAILURE);
        }
    };
    auto body = [&](Initiator &self) {
        need_kernels();
        initiator = &self;
        ASSERT_EQ(atexit(get_blocks), 0);
        exit(EXIT_SUCCESS);
    };

    run_initiator(size, body,
                  {{"ZEL_ENABLE_BASIC_LEAK_CHECKER", ""},
                   {"NEO_CACHE_PERSISTENT", "0"}});
}

/* Unpacked first, the key has had its pair checked; else that check waits. */
TEST_WITH(ONE_SETUP | COMPUTE | ARC_B, guest,
          a_held_copy_ring_is_named_as_the_cause_of_the_timeout)
{
    for (bool is_unpacked : {true, false}) {
        auto initiate = [=](const Rank &rank) {
            need_simulated_arc();
            ExpectLog log("the application's own work blocks its copy engine");
            Gpu gpu(0);
            Buffer local(gpu, size, own_seed);
            Uct uct("ze_ipc");
            std::optional<Remote> remote;

            uct.connect(rank);
            uct.reg(local);
            if (is_unpacked) {
                remote.emplace(rank);
            }

            Gate gate(gpu, gpu.copy_group);
            const Remote &key =
                    is_unpacked ? remote.value() : remote.emplace(rank);
            uct.get(local.data, KiB, key.address, key.bundle.rkey);
            EXPECT_EQ(uct.flush(), UCS_ERR_TIMED_OUT);
            EXPECT_EQ(log.count, 1U);
            rank.meet();
            Rank::vanish();
        };

        run_ranks({initiate, offer}, {{"UCX_ZE_IPC_TIMEOUT", "1s"}});
    }
}

} // namespace
