/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Fails each driver call of start-up and of a transfer in turn, alone and with
 * all after it. The end is an error or the right bytes, and nothing stays
 * behind.
 */

#include <common/ucp.h>
#include <common/uct.h>
#include <contract/objects.h>
#include <contract/simulated.h>

#include <ucm/api/ucm.h>

#include <csignal>
#include <fstream>
#include <optional>
#include <sys/mman.h>
#include <unistd.h>
#include <utility>

namespace
{

/* What a process holds that the plugin could leak */
std::map<std::string, uint64_t> holdings()
{
    std::map<std::string, uint64_t> held = {{"descriptors", count_fds()}};
    sim_stats_t stats                    = driver_stats();
    std::ifstream maps("/proc/self/maps");

#define NOTE_KIND(_kind) held[#_kind] = stats.live._kind;
    SIM_OBJECT_KINDS(NOTE_KIND)
    for (std::string line; std::getline(maps, line);) {
        held["shared mappings"] += line.find("/memfd:") != std::string::npos;
    }
    return held;
}

/* UCX pauses for each function that it patches, which is most of a trial. */
void install_hooks()
{
    auto ignore = [](ucm_event_type_t, ucm_event_t *, void *) {
    };

    for (int events : {UCM_EVENT_VM_UNMAPPED, UCM_EVENT_MEM_TYPE_FREE}) {
        ucm_set_event_handler(events, 0, ignore, nullptr);
        ucm_unset_event_handler(events, ignore, nullptr);
    }
}

/*
 * The loader and the driver outlive a trial, so each has processes of its own.
 */
class Sweep
{
public:
    using Trial = std::function<void(const Sweep &)>;

    static void run(const Trial &trial)
    {
        run_alone([&](const Rank &) {
            Sweep sweep;

            /* Loads the modules once for all trials, and starts no driver. */
            find_component("ze_ipc");
            install_hooks();
            sweep.run_all(trial, false);
            if (!testing::Test::HasFailure()) {
                sweep.run_all(trial, true);
            }
            printf("%u trials\n", sweep.trials);
        });
    }

    void arm() const
    {
        MUST(control().fail(&plan) ? UCS_OK : UCS_ERR_INVALID_PARAM);
    }

    void disarm() const
    {
        const sim_failure_t none = {};

        control().fail(&none);
        if (control().failed_function() != nullptr) {
            *was_reached = true;
        }
    }

    /* Once the victim has disarmed */
    bool has_failed_a_call() const
    {
        return *was_reached;
    }

    /* It spares releases: one that fails leaks, whatever the caller does. */
    sim_failure_t plan = {0, false, ZE_RESULT_SUCCESS, nullptr, true};

private:
    void run_all(const Trial &trial, bool is_lasting)
    {
        plan.is_lasting = is_lasting;
        plan.nth        = 0;
        do {
            SCOPED_TRACE("call " + std::to_string(++plan.nth) +
                         (is_lasting ? " and all after it" : " alone"));
            *was_reached = false;
            trial(*this);
            ++trials;
        } while (*was_reached && !testing::Test::HasFailure());
        EXPECT_GT(plan.nth, 2U);
    }

