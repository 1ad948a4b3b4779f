/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "player.h"

#include <contract/objects.h>
#include <relay/relay.h>

#include <array>
#include <csignal>
#include <list>
#include <memory>
#include <optional>
#include <poll.h>
#include <sched.h>
#include <set>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utility>

namespace
{

struct Result {
    ucs_status_t status;
    uint64_t value;
    bool has_failed;
};

struct Memory {
    std::unique_ptr<Buffer> buffer;
    std::unique_ptr<VirtualRange> range;
    char *data;
    ucs_memory_type_t type;
};

class Process
{
public:
    explicit Process(unsigned index) : gpu(index), uct("ze_ipc")
    {
    }

    Answer obey(const Order &order, const std::string &text);

private:
    void connect(unsigned peer, const std::string &address);
    void disconnect();
    uint64_t allocate(const Order &order);
    Memory &memory_for(const Order &order);
    Region region(const Order &order);
    std::string read(const Order &order);
    ucs_status_t post(const Order &order, const std::string &text);
    ucs_status_t flush();
    std::string measure();

    Gpu gpu;
    std::map<uint64_t, Memory> memories;
    Uct uct;
    std::array<uct_ep_h, num_players> eps = {};
    std::map<uint64_t, uct_mem_h> memhs;
    std::map<uint64_t, Remote> keys;
    std::optional<Gate> gate;
    uint64_t num_pinned = 0;
};

void Process::connect(unsigned peer, const std::string &address)
{
    if (eps.at(peer) != nullptr) {
        uct.ep = eps[peer];
        uct.disconnect();
    }
    eps[peer] = uct.connect(address);
    uct.failures.clear();
}

void Process::disconnect()
{
    for (uct_ep_h &ep : eps) {
        uct.ep = std::exchange(ep, nullptr);
        if (uct.ep != nullptr) {
            uct.disconnect();
        }
    }
}

uint64_t Process::allocate(const Order &order)
{
    Memory &memory = memories[order.id];

    memory.type = (order.kind == Kind::host)    ? UCS_MEMORY_TYPE_HOST :
                  (order.kind == Kind::ze_host) ? UCS_MEMORY_TYPE_ZE_HOST :
                                                  UCS_MEMORY_TYPE_ZE_DEVICE;
    if (order.kind == Kind::pieces) {
        memory.range = std::make_unique<VirtualRange>(
                gpu, order.length / piece_size, 0, piece_size);
        memory.data = memory.range->data;
        region(order).fill(order.other);
    } else {
        memory.buffer = std::make_unique<Buffer>(gpu, order.length, order.other,
                                                 memory.type);
        memory.data   = memory.buffer->data;
    }
    return reinterpret_cast<uint64_t>(memory.data);
}

/* Ready to be freed or remapped as the order says */
Memory &Process::memory_for(const Order &order)
{
    Memory &memory = memories.at(order.id);

    if (memory.range) {
        memory.range->bypass_hooks = order.bypass_hooks;
    } else {
        memory.buffer->bypass_hooks = order.bypass_hooks;
    }
    return memory;
}

Region Process::region(const Order &order)
{
    const Memory &memory = memories.at(order.id);

    return {gpu, memory.data + order.offset, order.length, memory.type};
}

std::string Process::read(const Order &order)
{
    const Region part = region(order);
    std::string bytes(part.size, '\0');

    if (part.type != UCS_MEMORY_TYPE_ZE_DEVICE) {
        return {part.data, part.size};
    }
    MUST(ze_tool_gpu_copy(&gpu, bytes.data(), part.data, part.size));
    return bytes;
}

ucs_status_t Process::post(const Order &order, const std::string &text)
{
    char *local          = memories.at(order.id).data;
    const Remote &remote = keys.at(order.other);
    ucs_status_t status  = UCS_INPROGRESS;
    Piece block;

    uct.ep = eps.at(order.peer);
    for (size_t at = 0; (at < text.size()) && (status == UCS_INPROGRESS);
         at += sizeof(block)) {
        /* Half the buffers get their blocks in descending order. */
        memcpy(&block,
               &text[(order.id % 2 == 0) ? at :
                                           text.size() - sizeof(block) - at],
               sizeof(block));
        status = (order.verb == Verb::get) ?
                         uct.get(local + block.offset, block.length,
                                 remote.address + block.position,
                                 remote.bundle.rkey) :
                         uct.put(local + block.position, block.length,
                                 remote.address + block.offset,
                                 remote.bundle.rkey);
    }
    num_pinned += (memories.at(order.id).type == UCS_MEMORY_TYPE_HOST) &&
                  is_pinned(gpu, local);
    return status;
}

ucs_status_t Process::flush()
{
    ucs_status_t result = UCS_OK;

    for (uct_ep_h ep : eps) {
        Completion comp;
        ucs_status_t status =
                (ep != nullptr) ? uct_ep_flush(ep, 0, &comp) : UCS_OK;

        /* An emulated GPU needs the core. */
        while ((status == UCS_INPROGRESS) && (comp.calls == 0)) {
            if (uct_worker_progress(uct.worker) == 0) {
                sched_yield();
            }
        }
        status = (status == UCS_INPROGRESS) ? comp.status : status;
        result = (result == UCS_OK) ? status : result;
    }
    return result;
}

std::string Process::measure()
{
    /* The tests' own scratch memory grows with the largest buffer so far. */
    (void)Buffer(gpu, 3 * MiB, 0, UCS_MEMORY_TYPE_HOST);
    await([] { return cache_counter("mappings") == 0; });
    Usage usage = Usage::of_process(gpu);

    return {reinterpret_cast<char *>(&usage), sizeof(usage)};
}

Answer Process::obey(const Order &order, const std::string &text)
{
    switch (order.verb) {
    case Verb::hello:
        return {UCS_OK, ze_tool_gpu_count(), uct.address()};
    case Verb::connect:
        connect(order.id, text);
        break;
    case Verb::disconnect:
        disconnect();
        break;
    case Verb::allocate:
        return {UCS_OK, allocate(order)};
    case Verb::remap:
        memory_for(order).range->replace(order.offset / piece_size);
        break;
    case Verb::free:
        memory_for(order);
        memories.erase(order.id);
        break;
    case Verb::write:
        region(order).fill(order.other);
        break;
    case Verb::read:
        return {UCS_OK, 0, read(order)};
    case Verb::reg:
        memhs[order.other] = uct.reg(region(order));
        break;
    case Verb::pack:
        return {UCS_OK, 0, uct.pack(memhs.at(order.id))};
    case Verb::dereg:
        uct.withdraw(memhs.extract(order.id).mapped());
        break;
    case Verb::unpack:
        return {keys.try_emplace(order.id, order.offset, text)
                        .first->second.status};
    case Verb::release:
        keys.erase(order.id);
        break;
    case Verb::put:
    case Verb::get:
        return {post(order, text)};
    case Verb::fence:
        return {uct_iface_fence(uct.iface, 0)};
    case Verb::progress:
    case Verb::spin:
        uct_worker_progress(uct.worker);
        break;
    case Verb::hold:
        gate.reset();
        if ((order.id != 0) && runs_kernels()) {
            gate.emplace(gpu, compute_group);
        }
        return {UCS_OK, uct.counter("kernel_held_up")};
    case Verb::pins:
        return {UCS_OK, num_pinned};
    case Verb::flush:
        return {flush(), uct.counter("bytes") + uct.counter("relayed_bytes"),
                std::to_string(uct.counter("bytes"))};
    case Verb::quiesce:
        await([] { return owner_counter("channels") == 0; });
        return {UCS_OK, owner_counter(via_host),
                std::to_string(owner_counter(via_gpu))};
    case Verb::measure:
        return {UCS_OK, 0, measure()};
    case Verb::quit:
        break;
    }
    return {};
}

void play(unsigned index, int sock)
{
    const Rank director(1, {sock});
    const ExpectLog stale("deregistered or freed", ExpectLog::perhaps);
    const ExpectLog relayed("that memory is compressed", ExpectLog::perhaps);
    std::list<ExpectLog> refusals;

    for (const char *text : {"zeCommandListAppendMemoryCopy failed",
                             "its half of the copy failed"}) {
        if (is_relaying) {
            refusals.emplace_back(text, ExpectLog::perhaps);
        }
    }
    Process process(index);
    Order order;

    do {
        order         = director.receive<Order>();
        Answer answer = process.obey(order, director.receive_bytes());

        director.send(Result{answer.status, answer.value,
                             testing::Test::HasFailure()});
        director.send_bytes(answer.text);

        pollfd next = {sock, POLLIN, 0};
        while ((order.verb == Verb::spin) && (poll(&next, 1, 0) == 0)) {
            process.obey(order, "");
            sched_yield();
        }
    } while (order.verb != Verb::quit);
}

[[noreturn]] void be_player(unsigned index, int sock)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);

    /* Half see a single GPU, where the driver pools and reuses memory. */
    if (index % 3 == 0) {
        setenv("ZE_AFFINITY_MASK", "0", 1);
        turn_compression_off();
    } else {
        unsetenv("ZE_AFFINITY_MASK");
    }

    /* One has compressed memory, and one copies through the host. */
    if (is_relaying && (index == 0)) {
        unsetenv("NEOReadDebugKeys");
    } else if (is_relaying && (index == 2)) {
        setenv("UCX_ZE_STAGE_PAIRS", "all", 1);
    }

    try {
        play(index, sock);
    } catch (const std::exception &error) {
        ADD_FAILURE() << "player " << index << ": " << error.what();
    }
    exit(testing::Test::HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS);
}

