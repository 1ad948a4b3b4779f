/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ucp.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

namespace
{

const ucp_request_param_t no_params = {};
constexpr ucp_tag_t tag             = 7;

} // namespace

Ucp::Ucp(const Rank &rank, ucp_err_handling_mode_t mode, uint64_t more_features)
    : ze_tool_link_t(), rank(rank)
{
    MUST(ze_tool_link_open(this, rank.sock(),
                           UCP_FEATURE_TAG | UCP_FEATURE_RMA | more_features,
                           mode));
}

Ucp::~Ucp()
{
    /* After a failure, the peer may never come to the barriers. */
    if (std::uncaught_exceptions() == 0) {
        ze_tool_link_barrier(this);
        unshare();
        ze_tool_link_close(this);
    }
}

void Ucp::share(const Region &region)
{
    if (rank.index == 0) {
        MUST(ze_tool_link_accept(this, &remote));
    } else {
        MUST(ze_tool_link_register(this, region.data, region.size, &memh));
        MUST(ze_tool_link_offer(this, region.data, memh));
    }
}

void Ucp::unshare()
{
    if (remote.rkey != nullptr) {
        ucp_rkey_destroy(remote.rkey);
    }
    if (memh != nullptr) {
        EXPECT_EQ(ucp_mem_unmap(context, memh), UCS_OK);
    }
    remote = {};
    memh   = nullptr;
}

ucs_status_ptr_t Ucp::get(const Region &local, const Piece &piece) const
{
    return ucp_get_nbx(ep, local.data + piece.offset, piece.length,
                       remote.address + piece.position, remote.rkey,
                       &no_params);
}

ucs_status_ptr_t Ucp::put(const Region &local, const Piece &piece) const
{
    return ucp_put_nbx(ep, local.data + piece.position, piece.length,
                       remote.address + piece.offset, remote.rkey, &no_params);
}

ucs_status_ptr_t Ucp::send(const Region &local, const Piece &piece) const
{
    return ucp_tag_send_nbx(ep, local.data + piece.position, piece.length, tag,
                            &no_params);
}

ucs_status_ptr_t Ucp::receive(const Region &local, const Piece &piece) const
{
    return ucp_tag_recv_nbx(worker, local.data + piece.offset, piece.length,
                            tag, UINT64_MAX, &no_params);
}

ucs_status_t Ucp::wait(ucs_status_ptr_t request) const
{
    return ze_tool_link_wait(this, request);
}

ucs_status_t Ucp::flush() const
{
    return ze_tool_link_flush(this);
}

ucs_status_t Ucp::flushed(ucs_status_ptr_t request) const
{
    ucs_status_t status = wait(request);

    return (status == UCS_OK) ? flush() : status;
}

void Ucp::serve() const
{
    void *data;
    size_t length;

    rank.send(0);
    MUST(ze_tool_receive(sock, worker, &data, &length));
    free(data);
}

ucp_mem_attr_t Ucp::allocate(size_t size, ucp_mem_h *memh_p) const
{
    ucp_mem_map_params_t params = {};
    ucp_mem_attr_t attr         = {};

    params.field_mask  = UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                         UCP_MEM_MAP_PARAM_FIELD_FLAGS |
                         UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
    params.length      = size;
    params.flags       = UCP_MEM_MAP_ALLOCATE;
    params.memory_type = UCS_MEMORY_TYPE_ZE_DEVICE;
    MUST(ucp_mem_map(context, &params, memh_p));

    attr.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_MEM_TYPE;
    MUST(ucp_mem_query(*memh_p, &attr));
    return attr;
}

void Ucp::barrier() const
{
    MUST(ze_tool_link_barrier(this));
}

void Ucp::transfer(const Region &local, const Piece &piece) const
{
    if (rank.index == 0) {
        MUST(wait(send(local, piece)));
    } else {
        MUST(wait(receive(local, piece)));
        EXPECT_TRUE(local.holds({piece})) << piece.length << " bytes";
    }
    barrier();
}

void Ucp::put_and_send(Region &local, const Piece &piece) const
{
    if (rank.index == 0) {
        local.fill(seeds[0]);
        MUST(wait(put(local, piece)));
    }
    rank.meet();
    if (rank.index == 1) {
        EXPECT_TRUE(local.holds({piece}));
        local.fill(seeds[1]);
    }
    transfer(local, piece);
}

size_t Ucp::direct_bytes()
{
    barrier();
    size_t own = ze_tool_counter("ze_ipc", "bytes") - counted;

    counted += own;
    rank.send(own);
    return own + rank.receive<size_t>();
}

Echo::Echo() : own_rank(0, {socket(AF_INET, SOCK_STREAM, 0)})
{
    sockaddr_in own  = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    auto *address    = reinterpret_cast<sockaddr *>(&own);
    socklen_t length = sizeof(own);

    MUST(bind(own_rank.sock(), address, length));
    MUST(getsockname(own_rank.sock(), address, &length));
    MUST(connect(own_rank.sock(), address, length));
}

Echo::~Echo()
{
    close(own_rank.sock());
}

void Loopback::share_with_itself(const Region &region)
{
    MUST(ze_tool_link_register(this, region.data, region.size, &memh));
    MUST(ze_tool_link_offer(this, region.data, memh));
    MUST(ze_tool_link_accept(this, &remote));
}
