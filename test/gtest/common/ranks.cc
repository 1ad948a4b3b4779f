/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ranks.h"

#include <tools/common/link.h>

#include <ucs/debug/log_def.h>

#include <array>
#include <atomic>
#include <chrono>
#include <climits>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <list>
#include <mutex>
#include <stdexcept>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utility>

namespace
{

constexpr unsigned timeout_seconds = 120;
constexpr int exit_skipped         = 77;
constexpr size_t max_reason        = 256;

struct Skip : std::runtime_error {
    using std::runtime_error::runtime_error;
};

/* In memory that the ranks share with the process that waits for them */
struct Notes {
    char skip_reason[max_reason];
    std::atomic<pid_t> killed;   /* on purpose, and not yet waited for */
    std::atomic<unsigned> ended; /* ranks that have been waited for */
};

Notes *own_notes;

std::mutex expectations_lock;
std::list<ExpectLog *> expectations;

ucs_log_func_rc_t check_log(const char *file, unsigned line,
                            const char *function, ucs_log_level_t level,
                            const ucs_log_component_config_t *config,
                            const char *format, va_list args)
{
    char text[1024];

    if (level > UCS_LOG_LEVEL_WARN) {
        return UCS_LOG_FUNC_RC_CONTINUE;
    }

    vsnprintf(text, sizeof(text), format, args);
    std::lock_guard<std::mutex> guard(expectations_lock);
    for (ExpectLog *expected : expectations) {
        if (strstr(text, expected->text.c_str()) != nullptr) {
            ++expected->count;
            return UCS_LOG_FUNC_RC_STOP;
        }
    }
    if (runs_kernels() ||
        (strstr(text, "is Intel's graphics compiler installed?") == nullptr)) {
        ADD_FAILURE_AT(file, static_cast<int>(line)) << "UCX logged: " << text;
    }
    return UCS_LOG_FUNC_RC_STOP;
}

/* Moves the environment to the heap, and returns where it first lay. */
std::pair<char *, size_t> move_first_environment()
{
    static auto &copies = *new std::list<std::string>;
    static char *start = nullptr, *end = nullptr;

    /* What setenv() made lies on the heap, below this frame. */
    for (char **entry = environ; *entry != nullptr; ++entry) {
        if (*entry > static_cast<char *>(__builtin_frame_address(0))) {
            char *first =
                    std::exchange(*entry, copies.emplace_back(*entry).data());

            start = (start == nullptr) ? first : std::min(start, first);
            end   = std::max(end, first + strlen(first));
        }
    }
    return {start, end - start};
}

/* Has Linux show the driver's settings as if the rank had started with them. */
void start_as_set()
{
    auto [start, size] = move_first_environment();
    std::string record = std::string("STARTED=1") + '\0';

    for (const auto &[name, value] : uncompressed({})) {
        if (getenv(name.c_str()) != nullptr) {
            record += name + "=" + getenv(name.c_str()) + '\0';
        }
    }
    record.resize(size);
    record.copy(start, size);
}

void apply(const Environment &environment, unsigned rank)
{
    /* As the manual starts vLLM. The driver then pools and reuses memory. */
    if (getenv("ZE_TEST_ONE_GPU_EACH") != nullptr) {
        setenv("ZE_AFFINITY_MASK", (rank % 2 == 0) ? "0" : "1", 1);
        turn_compression_off();
    }
    setenv("UCX_NET_DEVICES", "lo", 1);
    /*
     * Cases prove ze_ipc from one byte on, also where eager sends are faster.
     */
    setenv("UCX_ZE_COPY_CPU_COPIES", "n", 1);

    /*
     * Cases of the kernel count its launches, and a GPU's thread
     * starts late on a busy machine. All others have the shipped wait.
     */
    if ((environment.count("UCX_ZE_IPC_GATHER") > 0) ||
        (strcmp(testing::UnitTest::GetInstance()->current_test_suite()->name(),
                "gather") == 0)) {
        setenv("UCX_ZE_IPC_GATHER_WAIT", "20s", 1);
    }

    /* libucs read its own settings as the program started. */
    for (const auto &[name, value] : environment) {
        if (value.empty()) {
            unsetenv(name.c_str());
        } else if ((name.rfind("UCX_", 0) != 0) ||
                   (ucs_global_opts_set_value(name.c_str() + 4,
                                              value.c_str()) != UCS_OK)) {
            setenv(name.c_str(), value.c_str(), 1);
        }
    }
    if ((environment.count("RenderCompressedBuffersEnabled") > 0) ||
        (environment.count("NEOReadDebugKeys") > 0)) {
        start_as_set();
    }
}

[[noreturn]] void be_rank(const Body &body, const Rank &rank,
                          const Environment &environment, Notes *notes)
{
    own_notes = notes;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(timeout_seconds);
    apply(environment, rank.index);
    ucs_log_push_handler(check_log);
    try {
        body(rank);
    } catch (const Skip &skip) {
        snprintf(notes->skip_reason, max_reason, "%s", skip.what());
        _exit(exit_skipped);
    } catch (const std::exception &error) {
        ADD_FAILURE() << "rank " << rank.index << ": " << error.what();
    }

    /* The ranks' reports on leaks would otherwise mix within a line. */
    static char buffer[BUFSIZ];

    setvbuf(stderr, buffer, _IOLBF, sizeof(buffer));
    std::cerr << std::nounitbuf;
    exit(testing::Test::HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS);
}

/* One rank's failure ends the others, which might wait for it for ever. */
void join(std::list<pid_t> running, Notes *notes)
{
    int first_failure = 0, status;

    while (!running.empty()) {
        pid_t ended = wait(&status);

        running.remove(ended);
        ++notes->ended;
        if (ended == notes->killed) {
            notes->killed = 0;
        } else if ((status != 0) && (first_failure == 0)) {
            first_failure = status;
            for (pid_t pid : running) {
                kill(pid, SIGKILL);
            }
        }
    }

    if (notes->skip_reason[0] != '\0') {
        GTEST_SKIP() << notes->skip_reason;
    }
    ASSERT_FALSE(WIFSIGNALED(first_failure))
            << "a rank died: " << strsignal(WTERMSIG(first_failure));
    ASSERT_EQ(first_failure, 0) << "a rank failed";
}

std::vector<int> keep_own_sockets(const std::vector<std::array<int, 2>> &pairs,
                                  unsigned rank)
{
    std::vector<int> own;

    for (unsigned peer = 1; peer <= pairs.size(); ++peer) {
        for (unsigned end = 0; end < 2; ++end) {
            if (rank == end * peer) {
                own.push_back(pairs[peer - 1][end]);
            } else {
                close(pairs[peer - 1][end]);
            }
        }
    }
    return own;
}

} // namespace

