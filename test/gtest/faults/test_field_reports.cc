/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Patterns of use that have broken other transports; see test_reliability.py.
 */

#include <common/seats.h>
#include <common/uct.h>
#include <contract/simulated.h>

#include <algorithm>
#include <deque>
#include <memory>
#include <sys/socket.h>
#include <thread>
#include <unistd.h>

namespace
{

/* Each buffer sends from its first half and receives into its second. */
TEST_WITH(ONE_DRIVER, field,
          a_small_cache_never_evicts_what_slices_in_flight_use)
{
    auto body = [](const Rank &rank) {
        constexpr size_t count = 56, rounds = 10, half = 256 * KiB;
        const size_t lengths[] = {64,   512,  513,      1000,
                                  4096, 4097, 32 * KiB, 128 * KiB};
        Gpu gpu(rank.index);
        Ucp ucp(rank);
        std::deque<Buffer> buffers;
        size_t moved = 0;

        for (uint64_t round = 0; round < rounds; ++round) {
            std::vector<std::vector<Piece>> slices(count);
            std::vector<ucs_status_ptr_t> requests;

            if (round % 5 == 0) {
                buffers.clear();
            }
            for (size_t i = 0; i < count; ++i) {
                uint64_t seed = 2 * ((round * count) + i);
                size_t at     = 1;

                if (buffers.size() == i) {
                    buffers.emplace_back(gpu, 2 * half, 0);
                }
                buffers[i].fill(seed + rank.index);
                for (size_t length : lengths) {
                    Piece slice = {half + at, length, seed + 1 - rank.index,
                                   at};

                    requests.push_back(ucp.send(buffers[i], slice));
                    requests.push_back(ucp.receive(buffers[i], slice));
                    slices[i].push_back(slice);
                    at += length + 1;
                    moved += 2 * length;
                }
            }
            for (ucs_status_ptr_t request : requests) {
                MUST(ucp.wait(request));
            }
            ucp.barrier();
            EXPECT_EQ(cache_counter("mappings"), 4U);
            for (size_t i = 0; i < count; ++i) {
                ASSERT_TRUE(buffers[i].holds(slices[i]));
            }
            ucp.barrier();
        }
        EXPECT_EQ(ucp.direct_bytes(), moved);
    };

    run_pair(body, on_software_driver({{"UCX_ZE_IPC_CACHE_MAX_REGIONS", "4"}}));
}

/* A bit for each GPU that has a queue, a list, an allocation or an import */
unsigned gpus_in_use()
{
    unsigned used = 0;

    for (unsigned ordinal = 0; ordinal < ze_tool_gpu_count(); ++ordinal) {
        ze_tool_gpu_t gpu;

        ze_tool_gpu_find(ordinal, &gpu);
        sim_device_stats_t stats = device_stats(gpu.device);
        if (stats.queues + stats.lists + stats.allocations + stats.imports >
            0) {
            used |= 1U << ordinal;
        }
    }
    return used;
}

TEST_WITH(ONE_DRIVER, field,
          no_gpu_is_touched_but_the_one_that_the_program_chooses)
{
    for (unsigned first : {0, 2}) {
        auto body = [=](const Rank &rank) {
            Ucp ucp(rank);
            std::vector<char> host(MiB, static_cast<char>(rank.index));
            const ucp_request_param_t none = {};

            MUST(ucp.wait((rank.index == 0) ?
                                  ucp_tag_send_nbx(ucp.ep, host.data(), MiB, 0,
                                                   &none) :
                                  ucp_tag_recv_nbx(ucp.worker, host.data(), MiB,
                                                   0, 0, &none)));
            EXPECT_EQ(host, std::vector<char>(MiB, 0));
            EXPECT_EQ(gpus_in_use(), 0U);

            Gpu gpu(first + rank.index);
            Buffer local(gpu, MiB, seeds[rank.index]);
            ucp.transfer(local, {0, MiB, seeds[0], 0});
            EXPECT_EQ(ucp.direct_bytes(), MiB);
            EXPECT_EQ(gpus_in_use(), 1U << (first + rank.index));
            ucp.barrier();
        };

        run_pair(body, on_software_driver({{"ZE_SIM_GPUS", "4"}}));
    }
}

TEST_WITH(ONE_DRIVER, field,
          puts_inside_a_block_and_up_to_its_end_land_in_place)
{
    constexpr size_t size = 4 * MiB;

    for (size_t length : {size_t{1}, size_t{4097}, MiB}) {
        std::vector<Piece> pieces = {{1, length, own_seed, 1},
                                     {(2 * MiB) - 4096, length, own_seed, 4096},
                                     {size - length, length, own_seed, 0}};

        run_initiator(
                size,
                [&](Initiator &self) {
                    self.uct.put(self.local, self.remote, pieces);
                    MUST(self.uct.flush());
                },
                {}, pieces);
    }
}

/* Over TCP small messages are staged, and so the two paths alternate. */
TEST(field, sizes_from_one_base_are_right_in_either_order)
{
    run_pair([](const Rank &rank) {
        std::vector<size_t> sizes = {MiB, 64, 8 * KiB, 1};
        Gpu gpu(rank.index);
        Ucp ucp(rank, UCP_ERR_HANDLING_MODE_PEER);
        Buffer local(gpu, MiB + 1, 0);
        uint64_t seed = 0;

        for (size_t edge : {KiB, 8 * KiB, 64 * KiB, MiB}) {
            sizes.insert(sizes.end(), {edge - 1, edge, edge + 1});
        }
        for (int order = 0; order < 2; ++order) {
            for (size_t size : sizes) {
                local.fill((seed += 2) + rank.index);
                ucp.transfer(local, {0, size, seed, 0});

                size_t direct = ucp.direct_bytes();
                EXPECT_TRUE((direct == size) || (size < 4 * KiB));
            }
            std::reverse(sizes.begin(), sizes.end());
        }
    });
}

TEST_WITH(ONE_DRIVER, field,
          memory_of_each_type_older_than_ucx_is_right_with_either_cache)
{
    auto body = [](const Rank &rank) {
        Gpu gpu(rank.index);
        std::deque<Buffer> buffers;

        for (auto type : all_memory_types) {
            buffers.emplace_back(gpu, 256 * KiB, 0, type);
        }

        Ucp ucp(rank);
        for (size_t pair = 0; pair < 16; ++pair) {
            Buffer &local = buffers[(rank.index == 0) ? pair / 4 : pair % 4];

            for (size_t size : {size_t{8}, local.size}) {
                local.fill(seeds[rank.index]);
                ucp.transfer(local, {0, size, seeds[0], 0});

                size_t direct = ucp.direct_bytes();
                if ((pair / 4 == pair % 4) &&
                    (local.type == UCS_MEMORY_TYPE_ZE_DEVICE)) {
                    EXPECT_EQ(direct, size);
                }
            }
        }
    };

    run_pair(body, {{"UCX_MEMTYPE_CACHE", "y"}});
    run_pair(body, {{"UCX_MEMTYPE_CACHE", "n"}});
}

TEST_WITH(ONE_DRIVER, field,
          over_pcie_get_put_and_send_are_each_one_direct_copy)
{
    auto body = [](Gpu &gpu, Ucp &ucp) {
        Buffer local(gpu, 8 * MiB, seeds[ucp.rank.index]);
        const Piece pulled = {0, 4 * MiB, seeds[1], 4 * MiB},
                    pushed = {0, 4 * MiB, seeds[0], 4 * MiB};

        ucp.share(local);
        if (ucp.rank.index == 0) {
            MUST(ucp.wait(ucp.get(local, pulled)));
            MUST(ucp.wait(ucp.put(local, pushed)));
        }
        ucp.barrier();
        EXPECT_TRUE(local.holds({(ucp.rank.index == 0) ? pulled : pushed}));
        local.fill(seeds[ucp.rank.index]);
        ucp.transfer(local, pushed);
        EXPECT_EQ(ucp.direct_bytes(), 12 * MiB);
        EXPECT_EQ(ze_tool_counter("ze_ipc", "segments"), 2 - ucp.rank.index);
        ucp.unshare();
    };

    run_seated(uncompressed({{"ZE_SIM_MACHINE", "arc"}}), {"0", 0}, {"1", 0},
               body);
}

TEST_WITH(ONE_DRIVER, field,
          shuffled_blocks_of_many_regions_take_few_submissions)
{
    auto body = [](const Rank &rank) {
        constexpr size_t regions = 64, count = 32768, block = 256,
                         size     = 2 * block * count / regions;
        std::vector<Piece> pieces = scatter(count, block, 0);
        Gpu gpu(rank.index);
        Ucp ucp(rank, UCP_ERR_HANDLING_MODE_PEER);
        std::deque<Buffer> buffers;
        std::vector<ucp_mem_h> memhs(regions);
        std::vector<ze_tool_remote_t> remotes(regions);

        if (rank.index == 1) {
            for (size_t i = 0; i < regions; ++i) {
                char *data = buffers.emplace_back(gpu, size, 100 + i).data;

                MUST(ze_tool_link_register(&ucp, data, size, &memhs[i]));
                MUST(ze_tool_link_offer(&ucp, data, memhs[i]));
            }
            ucp.barrier();
            for (ucp_mem_h memh : memhs) {
                MUST(ucp_mem_unmap(ucp.context, memh));
            }
            return;
        }

        Buffer local(gpu, regions * size, seeds[0]);
        MUST(ze_tool_link_register(&ucp, local.data, local.size, memhs.data()));
        for (ze_tool_remote_t &remote : remotes) {
            MUST(ze_tool_link_accept(&ucp, &remote));
        }
        for (Piece &piece : pieces) {
            ucp.remote = remotes[piece.position / size];
            piece.seed = 100 + (piece.position / size);
            piece.position %= size;

            ucs_status_ptr_t request = ucp.get(local, piece);
            ASSERT_TRUE(UCS_PTR_IS_PTR(request));
            ucp_request_free(request);
        }
        ucp.remote = {};
        MUST(ucp.flush());
        EXPECT_TRUE(local.holds(pieces));
        EXPECT_EQ(ze_tool_counter("ze_ipc", "bytes"), count * block);
        EXPECT_LE(ze_tool_counter("ze_ipc", "batches"), count / 100);
        EXPECT_EQ(cache_counter("imports"), regions);
        for (ze_tool_remote_t &remote : remotes) {
            ucp_rkey_destroy(remote.rkey);
        }
        MUST(ucp_mem_unmap(ucp.context, memhs[0]));
        ucp.barrier();
    };

    run_pair(body, on_software_driver({{"UCX_ZE_IPC_MAX_BATCHES", "8"}}));
}

/* Two threads each keep ten contexts, and send through all of them. */
TEST_WITH(ONE_DRIVER, field,
          twenty_contexts_import_nothing_and_keep_no_device_memory)
{
    auto worker = [](const Rank &rank) {
        Gpu gpu(rank.index);
        Buffer device(gpu, MiB, 0),
                managed(gpu, MiB, 0, UCS_MEMORY_TYPE_ZE_MANAGED);
        std::deque<Ucp> contexts;

        while (contexts.size() < 10) {
            Ucp &ucp = contexts.emplace_back(rank);

            for (Buffer *to : {&device, &managed}) {
                Buffer &local = (rank.index == 0) ? device : *to;

                local.fill(seeds[rank.index]);
                ucp.transfer(local, {1, MiB - 1, seeds[0], 0});
            }

            /* Besides ours, the probe and a buffer for the test copies */
            EXPECT_LE(device_stats(gpu.device).allocations, 4U);
        }
        EXPECT_GE(ze_tool_counter("ze_ipc", "bytes"), 10 * (MiB - 1));
        EXPECT_EQ(driver_stats().imports, 0U);
        rank.meet();
    };
    auto body = [&](const Rank &) {
        int socks[2];

        MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, socks));
        std::thread second(worker, Rank(1, {socks[1]}));
        worker(Rank(0, {socks[0]}));
        second.join();
    };

    run_alone(body, on_software_driver({}));
}

