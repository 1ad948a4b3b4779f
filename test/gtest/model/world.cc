/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "world.h"

#include <tools/common/pattern.h>

#include <algorithm>
#include <csignal>
#include <unistd.h>

namespace
{

constexpr size_t max_flights = 24;

void require(bool condition, const std::string &otherwise)
{
    if (!condition) {
        throw std::runtime_error(otherwise);
    }
}

bool overlap(const Span &a, const Span &b)
{
    return (a.allocation == b.allocation) && (a.offset < b.offset + b.length) &&
           (b.offset < a.offset + a.length);
}

bool is_host(const Allocation &allocation)
{
    return (allocation.kind == Kind::host) ||
           (allocation.kind == Kind::ze_host);
}

Span whole(const AllocationPtr &allocation)
{
    return {allocation, 0, allocation->bytes.size()};
}

void copy_blocks(const Burst &burst, const Span &from, const Span &to)
{
    for (const Piece &block : burst.blocks) {
        to.allocation->bytes.replace(block.offset, block.length,
                                     from.allocation->bytes, block.position,
                                     block.length);
    }
}

template <typename T, typename Test>
void erase_where(std::vector<T> &items, Test test)
{
    items.erase(std::remove_if(items.begin(), items.end(), test), items.end());
}

} // namespace

World::World()
{
    for (unsigned player = 0; player < num_players; ++player) {
        start(player);
    }
    for (unsigned player = 0; player < num_players; ++player) {
        connect(player);
    }
}

Answer World::ask(unsigned player, const Order &order, const std::string &text)
{
    Answer answer = seats[player].player->ask(order, text);

    MUST(answer.status);
    return answer;
}

/* All who have transfers in flight drive them on meanwhile. */
void World::amid_traffic(const std::function<void()> &action)
{
    auto tell_busy = [&](Verb verb) {
        for (unsigned player = 0; player < num_players; ++player) {
            if (!seats[player].flights.empty()) {
                ask(player, {verb});
            }
        }
    };

    tell_busy(Verb::spin);
    action();
    tell_busy(Verb::progress);
}

std::string World::read(const Span &span)
{
    return ask(span.allocation->owner,
               {Verb::read, span.allocation->id, 0, span.offset, span.length})
            .text;
}

/* For the puts by an ended registration whose bytes no other flight writes */
void World::note_last_bytes(uint64_t registration)
{
    for (unsigned player = 0; player < num_players; ++player) {
        auto &flights = seats[player].flights;

        for (Flight &put : flights) {
            auto is_rival = [&](const Flight &other) {
                return (other.registration != registration) &&
                       overlap(other.to, put.to);
            };

            if ((put.registration == registration) &&
                (put.to.allocation->owner != player) &&
                std::none_of(flights.begin(), flights.end(), is_rival)) {
                put.last_bytes = read(put.to);
                ++done["deregister under a put"];
            }
        }
    }
}

void World::start(unsigned player)
{
    Seat &seat = seats[player];

    seat         = {};
    seat.player  = std::make_unique<Player>(player);
    Answer hello = ask(player, {Verb::hello});

    seat.address  = hello.text;
    seat.recycles = hello.value == 1;
}

void World::connect(unsigned player)
{
    for (unsigned peer = 0; peer < num_players; ++peer) {
        if (peer != player) {
            ask(player, {Verb::connect, peer}, seats[peer].address);
        }
    }
}

/*
 * They go with a worker's last endpoint. An owner may still be copying for a
 * dead one.
 */
void World::close_channels()
{
    for (unsigned player = 0; player < num_players; ++player) {
        ask(player, {Verb::disconnect});
        connect(player);
    }
    for (unsigned player = 0; player < num_players; ++player) {
        Answer served = ask(player, {Verb::quiesce});

        done["most bytes that one player relayed via the host"] = std::max(
                done["most bytes that one player relayed via the host"],
                served.value);
        done["most bytes that one player relayed via a GPU"] =
                std::max(done["most bytes that one player relayed via a GPU"],
                         std::stoul(served.text));
    }
}