    unsigned trials   = 0;
    bool *was_reached = static_cast<bool *>(
            mmap(nullptr, sizeof(bool), PROT_READ | PROT_WRITE,
                 MAP_SHARED | MAP_ANONYMOUS, -1, 0));
};

Environment quick(Environment environment)
{
    environment.insert({{"UCX_TLS", "tcp,ze"},
                        {"UCX_ZE_IPC_RELAY_SIZE", "1m"},
                        {"UCX_ZE_IPC_TIMEOUT", "100ms"},
                        {"UCX_ZE_COPY_TIMEOUT", "100ms"},
                        {"UCX_KEEPALIVE_INTERVAL", "20ms"}});
    return on_software_driver(environment);
}

enum Operation {
    GET,
    PUT,
    SEND
};

enum Side {
    IMPORTER,
    EXPORTER
};

struct Route {
    size_t blocks;
    Environment environment;
    const char *counter; /* that shows the route */
    bool is_range            = false;
    bool skips_import        = false; /* whose calls another sweep has failed */
    ucs_memory_type_t remote = UCS_MEMORY_TYPE_ZE_DEVICE;
    ucs_memory_type_t local  = UCS_MEMORY_TYPE_ZE_DEVICE;
    bool holds_ring          = false; /* the importer's compute ring */
};

const Route immediate = {2, {}, "bytes"}, list = {4, {}, "bytes", false, true},
            kernel  = {8,
                       {{"UCX_ZE_IPC_GATHER", "y"}},
                       "kernel_launches",
                       false,
                       true},
            relayed = {1,
                       {{"UCX_ZE_STAGE_PAIRS", "all"}},
                       "relayed_bytes",
                       false,
                       true},
            via_gpu = {1,
                       {{"ZE_SIM_HANDLE", "raw-2"}},
                       "relayed_bytes",
                       false,
                       true},
            range   = {1, {}, "bytes", true},
            pinned  = {1, {}, "bytes", false, false, UCS_MEMORY_TYPE_ZE_HOST};

const Route registered = {4,
                          {},
                          "bytes",
                          false,
                          true,
                          UCS_MEMORY_TYPE_ZE_DEVICE,
                          UCS_MEMORY_TYPE_HOST};

const Route raced = {
        1,
        {{"UCX_ZE_IPC_GATHER", "y"}, {"UCX_ZE_IPC_GATHER_WAIT", "0"}},
        "kernel_held_up",
        false,
        true,
        UCS_MEMORY_TYPE_ZE_DEVICE,
        UCS_MEMORY_TYPE_ZE_DEVICE,
        true};

bool is_full_sweep()
{
    return getenv("ZE_TEST_FULL_SWEEP") != nullptr;
}

/*
 * Two cards add the calls of the pair's check, which one sweep is enough for.
 */
bool crosses_cards(const Route &route)
{
    return (&route == &immediate) || (&route == &relayed) || is_full_sweep();
}

/*
 * Either one allocation, or two pieces with their border in the middle.
 * Ordinary host memory is large enough to be pinned at once.
 */
struct Memory {
    static constexpr size_t piece = 64 * KiB;

    Memory(Gpu &gpu, bool is_range, uint64_t seed, ucs_memory_type_t type)
        : region(gpu,
                 is_range ? pieces.emplace(gpu, 2, 0, piece).data :
                            buffer.emplace(gpu,
                                           (type == UCS_MEMORY_TYPE_HOST) ?
                                                   MiB :
                                                   2 * piece,
                                           seed, type)
                                    .data,
                 2 * piece, type)
    {
        region.fill(seed);
    }

