/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The contract for compressed memory: who gets it, and who can then read it. */

#include "objects.h"

#include <dlfcn.h>

namespace
{

constexpr size_t size              = 3 * MiB;
constexpr ze_result_t cannot_bind  = ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
const char *const map_to_host_name = "zeIntelMemMapDeviceMemToHost";

const std::vector<Piece> owners_bytes = {{0, size, 1, 0}};

ze_memory_compression_hints_ext_desc_t uncompressed_hint = {
        ZE_STRUCTURE_TYPE_MEMORY_COMPRESSION_HINTS_EXT_DESC, nullptr,
        ZE_MEMORY_COMPRESSION_HINTS_EXT_FLAG_UNCOMPRESSED};

/* Asks both the handle and the mapping to the host, which have to agree. */
bool is_compressed(const Gpu &gpu, const void *address)
{
    auto *map = find_function<sim_map_to_host_t>(gpu, map_to_host_name);
    Handle handle(gpu, address);
    void *host;

    EXPECT_EQ(map(gpu.context, address, &host, nullptr),
              handle.is_compressed() ? SIM_INCOMPATIBLE_RESOURCE :
                                       ZE_RESULT_SUCCESS);
    MUST(zeMemPutIpcHandle(gpu.context, handle));
    return handle.is_compressed();
}

uint32_t ip_version(const Gpu &gpu)
{
    auto ip = blank<ze_device_ip_version_ext_t>(
            ZE_STRUCTURE_TYPE_DEVICE_IP_VERSION_EXT);
    auto props = blank<ze_device_properties_t>(
            ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES, &ip);

    MUST(zeDeviceGetProperties(gpu.device, &props));
    return ip.ipVersion;
}

uint32_t build_number(const Gpu &gpu)
{
    auto props =
            blank<ze_driver_properties_t>(ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES);

    MUST(zeDriverGetProperties(gpu.driver, &props));
    return props.driverVersion - 0x01030000;
}

TEST_WITH(ONE_SETUP | ARC_B, contract,
          an_arc_b_card_has_ip_version_20_1_and_the_driver_its_build_number)
{
    auto body = [](Gpu &gpu) {
        EXPECT_EQ(ip_version(gpu), (20U << 22) | (1U << 14));
        EXPECT_GE(build_number(gpu), 39122U);
        EXPECT_LT(build_number(gpu), 0x10000U);
    };

    run_on_arc(body, all_gpus);
}

TEST_WITH(ONE_SETUP | ARC_B, contract,
          a_lone_card_compresses_all_but_exportable_and_virtual_memory)
{
    auto body = [](Gpu &gpu) {
        ze_external_memory_export_desc_t exportable = {
                ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC, nullptr,
                ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF};

        for (size_t length : {size_t(100), size}) {
            EXPECT_TRUE(is_compressed(gpu, Untouched(gpu, length).data));
            EXPECT_FALSE(is_compressed(
                    gpu, Untouched(gpu, length, &exportable).data));
        }
        EXPECT_FALSE(is_compressed(gpu, VirtualRange(gpu, 1).data));
    };

    run_on_arc(body, one_gpu);
}

TEST_WITH(ONE_SETUP | ARC_B, contract, the_uncompressed_hint_changes_nothing)
{
    auto body = [](Gpu &gpu) {
        EXPECT_TRUE(is_compressed(
                gpu, Untouched(gpu, size, &uncompressed_hint).data));
    };

    run_on_arc(body, one_gpu);
}

TEST_WITH(ONE_SETUP, contract,
          a_visible_peer_or_the_debug_key_turns_compression_off)
{
    auto body = [](Gpu &gpu) {
        EXPECT_FALSE(is_compressed(gpu, Untouched(gpu, size).data));
    };

    run_on_arc(body, all_gpus);
    run_on_arc(body, uncompressed(one_gpu));
}

TEST_WITH(ONE_SETUP | ARC_B, contract,
          the_cpu_reads_plain_memory_through_its_mapping_to_the_host)
{
    auto body = [](Gpu &gpu) {
        auto *map = find_function<sim_map_to_host_t>(gpu, map_to_host_name);
        Buffer buffer(gpu, size, 1);
        void *host;

        MUST(map(gpu.context, buffer.data, &host, nullptr));
        EXPECT_TRUE(Region(gpu, host, size, UCS_MEMORY_TYPE_HOST)
                            .holds(owners_bytes));
    };

    run_on_arc(body, all_gpus);
}

using Importer = std::function<void(Gpu &, Handle &, int fd)>;

/*
 * The owner sees only card 0, and so compresses. The importer sees only `card`.
 */
void run_importer(const char *card, const Importer &body,
                  const Environment &environment = {},
                  bool turns_compression_off     = false)
{
    auto open_card = [&](const char *mask) {
        if (environment.empty()) {
            need_simulated_arc();
        }
        setenv("ZE_AFFINITY_MASK", mask, 1);
        return 0;
    };
    auto import = [&](const Rank &rank) {
        if (turns_compression_off) {
            turn_compression_off();
        }
        Gpu gpu(open_card(card));
        auto handle = rank.receive<Handle>();

        body(gpu, handle, receive_fd(rank));
        rank.meet();
    };
    auto share = [&](const Rank &rank) {
        Gpu gpu(open_card("0"));
        Buffer buffer(gpu, size, 1);
        Handle handle(gpu, buffer.data);

        rank.send(handle);
        send_fd(rank, handle.fd());
        rank.meet();
    };

    run_ranks({import, share}, environment);
}

/* Every call has to succeed, whichever bytes come. */
bool reads_owners_bytes(Gpu &gpu, const Handle &handle, int fd)
{
    void *view;

    MUST(handle.open(gpu, fd, &view));
    MUST(make_resident(gpu, view));
    bool is_right = Region(gpu, view, size).holds(owners_bytes);
    MUST(zeMemCloseIpcHandle(gpu.context, view));
    return is_right;
}

TEST_WITH(ONE_SETUP | ARC_B, contract,
          compressed_memory_can_be_imported_on_its_own_card)
{
    run_importer("0", [](Gpu &gpu, Handle &handle, int fd) {
        EXPECT_TRUE(handle.is_compressed());
        EXPECT_TRUE(reads_owners_bytes(gpu, handle, fd));
    });
}

TEST_WITH(ONE_SETUP | ARC_B, contract,
          an_importer_with_compression_off_ignores_the_flag)
{
    auto body = [](Gpu &gpu, Handle &handle, int fd) {
        EXPECT_TRUE(handle.is_compressed());
        EXPECT_FALSE(reads_owners_bytes(gpu, handle, fd));
    };

    run_importer("0", body, {}, true);
}

TEST_WITH(ONE_SETUP | ARC_B, contract,
          on_another_card_compressed_memory_opens_and_cannot_be_bound)
{
    run_importer("1", [](Gpu &gpu, Handle &handle, int fd) {
        Buffer own(gpu, size, 2);
        Engine engine(gpu);
        void *view;

        MUST(handle.open(gpu, fd, &view));
        EXPECT_EQ(make_resident(gpu, view), cannot_bind);
        MUST(append_copy(engine.list, own.data, view, size));
        EXPECT_EQ(engine.execute(), cannot_bind);
        EXPECT_TRUE(own.holds());
        MUST(zeMemCloseIpcHandle(gpu.context, view));
    });
}

TEST_WITH(ONE_SETUP | ARC_B, contract,
          a_copy_that_could_not_be_bound_stays_in_its_immediate_list)
{
    run_importer("1", [](Gpu &gpu, Handle &handle, int fd) {
        Buffer own(gpu, size, 2);
        Engine engine(gpu);
        void *view;

        MUST(handle.open(gpu, fd, &view));
        EXPECT_EQ(append_copy(engine.immediate, own.data, view, KiB),
                  cannot_bind);
        EXPECT_EQ(append_copy(engine.immediate, own.data, own.data + KiB, KiB),
                  cannot_bind);
        MUST(zeMemCloseIpcHandle(gpu.context, view));
        MUST(append_copy(engine.immediate, own.data, own.data + KiB, KiB));
        EXPECT_EQ(zeCommandListHostSynchronize(engine.immediate, UINT64_MAX),
                  ZE_RESULT_ERROR_DEVICE_LOST)
                << "the first copy has run, on memory that is gone";
    });
}

TEST_WITH(ONE_SETUP | ARC_B, contract,
          without_its_flag_compressed_memory_gives_wrong_bytes_on_any_card)
{
    for (const char *card : {"0", "1"}) {
        run_importer(card, [](Gpu &gpu, Handle &handle, int fd) {
            handle.data[Handle::compression_flag] = 0;
            EXPECT_FALSE(reads_owners_bytes(gpu, handle, fd));
        });
    }
}

TEST_WITH(ONE_SETUP | ARC_B, contract,
          the_dma_buf_of_compressed_memory_gives_wrong_bytes)
{
    run_importer("0", [](Gpu &gpu, Handle &, int fd) {
        ze_external_memory_import_fd_t import = {
                ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD, nullptr,
                ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF, fd};

        EXPECT_FALSE(Untouched(gpu, size, &import).holds(owners_bytes));
    });
}

TEST_WITH(ONE_SETUP | ARC_B, contract,
          opening_several_handles_ignores_the_flag_and_gives_wrong_bytes)
{
    auto body = [](Gpu &gpu) {
        auto *open =
                find_function<sim_open_handles_t>(gpu, "zexMemOpenIpcHandles");
        Buffer buffer(gpu, size, 1);
        Handle handle(gpu, buffer.data);
        void *view;

        MUST(open(gpu.context, gpu.device, 1, &handle, 0, &view));
        EXPECT_FALSE(Region(gpu, view, size).holds(owners_bytes));
        MUST(zeMemCloseIpcHandle(gpu.context, view));
    };

    run_on_arc(body, one_gpu);
}

TEST_WITH(ONE_DRIVER, software_driver,
          layouts_without_a_flag_import_wrong_bytes_on_any_card)
{
    auto body = [](Gpu &gpu, Handle &handle, int fd) {
        EXPECT_FALSE(reads_owners_bytes(gpu, handle, fd));
    };

    for (const char *layout : {"raw-2", "opaque-0"}) {
        for (const char *card : {"0", "1"}) {
            run_importer(card, body,
                         on_software_driver({{"ZE_SIM_HANDLE", layout}}));
        }
    }
}

TEST_WITH(ONE_DRIVER, software_driver,
          release_25_18_gives_a_peer_in_the_process_wrong_bytes)
{
    auto body = [](Gpu &gpu) {
        Gpu peer(1);
        Buffer buffer(gpu, size, 1);
        Region from_peer(peer, buffer.data, size);

        EXPECT_FALSE(from_peer.holds(owners_bytes));
        EXPECT_TRUE(buffer.holds());
        from_peer.fill(1);
        EXPECT_FALSE(buffer.holds());
        EXPECT_FALSE(from_peer.holds());
    };

    run_simulated(body, {{"ZE_SIM_HANDLE", "raw-2"}});
}

TEST_WITH(ONE_DRIVER, software_driver,
          each_layout_has_the_number_and_functions_of_its_release)
{
    const struct {
        const char *layout;
        uint32_t build;
        bool is_listed;
        ze_result_t by_symbol;
    } releases[] = {
            {"raw-2", 33578, false, ZE_RESULT_ERROR_UNSUPPORTED_FEATURE},
            {"opaque-0", 37020, false, SIM_INCOMPATIBLE_RESOURCE},
            {"opaque-a", 37435, true, SIM_INCOMPATIBLE_RESOURCE},
            {"opaque-b", 39122, true, SIM_INCOMPATIBLE_RESOURCE}};

    for (const auto &release : releases) {
        auto body = [&](Gpu &gpu) {
            void *library = dlopen(getenv("ZE_ENABLE_ALT_DRIVERS"), RTLD_NOW);
            auto *map     = reinterpret_cast<sim_map_to_host_t *>(
                    dlsym(library, map_to_host_name));
            void *found;

            EXPECT_EQ(build_number(gpu), release.build);
            EXPECT_EQ(zeDriverGetExtensionFunctionAddress(
                              gpu.driver, map_to_host_name, &found) ==
                              ZE_RESULT_SUCCESS,
                      release.is_listed);
            EXPECT_EQ(map(gpu.context, Untouched(gpu, size).data, &found,
                          nullptr),
                      release.by_symbol);
        };

        SCOPED_TRACE(release.layout);
        run_simulated(body, {{"ZE_SIM_HANDLE", release.layout},
                             {"ZE_AFFINITY_MASK", "0"}});
    }
}

TEST_WITH(ONE_DRIVER, software_driver,
          opaque_c_obeys_the_uncompressed_hint_outside_pools)
{
    auto body = [](Gpu &gpu) {
        EXPECT_FALSE(is_compressed(
                gpu, Untouched(gpu, size, &uncompressed_hint).data));
        EXPECT_TRUE(is_compressed(
                gpu, Untouched(gpu, KiB, &uncompressed_hint).data));
    };

    run_simulated(body,
                  {{"ZE_SIM_HANDLE", "opaque-c"}, {"ZE_AFFINITY_MASK", "0"}});
}

TEST_WITH(ONE_DRIVER, software_driver,
          a_peer_without_access_leaves_compression_on)
{
    auto body = [](Gpu &gpu) {
        EXPECT_TRUE(is_compressed(gpu, Untouched(gpu, size).data));
    };

    run_simulated(body, {{"ZE_SIM_NO_PEER", "0>1,1>0"}});
}

TEST_WITH(ONE_DRIVER, software_driver,
          pvc_has_ip_version_12_60_7_and_never_compresses)
{
    auto body = [](Gpu &gpu) {
        EXPECT_EQ(ip_version(gpu), (12U << 22) | (60U << 14) | 7U);
        EXPECT_FALSE(is_compressed(gpu, Untouched(gpu, size).data));
    };

    run_simulated(body, {{"ZE_SIM_MACHINE", "pvc"}, {"ZE_AFFINITY_MASK", "0"}});
}

} // namespace
