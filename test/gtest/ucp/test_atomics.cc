/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* UCP's atomic operations on device memory. It has none in peer error mode. */

#include <common/ucp.h>

#include <malloc.h>
#include <set>
#include <sys/mman.h>
#include <thread>

namespace
{

constexpr uint64_t both_sizes = UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64;

/*
 * Without a reply it only posts. For a compare-and-swap, that is the new value.
 */
template <typename T>
void apply(const Ucp &ucp, ucp_ep_h ep, const ze_tool_remote_t &remote,
           size_t offset, ucp_atomic_op_t op, T operand, T *reply)
{
    ucp_request_param_t param = {};

    param.op_attr_mask =
            UCP_OP_ATTR_FIELD_DATATYPE |
            ((reply != nullptr) ? UCP_OP_ATTR_FIELD_REPLY_BUFFER : 0);
    param.datatype     = ucp_dt_make_contig(sizeof(T));
    param.reply_buffer = reply;
    MUST(ucp.wait(ucp_atomic_op_nbx(ep, op, &operand, 1,
                                    remote.address + offset, remote.rkey,
                                    &param)));
}

template <typename T> T read_word(const Region &region, size_t offset)
{
    T word = 0;

    MUST(ze_tool_gpu_copy(&region.gpu, &word, region.data + offset,
                          sizeof(word)));
    return word;
}

/*
 * Leaves the word as it found it, so that the owner can check its neighbours.
 */
template <typename T> void expect_every_operation(Ucp &ucp, Buffer &local)
{
    constexpr size_t at = 64;
    T value = 0, first = 0;
    auto step = [&](ucp_atomic_op_t op, T operand, T swap, T result,
                    bool fetches) {
        T reply = swap;

        apply<T>(ucp, ucp.ep, ucp.remote, at, op, operand,
                 fetches ? &reply : nullptr);
        MUST(ucp.flush());
        EXPECT_EQ(reply, fetches ? value : swap) << op;
        value = result;

        /* A direct get sees it as soon as the operation is complete. */
        MUST(ucp.wait(ucp.get(local, {0, sizeof(T), 0, at})));
        EXPECT_EQ(read_word<T>(local, 0), value) << op;
    };

    apply<T>(ucp, ucp.ep, ucp.remote, at, UCP_ATOMIC_OP_SWAP, 0, &first);
    for (bool fetches : {true, false}) {
        const T bits = static_cast<T>(0x9e3779b97f4a7c15);

        step(UCP_ATOMIC_OP_OR, bits, 0, value | bits, fetches);
        step(UCP_ATOMIC_OP_ADD, ~T{1}, 0, value - 2, fetches);
        step(UCP_ATOMIC_OP_XOR, bits >> 3, 0, value ^ (bits >> 3), fetches);
        step(UCP_ATOMIC_OP_AND, bits << 5, 0, value & (bits << 5), fetches);
    }
    step(UCP_ATOMIC_OP_CSWAP, value + 1, 7, value, true);
    step(UCP_ATOMIC_OP_CSWAP, value, ~T{7}, ~T{7}, true);
    step(UCP_ATOMIC_OP_SWAP, first, 0, first, true);
}

TEST(atomics, every_operation_of_both_sizes_works_on_every_memory_type)
{
    run_pair([](const Rank &rank) {
        Gpu gpu(rank.index);
        Ucp ucp(rank, UCP_ERR_HANDLING_MODE_NONE, both_sizes);

        for (auto type : all_memory_types) {
            Buffer buffer(gpu, 4 * KiB, seeds[rank.index],
                          (rank.index == 0) ? UCS_MEMORY_TYPE_ZE_DEVICE : type);

            ucp.share(buffer);
            if (rank.index == 0) {
                expect_every_operation<uint32_t>(ucp, buffer);
                expect_every_operation<uint64_t>(ucp, buffer);
            }
            ucp.barrier();
            EXPECT_TRUE((rank.index == 0) || buffer.holds());
            ucp.unshare();
        }
    });
}

TEST(atomics, they_work_on_the_drivers_memory_that_is_mapped_as_host_memory)
{
    run_pair([](const Rank &rank) {
        Gpu gpu(rank.index);
        Ucp ucp(rank, UCP_ERR_HANDLING_MODE_NONE, both_sizes);

        for (auto type :
             {UCS_MEMORY_TYPE_ZE_HOST, UCS_MEMORY_TYPE_ZE_MANAGED}) {
            Buffer buffer(gpu, 4 * KiB, seeds[rank.index],
                          (rank.index == 0) ? UCS_MEMORY_TYPE_HOST : type);
            ucp_mem_map_params_t params = {};
            ucp_mem_h memh;

            params.field_mask  = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                 UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                 UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
            params.address     = buffer.data;
            params.length      = buffer.size;
            params.memory_type = UCS_MEMORY_TYPE_HOST;
            if (rank.index == 0) {
                ucp.share(buffer);
                expect_every_operation<uint64_t>(ucp, buffer);
            } else {
                MUST(ucp_mem_map(ucp.context, &params, &memh));
                MUST(ze_tool_link_offer(&ucp, buffer.data, memh));
            }
            ucp.barrier();
            if (rank.index == 1) {
                MUST(ucp_mem_unmap(ucp.context, memh));
            }
            EXPECT_TRUE((rank.index == 0) || buffer.holds());
            ucp.unshare();
        }
    });
}

/* Adds 1 to the first word by the key that was last shared. */
void expect_add_works(const Loopback &self, const void *data)
{
    const uint64_t before = *static_cast<const uint64_t *>(data);
    uint64_t old          = ~before;

    apply<uint64_t>(self, self.ep, self.remote, 0, UCP_ATOMIC_OP_ADD, 1, &old);
    EXPECT_EQ(old, before);
    EXPECT_EQ(*static_cast<const uint64_t *>(data), before + 1);
}

/* UCP's cache outlasts an unmap, so a library's late unlock must not fail. */
TEST_WITH(ONE_DRIVER, atomics,
          ordinary_memory_where_ze_host_memory_was_takes_them_even_unmapped)
{
    auto body = [](const Rank &) {
        Gpu gpu(0);
        Loopback self(UCP_ERR_HANDLING_MODE_NONE, both_sizes);
        auto old         = std::make_unique<Buffer>(gpu, 8 * MiB, 0,
                                                    UCS_MEMORY_TYPE_ZE_HOST);
        char *const data = old->data + MiB;
        ucp_mem_h memh;

        self.share_with_itself(*old);
        self.unshare();
        old.reset();
        ASSERT_EQ(mmap(data, 4 * KiB, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1,
                       0),
                  data);
        MUST(ze_tool_link_register(&self, data, 4 * KiB, &memh));
        MUST(ze_tool_link_offer(&self, data, memh));
        MUST(ze_tool_link_accept(&self, &self.remote));
        expect_add_works(self, data);
        MUST(ucp_mem_unmap(self.context, memh));
        expect_add_works(self, data);
    };

    run_alone(body, on_software_driver({{"UCX_TLS", "tcp,ze_copy,ze_ipc"}}));
}

TEST(atomics, they_reach_what_replaces_the_memory_under_a_handle)
{
    run_alone([](const Rank &) {
        Gpu gpu(0);
        VirtualRange range(gpu, 1);
        auto buffer = std::make_unique<Buffer>(gpu, 8 * MiB, 0);
        Loopback self(UCP_ERR_HANDLING_MODE_NONE, both_sizes);

        auto expect_swap_works = [&](const Region &region) {
            uint64_t old = 0;

            apply<uint64_t>(self, self.ep, self.remote, 0, UCP_ATOMIC_OP_SWAP,
                            42, &old);
            EXPECT_EQ(read_word<uint64_t>(region, 0), 42U);
            self.unshare();
        };

        const Region piece = {gpu, range.data, VirtualRange::piece,
                              UCS_MEMORY_TYPE_ZE_DEVICE};
        self.share_with_itself(piece);
        range.replace(0);
        expect_swap_works(piece);

        self.share_with_itself(*buffer);
        buffer.reset();
        buffer = std::make_unique<Buffer>(gpu, 8 * MiB, 0);
        if (self.remote.address == reinterpret_cast<uint64_t>(buffer->data)) {
            expect_swap_works(*buffer);
        }
    });
}

TEST_WITH(ONE_SETUP, atomics, they_work_on_ucps_heap_memory_which_is_then_freed)
{
    auto body = [](const Rank &) {
        Gpu gpu(0);
        Loopback self(UCP_ERR_HANDLING_MODE_NONE, both_sizes);
        ucp_mem_map_params_t params = {};
        ucp_mem_attr_t attr         = {};
        ucp_mem_h memh;

        params.field_mask =
                UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS;
        params.length   = 64 * MiB;
        params.flags    = UCP_MEM_MAP_ALLOCATE;
        attr.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS;
        MUST(ucp_mem_map(self.context, &params, &memh));
        MUST(ucp_mem_query(memh, &attr));
        memset(attr.address, 0, sizeof(uint64_t));
        MUST(ze_tool_link_offer(&self, attr.address, memh));
        MUST(ze_tool_link_accept(&self, &self.remote));
        expect_add_works(self, attr.address);

        /* A sanitizer has a heap of its own, and looks for leaks itself. */
        const size_t held = mallinfo2().hblkhd;
        MUST(ucp_mem_unmap(self.context, memh));
        EXPECT_LE(mallinfo2().hblkhd, held - std::min(held, params.length));
    };

    run_alone(body,
              {{"UCX_TLS", "tcp,ze_copy,ze_ipc"}, {"UCX_ALLOC_PRIO", "heap"}});
}

TEST(atomics, a_peer_and_the_workers_of_the_owner_never_get_one_value_twice)
{
    constexpr size_t count = 150;

    auto add = [](const Ucp &ucp, ucp_ep_h ep, const ze_tool_remote_t &remote) {
        std::vector<uint64_t> seen(count);

        for (uint64_t &old : seen) {
            apply<uint64_t>(ucp, ep, remote, 0, UCP_ATOMIC_OP_ADD, 1, &old);
        }
        return seen;
    };
    auto add_to_self = [&](const Buffer &buffer) {
        Loopback self(UCP_ERR_HANDLING_MODE_NONE, both_sizes);

        self.share_with_itself(buffer);
        return add(self, self.ep, self.remote);
    };

    run_pair([&](const Rank &rank) {
        Gpu gpu(rank.index);
        Buffer buffer(gpu, 4 * KiB, seeds[1]);
        const auto start = read_word<uint64_t>(buffer, 0);
        Ucp ucp(rank, UCP_ERR_HANDLING_MODE_NONE, both_sizes);
        std::vector<uint64_t> seen[3];

        ucp.share(buffer);
        if (rank.index == 0) {
            seen[0] = add(ucp, ucp.ep, ucp.remote);
            ucp.barrier();
            for (uint64_t old : seen[0]) {
                rank.send(old);
            }
            return;
        }

        std::thread first([&] { seen[1] = add_to_self(buffer); });
        std::thread second([&] { seen[2] = add_to_self(buffer); });
        ucp.barrier();
        first.join();
        second.join();

        std::set<uint64_t> offsets;
        for (size_t i = 0; i < count; ++i) {
            offsets.insert({rank.receive<uint64_t>() - start,
                            seen[1][i] - start, seen[2][i] - start});
        }
        EXPECT_EQ(offsets.size(), 3 * count);
        EXPECT_EQ(*offsets.rbegin(), (3 * count) - 1);
        EXPECT_EQ(read_word<uint64_t>(buffer, 0), start + (3 * count));
    });
}

} // namespace
