/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Closing, exiting and forking while the plugin is at work. */

#include <common/seats.h>
#include <common/uct.h>
#include <contract/simulated.h>

#include <ucm/api/ucm.h>

#include <atomic>
#include <climits>
#include <deque>
#include <fcntl.h>
#include <optional>
#include <set>
#include <sys/mman.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <utility>

namespace
{

TEST(life_cycle, a_worker_can_be_destroyed_with_copies_in_flight)
{
    auto body = [](const Rank &rank) {
        Gpu gpu(rank.index);
        Buffer local(gpu, MiB, seeds[rank.index]);
        Ucp ucp(rank, UCP_ERR_HANDLING_MODE_PEER);
        std::vector<Piece> pieces = scatter(256, KiB, seeds[1]);

        ucp.share(local);
        if (rank.index == 0) {
            for (const Piece &piece : pieces) {
                ucp_request_free(ucp.get(local, piece));
            }
            EXPECT_EQ(ze_tool_counter("ze_ipc", "batches"), 2U);
            ucp.unshare();
            ucp_worker_destroy(ucp.worker);
            ucp.worker = nullptr;
            ucp.ep     = nullptr;
            EXPECT_TRUE(local.holds(pieces));
        }
    };

    run_pair(body, {{"UCX_ZE_IPC_BATCH_SIZE", "100"}});
}

TEST_WITH(ONE_DRIVER, life_cycle, an_endpoint_on_a_hung_gpu_can_be_closed)
{
    auto body = [](Initiator &self) {
        ExpectLog log("has not finished a batch");
        Completion comp;

        control().hang_device(self.gpu.device, true);
        self.uct.get(self.local, self.remote, {{0, KiB, peer_seed, 0}}, &comp);
        self.uct.disconnect();
        EXPECT_EQ(comp.calls, 1U);
        EXPECT_EQ(comp.status, UCS_ERR_TIMED_OUT);
        control().hang_device(self.gpu.device, false);
        await([&] {
            return static_cast<bool>(
                    self.local.holds({{0, KiB, peer_seed, 0}}));
        });
    };

    run_initiator(KiB, body,
                  on_software_driver({{"UCX_ZE_IPC_TIMEOUT", "100ms"}}));
}

/*
 * Both ranks export 32 buffers, and import the other's. Half the keys are kept.
 */
struct Program {
    static constexpr size_t count = 32;

    explicit Program(const Rank &rank)
        : gpu(std::in_place, rank.index), uct("ze_ipc")
    {
        uct->connect(rank);
        for (size_t i = 0; i < count; ++i) {
            uct->offer(rank, buffers.emplace_back(*gpu, 64 * KiB, i));
        }

        Buffer local(*gpu, 64 * KiB, 0);
        for (size_t i = 0; i < count; ++i) {
            EXPECT_TRUE(uct->reads(local, keys.emplace_back(rank), i));
            if (i % 2 == 0) {
                keys.back().release();
            }
        }
        EXPECT_EQ(cache_counter("mappings"), count);
        rank.meet();
    }

