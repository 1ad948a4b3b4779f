/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* What the application's other threads may do while a buffer is exported. */

#include <common/seats.h>

#include <level_zero/layers/zel_tracing_api.h>
#include <level_zero/layers/zel_tracing_register_cb.h>

#include <atomic>
#include <optional>

namespace
{

/* Acts once, as the driver returns an IPC handle of the buffer. */
class AfterExport
{
public:
    AfterExport(const Region &region, std::function<void()> action)
        : address(region.data), action(std::move(action))
    {
        zel_tracer_desc_t desc = {ZEL_STRUCTURE_TYPE_TRACER_DESC, nullptr,
                                  this};

        MUST(zelTracerCreate(&desc, &tracer));
        MUST(zelTracerMemGetIpcHandleRegisterCallback(
                tracer, ZEL_REGISTER_EPILOGUE, on_return));
        MUST(zelTracerSetEnabled(tracer, true));
    }
    AfterExport(const AfterExport &)            = delete;
    AfterExport &operator=(const AfterExport &) = delete;

    ~AfterExport()
    {
        zelTracerSetEnabled(tracer, false);
        zelTracerDestroy(tracer);
    }

    std::atomic<bool> has_acted{false};

private:
    static void on_return(ze_mem_get_ipc_handle_params_t *params, ze_result_t,
                          void *arg, void **)
    {
        auto *self = static_cast<AfterExport *>(arg);

        if ((*params->pptr == self->address) &&
            !self->has_acted.exchange(true)) {
            self->action();
        }
    }

    const void *const address;
    const std::function<void()> action;
    zel_tracer_handle_t tracer = nullptr;
};

/* The free closes the pool's descriptor, whose number the next export gets. */
TEST_WITH(ARC_B | ONE_SETUP, between,
          two_steps_of_an_export_a_free_in_the_pool_swaps_no_buffer)
{
    auto body = [](const Rank &rank) {
        Gpu gpu(0);
        Ucp ucp(rank);
        Buffer local(gpu, 512 * KiB, seeds[rank.index]);
        Buffer other(gpu, 64 * MiB, 9);
        std::optional<Buffer> sibling(std::in_place, gpu, 512 * KiB, 0);
        const Piece all = {0, local.size, seeds[1], 0};
        ze_ipc_mem_handle_t handle;
        AfterExport race(local, [&] {
            sibling->bypass_hooks = true; /* as one that has passed them */
            sibling.reset();
            MUST(zeMemGetIpcHandle(gpu.context, other.data, &handle));
        });

        ucp.share(local);
        if (rank.index == 0) {
            MUST(ucp.wait(ucp.get(local, all)));
            EXPECT_TRUE(local.holds({all}));
        }
        EXPECT_EQ(ucp.direct_bytes(), local.size);
        EXPECT_EQ(race.has_acted, rank.index == 1);
        ucp.unshare();
    };
    Environment environment = uncompressed(one_gpu);

    environment["ZE_ENABLE_TRACING_LAYER"] = "1";
    run_pair(body, environment);
}

} // namespace