    std::optional<Buffer> buffer;
    std::optional<VirtualRange> pieces;
    Region region;
};

/* Sleeps while UCP has nothing to do, as a thousand trials share the cores. */
ucs_status_t finish(const Ucp &ucp, ucs_status_ptr_t request)
{
    while (UCS_PTR_IS_PTR(request) &&
           (ucp_request_check_status(request) == UCS_INPROGRESS)) {
        if (ucp_worker_progress(ucp.worker) == 0) {
            usleep(500);
        }
    }
    return ucp.wait(request);
}

ucs_status_t finish_all(const Ucp &ucp, std::vector<ucs_status_ptr_t> requests)
{
    const ucp_request_param_t none = {};
    ucs_status_t worst             = UCS_OK;

    requests.push_back(ucp_ep_flush_nbx(ucp.ep, &none));
    for (ucs_status_ptr_t request : requests) {
        worst = std::min(worst, finish(ucp, request));
    }
    return worst;
}

void close_by_force(Ucp &ucp)
{
    ucp_request_param_t force = {};

    force.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
    force.flags        = UCP_EP_CLOSE_FLAG_FORCE;
    finish(ucp, ucp_ep_close_nbx(std::exchange(ucp.ep, nullptr), &force));
}

/* Rank 0 is the importer. Both return the status with which it ended. */
ucs_status_t move(Ucp &ucp, Operation operation, const Region &local,
                  const std::vector<Piece> &pieces)
{
    std::vector<ucs_status_ptr_t> requests;
    ucs_status_t status = UCS_OK;

    for (const Piece &piece : pieces) {
        if (operation == SEND) {
            requests.push_back((ucp.rank.index == 0) ?
                                       ucp.receive(local, piece) :
                                       ucp.send(local, piece));
        } else if (ucp.rank.index == 0) {
            requests.push_back((operation == GET) ? ucp.get(local, piece) :
                                                    ucp.put(local, piece));
        }
    }

    if (ucp.rank.index == 0) {
        status = finish_all(ucp, std::exchange(requests, {}));
    }
    ucp.barrier();
    ucp.rank.send(status);
    status = std::min(status, ucp.rank.receive<ucs_status_t>());

    /* UCP tells a sender nothing of a receive that failed. */
    ucp.unshare();
    if (status != UCS_OK) {
        close_by_force(ucp);
    }
    for (ucs_status_ptr_t request : requests) {
        EXPECT_TRUE((finish(ucp, request) == UCS_OK) || (status != UCS_OK));
    }
    ucp.barrier();
    return status;
}

/* After an error each block is old or new, and the bytes around it are old. */
bool holds_some(const Region &local, const std::vector<Piece> &pieces)
{
    std::vector<Piece> arrived;

    for (const Piece &piece : pieces) {
        if (Region(local.gpu, local.data + piece.offset, piece.length)
                    .holds({{0, piece.length, piece.seed, piece.position}})) {
            arrived.push_back(piece);
        }
    }
    return local.holds(arrived);
}

void try_transfer(const Rank &rank, const Sweep &sweep, Operation operation,
                  const Route &route, Side victim)
{
    const uint64_t seed = seeds[operation != PUT];
    const auto pieces = route.is_range ?
                                std::vector<Piece>{{Memory::piece - 4000, 4000,
                                                    seed, Memory::piece - 4000},
                                                   {Memory::piece, 4000, seed,
                                                    Memory::piece}} :
                                scatter(route.blocks, 8000, seed);
    const auto posted = route.is_range ?
                                std::vector<Piece>{{pieces[0].offset, 8000,
                                                    seed, pieces[0].position}} :
                                pieces;
    Gpu gpu(crosses_cards(route) ? rank.index : 0);
    Memory memory(gpu, route.is_range, seeds[rank.index],
                  (rank.index == EXPORTER) ? route.remote : route.local);
    ExpectLog gave_up("Restart the process", ExpectLog::perhaps),
            stuck("its check did not finish", ExpectLog::perhaps),
            any("", ExpectLog::perhaps);
    auto before = holdings();
    ucs_status_t status;

    {
        Ucp ucp(rank, UCP_ERR_HANDLING_MODE_PEER);
        std::optional<Gate> gate;
        ucp_mem_h local = nullptr;

        if (route.skips_import && (operation != SEND)) {
            ucp.share(memory.region);
            rank.meet();
        }
        if ((route.local == UCS_MEMORY_TYPE_HOST) && (rank.index == IMPORTER)) {
            MUST(ze_tool_link_register(&ucp, memory.region.data, MiB, &local));
        }
        if (route.holds_ring && (rank.index == IMPORTER)) {
            while (ze_tool_counter("ze_ipc", "kernel_launches") == 0) {
                MUST(finish_all(ucp, {ucp.get(memory.region, pieces[0])}));
            }
            memory.region.fill(seeds[IMPORTER]);
            gate.emplace(gpu, compute_group);
        }
        if (route.holds_ring) {
            ucp.barrier();
        }
        if (rank.index == victim) {
            sweep.arm();
        }

        /* An owner could otherwise have served the transfer by then. */
        rank.meet();
        if (!route.skips_import && (operation != SEND)) {
            ucp.share(memory.region);
        }
        status = move(ucp, operation, memory.region, posted);
        sweep.disarm();
        rank.meet();
        if (local != nullptr) {
            EXPECT_TRUE(is_pinned(gpu, memory.region.data) ||
                        sweep.has_failed_a_call());
            MUST(ucp_mem_unmap(ucp.context, local));
        }

        /* The second gate follows our launches in the ring. */
        if (gate) {
            gate.emplace(gpu, compute_group);
        }
        if (!sweep.has_failed_a_call() && (rank.index == 0)) {
            EXPECT_GT(ze_tool_counter("ze_ipc", route.counter), 0U);
        }
    }

    EXPECT_TRUE((status == UCS_OK) || sweep.has_failed_a_call());
    if (rank.index != (operation == PUT)) {
        EXPECT_TRUE(memory.region.holds());
    } else if (status == UCS_OK) {
        EXPECT_TRUE(memory.region.holds(pieces));
    } else if (gave_up.count == 0) {
        EXPECT_TRUE(holds_some(memory.region, pieces));
    }

    /* What a GPU may still be using is kept on purpose. */
    if (gave_up.count + stuck.count == 0) {
        EXPECT_EQ(holdings(), before);
    } else {
        EXPECT_TRUE(sweep.plan.is_lasting);
        Rank::vanish();
    }
}

void sweep_transfer(Operation usual, const Route &route, Side victim)
{
    for (Operation operation : {GET, PUT, SEND}) {
        auto trial = [&](const Sweep &sweep) {
            run_pair(
                    [&](const Rank &rank) {
                        try_transfer(rank, sweep, operation, route, victim);
                    },
                    quick(route.environment));
        };

        /* These two prepare themselves with a key. */
        if ((operation == SEND) &&
            ((&route == &registered) || (&route == &raced))) {
            continue;
        }
        if ((operation == usual) || is_full_sweep()) {
            SCOPED_TRACE("operation " + std::to_string(operation));
            Sweep::run(trial);
        }
    }
}

TEST_WITH(ONE_DRIVER, sweep, get_by_an_immediate_list)
{
    sweep_transfer(GET, immediate, IMPORTER);
}

TEST_WITH(ONE_DRIVER, sweep, put_by_a_regular_list)
{
    sweep_transfer(PUT, list, IMPORTER);
}

TEST_WITH(ONE_DRIVER, sweep, get_by_the_kernel)
{
    sweep_transfer(GET, kernel, IMPORTER);
}

TEST_WITH(ONE_DRIVER, sweep, get_into_host_memory_that_is_being_pinned)
{
    if (balances_numa()) {
        GTEST_SKIP() << "nothing is pinned while Linux's NUMA balancing is on";
    }
    sweep_transfer(GET, registered, IMPORTER);
}

TEST_WITH(ONE_DRIVER, sweep, get_beside_a_held_compute_ring)
{
    sweep_transfer(GET, raced, IMPORTER);
}

TEST_WITH(ONE_DRIVER, sweep, relayed_receive)
{
    sweep_transfer(SEND, relayed, IMPORTER);
}

TEST_WITH(ONE_DRIVER, sweep, owner_that_relays_through_the_host)
{
    sweep_transfer(PUT, relayed, EXPORTER);
}

TEST_WITH(ONE_DRIVER, sweep, both_halves_of_a_relay_through_a_gpu)
{
    sweep_transfer(PUT, via_gpu, IMPORTER);
    sweep_transfer(GET, via_gpu, EXPORTER);
}

TEST_WITH(ONE_DRIVER, sweep, get_from_a_range_of_pieces)
{
    sweep_transfer(GET, range, IMPORTER);
}

TEST_WITH(ONE_DRIVER, sweep, both_sides_of_an_import_of_host_memory)
{
    sweep_transfer(PUT, pinned, IMPORTER);
    sweep_transfer(GET, pinned, EXPORTER);
}

TEST_WITH(ONE_DRIVER, sweep, exporter)
{
    sweep_transfer(GET, immediate, EXPORTER);
}

TEST_WITH(ONE_DRIVER, sweep, exporter_of_a_range)
{
    sweep_transfer(SEND, range, EXPORTER);
}

/* Two workers of one context, so that no peer waits for a failed start-up */
struct Loop {
    Loop()                        = default;
    Loop(const Loop &)            = delete;
    Loop &operator=(const Loop &) = delete;