    std::optional<Gpu> gpu;
    std::deque<Buffer> buffers;
    std::optional<Uct> uct;
    std::deque<Remote> keys;
};

Program *program;

void delete_program()
{
    delete program;
}

/* The ranks must end with status 0, and write nothing on their way out. */
void expect_silent_exit(const std::function<void(const Rank &)> &before_exit)
{
    int output = memfd_create("output", MFD_CLOEXEC);
    char text[4096];

    auto body = [&](const Rank &rank) {
        before_exit(rank);
        fflush(stdout);
        dup2(output, STDOUT_FILENO);
        dup2(output, STDERR_FILENO);
    };

    /* The loader's leak check would rightly speak up. */
    show_time("from start to exit", [&] {
        run_pair(body, {{"ZE_AFFINITY_MASK", ""},
                        {"ZEL_ENABLE_BASIC_LEAK_CHECKER", ""}});
    });
    EXPECT_EQ(std::string(text, pread(output, text, sizeof(text), 0)), "");
    close(output);
}

TEST_WITH(ONE_SETUP, exit, without_any_clean_up_is_silent)
{
    expect_silent_exit([](const Rank &rank) { program = new Program(rank); });
}

TEST_WITH(ONE_SETUP, exit, of_ucp_without_any_clean_up_is_silent)
{
    expect_silent_exit([](const Rank &rank) {
        static auto *gpu   = new Gpu(rank.index);
        static auto *local = new Buffer(*gpu, MiB, seeds[rank.index]);
        static auto *ucp   = new Ucp(rank, UCP_ERR_HANDLING_MODE_PEER);

        ucp->transfer(*local, {0, MiB, seeds[0], 0});
        EXPECT_EQ(ucp->direct_bytes(), MiB);
    });
}

TEST_WITH(ONE_SETUP, exit,
          with_clean_up_in_a_handler_older_than_the_driver_is_silent)
{
    expect_silent_exit([](const Rank &rank) {
        MUST(atexit(delete_program));
        program = new Program(rank);
    });
}

TEST_WITH(ONE_SETUP, exit,
          with_clean_up_in_a_handler_newer_than_the_plugin_is_silent)
{
    expect_silent_exit([](const Rank &rank) {
        program = new Program(rank);
        MUST(atexit(delete_program));
    });
}

/* The handler is registered before UCX opens, or else before Level Zero. */
void expect_transfer_at_exit(bool is_before_ucx, size_t direct)
{
    static Rank *own_rank;
    static Gpu *gpu;
    static Ucp *ucp;
    static Buffer *local;
    static size_t expected;

    /* The main thread's variables are gone by then, which the checks need. */
    auto transfer = [] {
        std::thread([] {
            ucp->transfer(*local, {0, MiB, seeds[0], 0});
            EXPECT_EQ(ucp->direct_bytes(), expected);
            delete ucp;
            delete own_rank;
        }).join();
        if (testing::Test::HasFailure()) {
            _exit(EXIT_FAILURE);
        }
    };

    expected = direct;
    expect_silent_exit([=](const Rank &rank) {
        MUST(is_before_ucx ? atexit(transfer) : 0);
        own_rank = new Rank(rank);
        ucp      = new Ucp(*own_rank, UCP_ERR_HANDLING_MODE_PEER);
        MUST(is_before_ucx ? 0 : atexit(transfer));
        gpu   = new Gpu(rank.index);
        local = new Buffer(*gpu, MiB, seeds[rank.index]);
    });
}

TEST_WITH(ONE_SETUP, exit, a_handler_older_than_the_driver_transfers_directly)
{
    expect_transfer_at_exit(false, MiB);
}

TEST_WITH(ONE_SETUP, exit, a_handler_older_than_ucx_has_its_transfers_staged)
{
    expect_transfer_at_exit(true, 0);
}

TEST_WITH(ONE_SETUP, exit, after_the_programs_own_context_is_silent)
{
    expect_silent_exit([](const Rank &rank) {
        program = new Program(rank);
        MUST(atexit([] {
            program->buffers.clear();
            program->gpu.reset();
            delete_program();
        }));
    });
}

TEST_WITH(ONE_SETUP, exit, with_keys_that_outlive_their_domain_is_silent)
{
    expect_silent_exit([](const Rank &rank) {
        program = new Program(rank);
        MUST(atexit([] {
            program->uct.reset();
            delete_program();
        }));
    });
}

/* While it lives, a thread is inside a memory hook and holds UCM's lock. */
class ThreadInHook
{
public:
    explicit ThreadInHook(Gpu &gpu)
    {
        MUST(ucm_set_event_handler(UCM_EVENT_MEM_TYPE_FREE, INT_MAX, stay,
                                   this));
        thread = std::thread([&gpu] { Buffer freed(gpu, KiB, 0); });
        await([this] { return is_inside.load(); });
    }

    ThreadInHook(const ThreadInHook &)            = delete;
    ThreadInHook &operator=(const ThreadInHook &) = delete;

    ~ThreadInHook()
    {
        may_leave = true;
        thread.join();
        ucm_unset_event_handler(UCM_EVENT_MEM_TYPE_FREE, stay, this);
    }

private:
    static void stay(ucm_event_type_t, ucm_event_t *, void *arg)
    {
        auto *self = static_cast<ThreadInHook *>(arg);

        if (!self->is_inside.exchange(true)) {
            await([self] { return self->may_leave.load(); });
        }
    }

