/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* UCP beside a stand-in for an RDMA NIC, within a node and as between two. */

#include <common/seats.h>
#include <common/uct.h>

#include <ucm/api/ucm.h>

#include <optional>
#include <sstream>
#include <unistd.h>
#include <utility>

namespace
{

Environment between_nodes(Environment environment = {})
{
    environment.emplace("UCX_TLS", "tcp,nic,ze_copy");
    return beside_nic(environment);
}

void run_beside(const std::function<void(Gpu &, Ucp &)> &body,
                const Environment &environment)
{
    auto rank_body = [&](const Rank &rank) {
        if ((driver_name() != "host") && (driver_name() != "intel")) {
            skip_test("the stand-in reads only simulated dma-bufs");
        }
        ExpectLog staging("as UCX_TLS lacks ze_ipc", ExpectLog::perhaps);
        Gpu gpu(rank.index);
        Ucp ucp(rank);

        body(gpu, ucp);
    };

    run_pair(rank_body, environment);
}

/* What the NIC has moved in both ranks, since it started */
size_t nic_bytes(const Ucp &ucp)
{
    ucp.barrier();
    size_t own = ze_tool_counter("nic", "bytes");

    ucp.rank.send(own);
    return own + ucp.rank.receive<size_t>();
}

/* Returns how many bytes it moved. */
size_t send_all(const Ucp &ucp, Region &local, uint64_t seed = seeds[0])
{
    local.fill((ucp.rank.index == 0) ? seed : seeds[1]);
    ucp.transfer(local, {0, local.size, seed, 0});
    return local.size;
}

size_t use_in_each_way(Ucp &ucp, Region &local)
{
    return get_and_put(ucp, local) + send_all(ucp, local);
}

TEST(nic, carries_device_and_pinned_memory_of_any_size_between_nodes)
{
    auto body = [](Gpu &gpu, Ucp &ucp) {
        size_t moved = 0;

        for (auto type : {UCS_MEMORY_TYPE_ZE_DEVICE, UCS_MEMORY_TYPE_ZE_HOST}) {
            for (size_t size : {MiB + 3, size_t(4000004)}) {
                Buffer local(gpu, size, 0, type);

                moved += use_in_each_way(ucp, local);
                EXPECT_EQ(nic_bytes(ucp), moved) << type << ", " << size;
            }
        }
    };

    run_beside(body, between_nodes());
}

/* It does unless UCX has assertions. */
bool detects_managed_memory()
{
    uct_md_attr_t attr;

    MUST(uct_md_query(Uct("ze_copy").md, &attr));
    return (attr.cap.detect_mem_types & UCS_BIT(UCS_MEMORY_TYPE_ZE_MANAGED)) !=
           0;
}

void pass_managed_memory_as_host_memory(bool is_cached)
{
    auto body = [&](Gpu &gpu, Ucp &ucp) {
        const bool is_target = ucp.rank.index == 1;
        Buffer local(gpu, MiB, seeds[ucp.rank.index],
                     is_target ? UCS_MEMORY_TYPE_HOST :
                                 UCS_MEMORY_TYPE_ZE_MANAGED);
        ucp_request_param_t as_host = {};

        as_host.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE;
        as_host.memory_type  = UCS_MEMORY_TYPE_HOST;

        if (is_cached && !detects_managed_memory()) {
            skip_test("this UCX asserts that a cached region has the stated "
                      "type");
        }

        ucp.share(local);
        ucp.barrier();
        if (!is_target) {
            ExpectLog log("was passed as host memory", ExpectLog::some);
            ucp_mem_h memh;

            /* UCP's cache keeps the region, with its real type. */
            if (is_cached) {
                MUST(ze_tool_link_register(&ucp, local.data, MiB, &memh));
                MUST(ucp_mem_unmap(ucp.context, memh));
            }
            EXPECT_NE(ucp.wait(ucp_get_nbx(ucp.ep, local.data, MiB,
                                           ucp.remote.address, ucp.remote.rkey,
                                           &as_host)),
                      UCS_OK);
            EXPECT_NE(ucp.wait(ucp_put_nbx(ucp.ep, local.data, MiB,
                                           ucp.remote.address, ucp.remote.rkey,
                                           &as_host)),
                      UCS_OK);
        }
        ucp.barrier();
        EXPECT_TRUE(local.holds());
        EXPECT_EQ(nic_bytes(ucp), 0U);
        if (!is_target) {
            MUST(ucp.flushed(ucp.get(local, {0, MiB, seeds[1], 0})));
            EXPECT_TRUE(local.holds({{0, MiB, seeds[1], 0}}));
        }
        ucp.barrier();
    };

    run_beside(body, between_nodes());
}

TEST(nic, managed_memory_that_is_passed_as_host_memory_fails_its_operation)
{
    pass_managed_memory_as_host_memory(false);
}

TEST(nic, managed_memory_that_is_passed_as_host_memory_fails_if_cached_too)
{
    pass_managed_memory_as_host_memory(true);
}

TEST(nic, a_buffer_in_a_freed_ones_place_is_sent_with_its_own_bytes)
{
    auto body = [](Gpu &gpu, Ucp &ucp) {
        size_t moved = 0;

        for (uint64_t round = 0; round < 6; ++round) {
            Buffer local(gpu, 4 * MiB, 0);

            local.bypass_hooks = round >= 2;
            moved += send_all(ucp, local, 10 + round);
        }
        EXPECT_EQ(nic_bytes(ucp), moved);
    };

    run_beside(body, between_nodes());
}

/* The driver keeps small buffers for reuse where it sees one card. */
TEST_WITH(ONE_SETUP, nic, lets_go_of_freed_memory_in_a_process_that_sleeps)
{
    auto body = [](Gpu &gpu, Ucp &ucp) {
        for (bool bypass_hooks : {false, true}) {
            std::optional<Buffer> local(std::in_place, gpu, 4 * MiB, 0);

            local->bypass_hooks = bypass_hooks;
            use_in_each_way(ucp, *local);
            ucp.barrier();
            EXPECT_EQ(ze_tool_counter("nic", "dmabufs"), 1U);
            local.reset();
            await([] { return ze_tool_counter("nic", "dmabufs") == 0; });
        }
    };

    run_beside(body, between_nodes(all_gpus));
}

TEST_WITH(ONE_SETUP, nic, a_handle_that_outlives_its_memory_can_be_unmapped)
{
    auto body = [](Gpu &gpu, Ucp &ucp) {
        std::optional<Buffer> local(std::in_place, gpu, 4 * MiB, 0);
        ucp_mem_h memh;
        size_t size;
        void *key;

        MUST(ze_tool_link_register(&ucp, local->data, local->size, &memh));
        local.reset();
        usleep(600000); /* two periodic checks */
        MUST(ucp_rkey_pack(ucp.context, memh, &key, &size));
        ucp_rkey_buffer_release(key);
        MUST(ucp_mem_unmap(ucp.context, memh));
        await([] { return ze_tool_counter("nic", "dmabufs") == 0; });
    };

    run_beside(body, between_nodes(all_gpus));
}

void expect_staged(const Environment &environment)
{
    auto body = [](Gpu &gpu, Ucp &ucp) {
        Buffer local(gpu, (3 * MiB) + 4, 0);

        use_in_each_way(ucp, local);
        EXPECT_EQ(ze_tool_counter("nic", "dmabufs"), 0U);
        EXPECT_GE(ze_tool_counter("ze_copy", "bytes"), 2 * local.size);
    };

    run_beside(body, between_nodes(environment));
}

TEST_WITH(ARC_B | ONE_SETUP, nic, compressed_memory_registers_and_is_staged)
{
    expect_staged(one_gpu);
}

TEST_WITH(ONE_DRIVER, nic, memory_on_two_tiles_registers_and_is_staged)
{
    expect_staged(on_software_driver({{"ZE_SIM_TILES", "2"}}));
}

TEST_WITH(ONE_SETUP, nic, one_that_takes_no_dmabuf_leaves_memory_to_staging)
{
    expect_staged({{"NIC_STAND_IN", "no-dmabuf"}});
}

TEST(nic, a_key_gives_the_bytes_of_virtual_memory_that_was_mapped_anew)
{
    auto body = [](Gpu &gpu, Ucp &ucp) {
        for (unsigned pieces : {1, 2}) {
            VirtualRange range(gpu, pieces);
            Region local(gpu, range.data, pieces * VirtualRange::piece);

            ucp.share(local);
            for (uint64_t seed : {5, 6}) {
                range.replace(0);
                local.fill(seed + (10UL * ucp.rank.index));
                ucp.barrier();
                if (ucp.rank.index == 0) {
                    const Piece all = {0, local.size, seed + 10, 0};

                    MUST(ucp.wait(ucp.get(local, all)));
                    EXPECT_TRUE(local.holds({all}));
                }
                ucp.barrier();
            }
            ucp.unshare();
        }
        EXPECT_EQ(ze_tool_counter("nic", "dmabufs"), 0U);
    };

    run_beside(body, between_nodes());
}

struct Pause {
    const void *address;
    const Rank *rank;
};

/* Lets the peer act once, as the NIC's registrations there are dropped. */
void yield_to_peer(ucm_event_type_t, ucm_event_t *event, void *arg)
{
    auto *pause = static_cast<Pause *>(arg);

    if ((event->vm_unmapped.address == pause->address) &&
        (pause->rank != nullptr)) {
        const Rank *rank = std::exchange(pause->rank, nullptr);

        rank->meet();
        rank->meet();
    }
}

TEST_WITH(ONE_DRIVER, nic, a_get_while_it_hears_of_an_unmap_pins_no_old_piece)
{
    constexpr size_t size   = 2 * VirtualRange::piece;
    constexpr uint64_t anew = 3;

    auto offer = [](const Rank &rank) {
        Gpu gpu(1);
        Uct uct("ze_ipc");
        Loopback ucp(UCP_ERR_HANDLING_MODE_NONE);
        VirtualRange range(gpu, 2);
        Region region(gpu, range.data, size);
        Pause pause = {range.data + VirtualRange::piece, &rank};
        ucp_mem_h memh;

        region.fill(peer_seed);
        uct.connect(rank);
        uct.offer(rank, region);
        MUST(ze_tool_link_register(&ucp, range.data, size, &memh));
        MUST(ucp_mem_unmap(ucp.context, memh));

        MUST(ucm_set_event_handler(UCM_EVENT_VM_UNMAPPED, 0, yield_to_peer,
                                   &pause));
        range.replace(1);
        ucm_unset_event_handler(UCM_EVENT_VM_UNMAPPED, yield_to_peer, &pause);
        ASSERT_EQ(pause.rank, nullptr);
        region.fill(anew);
        rank.meet();
        rank.meet();
    };

    run_ranks({reader_of(size, {peer_seed, anew}), offer},
              on_software_driver(beside_nic()));
}

/* A pool has adjacent allocations. */
TEST_WITH(ARC_B | ONE_SETUP, nic,
          a_range_over_two_allocations_leaves_each_its_own_registration)
{
    auto body = [](Gpu &gpu, Ucp &ucp) {
        Buffer first(gpu, MiB, 0), second(gpu, MiB, 0);
        char *start = std::min(first.data, second.data);
        ucp_mem_h memh;

        ASSERT_EQ(std::max(first.data, second.data), start + MiB);
        send_all(ucp, first);
        MUST(ze_tool_link_register(&ucp, start, 2 * MiB, &memh));
        send_all(ucp, first);
        send_all(ucp, second);
        MUST(ucp_mem_unmap(ucp.context, memh));
        EXPECT_EQ(nic_bytes(ucp), 3 * MiB);
    };

    run_beside(body, between_nodes(uncompressed(one_gpu)));
}

/* Rank 0 puts both as one vector into the shared region, and rank 1 checks. */
void put_vector(const Ucp &ucp, Region &first, Region &second, Region &shared,
                uint64_t seed)
{
    ucp_dt_iov_t entries[]     = {{first.data, first.size},
                                  {second.data, second.size}};
    ucp_request_param_t params = {};

    params.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE;
    params.datatype     = ucp_dt_make_iov();
    first.fill(seed);
    second.fill(seed + 100);
    shared.fill(seeds[1]);
    ucp.barrier();
    if (ucp.rank.index == 0) {
        MUST(ucp.wait(ucp_put_nbx(ucp.ep, entries, 2, ucp.remote.address,
                                  ucp.remote.rkey, &params)));
        MUST(ucp.flush());
    }
    ucp.barrier();
    if (ucp.rank.index == 1) {
        EXPECT_TRUE(shared.holds({{0, first.size, seed, 0},
                                  {first.size, second.size, seed + 100, 0}}));
    }
}

TEST(nic, a_vector_with_one_entry_that_it_cannot_take_is_staged)
{
    auto body = [](Gpu &gpu, Ucp &ucp) {
        Buffer shared(gpu, 8 * MiB, 0), plain(gpu, 4 * MiB, 0);
        VirtualRange range(gpu, 1);
        Region mapped(gpu, range.data, VirtualRange::piece);

        ucp.share(shared);
        put_vector(ucp, plain, mapped, shared, 10);
        put_vector(ucp, mapped, plain, shared, 11);
        EXPECT_EQ(nic_bytes(ucp), 0U);
        ucp.unshare();
    };

    run_beside(body, between_nodes());
}

TEST(nic, a_vectors_later_entry_in_a_freed_ones_place_gives_its_own_bytes)
{
    auto body = [](Gpu &gpu, Ucp &ucp) {
        Buffer shared(gpu, 8 * MiB, 0), first(gpu, 4 * MiB, 0);

        ucp.share(shared);
        for (uint64_t round = 0; round < 4; ++round) {
            Buffer second(gpu, 4 * MiB, 0);

            second.bypass_hooks = true;
            put_vector(ucp, first, second, shared, 10 + round);
        }
        EXPECT_EQ(nic_bytes(ucp), 4 * shared.size);
        ucp.unshare();
    };

    run_beside(body, between_nodes());
}

TEST(nic, takes_no_byte_between_two_gpus_of_a_node)
{
    auto body = [](Gpu &gpu, Ucp &ucp) {
        Buffer local(gpu, 4 * MiB, 0);
        size_t moved = use_in_each_way(ucp, local);

        EXPECT_EQ(ucp.direct_bytes(), moved);
        EXPECT_EQ(nic_bytes(ucp), 0U);
    };

    for (const char *kind : {"slow", "fast", "claims-all"}) {
        run_beside(body, beside_nic({{"NIC_STAND_IN", kind}}));
    }
}

TEST_WITH(ONE_SETUP, nic, takes_no_byte_between_two_gpus_of_a_process)
{
    auto body = [](const Rank &) {
        Gpu first(0), second(1);
        Buffer to(first, 4 * MiB, 1), from(second, 4 * MiB, 2);
        const Piece all = {0, to.size, 2, 0};

        for (auto mode :
             {UCP_ERR_HANDLING_MODE_NONE, UCP_ERR_HANDLING_MODE_PEER}) {
            Loopback ucp(mode);

            to.fill(1);
            ucp.share_with_itself(from);
            MUST(ucp.wait(ucp.get(to, all)));
            EXPECT_TRUE(to.holds({all}));
            EXPECT_EQ(ze_tool_counter("ze_ipc", "bytes") +
                              ze_tool_counter("ze_copy", "bytes"),
                      to.size);
        }
    };

    run_alone(body,
              beside_nic({{"ZE_AFFINITY_MASK", ""}, {"NIC_STAND_IN", "fast"}}));
}

/* The transports of the endpoint's lanes for large transfers */
std::string bulk_lanes(const Ucp &ucp)
{
    char *text;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    std::string lanes;

    ucp_ep_print_info(ucp.ep, stream);
    fclose(stream);
    std::istringstream lines(text);
    free(text);
    for (std::string line; std::getline(lines, line);) {
        if (line.find("rma_bw#") != std::string::npos) {
            lanes += line + "\n";
        }
    }
    return lanes;
}

TEST_WITH(ONE_DRIVER, nic, host_traffic_keeps_its_lanes_whatever_the_gpus_link)
{
    auto body = [](Gpu &gpu, Ucp &ucp) {
        Buffer local(gpu, 4 * MiB, 0);
        size_t moved = use_in_each_way(ucp, local);

        EXPECT_EQ(ucp.direct_bytes(), moved);
        for (const char *lane : {"cma/", "nic/", "ze_ipc/"}) {
            EXPECT_NE(bulk_lanes(ucp).find(lane), std::string::npos)
                    << bulk_lanes(ucp);
        }
    };

    for (const Environment &machine : std::vector<Environment>{
                 {{"ZE_SIM_MACHINE", "pvc"}, {"ZE_AFFINITY_MASK", "0"}},
                 {{"UCX_ZE_IPC_BW", "900GBs"}}}) {
        Environment environment = beside_nic(machine);

        environment["NIC_STAND_IN"] = "slow";
        run_beside(body, on_software_driver(environment));
    }
}

} // namespace
