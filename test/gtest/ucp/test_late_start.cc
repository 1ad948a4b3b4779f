/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Level Zero starts when the application needs it, and not with UCX. */

#include <common/seats.h>
#include <common/uct.h>

#include <ucs/config/global_opts.h>

#include <atomic>
#include <csignal>
#include <dlfcn.h>
#include <sstream>
#include <sys/resource.h>
#include <sys/wait.h>
#include <thread>

namespace
{

bool driver_is_loaded()
{
    return dlopen(getenv("ZE_ENABLE_ALT_DRIVERS"), RTLD_LAZY | RTLD_NOLOAD) !=
           nullptr;
}

void need_named_driver()
{
    if (getenv("ZE_ENABLE_ALT_DRIVERS") == nullptr) {
        skip_test("the test does not know the system's driver by name");
    }
}

struct HostBuffer : private std::vector<char>, Region {
    explicit HostBuffer(size_t length)
        : std::vector<char>(length), Region(std::vector<char>::data(), length)
    {
    }
};

void move_host_memory(Ucp &ucp)
{
    HostBuffer local(MiB);

    get_and_put(ucp, local);
    local.fill(seeds[ucp.rank.index]);
    ucp.transfer(local, {0, MiB, seeds[0], 0});
}

void expect_direct_transfers(Ucp &ucp, Region &local)
{
    size_t moved;

    ucp.direct_bytes();
    moved = get_and_put(ucp, local);
    EXPECT_EQ(ucp.direct_bytes(), moved);
}

TEST_WITH(ONE_SETUP, late_start,
          host_traffic_loads_no_driver_and_keeps_ucxs_cache)
{
    run_pair([](const Rank &rank) {
        need_named_driver();
        Ucp ucp(rank);

        move_host_memory(ucp);
        EXPECT_NE(find_component("ze_ipc"), nullptr);
        EXPECT_FALSE(driver_is_loaded());
        EXPECT_EQ(ucs_global_opts.enable_memtype_cache, UCS_TRY);
    });
}

TEST(late_start, buffers_allocated_after_host_traffic_go_direct)
{
    run_pair([](const Rank &rank) {
        Ucp ucp(rank);

        move_host_memory(ucp);
        Gpu gpu(rank.index);
        Buffer local(gpu, MiB, 0);

        expect_direct_transfers(ucp, local);
        local.fill(seeds[rank.index]);
        ucp.transfer(local, {0, 8, seeds[0], 0});
    });
}

TEST_WITH(ONE_SETUP, late_start, a_mask_that_is_set_after_ucx_opens_counts)
{
    auto body = [](const Rank &rank) {
        Ucp ucp(rank);
        uint32_t count = 0;

        setenv("ZE_AFFINITY_MASK", "0", 1);
        Gpu gpu(0);
        Buffer local(gpu, MiB, 0);

        MUST(zeDeviceGet(gpu.driver, &count, nullptr));
        EXPECT_EQ(count, 1U);
        get_and_put(ucp, local);
    };

    run_pair(body, all_gpus);
}

TEST(late_start, a_process_that_never_starts_reaches_a_peers_gpu)
{
    run_pair([](const Rank &rank) {
        need_named_driver();
        Ucp ucp(rank);

        if (rank.index == 0) {
            HostBuffer local(MiB);

            get_and_put(ucp, local);
            EXPECT_GT(ze_tool_counter("ze_ipc", "relayed_bytes"), 0U);
            EXPECT_FALSE(driver_is_loaded());
        } else {
            Gpu gpu(1);
            Buffer local(gpu, MiB, 0);

            get_and_put(ucp, local);
        }
    });
}

TEST(late_start, memory_that_was_relayed_before_the_start_goes_direct_after_it)
{
    auto initiator = [](const Rank &rank) {
        Ucp ucp(rank);
        HostBuffer early(MiB);

        get_and_put(ucp, early);
        Gpu gpu(0);
        Buffer late(gpu, MiB, 0);
        size_t relayed = ze_tool_counter("ze_ipc", "relayed_bytes");

        expect_direct_transfers(ucp, late);
        EXPECT_EQ(ze_tool_counter("ze_ipc", "relayed_bytes"), relayed);
    };
    auto target = [](const Rank &rank) {
        Gpu gpu(1);
        Ucp ucp(rank);
        Buffer local(gpu, MiB, 0);

        get_and_put(ucp, local);
        expect_direct_transfers(ucp, local);
    };

    run_ranks({initiator, target});
}

TEST_WITH(ONE_SETUP, late_start, asking_ucx_for_gpu_memory_starts_the_driver)
{
    run_alone([](const Rank &) {
        Loopback ucp(UCP_ERR_HANDLING_MODE_NONE);
        ucp_mem_h memh;

        EXPECT_EQ(ucp.allocate(MiB, &memh).mem_type, UCS_MEMORY_TYPE_ZE_DEVICE);
        EXPECT_EQ(ucs_global_opts.enable_memtype_cache, UCS_NO);
        MUST(ucp_mem_unmap(ucp.context, memh));
    });
}

TEST_WITH(ONE_SETUP, late_start, threads_may_start_at_the_same_time)
{
    run_pair([](const Rank &rank) {
        Ucp ucp(rank);
        std::vector<std::thread> others(3);

        for (std::thread &other : others) {
            other = std::thread(
                    [] { EXPECT_EQ(zeInit(0), ZE_RESULT_SUCCESS); });
        }
        for (std::thread &other : others) {
            other.join();
        }

        Gpu gpu(rank.index);
        Buffer local(gpu, MiB, 0);

        expect_direct_transfers(ucp, local);
    });
}

/* The loader would list its driver several times if two starts overlapped. */
TEST_WITH(ONE_SETUP, late_start,
          host_traffic_leaves_another_threads_start_alone)
{
    auto body = [](const Rank &) {
        Uct uct("ze_copy");
        std::atomic<bool> has_started{false};
        uint32_t drivers = 0;
        std::thread starter([&] {
            EXPECT_EQ(zeInit(0), ZE_RESULT_SUCCESS);
            has_started = true;
        });
        ucs_memory_type_t type;

        while (!has_started) {
            EXPECT_NE(uct_md_detect_memory_type(uct.md, &type, sizeof(type),
                                                &type),
                      UCS_OK);
        }
        starter.join();
        MUST(zeDriverGet(&drivers, nullptr));
        EXPECT_EQ(drivers, 1U);
    };

    for (int round = 0; round < 10; ++round) {
        run_alone(body);
    }
}

TEST_WITH(ONE_SETUP, late_start, a_child_forked_after_ucx_opens_can_use_the_gpu)
{
    run_pair([](const Rank &rank) {
        Ucp ucp(rank);
        int status;

        move_host_memory(ucp);
        pid_t child = fork();
        if (child == 0) {
            Gpu gpu(0);
            Buffer own(gpu, MiB, 1);

            _exit(own.holds() ? 0 : 1);
        }
        EXPECT_EQ(waitpid(child, &status, 0), child);
        EXPECT_EQ(status, 0);
        move_host_memory(ucp);
    });
}

TEST_WITH(ONE_DRIVER, fork, a_child_can_register_whatever_a_thread_was_doing)
{
    run_alone([](const Rank &) {
        Uct uct("ze_ipc");
        HostBuffer local(MiB);
        std::atomic<bool> is_done(false);
        auto register_once = [&] {
            uct_mem_h memh;

            return (uct_md_mem_reg(uct.md, local.Region::data, MiB,
                                   UCT_MD_MEM_ACCESS_RMA, &memh) == UCS_OK) &&
                   (uct_md_mem_dereg(uct.md, memh) == UCS_OK);
        };
        std::thread other([&] {
            while (!is_done && register_once()) {
            }
        });
        int status = 0;

        for (int i = 0; (i < 100) && (status == 0); ++i) {
            pid_t child = fork();

            if (child == 0) {
                alarm(20);
                _exit(register_once() ? 0 : 1);
            }
            waitpid(child, &status, 0);
        }
        is_done = true;
        other.join();
        EXPECT_EQ(status, 0);
    });
}

/*
 * Has children leave after the plugin's exit handlers. UCX's destructor would
 * wait for its own locks, which a thread may have held at the fork.
 */
void spare_children_ucxs_destructor()
{
    static const pid_t parent = getpid();

    MUST(atexit([] {
        if (getpid() != parent) {
            _exit(EXIT_SUCCESS);
        }
    }));
}

int status_of_exiting_child()
{
    int status  = -1;
    pid_t child = fork();

    if (child == 0) {
        alarm(20);
        exit(EXIT_SUCCESS);
    }
    waitpid(child, &status, 0);
    return status;
}

TEST_WITH(ONE_DRIVER, fork, a_child_can_exit_while_a_thread_was_connecting)
{
    run_alone([](const Rank &) {
        spare_children_ucxs_destructor();
        Uct uct("ze_ipc");
        const std::string address = uct.address();
        std::atomic<bool> is_done(false);
        std::thread other([&] {
            while (!is_done) {
                uct.connect(address);
                uct.disconnect();
            }
        });
        int status = 0;

        for (int i = 0; (i < 200) && (status == 0); ++i) {
            status = status_of_exiting_child();
        }
        is_done = true;
        other.join();
        EXPECT_EQ(status, 0);
    });
}

/*
 * A start loads it, under a lock of AddressSanitizer's that a child would keep.
 * It does nothing until UCX opens it too.
 */
void load_hooks_module()
{
    std::istringstream folders(getenv("UCX_PLUGIN_PATH"));
    void *module = nullptr;

    for (std::string folder;
         (module == nullptr) && std::getline(folders, folder, ':');) {
        module = dlopen((folder + "/libucm_ze.so.0").c_str(), RTLD_LAZY);
    }
    EXPECT_NE(module, nullptr);
}

/* Returns once another thread's start of Level Zero has begun to patch exit. */
void await_patch_of_exit()
{
    const auto *code =
            static_cast<const volatile uint8_t *>(dlsym(RTLD_NEXT, "exit"));
    const uint8_t before = *code;

    std::thread([] {
        const Gpu gpu(0);

        pause();
    }).detach();
    while (*code == before) {
        usleep(100);
    }
}

TEST_WITH(ONE_DRIVER | ENDS_ABRUPTLY, fork,
          a_child_can_exit_while_a_thread_was_starting)
{
    run_alone(
            [](const Rank &) {
                spare_children_ucxs_destructor();
                const Uct uct("ze_ipc");

                load_hooks_module();
                await_patch_of_exit();
                EXPECT_EQ(status_of_exiting_child(), 0);
                _exit(testing::Test::HasFailure() ? EXIT_FAILURE :
                                                    EXIT_SUCCESS);
            },
            on_software_driver({}));
}

TEST_WITH(ONE_SETUP, late_start, unpacking_a_host_key_needs_no_answer)
{
    auto body = [](const Rank &rank) {
        Ucp ucp(rank);
        HostBuffer local(MiB);
        ucp_mem_h memh;
        ucp_rkey_h rkey;
        size_t length;
        void *key;

        MUST(ze_tool_link_register(&ucp, local.Region::data, MiB, &memh));
        MUST(ucp_rkey_pack(ucp.context, memh, &key, &length));
        ucp.barrier();
        std::string peers = rank.exchange({static_cast<char *>(key), length});
        if (rank.index == 1) {
            rank.send(getpid());
        } else {
            auto peer = rank.receive<pid_t>();

            stop_rank(peer);
            MUST(ucp_ep_rkey_unpack(ucp.ep, peers.data(), &rkey));
            EXPECT_EQ(kill(peer, SIGCONT), 0);
            ucp_rkey_destroy(rkey);
        }
        ucp.barrier();
        ucp_rkey_buffer_release(key);
        MUST(ucp_mem_unmap(ucp.context, memh));
    };

    run_pair(body, {{"UCX_ZE_IPC_PEER_TIMEOUT", "inf"}});
}

TEST_WITH(ONE_SETUP, late_start, a_limit_on_file_size_kills_no_process)
{
    run_pair([](const Rank &rank) {
        const rlimit limit = {6 * MiB, 6 * MiB};

        MUST(setrlimit(RLIMIT_FSIZE, &limit));
        Ucp ucp(rank);

        move_host_memory(ucp);
    });
}

} // namespace