void World::compare(const Span &span)
{
    const Allocation &memory = *span.allocation;
    const char *wanted       = &memory.bytes[span.offset];
    std::string found        = read(span);

    if (found.compare(0, found.size(), wanted, span.length) != 0) {
        size_t at = std::mismatch(found.begin(), found.end(), wanted).first -
                    found.begin();

        throw std::runtime_error("byte " + std::to_string(span.offset + at) +
                                 " of buffer " + std::to_string(memory.id) +
                                 " in player " + std::to_string(memory.owner) +
                                 " is wrong");
    }
    done["bytes compared"] += span.length;
}

void World::overwrite(const Span &span)
{
    Allocation &memory = *span.allocation;

    if (memory.is_gone) {
        memory.is_known = false;
        return;
    }
    ze_tool_pattern(&memory.bytes[span.offset], span.length, ++last_id, 0);
    ask(memory.owner,
        {Verb::write, memory.id, last_id, span.offset, span.length});
}

/* Flushes, and checks what was written. A failure leaves that undefined. */
bool World::settle(unsigned player, bool may_fail)
{
    Seat &seat      = seats[player];
    Answer answer   = seat.player->ask({Verb::flush});
    uint64_t copied = answer.value - seat.counted;
    uint64_t direct = std::stoul(answer.text) - seat.counted_direct;
    bool is_ok      = answer.status == UCS_OK;

    /* An owner's driver may refuse a buffer that it keeps after its free. */
    if (!may_fail || ((answer.status != UCS_ERR_CONNECTION_RESET) &&
                      !(is_relaying && (answer.status == UCS_ERR_IO_ERROR)))) {
        MUST(answer.status);
    }
    require(is_ok ? (copied == seat.posted) : (copied <= seat.posted),
            "ze_ipc counted " + std::to_string(copied) + " bytes of " +
                    std::to_string(seat.posted));
    done["bytes by ze_ipc"] += copied;
    done["least bytes by imports of ze-host memory"] +=
            direct - std::min(direct, seat.posted - seat.posted_to_ze_host);
    ++done[is_ok ? "flush" : "flush that failed"];

    for (const Flight &flight : seat.flights) {
        require(flight.last_bytes.empty() ||
                        (read(flight.to) == flight.last_bytes),
                "a put landed after the deregistration");
    }
    for (const Flight &flight : seat.flights) {
        if (!is_ok) {
            overwrite(flight.to);
        } else if (!flight.to.allocation->is_gone) {
            compare(flight.to);
        }
    }
    if (!is_ok) {
        connect(player);
    }
    seat.flights.clear();
    seat.posted            = 0;
    seat.counted           = answer.value;
    seat.posted_to_ze_host = 0;
    seat.counted_direct += direct;
    return is_ok;
}

void World::settle_if(const Test &test, bool may_fail)
{
    for (unsigned player = 0; player < num_players; ++player) {
        const auto &flights = seats[player].flights;

        if (std::any_of(flights.begin(), flights.end(), test)) {
            settle(player, may_fail);
        }
    }
}

void World::settle_around(const Span &span)
{
    settle_if(
            [&](const Flight &flight) {
                return overlap(flight.from, span) || overlap(flight.to, span);
            },
            false);
}

void World::withdraw_keys(const std::function<bool(const Key &)> &test)
{
    for (Key &key : keys) {
        key.is_withdrawn = key.is_withdrawn || test(key);
    }
}

