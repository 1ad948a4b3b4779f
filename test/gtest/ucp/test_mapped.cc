/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The list by which staged requests are judged, in a copy of the test's own */

#include <common/ranks.h>

extern "C" {
#include <abi/mapped.h>
}

#include <algorithm>
#include <array>
#include <random>

namespace
{

struct Handle {
    size_t offset, length;
    ucs_memory_type_t type;
};

void expect_agreement(uint64_t base)
{
    std::mt19937_64 random(base);
    std::array<bool, 256> is_freed = {};
    std::vector<Handle> handles;

    auto is_covered = [&](size_t at, bool as_host) {
        return std::any_of(handles.begin(), handles.end(), [&](auto &handle) {
            return (at - handle.offset < handle.length) &&
                   (!as_host || (handle.type == UCS_MEMORY_TYPE_HOST));
        });
    };

    for (unsigned step = 0; step < 2000; ++step) {
        const size_t offset = random() % is_freed.size();
        const size_t length =
                1 + (random() % std::min(is_freed.size() - offset, 40UL));

        /* The parity of its length is its type, so that an end names one. */
        const Handle handle = {offset, length,
                               (length % 2 == 0) ? UCS_MEMORY_TYPE_HOST :
                                                   UCS_MEMORY_TYPE_ZE_MANAGED};

        const size_t choice = random() % 4;

        if (choice < 2) {
            uct_ze_abi_note_free(base + offset, length);
        } else if (choice == 2) {
            uct_ze_abi_note_allocation(base + offset, length);
        } else {
            handles.push_back(handle);
            uct_ze_abi_mapped_add(base + offset, length, handle.type);
        }
        std::fill_n(&is_freed[offset], length, choice < 2);
        while (handles.size() > random() % 32) {
            std::swap(handles[random() % handles.size()], handles.back());
            uct_ze_abi_mapped_remove(base + handles.back().offset,
                                     handles.back().length);
            handles.pop_back();
        }

        for (size_t at = 0; at < is_freed.size(); ++at) {
            ASSERT_EQ(uct_ze_abi_is_mapped(base + at, 1), is_covered(at, false))
                    << "byte " << at << " in step " << step;
            ASSERT_EQ(uct_ze_abi_was_freed(base + at, 1),
                      is_freed[at] && !is_covered(at, true))
                    << "byte " << at << " in step " << step;
        }
    }
}

TEST_WITH(ONE_SETUP | ONE_DRIVER, mapped,
          random_handles_agree_with_a_reference_up_to_the_last_address)
{
    run_alone([](const Rank &) {
        uct_ze_abi_mapped_start();
        expect_agreement(0x10000 - 100);
        expect_agreement(UINT64_MAX - 255);
    });
}

} // namespace
