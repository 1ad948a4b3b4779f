/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* What uct.h and uct_v2.h promise, where UCP itself would not notice. */

#include <common/ucp.h>
#include <common/uct.h>

namespace
{

const char *const transports[] = {"ze_copy", "ze_ipc"};

uct_md_attr_t attributes(const Uct &uct)
{
    uct_md_attr_t attr;

    MUST(uct_md_query(uct.md, &attr));
    return attr;
}

bool lists(uint64_t types, ucs_memory_type_t type)
{
    return (types & UCS_BIT(type)) != 0;
}

TEST(uct_api, ze_copy_refuses_to_invalidate_and_keeps_the_registration)
{
    run_alone([](const Rank &) {
        Gpu gpu(0);
        Buffer buffer(gpu, KiB, own_seed);
        Uct uct("ze_copy");
        uct_md_mem_dereg_params_t params = {};
        Completion comp;

        MUST(uct_md_mem_reg(uct.md, buffer.data, buffer.size,
                            UCT_MD_MEM_ACCESS_RMA, &params.memh));
        params.field_mask = UCT_MD_MEM_DEREG_FIELD_MEMH |
                            UCT_MD_MEM_DEREG_FIELD_FLAGS |
                            UCT_MD_MEM_DEREG_FIELD_COMPLETION;
        params.flags      = UCT_MD_MEM_DEREG_FLAG_INVALIDATE;
        params.comp       = &comp;

        EXPECT_EQ(attributes(uct).cap.flags & UCT_MD_FLAG_INVALIDATE_RMA, 0U);
        ASSERT_EQ(uct_md_mem_dereg_v2(uct.md, &params), UCS_ERR_UNSUPPORTED);
        EXPECT_EQ(comp.count, 1);
        EXPECT_EQ(uct_md_mem_dereg(uct.md, params.memh), UCS_OK);
    });
}

/* A UCX with assertions leaves it only device memory. */
TEST(uct_api, ze_copy_allocates_and_detects_just_the_types_that_it_lists)
{
    run_alone([](const Rank &) {
        Gpu gpu(0);
        Uct uct("ze_copy");
        const auto cap                  = attributes(uct).cap;
        const uct_alloc_method_t method = UCT_ALLOC_METHOD_MD;
        uct_mem_alloc_params_t params   = {};

        params.field_mask = UCT_MEM_ALLOC_PARAM_FIELD_MEM_TYPE |
                            UCT_MEM_ALLOC_PARAM_FIELD_MDS;
        params.mds        = {&uct.md, 1};
        EXPECT_TRUE(lists(cap.alloc_mem_types, UCS_MEMORY_TYPE_ZE_DEVICE));

        for (auto type : {UCS_MEMORY_TYPE_ZE_HOST, UCS_MEMORY_TYPE_ZE_DEVICE,
                          UCS_MEMORY_TYPE_ZE_MANAGED}) {
            Buffer buffer(gpu, KiB, own_seed, type);
            uct_allocated_memory_t memory;
            ucs_memory_type_t found;

            MUST(uct_md_detect_memory_type(uct.md, buffer.data, 1, &found));
            EXPECT_TRUE(lists(cap.detect_mem_types, found));
            EXPECT_EQ(found == type, lists(cap.detect_mem_types, type));

            params.mem_type = type;
            ucs_status_t status =
                    uct_mem_alloc(KiB, &method, 1, &params, &memory);
            EXPECT_EQ(status == UCS_OK, lists(cap.alloc_mem_types, type));
            if (status == UCS_OK) {
                MUST(uct_mem_free(&memory));
            }
        }
    });
}

TEST(uct_api, ze_ipc_gives_a_key_to_each_type_that_it_can_access)
{
    auto read = [](const Rank &rank) {
        Gpu gpu(0);
        Buffer local(gpu, 3 * MiB, own_seed);
        Uct uct("ze_ipc");

        uct.connect(rank);
        uct.reg(local);
        for (auto type : all_memory_types) {
            Remote remote(rank);

            EXPECT_TRUE(uct.reads(local, remote, peer_seed + type)) << type;
            remote.release();
            rank.meet();
        }
    };
    auto offer = [](const Rank &rank) {
        Gpu gpu(1);
        Uct uct("ze_ipc");
        const auto cap   = attributes(uct).cap;
        uint64_t offered = 0;

        uct.connect(rank);
        for (auto type : all_memory_types) {
            Buffer buffer(gpu, 3 * MiB, peer_seed + type, type);
            uct_mem_h memh = uct.offer(rank, buffer);

            rank.meet();
            MUST(uct.withdraw(memh));
            offered |= UCS_BIT(type);
        }
        EXPECT_EQ(cap.access_mem_types, offered);
        EXPECT_EQ(cap.reg_mem_types, offered);
    };

    run_ranks({read, offer});
}

TEST(uct_api, without_the_relay_ze_ipc_accesses_host_memory_on_its_own_side)
{
    auto body = [](Initiator &self) {
        Buffer host(self.gpu, MiB, own_seed, UCS_MEMORY_TYPE_HOST);
        const auto cap = attributes(self.uct).cap;

        EXPECT_EQ(cap.reg_mem_types, UCS_BIT(UCS_MEMORY_TYPE_ZE_DEVICE));
        EXPECT_EQ(cap.flags & UCT_MD_FLAG_NEED_MEMH, 0U);
        EXPECT_TRUE(lists(cap.access_mem_types, UCS_MEMORY_TYPE_HOST));
        EXPECT_TRUE(self.uct.reads(host, self.remote, peer_seed));
    };

    run_initiator(MiB, body, without_relay({}));
}

TEST(uct_api, a_query_of_a_null_pointer_is_an_invalid_parameter)
{
    run_alone([](const Rank &) {
        Uct uct("ze_copy");
        uct_md_mem_attr_t attr = {};

        attr.field_mask = UCT_MD_MEM_ATTR_FIELD_MEM_TYPE;
        EXPECT_EQ(uct_md_mem_query(uct.md, nullptr, 1, &attr),
                  UCS_ERR_INVALID_PARAM);
    });
}

TEST(uct_api, exported_keys_and_checks_of_an_endpoint_are_unsupported)
{
    run_alone([](const Rank &) {
        const uct_md_mkey_pack_params_t params = {UCT_MD_MKEY_PACK_FIELD_FLAGS,
                                                  UCT_MD_MKEY_PACK_FLAG_EXPORT};
        const std::string blank(256, 'x');
        Gpu gpu(0);
        Buffer buffer(gpu, KiB, own_seed);

        for (const char *transport : transports) {
            Uct uct(transport);
            std::string packed = blank;

            EXPECT_EQ(uct_md_mkey_pack_v2(uct.md, uct.reg(buffer), buffer.data,
                                          buffer.size, &params, packed.data()),
                      UCS_ERR_UNSUPPORTED);
            EXPECT_EQ(packed, blank);
            EXPECT_EQ(uct_ep_check(uct.connect(uct.address()), 0, nullptr),
                      UCS_ERR_UNSUPPORTED);
        }
    });
}

/* Both transports estimate this get below their own bandwidth. */
TEST(uct_api, a_path_is_no_faster_than_its_interface)
{
    auto body = [](const Rank &) {
        for (const char *transport : transports) {
            Uct uct(transport);
            uct_perf_attr_t attr = {};

            attr.field_mask         = UCT_PERF_ATTR_FIELD_OPERATION |
                                      UCT_PERF_ATTR_FIELD_LOCAL_MEMORY_TYPE |
                                      UCT_PERF_ATTR_FIELD_REMOTE_MEMORY_TYPE |
                                      UCT_PERF_ATTR_FIELD_BANDWIDTH |
                                      UCT_PERF_ATTR_FIELD_PATH_BANDWIDTH;
            attr.operation          = UCT_EP_OP_GET_SHORT;
            attr.local_memory_type  = UCS_MEMORY_TYPE_ZE_DEVICE;
            attr.remote_memory_type = UCS_MEMORY_TYPE_HOST;
            MUST(uct_iface_estimate_perf(uct.iface, &attr));

            EXPECT_LT(attr.bandwidth.dedicated, 50e9) << transport;
            EXPECT_EQ(attr.path_bandwidth.dedicated, attr.bandwidth.dedicated);
        }
    };

    run_alone(body, {{"UCX_ZE_COPY_CPU_COPIES", "y"},
                     {"UCX_ZE_COPY_BW", "100GBs"},
                     {"UCX_ZE_IPC_BW", "100GBs"}});
}

TEST(uct_api, ucp_leaves_ze_ipc_out_where_copies_by_a_gpu_are_forbidden)
{
    for (bool is_allowed : {true, false}) {
        auto body = [is_allowed](const Rank &rank) {
            Gpu gpu(rank.index);
            Ucp ucp(rank);
            char lanes[8192] = "";
            FILE *stream     = fmemopen(lanes, sizeof(lanes) - 1, "w");

            ucp_ep_print_info(ucp.ep, stream);
            fclose(stream);
            EXPECT_EQ(strstr(lanes, "ze_ipc") != nullptr, is_allowed) << lanes;
        };

        run_pair(body, {{"UCX_MEMTYPE_COPY_ENABLE", is_allowed ? "y" : "n"}});
    }
}

} // namespace
