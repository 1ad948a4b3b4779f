/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* ze_ipc's puts and gets: their forms, and what they refuse. */

#include <common/uct.h>

#include <dlfcn.h>

extern "C" ucs_status_t uct_iface_query_v2(uct_iface_h, uct_iface_attr_v2_t *);

namespace
{

TEST(ipc_ep, local_buffers_of_every_type_go_direct)
{
    std::vector<Piece> written;

    written.reserve(4);
    for (size_t i = 0; i < 4; ++i) {
        written.push_back({(i * MiB) + 1, 100 * KiB, 10 + i, 3});
    }
    auto body = [&](Initiator &self) {
        for (size_t i = 0; i < 4; ++i) {
            Buffer local(self.gpu, MiB, 10 + i, all_memory_types[i]);
            std::vector<Piece> read = scatter(100, 999, peer_seed);

            for (Piece &piece : read) {
                piece.offset += 500 * KiB;
                piece.position += 4 * MiB;
            }
            self.uct.put(local, self.remote, {written[i]});
            self.uct.get(local, self.remote, read);
            MUST(self.uct.flush());
            EXPECT_TRUE(local.holds(read));
        }
    };

    run_initiator(5 * MiB, body, {}, written);
}

TEST(ipc_ep, every_vector_and_stride_is_copied)
{
    auto body = [](Initiator &self) {
        char *local     = self.local.data;
        uct_iov_t iov[] = {{local + 7, 100, nullptr, 0, 1},
                           {local, 0, nullptr, 0, 1},
                           {local + 1000, 10, nullptr, 50, 2}};
        Completion comp;

        ASSERT_EQ(uct_ep_put_zcopy(self.ep, iov, 3, self.remote.address + 1,
                                   self.remote.bundle.rkey, &comp),
                  UCS_INPROGRESS);
        MUST(self.uct.wait(comp));
        ASSERT_EQ(uct_ep_get_zcopy(self.ep, iov, 3, self.remote.address + 2000,
                                   self.remote.bundle.rkey, nullptr),
                  UCS_INPROGRESS);
        MUST(self.uct.flush());
        EXPECT_TRUE(self.local.holds({{7, 100, peer_seed, 2000},
                                      {1000, 10, peer_seed, 2100},
                                      {1050, 10, peer_seed, 2110}}));
    };

    run_initiator(4 * KiB, body, {},
                  {{1, 100, own_seed, 7},
                   {101, 10, own_seed, 1000},
                   {111, 10, own_seed, 1050}});
}

struct List {
    List(const Initiator &self, const std::vector<Piece> &pieces)
    {
        for (const Piece &piece : pieces) {
            buffers.push_back(self.local.data + piece.position);
            lengths.push_back(piece.length);
            addresses.push_back(self.remote.address + piece.offset);
            rkeys.push_back(self.remote.bundle.rkey);
        }
    }

    ucs_status_t put(uct_ep_h ep, uct_completion_t *comp,
                     const size_t *counts  = nullptr,
                     const size_t *strides = nullptr) const
    {
        return uct_ep_put_sgl_zcopy(ep, buffers.data(), lengths.data(), nullptr,
                                    addresses.data(), rkeys.data(), counts,
                                    strides, buffers.size(), comp);
    }

