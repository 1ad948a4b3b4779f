/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* ze_copy's puts and gets. */

#include <common/uct.h>

namespace
{

struct Loop : Uct {
    Loop() : Uct("ze_copy")
    {
        connect(address());
    }
};

/* Copies an odd stretch between each pair of memory types. */
void for_all_pairs(const std::function<void(Loop &, char *dst, char *src,
                                            size_t length)> &copy)
{
    run_alone([&](const Rank &) {
        Gpu gpu(0);
        Loop uct;

        for (auto from : all_memory_types) {
            for (auto to : all_memory_types) {
                for (size_t length : {size_t{1}, 3 * MiB + 1}) {
                    Buffer src(gpu, length + 8, peer_seed, from),
                            dst(gpu, length + 8, own_seed, to);
                    unsigned long before = uct.counter("bytes");

                    copy(uct, dst.data + 3, src.data + 5, length);
                    EXPECT_TRUE(dst.holds({{3, length, peer_seed, 5}}))
                            << from << " to " << to;
                    EXPECT_EQ(uct.counter("bytes") - before, length);
                }
            }
        }
    });
}

TEST(copy_ep, put_short_has_finished_on_return)
{
    for_all_pairs([](Loop &uct, char *dst, char *src, size_t length) {
        MUST(uct_ep_put_short(uct.ep, src, length,
                              reinterpret_cast<uint64_t>(dst), 0));
    });
}

TEST(copy_ep, get_short_has_finished_on_return)
{
    for_all_pairs([](Loop &uct, char *dst, char *src, size_t length) {
        MUST(uct_ep_get_short(uct.ep, dst, length,
                              reinterpret_cast<uint64_t>(src), 0));
    });
}

TEST(copy_ep, put_zcopy_completes_later)
{
    for_all_pairs([](Loop &uct, char *dst, char *src, size_t length) {
        Completion comp;

        ASSERT_EQ(
                uct.put(src, length, reinterpret_cast<uint64_t>(dst), 0, &comp),
                UCS_INPROGRESS);
        EXPECT_EQ(comp.calls, 0U);
        MUST(uct.wait(comp));
    });
}

TEST(copy_ep, get_zcopy_is_covered_by_flush)
{
    for_all_pairs([](Loop &uct, char *dst, char *src, size_t length) {
        ASSERT_EQ(uct.get(dst, length, reinterpret_cast<uint64_t>(src), 0),
                  UCS_INPROGRESS);
        MUST(uct.flush());
    });
}

TEST(copy_ep, copies_between_two_gpus)
{
    auto body = [](const Rank &) {
        need_two_gpus();
        Gpu first(0), second(1);
        Buffer src(first, MiB, peer_seed), dst(second, MiB, own_seed);
        Loop uct;

        MUST(uct_ep_put_short(uct.ep, src.data, MiB, dst.address(), 0));
        EXPECT_TRUE(dst.holds({{0, MiB, peer_seed, 0}}));
    };

    run_alone(body, all_gpus);
}

TEST(copy_ep, a_short_copy_completes_no_other_operation)
{
    run_alone([](const Rank &) {
        Gpu gpu(0);
        Buffer src(gpu, MiB, peer_seed), dst(gpu, MiB, own_seed);
        Loop uct;
        Completion comp;

        ASSERT_EQ(uct.get(dst.data, KiB, src.address(), 0, &comp),
                  UCS_INPROGRESS);
        for (size_t i = 2; i < 600; ++i) {
            MUST(uct_ep_get_short(uct.ep, dst.data + (i * KiB), KiB,
                                  src.address() + (i * KiB), 0));
        }
        EXPECT_EQ(comp.calls, 0U);

        /* They did not fill the engine either. */
        ASSERT_EQ(uct.get(dst.data + KiB, KiB, src.address() + KiB, 0),
                  UCS_INPROGRESS);
        MUST(uct.flush());
        EXPECT_EQ(comp.calls, 1U);
        EXPECT_TRUE(dst.holds({{0, 600 * KiB, peer_seed, 0}}));
    });
}

TEST(copy_ep, a_copy_may_span_mappings_but_not_a_hole)
{
    run_alone([](const Rank &) {
        Gpu gpu(0);
        VirtualRange range(gpu, 3, 1);
        Region dst(gpu, range.data, 3 * VirtualRange::piece);
        Buffer src(gpu, 3 * MiB, peer_seed, UCS_MEMORY_TYPE_HOST);
        Loop uct;
        ExpectLog log("overrun the allocation");

        dst.fill(own_seed);
        MUST(uct_ep_put_short(uct.ep, src.data, src.size,
                              dst.address() + MiB + 1, 0));
        EXPECT_EQ(uct_ep_put_short(uct.ep, src.data, src.size,
                                   dst.address() + (3 * MiB) + 1, 0),
                  UCS_ERR_INVALID_ADDR);
        EXPECT_TRUE(dst.holds({{MiB + 1, src.size, peer_seed, 0}}));
    });
}

TEST(copy_ep, never_refuses_for_lack_of_room)
{
    auto body = [](const Rank &) {
        Gpu gpu(0);
        Buffer src(gpu, 2 * MiB, peer_seed), dst(gpu, 2 * MiB, own_seed);
        std::vector<Piece> pieces = scatter(1000, KiB, peer_seed);
        Loop uct;

        for (const Piece &piece : pieces) {
            ASSERT_EQ(uct.get(dst.data + piece.offset, KiB,
                              src.address() + piece.position, 0),
                      UCS_INPROGRESS);
        }
        MUST(uct.flush());
        EXPECT_TRUE(dst.holds(pieces));
    };

    run_alone(body, {{"UCX_ZE_COPY_BATCH_SIZE", "1"}});
}

TEST(copy_ep, reaches_only_its_own_worker)
{
    run_alone([](const Rank &) {
        Uct first("ze_copy"), second("ze_copy");

        EXPECT_TRUE(first.can_reach(first.address()));
        EXPECT_FALSE(first.can_reach(second.address()));
    });
}

} // namespace
