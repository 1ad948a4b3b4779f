/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * One process of the model test. It sleeps until it is given an order, carries
 * that out through UCT, and knows nothing of what the result should be.
 */

#ifndef TEST_MODEL_PLAYER_H
#define TEST_MODEL_PLAYER_H

#include <common/buffer.h>
#include <stress/usage.h>

constexpr unsigned num_players = 4;

/* Of virtual memory: the driver's smallest page */
inline const size_t piece_size = (driver_name() == "cuda") ? 2 * MiB : 64 * KiB;

/* Whether some pairs of players relay, and ordinary memory has keys too */
inline bool is_relaying = false;

enum class Kind : uint8_t {
    device,
    pieces,
    host,
    ze_host
};

enum class Verb : uint8_t {
    hello,      /* gives the address, and how many GPUs it sees */
    connect,    /* anew, to player `id` at the address in the text */
    disconnect, /* from all */
    allocate,   /* gives the address */
    remap,      /* the piece at `offset` */
    free,
    write, /* the pattern of seed `other` */
    read,
    reg, /* as registration `other` */
    pack,
    dereg,
    unpack, /* the text, as key `id` for the buffer at `offset` */
    release,
    put, /* the Pieces in the text, with key `other` on endpoint `peer` */
    get,
    fence,
    progress,
    hold,  /* the compute ring, if `id` is set; gives the batches that raced */
    pins,  /* gives how many operations have met pinned ordinary memory */
    spin,  /* progresses until the next order */
    flush, /* all endpoints; gives ze_ipc's bytes, as text the direct ones */
    quiesce, /* returns once it serves no channel */
    measure, /* gives a Usage, once it maps nothing of any peer */
    quit
};

struct Order {
    Verb verb;
    uint64_t id       = 0;
    uint64_t other    = 0;
    uint64_t offset   = 0;
    uint64_t length   = 0;
    unsigned peer     = 0;
    Kind kind         = Kind::device;
    bool bypass_hooks = false;
};

struct Answer {
    ucs_status_t status = UCS_OK;
    uint64_t value      = 0;
    std::string text    = {};
};

/*
 * The director's handle on the process. The director must not start a driver.
 */
class Player
{
public:
    explicit Player(unsigned index);
    Player(const Player &)            = delete;
    Player &operator=(const Player &) = delete;

    /* Kills it, unless it has quit. */
    ~Player();

    Answer ask(const Order &order, const std::string &text = "") const;
    void signal(int number) const;
    void quit();

private:
    pid_t pid = 0;
    int sock  = -1;
};

#endif
