/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The players, and the reference: what each buffer must hold, and what each key
 * must or may do. Every function gives its orders, updates the reference, and
 * throws where a player disagrees with it.
 *
 * Transfers stay in flight across other steps. Before a step that would race
 * with one for the same bytes, the world puts a fence or a flush between them.
 */

#ifndef TEST_MODEL_WORLD_H
#define TEST_MODEL_WORLD_H

#include "player.h"

#include <array>
#include <memory>

struct Allocation {
    uint64_t id;
    unsigned owner;
    Kind kind;
    uint64_t address;
    std::string bytes;
    bool is_gone     = false; /* freed, or its owner killed */
    bool is_recycled = false; /* the driver may have given it out again */
    bool is_known    = true;  /* once gone: a mapping still shows `bytes` */
};

using AllocationPtr = std::shared_ptr<Allocation>;

struct Span {
    AllocationPtr allocation;
    size_t offset;
    size_t length;
};

/* It may outlive its memory, as one in UCP's cache does. */
struct Registration {
    uint64_t id;
    Span span;
};

struct Key {
    uint64_t id;
    uint64_t registration;
    Span span;
    std::string packed;
    bool is_withdrawn                         = false;
    std::array<bool, num_players> is_unpacked = {};
};

/* Blocks, in the order of their places at both ends */
struct Burst {
    Verb verb;
    AllocationPtr local;
    std::vector<Piece> blocks;
};

class World
{
public:
    World();

    void allocate(unsigned owner, Kind kind, size_t size);
    void remap(const AllocationPtr &allocation, size_t piece,
               bool bypass_hooks);
    void free(AllocationPtr allocation, bool bypass_hooks);
    void write(const Span &span);
    void check(const AllocationPtr &allocation);

    void reg(const Span &span);
    void pack(const Registration &registration);
    void dereg(size_t registration);
    void release(Key &key, unsigned player);
    void forget(size_t key);

    /* Not a put through a stale key for recycled memory, which may land. */
    void transfer(Key &key, const Burst &burst);
    void fence(unsigned player);
    void progress(unsigned player);
    void flush(unsigned player);
    void reconnect(unsigned player);
    void hold_ring(unsigned player, bool is_held);
    void stall(unsigned player);
    void restart(unsigned player);

    /* Checks and gives up all buffers, registrations and keys. */
    void clear();
    Usage measure(unsigned player);
    void quit();

    std::vector<AllocationPtr> allocations;
    std::vector<Registration> registrations;
    std::vector<Key> keys;
    std::map<std::string, uint64_t> done; /* by name, how often */

private:
    struct Flight {
        Span from, to;
        uint64_t registration;
        bool is_fenced         = false;
        std::string last_bytes = {}; /* of `to`, once nothing may write there */
    };

    struct Seat {
        std::unique_ptr<Player> player;
        std::string address;
        bool recycles = false;
        std::vector<Flight> flights;
        uint64_t posted = 0, counted = 0; /* bytes */
        uint64_t posted_to_ze_host = 0;
        uint64_t counted_direct    = 0;
    };

    using Test = std::function<bool(const Flight &)>;

    Answer ask(unsigned player, const Order &order,
               const std::string &text = "");
    void amid_traffic(const std::function<void()> &action);
    std::string read(const Span &span);
    void note_last_bytes(uint64_t registration);
    void start(unsigned player);
    void connect(unsigned player);
    void close_channels();
    void compare(const Span &span);
    void overwrite(const Span &span);
    void withdraw_keys(const std::function<bool(const Key &)> &test);

    bool settle(unsigned player, bool may_fail);
    void settle_if(const Test &test, bool may_fail);
    void settle_around(const Span &span);
    void make_way(unsigned player, const Flight &next);
    ucs_status_t post(Key &key, const Burst &burst);
    void transfer_stale(Key &key, const Burst &burst, const Flight &flight);

    std::array<Seat, num_players> seats;
    uint64_t last_id = 0; /* and seed */
};

#endif
