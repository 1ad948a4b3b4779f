/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The machines that the software driver poses as. */

#include "objects.h"
#include "simulated.h"

#include <level_zero/zes_api.h>

#include <array>

namespace
{

using Devices = std::vector<ze_device_handle_t>;

Environment pvc(const std::string &hierarchy, const std::string &mask = "")
{
    return on_software_driver({{"ZE_SIM_MACHINE", "pvc"},
                               {"ZE_FLAT_DEVICE_HIERARCHY", hierarchy},
                               {"ZE_AFFINITY_MASK", mask}});
}

/* Card and tile as the UUID has them, and a * for a sub-device */
std::string name_of(ze_device_handle_t device)
{
    auto props =
            blank<ze_device_properties_t>(ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
    ze_device_handle_t root;

    MUST(zeDeviceGetProperties(device, &props));
    MUST(zeDeviceGetRootDevice(device, &root));
    EXPECT_EQ(root != nullptr,
              (props.flags & ZE_DEVICE_PROPERTY_FLAG_SUBDEVICE) != 0);

    int tile = props.uuid.id[ZE_MAX_DEVICE_UUID_SIZE - 1];
    return std::to_string(props.uuid.id[8] - 0xe0) +
           ((tile > 0) ? "." + std::to_string(tile - 1) : "") +
           ((root != nullptr) ? "*" : "");
}

TEST_WITH(ONE_DRIVER, software_driver, hierarchy_and_mask_choose_the_devices)
{
    const std::array<const char *, 3> cases[] = {
            {"", "", "0.0 0.1 1.0 1.1 2.0 2.1 3.0 3.1 4.0 4.1 5.0 5.1 "},
            {"FLAT", "11,3,2,0.1,12", "1.0 1.1 5.1 "},
            {"COMBINED", "0,1,4", "0.0* 0.1* 2.0 "},
            {"COMPOSITE", "5,1.1,2.2,6", "1.1 5 (5.0*) (5.1*) "},
            {"COMPOSITE", "3.1,3.0", "3 (3.0*) (3.1*) "}};

    for (const auto &row : cases) {
        auto body = [&](const Rank &) {
            Gpu gpu(0);
            std::string tree;

            for (auto *device :
                 list_of<ze_device_handle_t>(zeDeviceGet, gpu.driver)) {
                tree += name_of(device) + " ";
                for (auto *tile : list_of<ze_device_handle_t>(
                             zeDeviceGetSubDevices, device)) {
                    tree += "(" + name_of(tile) + ") ";
                }
            }
            EXPECT_EQ(tree, row[2]);
        };

        run_alone(body, pvc(row[0], row[1]));
    }
}

TEST_WITH(ONE_DRIVER, software_driver, a_bad_variable_fails_start_up)
{
    const Environment bad = {{"ZE_SIM_MACHINE", "max"},
                             {"ZE_FLAT_DEVICE_HIERARCHY", "flat"},
                             {"ZE_SIM_NO_PEER", "0>2"},
                             {"ZE_SIM_NO_IMPORT", "0>"},
                             {"ZE_SIM_CORRUPT", "1>1"},
                             {"ZE_SIM_STATE", "/dev/null/state"},
                             {"ZE_SIM_FAIL_FUNCTION", "zeNothing"}};

    for (const auto &variable : bad) {
        run_alone([](const Rank &) { EXPECT_EQ(ze_tool_gpu_count(), 0U); },
                  on_software_driver({variable}));
    }
}

/* The edge's model and bandwidth, with which the P2P properties must agree */
std::string link_between(const Gpu &first, const Gpu &second)
{
    auto speed = blank<ze_device_p2p_bandwidth_exp_properties_t>(
            ZE_STRUCTURE_TYPE_DEVICE_P2P_BANDWIDTH_EXP_PROPERTIES);
    auto p2p = blank<ze_device_p2p_properties_t>(
            ZE_STRUCTURE_TYPE_DEVICE_P2P_PROPERTIES, &speed);
    auto props = blank<ze_fabric_edge_exp_properties_t>(
            ZE_STRUCTURE_TYPE_FABRIC_EDGE_EXP_PROPERTIES);
    ze_fabric_vertex_handle_t a, b, ends[2];

    MUST(zeDeviceGetFabricVertexExp(first.device, &a));
    MUST(zeDeviceGetFabricVertexExp(second.device, &b));
    for (auto *edge :
         list_of<ze_fabric_edge_handle_t>(zeFabricEdgeGetExp, a, b)) {
        MUST(zeFabricEdgeGetPropertiesExp(edge, &props));
        MUST(zeFabricEdgeGetVerticesExp(edge, &ends[0], &ends[1]));
        EXPECT_EQ(std::make_pair(ends[0], ends[1]), std::make_pair(a, b));
    }

    MUST(zeDeviceGetP2PProperties(first.device, second.device, &p2p));
    EXPECT_EQ(speed.logicalBandwidth, props.bandwidth);
    EXPECT_EQ(speed.bandwidthUnit, props.bandwidthUnit);
    return props.model + (" " + std::to_string(props.bandwidth));
}

TEST_WITH(ONE_DRIVER, software_driver, pvc_has_a_fabric_and_arc_only_pcie)
{
    run_alone(
            [](const Rank &) {
                EXPECT_EQ(link_between(Gpu(0), Gpu(1)), "MDFI 0");
                EXPECT_EQ(link_between(Gpu(0), Gpu(11)), "XeLink 26");
                EXPECT_EQ(list_of<ze_fabric_vertex_handle_t>(
                                  zeFabricVertexGetExp, Gpu(0).driver)
                                  .size(),
                          12U);
            },
            pvc("FLAT"));
    run_alone(
            [](const Rank &) {
                EXPECT_EQ(link_between(Gpu(0), Gpu(1)), "XeLink 52");
            },
            pvc("COMPOSITE"));
    run_alone(
            [](const Rank &) {
                auto pci = blank<ze_pci_ext_properties_t>(
                        ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES);

                EXPECT_EQ(link_between(Gpu(0), Gpu(1)), " 0");
                MUST(zeDevicePciGetPropertiesExt(Gpu(1).device, &pci));
                EXPECT_EQ(pci.maxSpeed.maxBandwidth / 1000000000, 31);
            },
            on_software_driver({{"ZE_SIM_MACHINE", "arc"}}));
}

TEST_WITH(ONE_DRIVER, software_driver, the_queue_index_chooses_the_engine)
{
    auto body = [](const Rank &) {
        Gpu gpu(3);
        Buffer src(gpu, KiB, 1), dst(gpu, KiB, 2);
        auto desc = blank<ze_command_queue_desc_t>(
                ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC);
        auto groups = list_of<ze_command_queue_group_properties_t>(
                zeDeviceGetCommandQueueGroupProperties, gpu.device);
        ze_command_list_handle_t list;

        desc.mode    = ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS;
        desc.ordinal = SIM_GROUP_LINK;
        ASSERT_EQ(groups.at(SIM_GROUP_LINK).numQueues, 7U);
        for (desc.index = 0; desc.index < 7; ++desc.index) {
            MUST(zeCommandListCreateImmediate(gpu.context, gpu.device, &desc,
                                              &list));
            MUST(zeCommandListAppendMemoryCopy(list, dst.data, src.data,
                                               100 + desc.index, nullptr, 0,
                                               nullptr));
            MUST(zeCommandListDestroy(list));

            auto engine = device_stats(gpu.device)
                                  .engines[SIM_GROUP_LINK][desc.index];
            EXPECT_EQ(engine.bytes, 100 + desc.index);
            EXPECT_EQ(engine.commands, 1U);
        }
        EXPECT_EQ(zeCommandListCreateImmediate(gpu.context, gpu.device, &desc,
                                               &list),
                  ZE_RESULT_ERROR_INVALID_ARGUMENT);
        EXPECT_TRUE(dst.holds({{0, 106, 1, 0}}));
    };

    run_alone(body, pvc("FLAT"));
}

TEST_WITH(ONE_DRIVER, software_driver,
          memory_of_a_whole_card_has_a_handle_for_each_tile)
{
    auto body = [](const Rank &) {
        const size_t page = 64 * KiB;
        Gpu gpu(0), peer(1);
        Buffer buffer(gpu, 5 * page, 1), small(gpu, (2 * page) - 1, 2);
        auto *get =
                find_function<sim_get_handles_t>(gpu, "zexMemGetIpcHandles");
        auto *open =
                find_function<sim_open_handles_t>(gpu, "zexMemOpenIpcHandles");
        auto handles = list_of<Handle>(get, gpu.context, buffer.data);
        Handle only(gpu, buffer.data);
        void *first, *whole;

        EXPECT_EQ(list_of<Handle>(get, gpu.context, small.data).size(), 1U);
        ASSERT_EQ(handles.size(), 2U);
        EXPECT_EQ(lseek(handles[0].fd(), 0, SEEK_END), off_t(3 * page));
        EXPECT_EQ(lseek(handles[1].fd(), 0, SEEK_END), off_t(2 * page));
        EXPECT_EQ(only.fd(), handles[0].fd());

        MUST(only.open(peer, only.fd(), &first));
        EXPECT_EQ(range_of(peer, first), Range(first, 3 * page));
        MUST(open(peer.context, peer.device, 2, handles.data(), 0, &whole));
        EXPECT_EQ(range_of(peer, whole), Range(whole, 5 * page));
        EXPECT_TRUE(Region(peer, whole, 5 * page).holds({{0, 5 * page, 1, 0}}));
    };

    run_alone(body, pvc("COMPOSITE"));
}

TEST_WITH(ONE_DRIVER, software_driver,
          sysman_lists_masked_cards_with_a_module_for_each_tile)
{
    auto body = [](const Rank &) {
        Gpu gpu(0);
        auto props = blank<zes_device_properties_t>(
                ZES_STRUCTURE_TYPE_DEVICE_PROPERTIES);
        auto memory =
                blank<zes_mem_properties_t>(ZES_STRUCTURE_TYPE_MEM_PROPERTIES);
        auto state = blank<zes_mem_state_t>(ZES_STRUCTURE_TYPE_MEM_STATE);

        void *data = allocate(gpu, GiB);
        MUST(zesInit(0));
        Devices cards = list_of<zes_device_handle_t>(
                zesDeviceGet, list_of<zes_driver_handle_t>(zesDriverGet).at(0));
        ASSERT_EQ(cards.size(), 6U);
        MUST(zesDeviceGetProperties(cards[3], &props));
        EXPECT_EQ(props.core.uuid.id[8], 0xe2);
        EXPECT_NE(zesDeviceGetProperties(gpu.device, &props),
                  ZE_RESULT_SUCCESS);

        auto modules =
                list_of<zes_mem_handle_t>(zesDeviceEnumMemoryModules, cards[3]);
        ASSERT_EQ(modules.size(), 2U);
        for (auto *module : modules) {
            MUST(zesMemoryGetProperties(module, &memory));
            MUST(zesMemoryGetState(module, &state));
            EXPECT_EQ(state.size, 64 * GiB);
            EXPECT_EQ(state.free, ((memory.subdeviceId == 1) ? 63 : 64) * GiB);
        }
        MUST(ze_tool_gpu_free(&gpu, data));
    };

    run_alone(body, pvc("FLAT", "5"));
}

ze_result_t ask_sysman()
{
    auto state = blank<zes_mem_state_t>(ZES_STRUCTURE_TYPE_MEM_STATE);

    if (zesInit(0) != ZE_RESULT_SUCCESS) {
        return ZE_RESULT_ERROR_UNINITIALIZED;
    }

    auto *driver = list_of<zes_driver_handle_t>(zesDriverGet).at(0);
    auto *card   = list_of<zes_device_handle_t>(zesDeviceGet, driver).at(0);
    return zesMemoryGetState(
            list_of<zes_mem_handle_t>(zesDeviceEnumMemoryModules, card).at(0),
            &state);
}

TEST_WITH(ONE_DRIVER, software_driver,
          the_sources_of_free_memory_can_be_taken_away)
{
    const std::map<std::string, ze_result_t> cases = {
            {"sysman", ZE_RESULT_SUCCESS},
            {"denied", ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS},
            {"none", ZE_RESULT_ERROR_UNINITIALIZED}};

    for (const auto &row : cases) {
        auto body = [&](const Rank &) {
            Gpu gpu(0);

            EXPECT_FALSE(lists_usable_memory(gpu));
            EXPECT_EQ(usable_memory(gpu.device), UINT64_MAX);
            EXPECT_EQ(ask_sysman(), row.second);
            EXPECT_TRUE(Buffer(gpu, KiB, 0).holds());
        };

        run_alone(body,
                  on_software_driver({{"ZE_SIM_MEMORY_INFO", row.first}}));
    }
}

} // namespace
