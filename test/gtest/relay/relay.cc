/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "relay.h"

namespace
{

void move_pieces(Ucp &ucp, Region &local, const std::vector<Piece> &pieces,
                 bool is_get)
{
    std::vector<ucs_status_ptr_t> requests;

    local.fill(seeds[0]);
    requests.reserve(pieces.size());
    for (const Piece &piece : pieces) {
        requests.push_back(is_get ? ucp.get(local, piece) :
                                    ucp.put(local, piece));
    }
    for (ucs_status_ptr_t request : requests) {
        MUST(ucp.wait(request));
    }
    EXPECT_TRUE(local.holds(is_get ? pieces : std::vector<Piece>{}));
}

/* Rank 1 calls nothing of UCX while rank 0 moves the pieces. */
void expect_one_way(Ucp &ucp, Region &region, const std::vector<Piece> &pieces,
                    bool is_get, const char *via)
{
    auto count = [&] {
        return (ucp.rank.index == 0) ?
                       ze_tool_counter("ze_ipc", "relayed_bytes") :
                       owner_counter(via);
    };
    size_t expected = count();

    for (const Piece &piece : pieces) {
        expected += piece.length;
    }
    region.fill(seeds[ucp.rank.index]);
    ucp.rank.meet();
    if (ucp.rank.index == 0) {
        move_pieces(ucp, region, pieces, is_get);
    }
    ucp.rank.meet();
    if (ucp.rank.index == 1) {
        EXPECT_TRUE(region.holds(is_get ? std::vector<Piece>{} : pieces));
    }
    EXPECT_EQ(count(), expected);
}

} // namespace

void expect_relayed(Ucp &ucp, Region &region, const char *via)
{
    ucp.share(region);
    ucp.barrier();
    for (bool is_get : {true, false}) {
        const uint64_t seed = seeds[is_get ? 1 : 0];

        expect_one_way(ucp, region, scatter(300, 1001, seed), is_get, via);
        expect_one_way(ucp, region, {{3, 1, seed, 9}}, is_get, via);
        expect_one_way(ucp, region, {{5, region.size - 20, seed, 1}}, is_get,
                       via);
    }
    EXPECT_EQ(ze_tool_counter("ze_ipc", "bytes"), 0U);
    EXPECT_EQ(ze_tool_counter("ze_copy", "bytes"), 0U);
    ucp.unshare();
}