    std::atomic<bool> is_inside = false, may_leave = false;
    std::thread thread;
};

/* Forks with gets in flight, in a rank that is an exporter too. */
void expect_parent_unharmed(const std::function<void(Initiator &)> &in_child,
                            const Environment &environment = {})
{
    auto fork_midway = [&](const Rank &rank) {
        Initiator self(rank, 4 * MiB);
        std::vector<Piece> pieces = scatter(1200, KiB, peer_seed);
        Buffer shared(self.gpu, 4 * MiB, 3);
        int status;

        self.uct.offer(rank, shared);
        std::optional<ThreadInHook> thread(self.gpu);
        self.uct.get(self.local, self.remote, pieces);
        fflush(stdout);
        pid_t child = fork();
        if (child == 0) {
            alarm(30);
            in_child(self);
            Rank::vanish();
        }
        thread.reset();
        EXPECT_EQ(waitpid(child, &status, 0), child);
        EXPECT_EQ(status, 0);

        MUST(self.uct.flush());
        EXPECT_TRUE(self.local.holds(pieces));
        EXPECT_TRUE(self.uct.reads(self.local, self.remote, peer_seed));
        rank.meet();
        rank.meet();
    };
    auto peer = [](const Rank &rank) {
        Gpu gpu(1);
        Buffer buffer(gpu, 4 * MiB, peer_seed);
        Uct uct("ze_ipc");

        uct.connect(rank);
        uct.offer(rank, buffer);
        auto address       = rank.receive<uint64_t>();
        std::string packed = rank.receive_bytes();

        rank.meet();
        EXPECT_TRUE(uct.reads(buffer, Remote(address, packed), 3));
        EXPECT_EQ(cache_counter("pidfd_fetches"), 0U);
        rank.meet();
    };

    run_ranks({fork_midway, peer}, environment);
}

TEST_WITH(ONE_SETUP, fork, a_child_that_exits_leaves_the_parent_unharmed)
{
    expect_parent_unharmed([](Initiator &) { exit(EXIT_SUCCESS); },
                           {{"ZEL_ENABLE_BASIC_LEAK_CHECKER", ""}});
}

void release_all(Initiator &self)
{
    self.remote.release();
    self.uct.~Uct();
}

const Environment no_cache = {{"UCX_ZE_IPC_ENABLE_CACHE", "n"}};

TEST_WITH(ONE_SETUP, fork,
          a_child_that_releases_everything_leaves_the_parent_unharmed)
{
    expect_parent_unharmed(release_all, no_cache);
}

/* A real driver would carry them out on the GPU that the parent is using. */
TEST_WITH(ONE_DRIVER, fork,
          the_plugin_makes_no_request_of_the_driver_in_a_child)
{
    auto in_child = [](Initiator &self) {
        sim_stats_t before = driver_stats();

        release_all(self);
        sim_stats_t after = driver_stats();
        EXPECT_EQ(memcmp(&after.live, &before.live, sizeof(after.live)), 0);
        EXPECT_EQ(after.calls, before.calls);
    };

    expect_parent_unharmed(in_child, on_software_driver(no_cache));
}

TEST_WITH(ONE_DRIVER, fork,
          a_child_can_release_keys_while_a_thread_was_unpacking_others)
{
    run_initiator(KiB, [](Initiator &self) {
        /* With a peer's key, the thread would wait at an earlier lock. */
        const std::string own     = self.uct.pack(self.memh);
        std::atomic<bool> is_done = false;
        std::thread unpacker([&] {
            uct_component_h component = self.remote.component;
            uct_rkey_bundle_t key;

            while (!is_done) {
                ASSERT_EQ(uct_rkey_unpack(component, own.data(), &key), UCS_OK);
                uct_rkey_release(component, &key);
            }
        });
        int status = 0;

        for (int i = 0; (i < 300) && (status == 0); ++i) {
            pid_t child = fork();

            if (child == 0) {
                alarm(30);
                self.remote.release();
                _exit(EXIT_SUCCESS);
            }
            EXPECT_EQ(waitpid(child, &status, 0), child);
        }
        is_done = true;
        unpacker.join();
        EXPECT_EQ(status, 0);
        EXPECT_TRUE(self.uct.reads(self.local, self.remote, peer_seed));
    });
}

std::set<int> inheritable_fds()
{
    std::set<int> fds;

    for (const auto &entry :
         std::filesystem::directory_iterator("/proc/self/fd")) {
        int fd = std::stoi(entry.path().filename());

        if (fcntl(fd, F_GETFD) == 0) {
            fds.insert(fd);
        }
    }
    return fds;
}

/* UCX's own pipes and sockets do survive, so ours are told by their kind. */
/* As a launcher that has looked at UCX forks its workers */
void run_pair_after_ucx(const Body &body, const Environment &environment)
{
    run_alone(
            [&](const Rank &) {
                ucp_params_t params = {};
                ucp_context_h context;

                params.field_mask = UCP_PARAM_FIELD_FEATURES;
                params.features   = UCP_FEATURE_RMA;
                MUST(ucp_init(&params, nullptr, &context));
                MUST(zeInit(0));
                ucp_cleanup(context);
                run_pair(body);
            },
            environment);
}

TEST_WITH(ONE_DRIVER, fork,
          children_forked_after_ucx_has_closed_reach_each_other)
{
    auto body = [](const Rank &rank) {
        Gpu gpu(rank.index);
        Buffer local(gpu, MiB, 0);
        Ucp ucp(rank);
        size_t moved = get_and_put(ucp, local);

        EXPECT_EQ(ucp.direct_bytes(), moved);
    };

    run_pair_after_ucx(body, on_software_driver({}));
}

TEST_WITH(ONE_SETUP, fork,
          a_child_of_intels_driver_is_told_and_still_moves_host_memory)
{
    auto body = [](const Rank &rank) {
        ExpectLog log(
                "this process was forked after the GPU's driver had started");
        const ucp_request_param_t none = {};
        std::string bytes(MiB, static_cast<char>('a' + rank.index));
        Ucp ucp(rank);

        MUST(ucp.wait(
                (rank.index == 0) ?
                        ucp_tag_send_nbx(ucp.ep, bytes.data(), MiB, 1, &none) :
                        ucp_tag_recv_nbx(ucp.worker, bytes.data(), MiB, 1, 1,
                                         &none)));
        EXPECT_TRUE(bytes == std::string(MiB, 'a'));
    };

    if ((driver_name() == "host") || (driver_name() == "cuda")) {
        GTEST_SKIP() << "needs Intel's driver";
    }
    run_pair_after_ucx(body, {});
}

TEST_WITH(ONE_SETUP, fork, a_child_that_execs_has_no_descriptor_of_ours)
{
    const std::set<int> older = inheritable_fds();

    expect_parent_unharmed([&](Initiator &self) {
        int event_fd;

        MUST(uct_iface_event_fd_get(self.uct.iface, &event_fd));
        for (int fd : older) {
            fcntl(fd, F_SETFD, (fd > STDERR_FILENO) ? FD_CLOEXEC : 0);
        }
        execl("/bin/sh", "sh", "-c",
              "! ls -l /proc/$$/fd | grep -E 'memfd|dmabuf|eventfd|pidfd'",
              nullptr);
        ADD_FAILURE() << "exec failed";
    });
}

/* posix_spawn and vfork run no handler, so the parent's flags must be right. */
TEST_WITH(ONE_SETUP, fork,
          a_transfer_opens_no_descriptor_that_could_survive_exec)
{
    for (const char *route : {"socket", "pidfd"}) {
        auto body = [](const Rank &rank) {
            Gpu gpu(rank.index);
            Buffer local(gpu, 4 * MiB, 0), shared(gpu, 4 * MiB, peer_seed);
            Uct uct("ze_ipc");
            const std::set<int> older = inheritable_fds();

            uct.connect(rank);
            uct.offer(rank, shared);
            Remote remote(rank);
            EXPECT_TRUE(uct.reads(local, remote, peer_seed));
            rank.meet();

            /*
             * UCX has one empty pipe for all its caches, and does not flag it.
             */
            for (int fd : inheritable_fds()) {
                EXPECT_TRUE((older.count(fd) > 0) ||
                            std::filesystem::is_fifo("/proc/self/fd/" +
                                                     std::to_string(fd)))
                        << fd;
            }
            rank.meet();
        };

        run_pair(body, {{"UCX_ZE_IPC_FD_ROUTE", route}});
    }
}

TEST_WITH(ONE_SETUP, fork, a_child_that_lives_on_does_not_keep_its_parent_alive)
{
    auto import = [](const Rank &rank) {
        Initiator self(rank, KiB);

        self.remote.release();
        EXPECT_EQ(cache_counter("mappings"), 1U);
        kill_rank(rank.receive<pid_t>());
        await([] { return cache_counter("mappings") == 0; });
        rank.meet();
    };
    auto offer = [](const Rank &rank) {
        Gpu gpu(1);
        Buffer buffer(gpu, 4 * MiB, peer_seed);
        Uct uct("ze_ipc");

        uct.connect(rank);
        uct.offer(rank, buffer);
        if (fork() == 0) {
            rank.send(getppid());
            rank.meet();
            Rank::vanish();
        }
        pause();
    };

    run_ranks({import, offer});
}

} // namespace