    std::vector<void *> buffers;
    std::vector<size_t> lengths;
    std::vector<uint64_t> addresses;
    std::vector<uct_rkey_t> rkeys;
};

TEST(ipc_ep, a_scatter_list_over_several_batches_completes_once_at_its_end)
{
    std::vector<Piece> pieces = scatter(1000, 333, own_seed);
    auto body                 = [&](Initiator &self) {
        Completion comp;

        comp.then = [&] {
            EXPECT_EQ(self.uct.counter("bytes"), 333000U);
        };
        ASSERT_EQ(List(self, pieces).put(self.ep, &comp), UCS_INPROGRESS);
        MUST(self.uct.wait(comp));
    };

    run_initiator(MiB, body, {{"UCX_ZE_IPC_BATCH_SIZE", "64"}}, pieces);
}

TEST(ipc_ep, a_scatter_list_gets_its_elements)
{
    auto get = reinterpret_cast<decltype(&uct_ep_put_sgl_zcopy)>(
            dlsym(RTLD_DEFAULT, "uct_ep_get_sgl_zcopy"));

    if (get == nullptr) {
        GTEST_SKIP() << "UCX has scatter-list gets from 1.23 on";
    }

    run_initiator(MiB, [get](Initiator &self) {
        std::vector<Piece> pieces = scatter(1000, 333, peer_seed);
        /* UCX 1.23's uct_iface_attr_v2_t, asked for its first three fields */
        struct {
            uint64_t field_mask = 7, max_put, max_get, flags, rest[4];
        } attr{};
        List list(self, pieces);
        Completion comp;

        MUST(uct_iface_query_v2(
                self.uct.iface,
                reinterpret_cast<uct_iface_attr_v2_t *>(&attr)));
        EXPECT_EQ(attr.flags, 3U);
        ASSERT_GE(attr.max_get, pieces.size());

        for (size_t i = 0; i < pieces.size(); ++i) {
            list.buffers[i]   = self.local.data + pieces[i].offset;
            list.addresses[i] = self.remote.address + pieces[i].position;
        }
        ASSERT_EQ(get(self.ep, list.buffers.data(), list.lengths.data(),
                      nullptr, list.addresses.data(), list.rkeys.data(),
                      nullptr, nullptr, pieces.size(), &comp),
                  UCS_INPROGRESS);
        MUST(self.uct.wait(comp));
        EXPECT_TRUE(self.local.holds(pieces));
        EXPECT_EQ(self.uct.counter("bytes"), 333000U);
    });
}

TEST(ipc_ep, a_scatter_list_repeats_its_elements)
{
    auto body = [](Initiator &self) {
        size_t count = 2, stride = 100;

        ASSERT_EQ(List(self, {{5, 10, own_seed, 9}})
                          .put(self.ep, nullptr, &count, &stride),
                  UCS_INPROGRESS);
        MUST(self.uct.flush());
    };

    run_initiator(KiB, body, {},
                  {{5, 10, own_seed, 9}, {105, 10, own_seed, 109}});
}

TEST(ipc_ep, a_range_outside_the_peers_allocation_moves_nothing)
{
    run_initiator(4 * KiB, [](Initiator &self) {
        ExpectLog log("outside the peer's allocation", ExpectLog::some);
        uint64_t base                              = self.remote.address;
        const std::pair<uint64_t, size_t> ranges[] = {{base - 1, 2},
                                                      {base + 4095, 2},
                                                      {base + 4096, 1},
                                                      {base, SIZE_MAX},
                                                      {0, 8}};

        for (const auto &[address, length] : ranges) {
            EXPECT_EQ(self.uct.put(self.local.data, length, address,
                                   self.remote.bundle.rkey),
                      UCS_ERR_INVALID_ADDR);
            EXPECT_EQ(self.uct.get(self.local.data, length, address,
                                   self.remote.bundle.rkey),
                      UCS_ERR_INVALID_ADDR);
        }
        EXPECT_EQ(List(self, {{0, 8, own_seed, 0}, {4090, 8, own_seed, 0}})
                          .put(self.ep, nullptr),
                  UCS_ERR_INVALID_ADDR);

        MUST(self.uct.flush());
        EXPECT_TRUE(self.local.holds());
        EXPECT_TRUE(self.uct.reads(self.local, self.remote, peer_seed));
    });
}

TEST(ipc_ep, a_bad_local_buffer_is_an_error_and_the_endpoint_goes_on)
{
    run_initiator(4 * KiB, [](Initiator &self) {
        ExpectLog overrun("overrun the allocation"),
                null("no buffer is allocated at 0x0"),
                no_key("no key was given");
        Buffer small(self.gpu, 100, own_seed);

        EXPECT_EQ(self.uct.get(small.data, 101, self.remote.address,
                               self.remote.bundle.rkey),
                  UCS_ERR_INVALID_ADDR);
        EXPECT_EQ(self.uct.put(nullptr, 8, self.remote.address,
                               self.remote.bundle.rkey),
                  UCS_ERR_INVALID_ADDR);
        EXPECT_EQ(self.uct.put(small.data, 8, self.remote.address,
                               UCT_INVALID_RKEY),
                  UCS_ERR_INVALID_PARAM);
        EXPECT_TRUE(small.holds());
        EXPECT_TRUE(self.uct.reads(small, self.remote, peer_seed));
    });
}

TEST(ipc_ep, an_empty_operation_is_complete_at_once)
{
    run_initiator(KiB, [](Initiator &self) {
        EXPECT_EQ(self.uct.put(nullptr, 0, self.remote.address,
                               self.remote.bundle.rkey),
                  UCS_OK);
        EXPECT_EQ(uct_ep_get_zcopy(self.ep, nullptr, 0, 0,
                                   self.remote.bundle.rkey, nullptr),
                  UCS_OK);
        EXPECT_EQ(uct_ep_flush(self.ep, 0, nullptr), UCS_OK);
    });
}

TEST(ipc_ep, a_local_address_that_changes_hands_is_looked_up_again)
{
    run_initiator(8 * MiB, [](Initiator &self) {
        for (size_t size : {6 * MiB - 1, 5 * MiB - 1, 8 * MiB - 1, KiB - 1}) {
            Buffer local(self.gpu, size, own_seed);
            ExpectLog log("overrun the allocation");

            local.bypass_hooks = true;
            EXPECT_EQ(self.uct.get(local.data + 1, size, self.remote.address,
                                   self.remote.bundle.rkey),
                      UCS_ERR_INVALID_ADDR);
            EXPECT_TRUE(self.uct.reads(local, self.remote, peer_seed));
        }
    });
}

} // namespace
