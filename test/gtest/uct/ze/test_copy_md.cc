/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* ze_copy's memory domain: allocating memory, and telling what a pointer is. */

#include <common/uct.h>
#include <contract/simulated.h>

#include <sys/mman.h>
#include <unistd.h>

namespace
{

uct_md_mem_attr_t query(const Uct &uct, const void *address,
                        uint64_t more_fields = 0)
{
    uct_md_mem_attr_t attr = {};

    attr.field_mask = UCT_MD_MEM_ATTR_FIELD_MEM_TYPE |
                      UCT_MD_MEM_ATTR_FIELD_SYS_DEV |
                      UCT_MD_MEM_ATTR_FIELD_BASE_ADDRESS |
                      UCT_MD_MEM_ATTR_FIELD_ALLOC_LENGTH | more_fields;
    MUST(uct_md_mem_query(uct.md, address, 1, &attr));
    return attr;
}

ucs_status_t allocate(Uct &uct, ucs_memory_type_t type, size_t size,
                      ucs_sys_device_t sys_dev, uct_allocated_memory_t *memory)
{
    uct_alloc_method_t method     = UCT_ALLOC_METHOD_MD;
    uct_mem_alloc_params_t params = {};

    params.field_mask = UCT_MEM_ALLOC_PARAM_FIELD_MEM_TYPE |
                        UCT_MEM_ALLOC_PARAM_FIELD_MDS |
                        UCT_MEM_ALLOC_PARAM_FIELD_SYS_DEVICE;
    params.mem_type   = type;
    params.mds        = {&uct.md, 1};
    params.sys_device = sys_dev;
    return uct_mem_alloc(size, &method, 1, &params, memory);
}

ze_device_handle_t owner_of_new(Uct &uct, const Gpu &gpu,
                                ucs_memory_type_t type,
                                ucs_sys_device_t sys_dev)
{
    ze_memory_allocation_properties_t props = {};
    ze_device_handle_t owner                = nullptr;
    uct_allocated_memory_t memory;

    props.stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES;
    MUST(allocate(uct, type, MiB, sys_dev, &memory));
    MUST(zeMemGetAllocProperties(gpu.context, memory.address, &props, &owner));
    MUST(uct_mem_free(&memory));
    return owner;
}

TEST(copy_md, allocates_and_frees_each_type)
{
    run_alone([](const Rank &) {
        Uct uct("ze_copy");
        Gpu gpu(0);

        for (auto type : {UCS_MEMORY_TYPE_ZE_HOST, UCS_MEMORY_TYPE_ZE_DEVICE,
                          UCS_MEMORY_TYPE_ZE_MANAGED}) {
            uct_allocated_memory_t memory;

            MUST(allocate(uct, type, MiB + 1, UCS_SYS_DEVICE_ID_UNKNOWN,
                          &memory));
            Region region(gpu, memory.address, MiB + 1, type);
            region.fill(own_seed);
            EXPECT_TRUE(region.holds());
            EXPECT_EQ(query(uct, memory.address).mem_type, type);
            EXPECT_EQ(uct_mem_free(&memory), UCS_OK);
        }
    });
}

TEST(copy_md, allocates_on_the_requested_gpu)
{
    auto body = [](const Rank &) {
        need_two_gpus();
        Uct uct("ze_copy");
        Gpu first(0), second(1);
        Buffer on_first(first, KiB, 0), on_second(second, KiB, 0);
        ucs_sys_device_t first_dev  = query(uct, on_first.data).sys_dev;
        ucs_sys_device_t second_dev = query(uct, on_second.data).sys_dev;

        for (auto type :
             {UCS_MEMORY_TYPE_ZE_DEVICE, UCS_MEMORY_TYPE_ZE_MANAGED}) {
            EXPECT_EQ(owner_of_new(uct, first, type, first_dev), first.device);
            EXPECT_EQ(owner_of_new(uct, first, type, second_dev),
                      second.device);
        }

        /* With none requested, it follows the buffer that was seen last. */
        EXPECT_EQ(owner_of_new(uct, first, UCS_MEMORY_TYPE_ZE_DEVICE,
                               UCS_SYS_DEVICE_ID_UNKNOWN),
                  second.device);
    };

    run_alone(body, all_gpus);
}

TEST(copy_md, device_ordinal_chooses_where_no_gpu_is_requested)
{
    auto body = [](const Rank &) {
        need_two_gpus();
        Uct uct("ze_copy");
        Gpu second(1);

        EXPECT_EQ(owner_of_new(uct, second, UCS_MEMORY_TYPE_ZE_DEVICE,
                               UCS_SYS_DEVICE_ID_UNKNOWN),
                  second.device);
    };

    run_alone(body,
              {{"ZE_AFFINITY_MASK", ""}, {"UCX_ZE_COPY_DEVICE_ORDINAL", "1"}});
}

TEST(copy_md, a_wrong_device_ordinal_is_named_and_detection_goes_on)
{
    auto body = [](const Rank &) {
        ExpectLog log("UCX_ZE_COPY_DEVICE_ORDINAL=99, which names no GPU");
        Uct uct("ze_copy");
        Gpu gpu(0);
        Buffer buffer(gpu, KiB, 0);

        EXPECT_EQ(query(uct, buffer.data).mem_type, UCS_MEMORY_TYPE_ZE_DEVICE);
    };

    run_alone(body, {{"UCX_ZE_COPY_DEVICE_ORDINAL", "99"}});
}

TEST(copy_md, running_out_of_memory_gives_the_sizes_or_says_unknown)
{
    const std::map<std::string, std::string> texts = {
            {"extension", "(free: 25165824; total: 67108864)"},
            {"sysman", "(free: 25165824; total: 67108864)"},
            {"denied", "(free: unknown; total: 67108864)"}};

    for (const auto &[source, text] : texts) {
        auto body = [&sizes = text](const Rank &) {
            ExpectLog ours("GPU0 has no room for 33554432 bytes " + sizes),
                    theirs("failed to allocate");
            Gpu gpu(0);
            Buffer taken(gpu, 40 * MiB, 0);
            Uct uct("ze_copy");
            uct_allocated_memory_t memory;

            EXPECT_EQ(allocate(uct, UCS_MEMORY_TYPE_ZE_DEVICE, 32 * MiB,
                               UCS_SYS_DEVICE_ID_UNKNOWN, &memory),
                      UCS_ERR_NO_MEMORY);
            EXPECT_EQ(getenv("ZES_ENABLE_SYSMAN"), nullptr);
        };

        run_alone(body, on_software_driver({{"ZE_SIM_MEMORY_MIB", "64"},
                                            {"ZE_SIM_MEMORY_INFO", source}}));
    }
}

TEST(copy_md, too_large_an_allocation_is_an_error)
{
    run_alone([](const Rank &) {
        ExpectLog sizes("GPU0 has no room for 1125899906842624 bytes");
        ExpectLog log("failed to allocate 1125899906842624 bytes");
        Uct uct("ze_copy");
        uct_allocated_memory_t memory;

        EXPECT_EQ(allocate(uct, UCS_MEMORY_TYPE_ZE_DEVICE, GiB * MiB,
                           UCS_SYS_DEVICE_ID_UNKNOWN, &memory),
                  UCS_ERR_NO_MEMORY);
    });
}

TEST(copy_md, finds_the_allocation_around_an_interior_pointer)
{
    run_alone([](const Rank &) {
        Gpu gpu(0);
        Uct uct("ze_copy");

        for (auto type : {UCS_MEMORY_TYPE_ZE_HOST, UCS_MEMORY_TYPE_ZE_DEVICE,
                          UCS_MEMORY_TYPE_ZE_MANAGED}) {
            for (size_t size : {size_t{100}, 5 * MiB}) {
                Buffer neighbour(gpu, size, 0, type),
                        buffer(gpu, size, 0, type);
                uct_md_mem_attr_t attr = query(uct, buffer.data + size - 1);
                ucs_memory_type_t detected;

                EXPECT_EQ(attr.mem_type, type);
                EXPECT_EQ(attr.base_address, static_cast<void *>(buffer.data));
                EXPECT_EQ(attr.alloc_length, size);
                MUST(uct_md_detect_memory_type(uct.md, buffer.data + 1, 1,
                                               &detected));
                EXPECT_EQ(detected, type);
            }
        }
    });
}

bool is_claimed(const Uct &uct, const void *address)
{
    ucs_memory_type_t type;

    return uct_md_detect_memory_type(uct.md, address, 1, &type) == UCS_OK;
}

TEST_WITH(ONE_DRIVER, copy_md, the_heap_and_the_stack_cost_one_query_not_two)
{
    auto body = [](const Rank &) {
        /* A sanitizer's malloc and its local variables are on neither. */
        const void *heap = sbrk(4 * KiB), *stack = __builtin_frame_address(0);
        const void *mapped = mmap(nullptr, 4 * KiB, PROT_READ,
                                  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        Gpu gpu(0);
        Uct uct("ze_copy");
        auto count_calls = [&](const void *address) {
            uint64_t before = driver_stats().calls;

            EXPECT_FALSE(is_claimed(uct, address));
            return driver_stats().calls - before;
        };

        EXPECT_EQ(count_calls(heap), 1U);
        EXPECT_EQ(count_calls(stack), 1U);
        EXPECT_EQ(count_calls(mapped), 2U);
    };

    run_alone(body, on_software_driver({}));
}

TEST_WITH(ONE_SETUP, copy_md, claims_a_reservation_where_the_heap_once_was)
{
    run_alone([](const Rank &) {
        if (driver_name() != "intel") {
            skip_test("needs a driver that reserves where it is asked to");
        }
        Gpu gpu(0);
        Uct uct("ze_copy");
        char *old = static_cast<char *>(sbrk(GiB)) + (GiB / 2);
        void *reserved;

        EXPECT_FALSE(is_claimed(uct, old));
        sbrk(-static_cast<intptr_t>(GiB - (64 * MiB)));
        old -= reinterpret_cast<uintptr_t>(old) % (2 * MiB);
        MUST(zeVirtualMemReserve(gpu.context, old, 2 * MiB, &reserved));
        EXPECT_EQ(reserved, old);
        EXPECT_TRUE(is_claimed(uct, reserved));
        MUST(zeVirtualMemFree(gpu.context, reserved, 2 * MiB));
    });
}

TEST(copy_md, does_not_claim_host_memory)
{
    run_alone([](const Rank &) {
        Uct uct("ze_copy");
        ucs_memory_type_t type;

        EXPECT_EQ(uct_md_detect_memory_type(uct.md, &type, 1, &type),
                  UCS_ERR_INVALID_ADDR);
        EXPECT_EQ(uct_md_detect_memory_type(uct.md, nullptr, 1, &type),
                  UCS_ERR_INVALID_ADDR);
    });
}

/* Imports the descriptor as a NIC's driver would, and reads through it. */
void expect_dmabuf_shows(Uct &uct, const Buffer &buffer, size_t offset)
{
    uct_md_mem_attr_t attr = query(uct, buffer.data + offset,
                                   UCT_MD_MEM_ATTR_FIELD_DMABUF_FD |
                                           UCT_MD_MEM_ATTR_FIELD_DMABUF_OFFSET);
    ze_external_memory_import_fd_t import = {
            ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD, nullptr,
            ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF, attr.dmabuf_fd};
    ze_device_mem_alloc_desc_t desc = {ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC,
                                       &import, 0, 0};
    size_t length                   = buffer.size - offset;
    void *object;

    ASSERT_GE(attr.dmabuf_fd, 0);
    MUST(zeMemAllocDevice(buffer.gpu.context, &desc,
                          attr.dmabuf_offset + length, 0, buffer.gpu.device,
                          &object));
    Region view(buffer.gpu, static_cast<char *>(object) + attr.dmabuf_offset,
                length);
    EXPECT_TRUE(view.holds({{0, length, own_seed, offset}}));
    MUST(zeMemFree(buffer.gpu.context, object));
}

TEST_WITH(ARC_B, copy_md, dmabuf_and_offset_lead_to_the_queried_bytes)
{
    auto body = [](const Rank &) {
        Gpu gpu(0);
        Uct uct("ze_copy");
        Buffer large(gpu, 3 * MiB, own_seed);

        need_two_gpus();
        expect_dmabuf_shows(uct, large, 0);
        expect_dmabuf_shows(uct, large, MiB + 5);
    };

    run_alone(body, all_gpus);
}

TEST(copy_md, dmabuf_offset_counts_from_the_start_of_a_pool)
{
    auto body = [](const Rank &) {
        Gpu gpu(0);
        Uct uct("ze_copy");
        Buffer neighbour(gpu, 4 * KiB, peer_seed),
                pooled(gpu, 4 * KiB, own_seed);

        expect_dmabuf_shows(uct, pooled, 7);
    };

    run_alone(body, on_software_driver(uncompressed(one_gpu)));
}

TEST(copy_md, compressed_memory_gets_no_dmabuf)
{
    auto body = [](const Rank &) {
        Gpu gpu(0);
        Uct uct("ze_copy");
        Buffer buffer(gpu, 3 * MiB, own_seed);

        EXPECT_EQ(query(uct, buffer.data, UCT_MD_MEM_ATTR_FIELD_DMABUF_FD)
                          .dmabuf_fd,
                  UCT_DMABUF_FD_INVALID);
    };

    for (const char *layout : {"opaque-a", "opaque-b"}) {
        run_alone(body, on_software_driver({{"ZE_SIM_FAULT", "compressed"},
                                            {"ZE_SIM_HANDLE", layout}}));
    }
}

TEST_WITH(ARC_B, copy_md, closing_a_dmabuf_leaves_the_driver_its_own)
{
    auto body = [](const Rank &) {
        Gpu gpu(0);
        Uct uct("ze_copy");
        Buffer buffer(gpu, 3 * MiB, own_seed);

        need_two_gpus();
        close(query(uct, buffer.data, UCT_MD_MEM_ATTR_FIELD_DMABUF_FD)
                      .dmabuf_fd);
        size_t fds = count_fds();
        for (int i = 0; i < 10; ++i) {
            EXPECT_EQ(close(query(uct, buffer.data,
                                  UCT_MD_MEM_ATTR_FIELD_DMABUF_FD)
                                    .dmabuf_fd),
                      0);
            query(uct, buffer.data, UCT_MD_MEM_ATTR_FIELD_DMABUF_OFFSET);
        }
        EXPECT_EQ(count_fds(), fds);
        expect_dmabuf_shows(uct, buffer, 0);
    };

    run_alone(body, all_gpus);
}

} // namespace
