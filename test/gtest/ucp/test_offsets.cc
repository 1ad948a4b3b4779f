/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Virtual memory that maps a part of its physical object. */

#include <common/seats.h>
#include <common/uct.h>
#include <contract/objects.h>
#include <relay/relay.h>

namespace
{

constexpr size_t page = VirtualRange::piece;

/* Two pages: a whole object, and then the second half of another */
struct Shifted : VirtualRange {
    explicit Shifted(Gpu &gpu) : VirtualRange(gpu, 1, 1), context(gpu.context)
    {
        ze_physical_mem_desc_t desc = {ZE_STRUCTURE_TYPE_PHYSICAL_MEM_DESC,
                                       nullptr, 0, 2 * page};

        MUST(zePhysicalMemCreate(context, gpu.device, &desc, &object));
        MUST(zeVirtualMemMap(context, data + page, page, object, page,
                             ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE));
    }

    ~Shifted()
    {
        zeVirtualMemUnmap(context, data + page, page);
        zePhysicalMemDestroy(context, object);
    }

    ze_context_handle_t context;
    ze_physical_mem_handle_t object = nullptr;
};

/* The body gets the pages from `first` on, and the owner warns once. */
void run_shifted(size_t first, const Environment &environment,
                 const std::function<void(Ucp &, Region &)> &body)
{
    run_pair(
            [&](const Rank &rank) {
                need_simulated_arc();
                ExpectLog log("maps a part of a physical object",
                              (rank.index == 1) ? ExpectLog::once :
                                                  ExpectLog::perhaps);
                Gpu gpu(rank.index);
                Shifted range(gpu);
                Region shared(gpu, range.data + (first * page),
                              (2 - first) * page);
                Ucp ucp(rank);

                body(ucp, shared);
            },
            environment);
}

TEST(offsets, a_mapping_at_an_offset_is_relayed_with_one_message)
{
    run_shifted(1, {}, [](Ucp &ucp, Region &shared) {
        expect_relayed(ucp, shared, via_gpu);
    });
}

TEST(offsets, of_a_range_only_the_piece_at_an_offset_is_relayed)
{
    run_shifted(0, {}, [](Ucp &ucp, Region &shared) {
        const Piece both = {0, 2 * page, seeds[1], 0};

        shared.fill(seeds[ucp.rank.index]);
        ucp.share(shared);
        if (ucp.rank.index == 0) {
            MUST(ucp.wait(ucp.get(shared, both)));
            EXPECT_TRUE(shared.holds({both}));
            EXPECT_EQ(ze_tool_counter("ze_ipc", "relayed_bytes"), page);
        }
        ucp.rank.meet();
        EXPECT_EQ(ucp.direct_bytes(), page);
        ucp.unshare();
    });
}

TEST(offsets, without_the_relay_such_a_mapping_or_range_is_staged_whole)
{
    for (size_t first : {0, 1}) {
        run_shifted(first, without_relay({}), [](Ucp &ucp, Region &shared) {
            get_and_put(ucp, shared);
            EXPECT_EQ(ucp.direct_bytes(), 0U);
            EXPECT_GT(ze_tool_counter("ze_copy", "bytes"), 0U);
        });
    }
}

TEST(offsets, a_nic_gets_no_dmabuf_of_a_mapping_at_an_offset)
{
    run_on_arc([](Gpu &gpu) {
        Shifted range(gpu);
        Uct uct("ze_copy");
        uct_md_mem_attr_t attr = {};

        attr.field_mask = UCT_MD_MEM_ATTR_FIELD_DMABUF_FD;
        MUST(uct_md_mem_query(uct.md, range.data + page, page, &attr));
        EXPECT_EQ(attr.dmabuf_fd, UCT_DMABUF_FD_INVALID);
    });
}

TEST_WITH(ARC_B, offsets, another_gpu_of_the_process_copies_the_right_part)
{
    run_on_arc([](Gpu &gpu) {
        ExpectLog log("as that virtual memory maps a part");
        Gpu other(1);
        Shifted range(gpu);
        Region from(gpu, range.data, 2 * page);
        Buffer to(other, 2 * page, 1);
        Uct uct("ze_copy");

        from.fill(2);
        uct.connect(uct.address());
        EXPECT_EQ(uct.get(to.data, to.size, from.address(), 0), UCS_INPROGRESS);
        MUST(uct.flush());
        EXPECT_TRUE(to.holds({{0, to.size, 2, 0}}));
        EXPECT_EQ(uct.counter("bytes"), page);
        EXPECT_EQ(uct.counter("relayed_bytes"), page);
    });
}

} // namespace