void must(ucs_status_t status, const char *call, const char *file, int line)
{
    if (status != UCS_OK) {
        ADD_FAILURE_AT(file, line) << call << ": " << ucs_status_string(status);
        throw std::runtime_error("cannot go on");
    }
}

void must(int ze_result_or_errno, const char *call, const char *file, int line)
{
    if (ze_result_or_errno != 0) {
        ADD_FAILURE_AT(file, line)
                << call << ": 0x" << std::hex << ze_result_or_errno;
        throw std::runtime_error("cannot go on");
    }
}

void Rank::send_bytes(const std::string &bytes, unsigned peer) const
{
    MUST(ze_tool_send(sock(peer), bytes.data(), bytes.size()));
}

std::string Rank::receive_bytes(unsigned peer) const
{
    size_t length;
    void *data;

    MUST(ze_tool_receive(sock(peer), nullptr, &data, &length));
    std::string bytes(static_cast<char *>(data), length);
    free(data);
    return bytes;
}

std::string Rank::exchange(const std::string &bytes, unsigned peer) const
{
    send_bytes(bytes, peer);
    return receive_bytes(peer);
}

void Rank::meet(unsigned peer) const
{
    exchange("", peer);
}

void Rank::vanish()
{
    fflush(stdout);
    _exit(testing::Test::HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS);
}

void Rank::await_death() const
{
    await([] { return own_notes->ended > 0; });
}

