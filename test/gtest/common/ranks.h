/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Runs a test's body in forked processes, its ranks. The test program itself
 * never starts UCX or a driver, so each test may set the environment first, and
 * none sees what another left. A rank fails on any UCX warning or error that it
 * did not expect.
 */

#ifndef TEST_RANKS_H
#define TEST_RANKS_H

#include "needs.h"

#include <ucs/type/status.h>

#include <cstring>
#include <functional>
#include <map>
#include <string>
#include <vector>

constexpr size_t KiB = 1024, MiB = 1024 * KiB, GiB = 1024 * MiB;

/* Ends the rank with a failure unless the call succeeds. */
#define MUST(_call) must(_call, #_call, __FILE__, __LINE__)

void must(ucs_status_t status, const char *call, const char *file, int line);
void must(int ze_result_or_errno, const char *call, const char *file, int line);

using Environment = std::map<std::string, std::string>;

/* Rank 0 has a socket to each of the others, and they have one to rank 0. */
class Rank
{
public:
    Rank(unsigned index, std::vector<int> socks)
        : index(index), socks(std::move(socks))
    {
    }

    int sock(unsigned peer = 1) const
    {
        return socks.at((index == 0) ? peer - 1 : 0);
    }

    void send_bytes(const std::string &bytes, unsigned peer = 1) const;
    std::string receive_bytes(unsigned peer = 1) const;

    std::string exchange(const std::string &bytes, unsigned peer = 1) const;

    template <typename T> void send(const T &value, unsigned peer = 1) const
    {
        send_bytes(
                std::string(reinterpret_cast<const char *>(&value), sizeof(T)),
                peer);
    }

    template <typename T> T receive(unsigned peer = 1) const
    {
        T value;

        receive_bytes(peer).copy(reinterpret_cast<char *>(&value), sizeof(T));
        return value;
    }

    /*
     * Sleeps until the peer is here too, calling no progress. A peer that may
     * flush over TCP meanwhile needs Ucp::barrier() instead.
     */
    void meet(unsigned peer = 1) const;

    /* Ends the process as a kill would, without failing the test. */
    [[noreturn]] static void vanish();

    /* Returns once the process of any other rank is gone. */
    void await_death() const;

    const unsigned index;

private:
    const std::vector<int> socks;
};

using Body = std::function<void(const Rank &)>;

/* Runs the bodies as ranks 0, 1 and so on. */
void run_ranks(const std::vector<Body> &bodies,
               const Environment &environment = {});

inline void run_alone(const Body &body, const Environment &environment = {})
{
    run_ranks({body}, environment);
}

inline void run_pair(const Body &body, const Environment &environment = {})
{
    run_ranks({body, body}, environment);
}

/*
 * Sends another rank SIGKILL, which fails no test, and waits until it is gone.
 */
void kill_rank(pid_t pid);

/* Sends it SIGSTOP, and waits until all its threads stand still. */
void stop_rank(pid_t pid);

/* Ends all ranks, and the test counts as skipped. */
[[noreturn]] void skip_test(const std::string &reason);

/* While it lives, UCX may log warnings or errors with this text. */
class ExpectLog
{
public:
    enum Times {
        once,
        some,   /* at least once */
        perhaps /* any number of times */
    };

    explicit ExpectLog(std::string text, Times times = once);
    ExpectLog(const ExpectLog &)            = delete;
    ExpectLog &operator=(const ExpectLog &) = delete;
    ~ExpectLog();

    const std::string text;
    const Times times;
    unsigned count = 0;
};

/* The name that buildlib/run gave the driver */
std::string driver_name();

/* Skips the test unless the driver is ours, and so can inject faults. */
void need_fault_injection();

bool runs_kernels();

/* Skips the test where the driver cannot run a kernel. */
void need_kernels();

/* Sets a rank on the software driver, whichever the other tests use. */
Environment on_software_driver(Environment environment);

/* Turns the driver's compression off, as the manual does under masks. */
Environment uncompressed(Environment environment);
void turn_compression_off();

/* As setproctitle() does, erases what Linux shows of the first environment. */
void set_process_title();

/* Adds the stand-in for a NIC, whose domain comes before ours. */
Environment beside_nic(Environment environment = {});

/* Has UCP stage what a peer would otherwise relay. */
Environment without_relay(Environment environment);

size_t count_fds();

/* Raises the limit on descriptors as far as it goes, or skips the test. */
void need_fds(size_t count);

/* Sleeps until the condition holds. Only a rank's own timeout ends the wait. */
void await(const std::function<bool()> &condition);

/* Prints how long the action took, for a reader. No test asserts a time. */
void show_time(const std::string &what, const std::function<void()> &action);

#endif
