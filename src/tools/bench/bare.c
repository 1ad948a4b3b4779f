/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "bare.h"
#include "fail.h"

static void bench_bare_require(ze_result_t result)
{
    if (result != ZE_RESULT_SUCCESS) {
        bench_fail("the driver cannot copy between these GPUs: error 0x%x",
                   result);
    }
}

void bench_bare_open(bench_bare_t *bare, const ze_tool_gpu_t *gpu)
{
    ze_command_queue_desc_t queue = {
            .stype   = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
            .ordinal = gpu->copy_group,
            .mode    = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS};
    ze_event_pool_desc_t pool = {.stype = ZE_STRUCTURE_TYPE_EVENT_POOL_DESC,
                                 .flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
                                 .count = BENCH_BARE_EVENTS};
    ze_event_desc_t event     = {.stype  = ZE_STRUCTURE_TYPE_EVENT_DESC,
                                 .signal = ZE_EVENT_SCOPE_FLAG_HOST,
                                 .wait   = ZE_EVENT_SCOPE_FLAG_HOST};
    ze_device_handle_t device = gpu->device;

    bare->in_flight = 0;
    bench_bare_require(zeCommandListCreateImmediate(gpu->context, device,
                                                    &queue, &bare->list));
    bench_bare_require(
            zeEventPoolCreate(gpu->context, &pool, 1, &device, &bare->pool));
    for (; event.index < BENCH_BARE_EVENTS; ++event.index) {
        bench_bare_require(
                zeEventCreate(bare->pool, &event, &bare->events[event.index]));
    }
}

void bench_bare_close(bench_bare_t *bare)
{
    zeCommandListDestroy(bare->list);
    for (unsigned i = 0; i < BENCH_BARE_EVENTS; ++i) {
        zeEventDestroy(bare->events[i]);
    }
    zeEventPoolDestroy(bare->pool);
}

void bench_bare_post(bench_bare_t *bare, void *dst, const void *src,
                     size_t length)
{
    if (bare->in_flight == BENCH_BARE_EVENTS) {
        bench_bare_wait(bare);
    }
    bench_bare_require(zeCommandListAppendMemoryCopy(
            bare->list, dst, src, length, bare->events[bare->in_flight++], 0,
            NULL));
}

void bench_bare_wait(bench_bare_t *bare)
{
    for (unsigned i = 0; i < bare->in_flight; ++i) {
        bench_bare_require(zeEventHostSynchronize(bare->events[i], UINT64_MAX));
        bench_bare_require(zeEventHostReset(bare->events[i]));
    }
    bare->in_flight = 0;
}