void run_ranks(const std::vector<Body> &bodies, const Environment &environment)
{
    auto *notes = static_cast<Notes *>(mmap(nullptr, sizeof(Notes),
                                            PROT_READ | PROT_WRITE,
                                            MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    std::vector<std::array<int, 2>> pairs(bodies.size() - 1);
    std::list<pid_t> running;

    for (auto &pair : pairs) {
        MUST(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair.data()));
    }

    fflush(stdout);
    for (unsigned rank = 0; rank < bodies.size(); ++rank) {
        running.push_back(fork());
        ASSERT_GE(running.back(), 0);
        if (running.back() == 0) {
            be_rank(bodies[rank], Rank(rank, keep_own_sockets(pairs, rank)),
                    environment, notes);
        }
    }

    keep_own_sockets(pairs, UINT_MAX);
    join(running, notes);
    munmap(notes, sizeof(Notes));
}

void kill_rank(pid_t pid)
{
    own_notes->killed = pid;
    MUST(kill(pid, SIGKILL));
    await([] { return own_notes->killed == 0; });
}

void stop_rank(pid_t pid)
{
    MUST(kill(pid, SIGSTOP));
    for (const auto &thread : std::filesystem::directory_iterator(
                 "/proc/" + std::to_string(pid) + "/task")) {
        await([&] {
            std::string line;

            return !std::getline(std::ifstream(thread.path() / "stat"), line) ||
                   (line.find(") T ") != std::string::npos);
        });
    }
}

void skip_test(const std::string &reason)
{
    throw Skip(reason);
}

ExpectLog::ExpectLog(std::string text, Times times)
    : text(std::move(text)), times(times)
{
    std::lock_guard<std::mutex> guard(expectations_lock);
    expectations.push_back(this);
}

ExpectLog::~ExpectLog()
{
    std::lock_guard<std::mutex> guard(expectations_lock);
    expectations.remove(this);
    if (std::uncaught_exceptions() == 0) {
        EXPECT_TRUE((times == once) ? (count == 1) :
                                      (count > 0) || (times == perhaps))
                << "UCX logged '" << text << "' " << count << " times";
    }
}

std::string driver_name()
{
    const char *name = getenv("ZE_RUN_DRIVER");

    return (name != nullptr) ? name : "system";
}

void need_fault_injection()
{
    if ((driver_name() != "host") && (driver_name() != "cuda")) {
        skip_test("injects a fault, which only the software driver can");
    }
}

/* Intel's driver needs its compiler even to make a list for computing. */
bool runs_kernels()
{
    const char *compiler = getenv("XE_EMULATION_COMPILER");

    return (driver_name() != "intel") ||
           ((compiler != nullptr) && (strcmp(compiler, "1") == 0));
}

void need_kernels()
{
    if (!runs_kernels()) {
        skip_test(
                "uses the compute engine, which needs XE_EMULATION_COMPILER=1");
    }
}

Environment on_software_driver(Environment environment)
{
    auto folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();

    environment["ZE_ENABLE_ALT_DRIVERS"] = folder / ".libs/libze_sim_host.so";
    environment.emplace("ZE_AFFINITY_MASK", "");
    return environment;
}

Environment beside_nic(Environment environment)
{
    auto folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();

    environment["UCX_PLUGIN_PATH"] = (folder / "test/nic/.libs").string() +
                                     ":" + getenv("UCX_PLUGIN_PATH");
    environment.emplace("UCX_MAX_RMA_RAILS", "2"); /* as NIXL sets */
    return environment;
}

Environment without_relay(Environment environment)
{
    environment.emplace("UCX_ZE_IPC_RELAY_MAX_SIZE", "0");
    return environment;
}

Environment uncompressed(Environment environment)
{
    environment["NEOReadDebugKeys"]               = "1";
    environment["RenderCompressedBuffersEnabled"] = "0";
    return environment;
}

void turn_compression_off()
{
    for (const auto &[name, value] : uncompressed({})) {
        setenv(name.c_str(), value.c_str(), 1);
    }
    start_as_set();
}

void set_process_title()
{
    auto [start, size] = move_first_environment();

    memset(start, 0, size);
}

size_t count_fds()
{
    std::filesystem::directory_iterator fds("/proc/self/fd");

    return std::distance(begin(fds), end(fds));
}

void need_fds(size_t count)
{
    struct rlimit limit;

    MUST(getrlimit(RLIMIT_NOFILE, &limit));
    if (limit.rlim_max < count) {
        skip_test("needs a hard limit of " + std::to_string(count) +
                  " open files");
    }
    limit.rlim_cur = limit.rlim_max;
    MUST(setrlimit(RLIMIT_NOFILE, &limit));
}

void await(const std::function<bool()> &condition)
{
    while (!condition()) {
        usleep(5000);
    }
}

void show_time(const std::string &what, const std::function<void()> &action)
{
    auto start = std::chrono::steady_clock::now();

    action();
    std::chrono::duration<double> time =
            std::chrono::steady_clock::now() - start;
    printf("%.3f s: %s\n", time.count(), what.c_str());
    fflush(stdout);
}
