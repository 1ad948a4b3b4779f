/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* What a container does to a rank. All of it lasts for the rank's life. */

#ifndef TEST_CONTAINERS_H
#define TEST_CONTAINERS_H

#include "uct.h"

#include <csignal>
#include <fcntl.h>
#include <filesystem>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

inline void write_own_setting(const std::string &name, const std::string &text)
{
    int fd = open(("/proc/self/" + name).c_str(), O_WRONLY);

    if (write(fd, text.data(), text.size()) < 0) {
        skip_test("this machine forbids setting up a user namespace");
    }
    close(fd);
}

/* Call it before a thread starts. A new PID namespace makes us process 1. */
inline void enter_namespaces(int flags)
{
    std::string user  = std::to_string(geteuid()),
                group = std::to_string(getegid());
    int status;

    if (unshare(flags) != 0) {
        flags |= CLONE_NEWUSER;
        if (unshare(flags) != 0) {
            skip_test(std::string("this machine forbids namespaces: ") +
                      strerror(errno));
        }
    }
    if ((flags & CLONE_NEWUSER) != 0) {
        write_own_setting("uid_map", user + " " + user + " 1");
        write_own_setting("setgroups", "deny");
        write_own_setting("gid_map", group + " " + group + " 1");
    }

    if (((flags & CLONE_NEWPID) != 0) && (fork() != 0)) {
        MUST((wait(&status) > 0) ? 0 : errno);
        _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

/* Call it once all libraries are loaded, which that user may not read. */
inline void become_another_user()
{
    if (setuid(geteuid() + 1) != 0) {
        skip_test("needs the right to become another user");
    }
    prctl(PR_SET_DUMPABLE, 1);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

/* Gives a system call this SECCOMP_RET_ outcome, in later threads too. */
inline void filter_call(uint32_t number, uint32_t outcome)
{
    struct sock_filter code[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
            BPF_STMT(BPF_RET | BPF_K, outcome),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    struct sock_fprog program = {std::size(code), code};

    if ((prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) ||
        (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)) {
        skip_test("this machine forbids seccomp filters");
    }
}

/* Offers rank 0 one buffer, until they have met and `then` has returned. */
inline void serve_buffer(
        const Rank &rank, size_t size, uint64_t seed,
        const std::function<void()> &then = [] {})
{
    Gpu gpu(1);
    Buffer buffer(gpu, size, seed);
    Uct uct("ze_ipc");

    uct.connect(rank);
    uct.offer(rank, buffer);
    rank.meet();
    then();
}

/* A directory that all ranks mount. Its name would upset a pattern. */
struct SocketDir {
    SocketDir()
    {
        MUST((mkdtemp(path.data()) != nullptr) ? 0 : errno);
        MUST(chmod(path.c_str(), 01777));
    }

    SocketDir(const SocketDir &)            = delete;
    SocketDir &operator=(const SocketDir &) = delete;

    ~SocketDir()
    {
        std::error_code ignored;

        std::filesystem::remove_all(path, ignored);
    }

    std::vector<std::filesystem::path> files() const
    {
        return {std::filesystem::directory_iterator(path), {}};
    }

    Environment setting() const
    {
        return {{"UCX_ZE_IPC_SOCKET_DIR", path}};
    }

    /* Not under TMPDIR, which may be too long for a socket's address */
    std::string path = "/tmp/ze[dir]XXXXXX";
};

#endif
