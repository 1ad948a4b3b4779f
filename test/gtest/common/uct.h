/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* One transport, opened through UCT itself, so that nothing can fall back. */

#ifndef TEST_UCT_H
#define TEST_UCT_H

#include "buffer.h"

#include <tools/common/counters.h>

extern "C" {
#include <abi/uct_v2.h>

extern "C" ucs_status_t uct_iface_estimate_perf(uct_iface_h, uct_perf_attr_t *);

ucs_status_t uct_md_mem_dereg_v2(uct_md_h, const uct_md_mem_dereg_params_t *);
ucs_status_t
uct_md_mkey_pack_v2(uct_md_h, uct_mem_h, void *address, size_t length,
                    const uct_md_mkey_pack_params_t *, void *packed);
ucs_status_t uct_rkey_compare(uct_component_h, uct_rkey_t, uct_rkey_t,
                              const uct_rkey_compare_params_t *, int *);
ucs_status_t
uct_ep_put_sgl_zcopy(uct_ep_h, void *const *buffers, const size_t *lengths,
                     const uct_mem_h *, const uint64_t *remote_addrs,
                     const uct_rkey_t *, const size_t *counts,
                     const size_t *strides, size_t count, uct_completion_t *);
}

/* Counts how often it is called, which must be once. */
struct Completion : uct_completion_t {
    explicit Completion(int operations = 1);

    unsigned calls = 0;
    std::function<void()> then;
};

uct_component_h find_component(const std::string &name);

/* A peer's buffer, with its key unpacked */
class Remote
{
public:
    /* Receives what Uct::offer() sent. */
    explicit Remote(const Rank &rank, unsigned peer = 1);
    Remote(uint64_t address, std::string packed);
    Remote(const Remote &)            = delete;
    Remote &operator=(const Remote &) = delete;
    ~Remote();

    void release();

    uct_component *const component = find_component("ze_ipc");
    const uint64_t address;
    const std::string packed;
    uct_rkey_bundle_t bundle = {};
    ucs_status_t status; /* of unpacking */

private:
    bool is_unpacked;
};

class Uct
{
public:
    explicit Uct(const std::string &transport);
    Uct(const Uct &)            = delete;
    Uct &operator=(const Uct &) = delete;
    ~Uct();

    /* Returns the status with which the interface opens. */
    static ucs_status_t try_open(const std::string &transport);

    static constexpr size_t device_address_length = 8;

    /* The device address, and then the interface address */
    std::string address() const;
    bool can_reach(const std::string &peer_address) const;

    /* Each makes a new endpoint the one that operations use. */
    uct_ep_h connect(const std::string &peer_address);
    uct_ep_h connect(const Rank &rank, unsigned peer = 1);
    void disconnect();

    /* Registrations last until withdraw() or the end. */
    uct_mem_h reg(const Region &region);
    std::string pack(uct_mem_h memh, unsigned flags = 0) const;
    uct_mem_h offer(const Rank &rank, const Region &region, unsigned flags = 0);
    ucs_status_t withdraw(uct_mem_h memh); /* as its completion says */

    ucs_status_t put(void *local, size_t length, uint64_t remote,
                     uct_rkey_t rkey, uct_completion_t *comp = nullptr) const;
    ucs_status_t get(void *local, size_t length, uint64_t remote,
                     uct_rkey_t rkey, uct_completion_t *comp = nullptr) const;

    /* Posts a get for each piece, or a put, and fails unless all are taken. */
    void get(const Region &local, const Remote &remote,
             const std::vector<Piece> &pieces,
             uct_completion_t *comp = nullptr) const;
    void put(const Region &local, const Remote &remote,
             const std::vector<Piece> &pieces) const;

    /* Gets the start of the peer's buffer, and checks that it has this seed. */
    testing::AssertionResult reads(const Region &local, const Remote &remote,
                                   uint64_t seed) const;

    ucs_status_t flush() const;
    ucs_status_t wait(const Completion &comp) const;

    unsigned long counter(const char *name) const
    {
        return ze_tool_counter(transport.c_str(), name);
    }

    const std::string transport;
    uct_md_h md         = nullptr;
    uct_worker_h worker = nullptr;
    uct_iface_h iface   = nullptr;
    uct_ep_h ep         = nullptr;
    std::vector<ucs_status_t> failures; /* as told to the error handler */

private:
    Uct(const std::string &transport, ucs_status_t *open_status);

    ucs_async_context_t *async = nullptr;
    std::vector<uct_ep_h> eps;
    std::vector<uct_mem_h> memhs;
};

/* The seeds of rank 0's buffer and of its peer's */
constexpr uint64_t own_seed = 1, peer_seed = 2;

/* Rank 0 of a ze_ipc test, connected to a peer that offers one buffer */
struct Initiator {
    Initiator(const Rank &rank, size_t size);

    /* Gets small blocks of a buffer of 1 KiB or more until the kernel runs. */
    void await_kernel();

    const Rank &rank;
    Gpu gpu;
    Buffer local;
    Uct uct;
    const std::string peer_address;
    uct_ep_h ep;
    uct_mem_h memh; /* shows the transport which GPU to map keys on */
    Remote remote;
};

/*
 * Runs the body against a peer that sleeps throughout, and whose buffer must
 * hold the `written` pieces afterwards.
 */
void run_initiator(size_t size, const std::function<void(Initiator &)> &body,
                   const Environment &environment    = {},
                   const std::vector<Piece> &written = {});

/* A rank 0 that finds each seed in its peer's buffer, between two meetings */
Body reader_of(size_t size, const std::vector<uint64_t> &seeds);

inline unsigned long cache_counter(const char *name)
{
    return ze_tool_counter("ze_ipc_cache", name);
}

#endif
