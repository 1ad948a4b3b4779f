/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The gather kernel, for tests that use the driver directly. */

#ifndef TEST_KERNEL_H
#define TEST_KERNEL_H

#include "objects.h"

#include <uct/ze/engine/ze_segment.h>

inline uct_ze_segment_t segment(const void *dst, const void *src, size_t length)
{
    return {reinterpret_cast<uintptr_t>(dst), reinterpret_cast<uintptr_t>(src),
            length};
}

/*
 * A regular list on the compute engine: a barrier with an event, and a launch
 */
class Gather
{
public:
    static constexpr uint32_t rows = 4;

    /* Given another table, the kernel reads that one in place of its own. */
    explicit Gather(Gpu &gpu, ze_kernel_indirect_access_flags_t indirect = 0,
                    const void *other_table = nullptr)
        : table(gpu, rows * sizeof(uct_ze_segment_t), 0,
                UCS_MEMORY_TYPE_ZE_HOST),
          engine(gpu, compute_group)
    {
        ze_group_count_t groups = {1, rows, 1};
        const void *argument =
                (other_table != nullptr) ? other_table : table.data;

        build(gpu);
        MUST(zeKernelSetGroupSize(kernel, 32, 1, 1));
        MUST(zeKernelSetIndirectAccess(kernel, indirect));
        MUST(zeKernelSetArgumentValue(kernel, 0, sizeof(void *),
                                      static_cast<const void *>(&argument)));
        MUST(zeKernelSetArgumentValue(kernel, 1, sizeof(rows), &rows));
        MUST(zeCommandListAppendBarrier(engine.list, engine.event, 0, nullptr));
        MUST(zeCommandListAppendLaunchKernel(engine.list, kernel, &groups,
                                             nullptr, 0, nullptr));
        MUST(zeCommandListClose(engine.list));
    }

    ~Gather()
    {
        zeCommandListReset(engine.list);
        zeKernelDestroy(kernel);
        zeModuleDestroy(module);
    }

    /* The remaining rows get no length, and addresses that are not mapped. */
    void set(std::vector<uct_ze_segment_t> segments) const
    {
        segments.resize(rows, {8, 0xffff800000000008, 0});
        memcpy(table.data, segments.data(), table.size);
    }

    void submit()
    {
        MUST(zeEventHostReset(engine.event));
        MUST(zeFenceReset(engine.fence));
        MUST(zeCommandQueueExecuteCommandLists(engine.queue, 1, &engine.list,
                                               engine.fence));
    }

    ze_result_t wait() const
    {
        return zeFenceHostSynchronize(engine.fence, UINT64_MAX);
    }

    ze_result_t copy(void *dst, const void *src, size_t length)
    {
        set({segment(dst, src, length)});
        submit();
        return wait();
    }

    Buffer table;
    Engine engine;

private:
    void build(const Gpu &gpu)
    {
        /* Empty, but for the last byte, if the build had no compiler for it */
        alignas(4) static const uint8_t spirv[] = {
#include "gather.spv.inc"
                0};
        auto code = blank<ze_module_desc_t>(ZE_STRUCTURE_TYPE_MODULE_DESC);
        auto name = blank<ze_kernel_desc_t>(ZE_STRUCTURE_TYPE_KERNEL_DESC);

        code.format       = ZE_MODULE_FORMAT_IL_SPIRV;
        code.inputSize    = sizeof(spirv) - 1;
        code.pInputModule = spirv;
        code.pBuildFlags  = "-ze-opt-greater-than-4GB-buffer-required";
        name.pKernelName  = UCT_ZE_GATHER_KERNEL;
        if (code.inputSize == 0) {
            skip_test("needs a build with the gather kernel");
        }
        MUST(zeModuleCreate(gpu.context, gpu.device, &code, &module, nullptr));
        MUST(zeKernelCreate(module, &name, &kernel));
    }

    ze_module_handle_t module = nullptr;
    ze_kernel_handle_t kernel = nullptr;
};

#endif
