/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_copy_cpu.h"
#include "ze_copy_bar.h"

#include <smmintrin.h>
#include <string.h>

#define UCT_ZE_CPU_LINE 64

/* Beyond this, the CPU's own prefetching has caught on. */
#define UCT_ZE_CPU_PREFETCH 512

typedef struct {
    uintptr_t address;
    uct_ze_memory_t memory;
} uct_ze_cpu_side_t;

static int uct_ze_cpu_is_device(const uct_ze_cpu_side_t *side)
{
    return side->memory.type == UCS_MEMORY_TYPE_ZE_DEVICE;
}

/* The CPU's touch would move managed memory off the GPU. */
static int uct_ze_cpu_locate(uct_ze_cpu_side_t *side, uintptr_t address,
                             size_t length)
{
    const uct_ze_memory_t *memory = &side->memory;

    side->address = address;
    return (uct_ze_memory_query(address, &side->memory) == UCS_OK) &&
           (memory->type != UCS_MEMORY_TYPE_ZE_MANAGED) &&
           ((memory->type == UCS_MEMORY_TYPE_HOST) ||
            uct_ze_range_contains(memory->base, memory->size, address, length));
}

/* The driver takes two calls to tell that an address is not its own. */
static int uct_ze_cpu_locate_local(uct_ze_cpu_side_t *side, uintptr_t address,
                                   size_t length)
{
    if (uct_ze_abi_is_bounce_buffer(address)) {
        *side = (uct_ze_cpu_side_t){address, {.type = UCS_MEMORY_TYPE_HOST}};
        return 1;
    }
    return uct_ze_cpu_locate(side, address, length);
}

static size_t uct_ze_cpu_limit(const uct_ze_config_t *config,
                               const uct_ze_cpu_side_t *dst,
                               const uct_ze_cpu_side_t *src)
{
    if (!uct_ze_cpu_is_device(src)) {
        return uct_ze_cpu_is_device(dst) ? config->cpu_max_to_gpu : 0;
    }
    if (uct_ze_cpu_is_device(dst)) {
        return config->cpu_max_gpu_to_gpu;
    }
    return config->cpu_max_from_gpu;
}

/* Returns NULL if the CPU cannot reach it. */
static char *uct_ze_cpu_pointer(const uct_ze_cpu_side_t *side)
{
    char *base;

    if (!uct_ze_cpu_is_device(side)) {
        return (char *)side->address;
    }

    /* Linux shows the CPU a page of zeros in the place of a lost GPU's. */
    if (uct_ze_device_has_failed(side->memory.device) ||
        uct_ze_device_seems_lost(side->memory.device)) {
        return NULL;
    }

    base = uct_ze_copy_bar_find(&side->memory);
    return (base == NULL) ? NULL : base + (side->address - side->memory.base);
}

static int uct_ze_cpu_copy(const uct_ze_cpu_side_t *dst,
                           const uct_ze_cpu_side_t *src, size_t length)
{
    char *to         = uct_ze_cpu_pointer(dst);
    const char *from = uct_ze_cpu_pointer(src);

    if ((to == NULL) || (from == NULL)) {
        return 0;
    }

    if (uct_ze_cpu_is_device(src)) {
        uct_ze_copy_bar_read(to, from, length);
    } else {
        memcpy(to, from, length);
    }

    /* Sends combined writes off, ahead of whatever tells a GPU to read them. */
    if (dst->memory.type != UCS_MEMORY_TYPE_HOST) {
        _mm_sfence();
    }
    return 1;
}

/*
 * The CPU must not overtake a queued copy. A forked child shares the mappings,
 * and would write to its parent's buffers.
 */
static int uct_ze_cpu_may_try(const uct_ze_ep_t *ep, size_t length)
{
    const uct_ze_engine_t *engine = &uct_ze_ep_iface(ep)->engine;
    const uct_ze_config_t *config = &engine->config;

    return (length > 0) &&
           ((length <= config->cpu_max_to_gpu) ||
            (length <= config->cpu_max_from_gpu) ||
            (length <= config->cpu_max_gpu_to_gpu)) &&
           uct_ze_engine_is_idle(engine) && (ep->sequence.status == UCS_OK) &&
           !uct_ze_is_inherited;
}

/*
 * UCP's side is shared memory that the peer's core touched last. It can travel
 * while the driver answers, and a prefetch is harmless at any address.
 */
__attribute__((target("prfchw"))) static void
uct_ze_cpu_prefetch(const uct_ze_transfer_t *transfer)
{
    uintptr_t line = transfer->local - (transfer->local % UCT_ZE_CPU_LINE);
    size_t span    = (transfer->local - line) +
                     ucs_min(transfer->length, UCT_ZE_CPU_PREFETCH);

    for (size_t at = 0; at < span; at += UCT_ZE_CPU_LINE) {
        if (transfer->is_get) {
            __builtin_prefetch((void *)(line + at), 1);
        } else {
            __builtin_prefetch((void *)(line + at), 0);
        }
    }
}

int uct_ze_copy_cpu_try(uct_ze_ep_t *ep, const uct_ze_transfer_t *transfer)
{
    uct_ze_engine_t *engine = &uct_ze_ep_iface(ep)->engine;
    size_t length           = transfer->length;
    uct_ze_cpu_side_t dst, src;

    if (!uct_ze_cpu_may_try(ep, length)) {
        return 0;
    }

    uct_ze_cpu_prefetch(transfer);
    if (!uct_ze_cpu_locate(transfer->is_get ? &src : &dst, transfer->remote,
                           length) ||
        !uct_ze_cpu_locate_local(transfer->is_get ? &dst : &src,
                                 transfer->local, length) ||
        (length > uct_ze_cpu_limit(&engine->config, &dst, &src)) ||
        !uct_ze_cpu_copy(&dst, &src, length)) {
        return 0;
    }

    uct_ze_count_bytes(&engine->runner.counters, ep->sequence.counter, length);
    uct_ze_count(&engine->runner.counters, UCT_ZE_COUNT_CPU_BYTES, length);
    return 1;
}