void World::allocate(unsigned owner, Kind kind, size_t size)
{
    uint64_t id = ++last_id;
    uint64_t address =
            ask(owner, {Verb::allocate, id, id, 0, size, 0, kind}).value;
    auto memory = std::make_shared<Allocation>(
            Allocation{id, owner, kind, address, std::string(size, '\0')});

    ze_tool_pattern(memory->bytes.data(), size, id, 0);
    allocations.push_back(memory);
    ++done["allocate"];

    /* UCP would find an old registration of these addresses in its cache. */
    for (Registration &old : registrations) {
        uint64_t offset =
                old.span.allocation->address + old.span.offset - address;

        if ((kind == Kind::device) && old.span.allocation->is_gone &&
            (old.span.allocation->owner == owner) && (offset < size) &&
            (old.span.length <= size - offset)) {
            old.span = {memory, offset, old.span.length};
            pack(old);
            ++done["registration reused"];
        }
    }
}

void World::remap(const AllocationPtr &allocation, size_t piece,
                  bool bypass_hooks)
{
    Span span = {allocation, piece * piece_size, piece_size};

    settle_around(span);
    compare(span);
    ask(allocation->owner, {Verb::remap, allocation->id, 0, span.offset, 0, 0,
                            Kind::pieces, bypass_hooks});
    overwrite(span);

    /* Without the hooks, packing is what tells the older keys at once. */
    for (const Registration &registration : registrations) {
        if (bypass_hooks && (registration.span.allocation == allocation)) {
            pack(registration);
        }
    }
    ++done["remap"];
}

void World::free(AllocationPtr allocation, bool bypass_hooks)
{
    const unsigned owner = allocation->owner;
    auto uses_it         = [&](const Flight &flight) {
        return (flight.from.allocation == allocation) ||
               (flight.to.allocation == allocation);
    };

    /* Peers' transfers may be overtaken by the free, but not the owner's. */
    const auto &own = seats[owner].flights;
    if (std::any_of(own.begin(), own.end(), uses_it)) {
        settle(owner, false);
    }

    /*
     * Nor a copy that the owner makes for a peer, if it does not see the free
     */
    if (is_relaying && (bypass_hooks || is_host(*allocation))) {
        settle_if(uses_it, false);
    }
    for (size_t i = registrations.size(); i-- > 0;) {
        if (is_host(*allocation) &&
            (registrations[i].span.allocation == allocation)) {
            dereg(i);
        }
    }
    if (std::none_of(seats.begin(), seats.end(), [&](const Seat &seat) {
            return std::any_of(seat.flights.begin(), seat.flights.end(),
                               uses_it);
        })) {
        compare(whole(allocation));
    }

    amid_traffic([&] {
        ask(owner, {Verb::free, allocation->id, 0, 0, 0, 0, allocation->kind,
                    bypass_hooks});
    });
    allocation->is_gone     = true;
    allocation->is_recycled = seats[owner].recycles;
    allocation->is_known    = !allocation->is_recycled;
    erase_where(allocations, [&](auto &other) { return other == allocation; });
    settle_if(uses_it, true);
    withdraw_keys([&](const Key &key) {
        return !bypass_hooks && (key.span.allocation == allocation);
    });

    /* The key of a range is good for whatever is mapped there next. */
    for (size_t i = registrations.size(); i-- > 0;) {
        if ((allocation->kind == Kind::pieces) &&
            (registrations[i].span.allocation == allocation)) {
            dereg(i);
        }
    }
    ++done[bypass_hooks ? "free past the hooks" : "free"];
}

void World::write(const Span &span)
{
    settle_around(span);
    overwrite(span);
    ++done["write"];
}

void World::check(const AllocationPtr &allocation)
{
    settle_around(whole(allocation));
    compare(whole(allocation));
}

void World::reg(const Span &span)
{
    registrations.push_back({++last_id, span});
    ask(span.allocation->owner,
        {Verb::reg, span.allocation->id, last_id, span.offset, span.length});
    pack(registrations.back());
    ++done["register"];
}

void World::pack(const Registration &registration)
{
    const Span &span = registration.span;

    keys.push_back(
            {++last_id, registration.id, span,
             ask(span.allocation->owner, {Verb::pack, registration.id}).text});
}

