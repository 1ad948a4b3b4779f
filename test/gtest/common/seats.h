/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Two ranks on a machine that a test driver poses as. */

#ifndef TEST_SEATS_H
#define TEST_SEATS_H

#include "ucp.h"

/* The devices that a rank sees, and the one of them that it uses */
struct Seat {
    const char *mask;
    unsigned ordinal;
};

/* Two cards under Intel's driver where that sees them, and else under ours */
inline Environment on_gpu_max(const char *hierarchy, Environment more = {})
{
    const char *gpus = getenv("ZE_RUN_GPUS");

    more.insert({{"ZE_FLAT_DEVICE_HIERARCHY", hierarchy},
                 {"ZE_AFFINITY_MASK", ""}});
    if ((driver_name() == "intel") && (gpus != nullptr) &&
        (strcmp(gpus, "max,max") == 0)) {
        return more;
    }
    more.insert({{"ZE_SIM_MACHINE", "pvc"}, {"ZE_SIM_GPUS", "2"}});
    return on_software_driver(std::move(more));
}

inline void run_seated_on(const Environment &machine, Seat first, Seat second,
                          const std::function<void(Gpu &, Ucp &)> &body)
{
    auto sit = [&](const Rank &rank) {
        const Seat &seat = (rank.index == 0) ? first : second;

        if (*seat.mask != '\0') {
            setenv("ZE_AFFINITY_MASK", seat.mask, 1);
        }
        ASSERT_LT(seat.ordinal, ze_tool_gpu_count());
        Gpu gpu(seat.ordinal);
        Ucp ucp(rank);
        body(gpu, ucp);
    };

    SCOPED_TRACE(std::string(first.mask) + " and " + second.mask);
    run_pair(sit, machine);
}

/* On the software driver */
inline void run_seated(Environment environment, Seat first, Seat second,
                       const std::function<void(Gpu &, Ucp &)> &body)
{
    run_seated_on(on_software_driver(std::move(environment)), first, second,
                  body);
}

/* Small blocks too, for the kernel. Returns how many bytes it moved. */
inline size_t get_and_put(Ucp &ucp, Region &local)
{
    std::vector<Piece> blocks = scatter(16, local.size / 64, seeds[1]);
    Piece pushed              = {5, local.size - 20, seeds[0], 1};

    local.fill(seeds[ucp.rank.index]);
    ucp.share(local);
    if (ucp.rank.index == 0) {
        for (const Piece &block : blocks) {
            ucs_status_ptr_t request = ucp.get(local, block);

            if (UCS_PTR_IS_PTR(request)) {
                ucp_request_free(request);
            } else {
                MUST(UCS_PTR_STATUS(request));
            }
        }
        MUST(ucp.flush());
        EXPECT_TRUE(local.holds(blocks));
        local.fill(seeds[0]);
        MUST(ucp.wait(ucp.put(local, pushed)));
        MUST(ucp.flush());
    }
    ucp.barrier();
    if (ucp.rank.index == 1) {
        EXPECT_TRUE(local.holds({pushed}));
    }
    ucp.unshare();
    return (blocks.size() * blocks[0].length) + pushed.length;
}

#endif
