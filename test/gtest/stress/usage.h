/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* What a process holds, and how much load a test puts on it. */

#ifndef TEST_USAGE_H
#define TEST_USAGE_H

#include <common/buffer.h>

extern "C" {
#include <uct/ze/base/ze_usage.h>
}

#include <fstream>
#include <malloc.h>
#include <unistd.h>

struct Usage {
    size_t fds;
    size_t heap;     /* bytes that malloc has given out */
    size_t resident; /* bytes of private host memory */
    size_t device; /* bytes in use on the GPU, or 0 if the driver won't tell */

    static Usage of_process(const Gpu &gpu)
    {
        const uct_ze_usage_t memory =
                uct_ze_usage_query(gpu.driver, gpu.device);
        const struct mallinfo2 heap = mallinfo2();
        size_t all = 0, resident = 0, shared = 0;

        std::ifstream("/proc/self/statm") >> all >> resident >> shared;
        return {count_fds(), heap.uordblks + heap.hblkhd,
                (resident - shared) * getpagesize(),
                (memory.free_bytes == UCT_ZE_USAGE_UNKNOWN) ?
                        0 :
                        memory.total_bytes - memory.free_bytes};
    }

    std::string text() const
    {
        return std::to_string(fds) +
               " descriptors; KiB: " + std::to_string(heap / KiB) + " heap, " +
               std::to_string(resident / KiB) + " resident, " +
               std::to_string(device / KiB) + " device";
    }
};

inline bool is_full_load()
{
    return getenv("ZE_TEST_FULL_LOAD") != nullptr;
}

#endif