    ~Loop()
    {
        for (ucp_worker_h worker : workers) {
            ucp_worker_destroy(worker);
        }
        if (context != nullptr) {
            ucp_cleanup(context);
        }
    }

    ucs_status_t start()
    {
        ucp_params_t params               = {};
        const ucp_worker_params_t nothing = {};
        ucp_worker_h worker;

        params.field_mask   = UCP_PARAM_FIELD_FEATURES;
        params.features     = UCP_FEATURE_TAG;
        ucs_status_t status = ucp_init(&params, nullptr, &context);
        while ((status == UCS_OK) && (workers.size() < 2) &&
               ((status = ucp_worker_create(context, &nothing, &worker)) ==
                UCS_OK)) {
            workers.push_back(worker);
        }
        return status;
    }

    /* Returns the status of the receive. */
    ucs_status_t send(const Region &from, const Region &to) const
    {
        const ucp_request_param_t none = {};
        ucp_ep_params_t params         = {};
        ucp_address_t *address;
        size_t length;
        ucp_ep_h ep;

        MUST(ucp_worker_get_address(workers[1], &address, &length));
        params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
        params.address    = address;
        MUST(ucp_ep_create(workers[0], &params, &ep));
        ucp_worker_release_address(workers[1], address);

        void *received =
                ucp_tag_recv_nbx(workers[1], to.data, to.size, 0, 0, &none);
        void *sent = ucp_tag_send_nbx(ep, from.data, from.size, 0, &none);
        ucs_status_t status = wait(received);
        return (status == UCS_OK) ? wait(sent) : status;
    }