void World::dereg(size_t registration)
{
    const uint64_t id    = registrations[registration].id;
    const unsigned owner = registrations[registration].span.allocation->owner;

    amid_traffic([&] {
        ask(owner, {Verb::dereg, id});
        note_last_bytes(id);
    });
    registrations.erase(registrations.begin() + ptrdiff_t(registration));
    withdraw_keys([&](const Key &key) { return key.registration == id; });
    settle_if([&](const Flight &flight) { return flight.registration == id; },
              true);
    ++done["deregister"];
}

void World::release(Key &key, unsigned player)
{
    if (key.is_unpacked[player]) {
        ask(player, {Verb::release, key.id});
        key.is_unpacked[player] = false;
    }
}

void World::forget(size_t key)
{
    for (unsigned player = 0; player < num_players; ++player) {
        release(keys[key], player);
    }
    keys.erase(keys.begin() + ptrdiff_t(key));
}

/* A fence orders a player's own transfers; those of others need a flush. */
void World::make_way(unsigned player, const Flight &next)
{
    auto races = [&](const Flight &flight) {
        return overlap(flight.to, next.to) || overlap(flight.to, next.from) ||
               overlap(flight.from, next.to);
    };

    for (unsigned other = 0; other < num_players; ++other) {
        const auto &flights = seats[other].flights;

        if ((flights.size() >= max_flights) ||
            ((other != player) &&
             std::any_of(flights.begin(), flights.end(), races))) {
            settle(other, false);
        }
    }
    for (const Flight &flight : seats[player].flights) {
        if (!flight.is_fenced && races(flight)) {
            fence(player);
        }
    }
}

ucs_status_t World::post(Key &key, const Burst &burst)
{
    const Allocation &remote = *key.span.allocation;
    const unsigned player    = burst.local->owner;

    if (!key.is_unpacked[player]) {
        ask(player, {Verb::unpack, key.id, 0, remote.address}, key.packed);
        key.is_unpacked[player] = true;
    }

    ucs_status_t status =
            seats[player]
                    .player
                    ->ask({burst.verb, burst.local->id, key.id, 0, 0,
                           remote.owner},
                          {reinterpret_cast<const char *>(burst.blocks.data()),
                           burst.blocks.size() * sizeof(Piece)})
                    .status;
    for (const Piece &block : burst.blocks) {
        const size_t length = (status == UCS_INPROGRESS) ? block.length : 0;

        seats[player].posted += length;
        seats[player].posted_to_ze_host +=
                (remote.kind == Kind::ze_host) ? length : 0;
    }
    return (status == UCS_INPROGRESS) ? UCS_OK : status;
}

/*
 * A withdrawn key must be refused. One whose memory was freed past the hooks,
 * or whose exporter died, may still reach the old memory, but no other.
 */
void World::transfer_stale(Key &key, const Burst &burst, const Flight &flight)
{
    const unsigned player = burst.local->owner;
    const Burst first     = {burst.verb, burst.local, {burst.blocks.front()}};

    settle(player, false);
    ucs_status_t status = post(key, first);

    /*
     * Only its owner knows whether a key to relayed host memory still holds.
     * Imported ze-host memory outlives a killed owner, as device memory does.
     */
    if ((status == UCS_OK) && is_host(*key.span.allocation)) {
        Seat &seat           = seats[player];
        const Answer flushed = seat.player->ask({Verb::flush});

        if (std::stoul(flushed.text) == seat.counted_direct) {
            status                 = flushed.status;
            seat.posted            = 0;
            seat.posted_to_ze_host = 0;
            connect(player);
        }
    }
    require((status == UCS_ERR_CONNECTION_RESET) ||
                    ((status == UCS_OK) && !key.is_withdrawn),
            std::string("a stale key gave: ") + ucs_status_string(status));

    if (status != UCS_OK) {
        settle(player, true);
        if (!flight.to.allocation->is_gone) {
            compare(flight.to);
        }
        ++done["stale key refused"];
    } else if (flight.from.allocation->is_known) {
        copy_blocks(first, flight.from, flight.to);
        seats[player].flights.push_back(flight);
        settle(player, true);
        ++done["stale key harmless"];
    } else {
        settle(player, true);
        overwrite(flight.to);
        ++done["stale key harmless"];
    }
}

