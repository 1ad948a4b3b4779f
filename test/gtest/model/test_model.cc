/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Chooses random steps for the world, and sees that nothing piles up. */

#include "world.h"

#include <contract/objects.h>

#include <algorithm>
#include <chrono>
#include <random>
#include <unistd.h>
#include <utility>

namespace
{

/* Players below this live throughout, so that a leak adds up in them. */
constexpr unsigned num_survivors = 2;

constexpr size_t max_allocations = 20, max_registrations = 24, max_keys = 40;
constexpr unsigned default_steps = 1500, step_timeout_seconds = 120;
constexpr unsigned max_stretches = 8;

class Director
{
public:
    Director(World &world, uint64_t seed) : world(world), random(seed)
    {
    }

    void step();

private:
    /* The standard's distributions differ between libraries. */
    size_t below(size_t limit)
    {
        return random() % limit;
    }

    /* From 1 to the limit, with small sizes as likely as large ones */
    size_t size_up_to(size_t limit)
    {
        size_t bits = 64 - __builtin_clzl(limit);

        return 1 + below(std::min(limit, size_t(2) << below(bits + 2)));
    }

    template <typename T> T &any(std::vector<T> &items)
    {
        return items[below(items.size())];
    }

    Span part_of(const AllocationPtr &allocation);
    void allocate();
    void reg();
    void remap();
    void transfer();
    std::vector<Piece> blocks(const Span &from, const Span &to);