/* The director's ends, which a new player must not keep open */
std::set<int> open_socks;

} // namespace

Player::Player(unsigned index)
{
    int socks[2];

    MUST(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, socks));
    sock = socks[0];
    open_socks.insert(sock);

    fflush(stdout);
    pid = fork();
    MUST((pid < 0) ? errno : 0);
    if (pid == 0) {
        for (int other : open_socks) {
            close(other);
        }
        be_player(index, socks[1]);
    }
    close(socks[1]);
}

Player::~Player()
{
    if (pid > 0) {
        kill(pid, SIGKILL);
        waitpid(pid, nullptr, 0);
    }
    open_socks.erase(sock);
    close(sock);
}

Answer Player::ask(const Order &order, const std::string &text) const
{
    const Rank link(1, {sock});

    link.send(order);
    link.send_bytes(text);
    auto result = link.receive<Result>();
    if (result.has_failed) {
        throw std::runtime_error("a player failed");
    }
    return {result.status, result.value, link.receive_bytes()};
}

void Player::signal(int number) const
{
    kill(pid, number);
}

void Player::quit()
{
    int status = -1;

    ask({Verb::quit});
    waitpid(pid, &status, 0);
    pid = 0;
    EXPECT_EQ(status, 0) << "a player did not end well";
}
