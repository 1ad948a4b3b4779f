/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* What a transfer no longer costs once its buffers have been used. */

#include <common/containers.h>
#include <common/ucp.h>
#include <contract/simulated.h>

#include <atomic>
#include <csignal>
#include <thread>

namespace
{

std::atomic<int> refused_call{-1};

/*
 * Runs the action in a thread that may only wait, wake others and end, as the
 * software driver's queues do. Returns the last other system call, or -1.
 */
int other_system_call(const std::function<void()> &action)
{
    std::vector<sock_filter> code = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
    struct sigaction trap = {};

    for (uint32_t number :
         {SYS_futex, SYS_sched_yield, SYS_clock_gettime, SYS_gettimeofday,
          SYS_rt_sigreturn, SYS_rt_sigprocmask, SYS_madvise, SYS_exit}) {
        code.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1));
        code.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
    }
    code.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP));

    trap.sa_flags     = SA_SIGINFO;
    trap.sa_sigaction = [](int, siginfo_t *info, void *) {
        refused_call = info->si_syscall;
    };
    sigaction(SIGSYS, &trap, nullptr);

    const sock_fprog program = {static_cast<uint16_t>(code.size()),
                                code.data()};
    int found                = -1;
    bool is_filtered         = false;

    std::thread([&] {
        /* A thread's first allocation maps its arena. */
        void *volatile first = malloc(1);

        free(first);
        is_filtered =
                (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0) &&
                (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
        if (is_filtered) {
            refused_call = -1;
            action();
            found = refused_call;
        }
    }).join();
    if (!is_filtered) {
        skip_test("this machine forbids seccomp filters");
    }
    return found;
}

TEST_WITH(ONE_DRIVER, warm,
          sending_a_buffer_again_needs_no_export_import_or_system_call)
{
    constexpr size_t size = 64 * KiB, warm_ups = 100, rounds = 200;

    auto body = [&](const Rank &rank) {
        Gpu gpu(rank.index);
        Buffer local(gpu, size, seeds[rank.index]);
        Ucp ucp(rank);
        const Piece all = {0, size, seeds[0], 0};
        auto repeat     = [&](size_t count) {
            for (size_t i = 0; i < count; ++i) {
                MUST(ucp.wait((rank.index == 0) ? ucp.send(local, all) :
                                                  ucp.receive(local, all)));
            }
        };

        repeat(warm_ups);
        local.fill(seeds[rank.index]);
        ucp.barrier();

        const sim_stats_t before = driver_stats();
        EXPECT_EQ(other_system_call([] { getppid(); }), SYS_getppid);
        EXPECT_EQ(other_system_call([&] { repeat(rounds); }), -1);
        EXPECT_EQ(driver_stats().exports, before.exports);
        EXPECT_EQ(driver_stats().imports, before.imports);
        EXPECT_TRUE((rank.index == 0) || local.holds({all}));
        EXPECT_EQ(ucp.direct_bytes(), (warm_ups + rounds) * size);
    };

    run_pair(body, on_software_driver({{"UCX_TLS", "sm,self,ze"}}));
}

} // namespace