    ucs_status_t wait(ucs_status_ptr_t request) const
    {
        ucs_status_t status;

        if (!UCS_PTR_IS_PTR(request)) {
            return UCS_PTR_STATUS(request);
        }
        while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) {
            ucp_worker_progress(workers[0]);
            ucp_worker_progress(workers[1]);
        }
        ucp_request_free(request);
        return status;
    }

    ucp_context_h context = nullptr;
    std::vector<ucp_worker_h> workers;
};

/*
 * UCP cannot report that a staging copy failed, so the process stops after our
 * message: by UCP's hand for a short copy, and else by ours.
 */
void try_staging(const Sweep &sweep, size_t size)
{
    static const Sweep *current;
    static const ExpectLog *told;
    ExpectLog any("", ExpectLog::perhaps);
    Gpu first(0), second(1);
    Buffer from(first, size, 1), to(second, size, 2);
    Loop loop;

    MUST(loop.start());
    current = &sweep;
    told    = &any;
    signal(SIGABRT, [](int) {
        current->disarm();
        _exit((current->has_failed_a_call() && (told->count > 0)) ?
                      EXIT_SUCCESS :
                      EXIT_FAILURE);
    });

    sweep.arm();
    ucs_status_t status = loop.send(from, to);
    sweep.disarm();
    EXPECT_TRUE((status == UCS_OK) ?
                        to.holds({{0, to.size, 1, 0}}) :
                        testing::AssertionResult(sweep.has_failed_a_call()));
    EXPECT_TRUE((status != UCS_OK) ||
                (ze_tool_counter("ze_copy", "bytes") == 2 * to.size));
}

TEST_WITH(ONE_DRIVER, sweep, staging_gives_the_right_bytes_or_an_error_or_stops)
{
    Sweep::run([](const Sweep &sweep) {
        run_alone([&](const Rank &) { try_staging(sweep, 8000); },
                  quick({{"UCX_TLS", "tcp,ze_copy"}}));
    });
}

TEST_WITH(ONE_DRIVER, sweep, staging_by_the_cpu)
{
    Sweep::run([](const Sweep &sweep) {
        run_alone([&](const Rank &) { try_staging(sweep, 100); },
                  quick({{"UCX_TLS", "tcp,ze_copy"}}));
    });
}

void try_start_up(const Sweep &sweep, bool is_driver_started)
{
    ExpectLog any("", ExpectLog::perhaps);
    bool has_gpus = !is_driver_started || (ze_tool_gpu_count() == 2);
    auto before   = holdings();

    {
        Loop loop;

        sweep.arm();
        ucs_status_t status = loop.start();
        if (!is_driver_started) {
            zeInit(0);
        }
        sweep.disarm();

        /* The loader forgets a driver that failed to start. */
        has_gpus = has_gpus && (ze_tool_gpu_count() == 2);
        if ((status == UCS_OK) && has_gpus) {
            Gpu first(0), second(1);
            Buffer from(first, 64 * KiB, 1), to(second, 64 * KiB, 2);

            status = loop.send(from, to);
            EXPECT_TRUE((status != UCS_OK) || to.holds({{0, to.size, 1, 0}}));
            EXPECT_TRUE((status != UCS_OK) || sweep.has_failed_a_call() ||
                        (ze_tool_counter("ze_ipc", "bytes") == to.size));
        }
        EXPECT_TRUE((status == UCS_OK) || sweep.has_failed_a_call());
        EXPECT_TRUE((status == UCS_OK) || (any.count > 0));
    }
    EXPECT_TRUE(has_gpus || !is_driver_started);
    EXPECT_EQ(holdings(), before);
}

TEST_WITH(ONE_DRIVER, sweep, start_up)
{
    for (bool is_driver_started : {true, false}) {
        Sweep::run([=](const Sweep &sweep) {
            run_alone(
                    [&](const Rank &) {
                        try_start_up(sweep, is_driver_started);
                    },
                    quick({}));
        });
    }
}

} // namespace