TEST_WITH(ONE_DRIVER, field, a_message_after_a_flush_never_overtakes_the_data)
{
    run_pair([](const Rank &rank) {
        Gpu gpu(rank.index);
        Ucp ucp(rank, UCP_ERR_HANDLING_MODE_PEER);
        Buffer local(gpu, 4 * MiB, seeds[rank.index]),
                notice(gpu, 8, seeds[rank.index], UCS_MEMORY_TYPE_HOST);
        std::vector<Piece> pieces = scatter(100, KiB, seeds[0]);

        pieces.push_back({MiB, 3 * MiB, seeds[0], 0});
        ucp.share(local);
        if (rank.index == 0) {
            for (const Piece &piece : pieces) {
                ucp_request_free(ucp.put(local, piece));
            }
            MUST(ucp.flush());
            MUST(ucp.wait(ucp.send(notice, {0, 8, seeds[0], 0})));
        } else {
            MUST(ucp.wait(ucp.receive(notice, {0, 8, seeds[0], 0})));
            EXPECT_TRUE(local.holds(pieces));
        }
        EXPECT_EQ(ucp.direct_bytes(), (100 * KiB) + (3 * MiB));
    });
}

TEST_WITH(ONE_DRIVER, field, ze_copy_takes_every_entry_of_a_vector)
{
    run_alone([](const Rank &) {
        Gpu gpu(0);
        Buffer host(gpu, 4 * KiB, 1, UCS_MEMORY_TYPE_HOST),
                device(gpu, 4 * KiB, 2);
        Uct uct("ze_copy");
        uct_iov_t iov[] = {{host.data + 7, 100, nullptr, 0, 1},
                           {host.data, 0, nullptr, 0, 1},
                           {host.data + 1000, 10, nullptr, 0, 1}};

        uct.connect(uct.address());
        ASSERT_EQ(
                uct_ep_put_zcopy(uct.ep, iov, 3, device.address(), 0, nullptr),
                UCS_INPROGRESS);
        MUST(uct.flush());
        EXPECT_TRUE(device.holds({{0, 100, 1, 7}, {100, 10, 1, 1000}}));
        ASSERT_EQ(uct_ep_get_zcopy(uct.ep, iov, 3, device.address() + 200, 0,
                                   nullptr),
                  UCS_INPROGRESS);
        MUST(uct.flush());
        EXPECT_TRUE(host.holds({{7, 100, 2, 200}, {1000, 10, 2, 300}}));
    });
}

TEST(field, empty_buffers_can_be_registered_and_moved)
{
    run_pair([](const Rank &rank) {
        Gpu gpu(rank.index);
        Ucp ucp(rank);
        Buffer local(gpu, 4 * KiB, seeds[rank.index]);

        for (size_t registered : {size_t{0}, local.size}) {
            ucp.share(Region(gpu, local.data, registered));
            for (size_t at : {size_t{0}, local.size}) {
                if (rank.index == 0) {
                    MUST(ucp.wait(ucp.get(local, {at, 0, 0, at})));
                    MUST(ucp.wait(ucp.put(local, {at, 0, 0, at})));
                }
                ucp.transfer(local, {at, 0, 0, at});
            }
            ucp.unshare();
        }
        EXPECT_TRUE(local.holds());
        EXPECT_EQ(ucp.direct_bytes(), 0U);
    });
}

} // namespace
