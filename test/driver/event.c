/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "event.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef struct _ze_event_pool_handle_t {
    _Atomic uint32_t *words;
    uint32_t count;
    atomic_uint num_events;
    bool is_counter_based;
} sim_event_pool_t;

static uint64_t sim_now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (now.tv_sec * 1000000000UL) + now.tv_nsec;
}

ze_result_t sim_wait(ze_result_t (*query)(void *), void *subject,
                     uint64_t timeout_ns)
{
    uint64_t start = sim_now_ns();
    ze_result_t result;

    while (((result = query(subject)) == ZE_RESULT_NOT_READY) &&
           (sim_now_ns() - start < timeout_ns)) {
        /* After a millisecond, whatever it waits for may need this core. */
        if (sim_now_ns() - start > 1000000) {
            sched_yield();
        }
    }
    return result;
}

/* Shared memory has no pool, so its free waits for the work that uses it. */
static ze_result_t sim_alloc_words(uint32_t count, _Atomic uint32_t **words_p)
{
    ze_device_mem_alloc_desc_t desc = {
            .stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};
    size_t size = count * sizeof(uint32_t);
    void *words;
    ze_result_t result =
            sim_zeMemAllocShared(NULL, &desc, NULL, size, 0, NULL, &words);

    if (result == ZE_RESULT_SUCCESS) {
        *words_p = memset(words, 0, size);
        --sim_live.shared_allocations; /* it is not the application's */
    }
    return result;
}

static void sim_free_words(_Atomic uint32_t *words)
{
    ++sim_live.shared_allocations;
    sim_zeMemFree(NULL, (void *)words);
}

ze_result_t sim_zeEventPoolCreate(ze_context_handle_t context,
                                  const ze_event_pool_desc_t *desc,
                                  uint32_t num_devices,
                                  ze_device_handle_t *devices,
                                  ze_event_pool_handle_t *pool_p)
{
    sim_event_pool_t *pool;
    ze_result_t result;

    if (desc->flags & ~ZE_EVENT_POOL_FLAG_HOST_VISIBLE) {
        return sim_refuse(ZE_RESULT_ERROR_UNSUPPORTED_FEATURE,
                          "events have no timestamps and no IPC here");
    }

    pool   = calloc(1, sizeof(*pool));
    result = (pool != NULL) ? sim_alloc_words(desc->count, &pool->words) :
                              ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    if (result != ZE_RESULT_SUCCESS) {
        free(pool);
        return result;
    }

    pool->is_counter_based =
            sim_find_extension(
                    desc->pNext,
                    ZE_STRUCTURE_TYPE_COUNTER_BASED_EVENT_POOL_EXP_DESC) !=
            NULL;

    pool->count = desc->count;
    *pool_p     = pool;
    ++sim_live.event_pools;
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeEventPoolDestroy(ze_event_pool_handle_t pool)
{
    if (pool->num_events > 0) {
        return sim_refuse(ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE,
                          "an event pool is destroyed before its events");
    }

    sim_free_words(pool->words);
    free(pool);
    --sim_live.event_pools;
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeEventCreate(ze_event_pool_handle_t pool,
                              const ze_event_desc_t *desc,
                              ze_event_handle_t *event_p)
{
    sim_event_t *event;

    if (desc->index >= pool->count) {
        return sim_refuse(ZE_RESULT_ERROR_INVALID_ARGUMENT,
                          "event %u is beyond its pool", desc->index);
    }

    event = calloc(1, sizeof(*event));
    if (event == NULL) {
        return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    }

    event->word  = &pool->words[desc->index];
    event->pool  = pool;
    *event->word = 0;
    ++pool->num_events;
    ++sim_live.events;
    *event_p = event;
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeEventDestroy(ze_event_handle_t event)
{
    --event->pool->num_events;
    free(event);
    --sim_live.events;
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeEventHostSignal(ze_event_handle_t event)
{
    *event->word = 1;
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeEventHostReset(ze_event_handle_t event)
{
    *event->word = 0;
    return ZE_RESULT_SUCCESS;
}

/* Like Intel's, this never tells that the device is lost. */
ze_result_t sim_zeEventQueryStatus(ze_event_handle_t event)
{
    if (*event->word != 0) {
        return ZE_RESULT_SUCCESS;
    }

    sim_backend_poll();
    return ZE_RESULT_NOT_READY;
}

static ze_result_t sim_event_query_or_lost(void *subject)
{
    sim_event_t *event   = subject;
    ze_result_t result   = sim_zeEventQueryStatus(event);
    sim_device_t *device = event->device;

    if ((result == ZE_RESULT_NOT_READY) && (device != NULL) &&
        (sim_zeDeviceGetStatus(device) != ZE_RESULT_SUCCESS)) {
        return ZE_RESULT_ERROR_DEVICE_LOST;
    }
    return result;
}

ze_result_t sim_zeEventHostSynchronize(ze_event_handle_t event,
                                       uint64_t timeout)
{
    return sim_wait(sim_event_query_or_lost, event, timeout);
}

ze_result_t sim_event_rearm(sim_event_t *event, bool is_immediate)
{
    ze_result_t result = ZE_RESULT_SUCCESS;

    if (!event->pool->is_counter_based) {
        return ZE_RESULT_SUCCESS;
    }
    if (!is_immediate) {
        return sim_refuse(ZE_RESULT_ERROR_UNSUPPORTED_FEATURE,
                          "only immediate lists signal counter-based events");
    }

    /* Or else the earlier signal would pass for the new one. */
    if (event->device != NULL) {
        result = sim_zeEventHostSynchronize(event, UINT64_MAX);
    }
    *event->word = 0;
    return result;
}

ze_result_t sim_zeFenceCreate(ze_command_queue_handle_t queue,
                              const ze_fence_desc_t *desc,
                              ze_fence_handle_t *fence_p)
{
    sim_fence_t *fence = calloc(1, sizeof(*fence));
    ze_result_t result = (fence != NULL) ?
                                 sim_alloc_words(1, &fence->event.word) :
                                 ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;

    if (result != ZE_RESULT_SUCCESS) {
        free(fence);
        return result;
    }

    fence->queue       = queue;
    *fence->event.word = (desc->flags & ZE_FENCE_FLAG_SIGNALED) != 0;
    *fence_p           = fence;
    ++sim_live.fences;
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeFenceDestroy(ze_fence_handle_t fence)
{
    sim_free_words(fence->event.word);
    free(fence);
    --sim_live.fences;
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeFenceHostSynchronize(ze_fence_handle_t fence,
                                       uint64_t timeout)
{
    return sim_zeEventHostSynchronize(&fence->event, timeout);
}

ze_result_t sim_zeFenceQueryStatus(ze_fence_handle_t fence)
{
    return sim_zeEventQueryStatus(&fence->event);
}

ze_result_t sim_zeFenceReset(ze_fence_handle_t fence)
{
    return sim_zeEventHostReset(&fence->event);
}