    World &world;
    std::mt19937_64 random;
};

Span Director::part_of(const AllocationPtr &allocation)
{
    size_t size = allocation->bytes.size(), length = size_up_to(size);

    return {allocation, below(size - length + 1), length};
}

void Director::allocate()
{
    const unsigned owner = below(num_players);
    const size_t choice  = below(16);

    if (choice < 5) {
        world.allocate(owner, Kind::device, size_up_to(64 * KiB));
    } else if (choice < 9) {
        /* Equal sizes make drivers give out the same address again. */
        world.allocate(owner, Kind::device, 64 * KiB);
    } else if (choice < 11) {
        world.allocate(owner, Kind::device, (2 * MiB) + below(2));
    } else if (choice < 14) {
        world.allocate(owner, Kind::pieces, (2 + below(4)) * piece_size);
    } else if (is_relaying && (choice == 14) && (below(3) != 0)) {
        const size_t size = MiB + below(2 * MiB);

        /* Its first copy pins it, in the players that see both cards. */
        world.allocate(1 + (owner % 2), Kind::host, size);
        world.reg({world.allocations.back(), 0, size});
    } else {
        world.allocate(owner, (choice == 14) ? Kind::host : Kind::ze_host,
                       size_up_to(256 * KiB));
    }
}

void Director::reg()
{
    const AllocationPtr &memory = any(world.allocations);

    if ((memory->kind == Kind::device) && (below(3) == 0)) {
        world.reg(part_of(memory));
    } else if (is_relaying || (memory->kind != Kind::host)) {
        world.reg({memory, 0, memory->bytes.size()});
    }
}

void Director::remap()
{
    const AllocationPtr &memory = any(world.allocations);
    const bool bypass_hooks     = below(2) == 0;

    if (memory->kind == Kind::pieces) {
        world.remap(memory, below(memory->bytes.size() / piece_size),
                    bypass_hooks);
    }
}

/* Some are neighbours at both ends, for the engine to join. */
std::vector<Piece> Director::blocks(const Span &from, const Span &to)
{
    const size_t room  = std::min(from.length, to.length);
    const size_t count = size_up_to(std::min(room, size_t(40)));
    const size_t slot =
            (below(4) == 0) ? room / count : size_up_to(room / count);
    size_t position = from.offset + below(from.length - (count * slot) + 1);
    size_t offset   = to.offset + below(to.length - (count * slot) + 1);
    std::vector<Piece> result(count);

    for (Piece &block : result) {
        block = {offset, (below(2) == 0) ? slot : 1 + below(slot), 0, position};
        offset += slot;
        position += slot;
    }
    return result;
}

void Director::transfer()
{
    const AllocationPtr &memory = any(world.allocations);
    const Span local            = {memory, 0, memory->bytes.size()};
    auto is_stale               = [](const Key *key) {
        return key->is_withdrawn || key->span.allocation->is_gone;
    };
    Key *key = &any(world.keys);

    for (int tries = 0; (tries < 3) && is_stale(key); ++tries) {
        key = &any(world.keys);
    }
    if (key->span.allocation->owner == memory->owner) {
        return;
    }

    if ((below(2) == 0) ||
        (key->span.allocation->is_recycled && !key->is_withdrawn)) {
        world.transfer(*key, {Verb::get, memory, blocks(key->span, local)});
    } else {
        world.transfer(*key, {Verb::put, memory, blocks(local, key->span)});
    }
}

void Director::step()
{
    const size_t choice   = below(1000);
    const unsigned player = below(num_players);

    if ((world.allocations.size() < num_players) || (choice < 80)) {
        allocate();
    } else if (world.registrations.empty() || world.keys.empty() ||
               (choice < 180)) {
        reg();
    } else if (choice < 200) {
        world.dereg(below(world.registrations.size()));
    } else if (choice < 260) {
        remap();
    } else if (choice < 290) {
        world.release(any(world.keys), player);
    } else if (choice < 310) {
        world.write(part_of(any(world.allocations)));
    } else if (choice < 320) {
        world.check(any(world.allocations));
    } else if (choice < 335) {
        world.fence(player);
    } else if (choice < 385) {
        world.progress(player);
    } else if (choice < 410) {
        world.flush(player);
    } else if (choice < 413) {
        world.restart(num_survivors + below(num_players - num_survivors));
    } else if (choice < 420) {
        world.reconnect(player);
    } else if (choice < 430) {
        world.stall(player);
    } else if (choice < 450) {
        world.hold_ring(player, below(2) == 0);
    } else {
        transfer();
    }

    if (world.allocations.size() > max_allocations) {
        const bool bypass_hooks = below(2) == 0;

        world.free(any(world.allocations), bypass_hooks);
    }
    while (world.registrations.size() > max_registrations) {
        world.dereg(below(world.registrations.size()));
    }
    while (world.keys.size() > max_keys) {
        world.forget(below(world.keys.size()));
    }
}

/* Takes steps for that long, or else a fixed number. Leaves the world empty. */
void run(World &world, Director &director, unsigned steps, double seconds)
{
    using Clock    = std::chrono::steady_clock;
    const auto end = Clock::now() + std::chrono::duration<double>(seconds);

    for (unsigned i = 0; (seconds > 0) ? (Clock::now() < end) : (i < steps);
         ++i) {
        ++world.done["steps"];
        alarm(step_timeout_seconds);
        director.step();
    }
    world.clear();
}

/*
 * The slack is for queues and driver caches that grow to a bound as they are
 * needed. The driver of player 0 keeps freed buffers too. A sanitizer replaces
 * the heap, and its own records grow.
 */
bool is_level(unsigned player, const Usage &before, const Usage &after)
{
    const size_t slack = (player == 0) ? 32 : 8;

    printf("player %u before: %s\n", player, before.text().c_str());
    printf("player %u after:  %s\n", player, after.text().c_str());
    return (after.fds <= before.fds + slack) &&
           (after.heap <= before.heap + MiB) &&
           (after.device <= before.device + (slack * MiB)) &&
           ((after.heap == 0) ||
            (after.resident <= before.resident + (16 * MiB)));
}

/* ThreadSanitizer's runs turn UCX's hooks off. */
bool can_pin()
{
    return !balances_numa() && (getenv("UCX_MEM_MMAP_HOOK_MODE") == nullptr);
}

/* The name of a path that the steps must take and have not yet, or else "" */
std::string path_not_taken(World &world)
{
    const bool is_software = driver_name() == "host";

    const std::map<std::string, bool> is_wanted = {
            {"bytes by ze_ipc", true},
            {"deregister under a put", true},
            {"most batches of one player that raced", is_software},
            {"least bytes by imports of ze-host memory",
             !is_relaying && is_software},
            {"most bursts of one player with a pin",
             is_relaying && is_software && can_pin()},
            {"most bytes that one player relayed via the host", is_relaying},
            {"most bytes that one player relayed via a GPU",
             is_relaying && (is_software || (driver_name() == "intel"))}};

    for (const auto &[name, wanted] : is_wanted) {
        if (wanted && (world.done[name] == 0)) {
            return name;
        }
    }
    return "";
}

/*
 * Addresses and timing decide when a rare path is taken and a bound reached, so
 * it goes on until then. A leak shows in every stretch that has each kind of
 * step, of which a restart is the rarest.
 */
void run_stretches(World &world, Director &director, double seconds)
{
    std::map<unsigned, Usage> growing;

    for (unsigned player = 0; player < num_survivors; ++player) {
        growing[player] = world.measure(player);
    }
    for (unsigned stretch = 0; stretch < max_stretches; ++stretch) {
        const uint64_t restarts = world.done["kill and restart"];

        run(world, director, default_steps / 2, seconds);
        for (const auto &[player, before] : std::exchange(growing, {})) {
            const Usage now = world.measure(player);

            if (!is_level(player, before, now) ||
                (world.done["kill and restart"] == restarts)) {
                growing[player] = now;
            }
        }
        if (growing.empty() && path_not_taken(world).empty()) {
            break;
        }
    }
    EXPECT_TRUE(growing.empty()) << "a process kept growing";
    EXPECT_EQ(path_not_taken(world), "");
}

void direct(uint64_t seed, double seconds)
{
    World world;
    Director director(world, seed);

    printf("seed %lu, on the %s driver\n", seed, driver_name().c_str());
    try {
        run(world, director, default_steps / 2, seconds / 5);
        run_stretches(world, director, seconds * 4 / 5);
    } catch (const std::exception &error) {
        FAIL() << error.what() << ", in step " << world.done["steps"];
    }

    for (const auto &[name, count] : world.done) {
        printf("%14lu %s\n", count, name.c_str());
    }
    world.quit();
}

void run_model(bool relays)
{
    const char *seed    = getenv("ZE_TEST_SEED");
    const char *seconds = getenv("ZE_TEST_SECONDS");

    auto body = [&](const Rank &) {
        is_relaying = relays;
        direct((seed != nullptr) ? std::stoul(seed) : 1,
               (seconds != nullptr) ? std::stod(seconds) : 0);
    };

    /* With few lists, batches also wait, and the warm-up makes all of them.
     * Most bursts are short. */
    run_alone(body, {{"UCX_ZE_IPC_MAX_CMD_LISTS", "4"},
                     {"UCX_ZE_IPC_GATHER_MIN_COUNT", "2"},
                     {"UCX_ZE_IPC_RELAY_SIZE", "2m"}});
}

TEST_WITH(ONE_SETUP, model,
          random_steps_in_four_processes_agree_with_a_reference)
{
    run_model(false);
}

TEST_WITH(ONE_SETUP | ARC_B, model, they_agree_too_where_owners_relay)
{
    run_model(true);
}

} // namespace