void World::transfer(Key &key, const Burst &burst)
{
    const Piece &first = burst.blocks.front(), &last = burst.blocks.back();
    const bool is_get   = burst.verb == Verb::get;
    const Flight flight = {
            {is_get ? key.span.allocation : burst.local, first.position,
             last.position + last.length - first.position},
            {is_get ? burst.local : key.span.allocation, first.offset,
             last.offset + last.length - first.offset},
            key.registration};

    make_way(burst.local->owner, flight);
    if (key.is_withdrawn || key.span.allocation->is_gone) {
        transfer_stale(key, burst, flight);
        return;
    }

    MUST(post(key, burst));
    copy_blocks(burst, flight.from, flight.to);
    seats[burst.local->owner].flights.push_back(flight);
    done[is_get ? "get" : "put"] += burst.blocks.size();
}

void World::fence(unsigned player)
{
    ask(player, {Verb::fence});
    for (Flight &flight : seats[player].flights) {
        flight.is_fenced = true;
    }
    ++done["fence"];
}

void World::progress(unsigned player)
{
    ask(player, {Verb::progress});
}

void World::flush(unsigned player)
{
    settle(player, false);
}

/* Closing an endpoint finishes its transfers. */
void World::reconnect(unsigned player)
{
    connect(player);
    settle(player, false);
    ++done["reconnect"];
}

/* As the application's kernels do. No step may wait for that ring. */
void World::hold_ring(unsigned player, bool is_held)
{
    for (const auto &[name, order] :
         {std::pair{"most batches of one player that raced",
                    Order{Verb::hold, is_held}},
          {"most bursts of one player with a pin", Order{Verb::pins}}}) {
        done[name] = std::max(done[name], ask(player, order).value);
    }
}

/* Far shorter than the peers' timeout */
void World::stall(unsigned player)
{
    amid_traffic([&] {
        seats[player].player->signal(SIGSTOP);
        usleep(20000);
        seats[player].player->signal(SIGCONT);
    });
    ++done["stall"];
}

void World::restart(unsigned player)
{
    const std::vector<Flight> lost = std::move(seats[player].flights);

    seats[player] = {};
    for (const AllocationPtr &allocation : allocations) {
        allocation->is_gone = allocation->owner == player;
    }
    erase_where(allocations, [](auto &memory) { return memory->is_gone; });
    erase_where(registrations, [&](const Registration &registration) {
        return registration.span.allocation->owner == player;
    });
    for (Key &key : keys) {
        key.is_unpacked[player] = false;
    }

    start(player);
    for (unsigned other = 0; other < num_players; ++other) {
        if (!seats[other].flights.empty()) {
            settle(other, true);
        }
    }
    close_channels();
    for (const Flight &flight : lost) {
        overwrite(flight.to);
    }
    ++done["kill and restart"];
}

void World::clear()
{
    for (unsigned player = 0; player < num_players; ++player) {
        flush(player);
        hold_ring(player, false);
    }
    while (!allocations.empty()) {
        free(allocations.back(), false);
    }
    while (!registrations.empty()) {
        dereg(registrations.size() - 1);
    }
    while (!keys.empty()) {
        forget(keys.size() - 1);
    }
    close_channels();
}

Usage World::measure(unsigned player)
{
    Usage usage;

    ask(player, {Verb::measure})
            .text.copy(reinterpret_cast<char *>(&usage), sizeof(usage));
    return usage;
}

void World::quit()
{
    for (Seat &seat : seats) {
        seat.player->quit();
    }
}
