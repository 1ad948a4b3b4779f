/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Two ranks connected through UCP, which chooses the transports. */

#ifndef TEST_UCP_H
#define TEST_UCP_H

#include "buffer.h"

#include <tools/common/counters.h>
#include <tools/common/link.h>

/* The seeds of rank 0's buffers and of rank 1's */
constexpr uint64_t seeds[] = {1, 2};

class Ucp : public ze_tool_link_t
{
public:
    explicit Ucp(const Rank &rank,
                 ucp_err_handling_mode_t mode = UCP_ERR_HANDLING_MODE_NONE,
                 uint64_t more_features       = 0);
    Ucp(const Ucp &)            = delete;
    Ucp &operator=(const Ucp &) = delete;
    ~Ucp();

    /* Rank 1 offers its region, and rank 0's operations then go there. */
    void share(const Region &region);
    void unshare();

    /* Has UCP allocate device memory, and tells its address and type. */
    ucp_mem_attr_t allocate(size_t size, ucp_mem_h *memh_p) const;

    /* Each posts one operation; piece.offset is in the destination. */
    ucs_status_ptr_t get(const Region &local, const Piece &piece) const;
    ucs_status_ptr_t put(const Region &local, const Piece &piece) const;
    ucs_status_ptr_t send(const Region &local, const Piece &piece) const;
    ucs_status_ptr_t receive(const Region &local, const Piece &piece) const;

    ucs_status_t wait(ucs_status_ptr_t request) const;
    ucs_status_t flush() const;
    void barrier() const;

    /* Waits for the request, and if that succeeds for a flush. */
    ucs_status_t flushed(ucs_status_ptr_t request) const;

    /* Calls progress until the peer is here too, also on a failed endpoint. */
    void serve() const;

    /* Rank 0 sends, and rank 1 receives and checks. */
    void transfer(const Region &local, const Piece &piece) const;

    /* Rank 0 puts the piece and then sends it, and rank 1 checks each. */
    void put_and_send(Region &local, const Piece &piece) const;

    /*
     * What ze_ipc has copied in both ranks since the last call, in which both
     * join
     */
    size_t direct_bytes();

    const Rank &rank;
    ze_tool_remote_t remote = {};

protected:
    ucp_mem_h memh = nullptr;
    size_t counted = 0;
};

/* A socket that receives what it sends */
struct Echo {
    Echo();
    Echo(const Echo &)            = delete;
    Echo &operator=(const Echo &) = delete;
    ~Echo();

    const Rank own_rank;
};

/* A worker whose endpoint leads to itself, as a NIXL agent has one */
struct Loopback : Echo, Ucp {
    explicit Loopback(ucp_err_handling_mode_t mode, uint64_t more_features = 0)
        : Ucp(own_rank, mode, more_features)
    {
    }

    void share_with_itself(const Region &region);
};

#endif
