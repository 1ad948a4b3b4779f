/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* A program that uses no GPU works with the plugin loaded, and past it. */

#include <common/seats.h>
#include <common/uct.h>

#include <utility>

namespace
{

const size_t sizes[] = {8, 5 * KiB, 300 * KiB, 3 * MiB};

void expect_plugin_is_loaded_and_idle()
{
    EXPECT_NE(find_component("ze_ipc"), nullptr);
    EXPECT_EQ(ze_tool_counter("ze_ipc", "bytes"), 0U);
}

void move_between_two_ranks(ucp_err_handling_mode_t mode)
{
    run_pair([=](const Rank &rank) {
        Gpu gpu(rank.index);
        Ucp ucp(rank, mode);

        for (size_t size : sizes) {
            Buffer local(gpu, std::max(size, KiB), 0, UCS_MEMORY_TYPE_HOST);

            get_and_put(ucp, local);
            local.fill(seeds[rank.index]);
            ucp.transfer(local, {0, size, seeds[0], 0});
        }
        expect_plugin_is_loaded_and_idle();
        EXPECT_EQ(ze_tool_counter("ze_copy", "bytes"), 0U);
    });
}

TEST_WITH(ONE_SETUP, host_only, two_ranks_get_put_and_send)
{
    move_between_two_ranks(UCP_ERR_HANDLING_MODE_NONE);
}

TEST_WITH(ONE_SETUP, host_only, two_ranks_get_put_and_send_in_peer_error_mode)
{
    move_between_two_ranks(UCP_ERR_HANDLING_MODE_PEER);
}

/* The worker's operations go to the worker itself from here on. */
ucp_ep_h connect_to_self(Ucp &ucp)
{
    ucp_ep_params_t params = {};
    ucp_address_t *address;
    size_t length;
    ucp_ep_h self;

    MUST(ucp_worker_get_address(ucp.worker, &address, &length));
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    params.address    = address;
    MUST(ucp_ep_create(ucp.worker, &params, &self));
    ucp_worker_release_address(ucp.worker, address);
    return std::exchange(ucp.ep, self);
}

void move_within(Ucp &ucp, Region &from, Region &to)
{
    const Piece whole = {0, to.size, 2, 0};
    ucp_mem_h memh;
    size_t length;
    void *key;

    ucs_status_ptr_t received = ucp.receive(to, whole);
    MUST(ucp.wait(ucp.send(from, whole)));
    MUST(ucp.wait(received));
    EXPECT_TRUE(to.holds({whole}));

    MUST(ze_tool_link_register(&ucp, to.data, to.size, &memh));
    MUST(ucp_rkey_pack(ucp.context, memh, &key, &length));
    MUST(ucp_ep_rkey_unpack(ucp.ep, key, &ucp.remote.rkey));
    ucp_rkey_buffer_release(key);
    ucp.remote.address = to.address();

    to.fill(1);
    MUST(ucp.wait(ucp.put(from, whole)));
    MUST(ucp.flush());
    EXPECT_TRUE(to.holds({whole}));
    from.fill(1);
    MUST(ucp.wait(ucp.get(from, whole)));
    EXPECT_TRUE(from.holds({whole}));

    ucp.unshare();
    MUST(ucp_mem_unmap(ucp.context, memh));
}

TEST_WITH(ONE_SETUP, host_only, a_worker_sends_puts_and_gets_to_itself)
{
    run_pair([](const Rank &rank) {
        Gpu gpu(rank.index);
        Ucp ucp(rank);
        ucp_ep_h peer = connect_to_self(ucp);

        for (size_t size : sizes) {
            Buffer from(gpu, size, 2, UCS_MEMORY_TYPE_HOST),
                    to(gpu, size, 1, UCS_MEMORY_TYPE_HOST);

            move_within(ucp, from, to);
        }
        expect_plugin_is_loaded_and_idle();
        ucp.ep = peer;
    });
}

} // namespace
