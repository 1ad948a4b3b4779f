/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The GPUs as UCX comes to know them. */

#include <common/uct.h>

#include <ucs/config/global_opts.h>
extern "C" {
#include <ucs/datastruct/pgtable.h>
}
#include <ucs/sys/topo/base/topo.h>

#include <set>

namespace
{

ucs_sys_device_t sys_dev_of(const Uct &uct, const void *address)
{
    uct_md_mem_attr_t attr = {};

    attr.field_mask = UCT_MD_MEM_ATTR_FIELD_SYS_DEV;
    MUST(uct_md_mem_query(uct.md, address, 1, &attr));
    return attr.sys_dev;
}

unsigned count_domains(const char *component)
{
    uct_component_attr_t attr = {};

    attr.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT;
    MUST(uct_component_query(find_component(component), &attr));
    return attr.md_resource_count;
}

TEST(base, each_gpu_is_in_the_topology_at_its_pci_address)
{
    run_alone([](const Rank &) {
        Uct uct("ze_copy");

        for (unsigned ordinal = 0; ordinal < ze_tool_gpu_count(); ++ordinal) {
            Gpu gpu(ordinal);
            Buffer buffer(gpu, 4 * KiB, 0);
            ucs_sys_device_t sys_dev    = sys_dev_of(uct, buffer.data);
            ze_pci_ext_properties_t pci = {};
            ucs_sys_bus_id_t bus_id;

            pci.stype = ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES;
            MUST(zeDevicePciGetPropertiesExt(gpu.device, &pci));
            MUST(ucs_topo_get_device_bus_id(sys_dev, &bus_id));
            EXPECT_EQ(bus_id.bus, pci.address.bus);
            EXPECT_EQ(bus_id.slot, pci.address.device);
            EXPECT_EQ(ucs_topo_sys_device_get_name(sys_dev),
                      "GPU" + std::to_string(ordinal));
        }
        EXPECT_GT(ze_tool_gpu_count(), 0U);
    });
}

TEST(base, tiles_of_one_card_are_devices_of_their_own)
{
    auto body = [](const Rank &) {
        Uct uct("ze_copy");
        Gpu gpu(1);
        ze_device_handle_t tiles[2];
        uint32_t count = 2;

        MUST(zeDeviceGetSubDevices(gpu.device, &count, tiles));
        for (unsigned tile = 0; tile < 2; ++tile) {
            gpu.device = tiles[tile];
            Buffer buffer(gpu, 4 * KiB, 0);

            EXPECT_EQ(
                    ucs_topo_sys_device_get_name(sys_dev_of(uct, buffer.data)),
                    "GPU1." + std::to_string(tile));
        }
    };

    run_alone(body, on_software_driver({{"ZE_SIM_TILES", "2"}}));
}

TEST(base, without_a_gpu_nothing_is_detected_and_ucx_keeps_its_cache)
{
    auto body = [](const Rank &) {
        zeInit(0);
        Uct copy("ze_copy"), ipc("ze_ipc");
        uct_md_attr_t attr;

        MUST(uct_md_query(copy.md, &attr));
        EXPECT_EQ(attr.cap.detect_mem_types | attr.cap.alloc_mem_types, 0U);
        EXPECT_EQ(count_domains("ze_cpy") + count_domains("ze_ipc"), 2U);
        EXPECT_EQ(ucs_global_opts.enable_memtype_cache, UCS_TRY);
    };

    run_alone(body, on_software_driver({{"ZE_SIM_GPUS", "0"}}));
}

TEST(base, a_child_forked_after_loading_the_plugin_can_use_the_gpu)
{
    run_alone([](const Rank &) {
        find_component("ze_ipc");
        run_initiator(MiB, [](Initiator &self) {
            EXPECT_TRUE(self.uct.reads(self.local, self.remote, peer_seed));
        });
    });
}

TEST(base, ucx_can_search_the_top_of_the_address_space)
{
    run_alone([](const Rank &) {
        Uct uct("ze_copy");
        ucs_pgt_region_t regions[] = {{-18 * MiB, -15 * MiB},
                                      {-2 * MiB, -64 * KiB},
                                      {-5 * GiB, -3 * GiB},
                                      {0x7f0000000000, 0x7f0000001000}};
        ucs_pgtable_t table;
        auto search = [&](uint64_t from, uint64_t to) {
            std::multiset<const ucs_pgt_region_t *> found;

            ucs_pgtable_search_range(
                    &table, from, to,
                    [](const ucs_pgtable_t *, ucs_pgt_region_t *region,
                       void *set) {
                        static_cast<decltype(found) *>(set)->insert(region);
                    },
                    &found);
            return found;
        };

        MUST(ucs_pgtable_init(
                &table, [](const ucs_pgtable_t *) { return new ucs_pgt_dir_t; },
                [](const ucs_pgtable_t *, ucs_pgt_dir_t *dir) { delete dir; }));
        for (ucs_pgt_region_t &region : regions) {
            EXPECT_EQ(search(region.start, region.end - 1).size(), 0U);
            MUST(ucs_pgtable_insert(&table, &region));
            EXPECT_EQ(search(region.start - 16, region.start),
                      std::multiset<const ucs_pgt_region_t *>{&region});
            EXPECT_EQ(search(region.end - 1, region.end + 15).count(&region),
                      1U);
            EXPECT_EQ(search(0, UINT64_MAX).size(),
                      ucs_pgtable_num_regions(&table));
        }
        EXPECT_EQ(search(-15 * MiB, (-2 * MiB) - 1).size(), 0U);
        ucs_pgtable_purge(
                &table,
                [](const ucs_pgtable_t *, ucs_pgt_region_t *, void *) {},
                nullptr);
        ucs_pgtable_cleanup(&table);
    });
}

TEST(base, a_setting_out_of_range_is_refused_by_name)
{
    for (const auto &setting :
         Environment{{"UCX_ZE_IPC_MAX_POLL", "0"},
                     {"UCX_ZE_IPC_MAX_CMD_LISTS", "-1"},
                     {"UCX_ZE_IPC_BATCH_SIZE", "inf"},
                     {"UCX_ZE_IPC_MAX_BATCHES", "0"},
                     {"UCX_ZE_IPC_SPLIT_SIZE", "0"},
                     {"UCX_ZE_IPC_TIMEOUT", "0"},
                     {"UCX_ZE_IPC_PEER_TIMEOUT", "-1s"},
                     {"UCX_ZE_IPC_SOCKET_DIR", "/dev/null"},
                     {"UCX_ZE_IPC_BW", "0Bs"}}) {
        auto body = [&](const Rank &) {
            ExpectLog log(setting.first + " must be");

            EXPECT_EQ(Uct::try_open("ze_ipc"), UCS_ERR_INVALID_PARAM);
        };

        run_alone(body, {setting});
    }
}

} // namespace
