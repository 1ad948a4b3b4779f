/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * How a kind of memory plugs into ucx_perftest. A structure that ends in
 * unused_rest is only the start of UCX's, and is never allocated here.
 */

#ifndef UCT_ZE_ABI_PERFTEST_H
#define UCT_ZE_ABI_PERFTEST_H

#include <uct/api/uct.h>

enum {
    UCX_PERF_API_UCP = 1
};

/* The atomic tests are those from the first of these to the last. */
enum {
    UCX_PERF_CMD_ADD   = 3,
    UCX_PERF_CMD_CSWAP = 6
};

typedef struct {
    ucs_memory_type_t mem_type; /* UCS_MEMORY_TYPE_LAST without -a */
    int device_id;              /* negative unless a number was given */
} ucx_perf_accel_dev_t;

typedef struct {
    void *unused_first[3];
    unsigned (*group_index)(void *group);
    char unused_rest;
} ucx_perf_rte_t;

typedef struct {
    uint32_t api;
    uint32_t command;
    uint32_t unused_test[2];
    unsigned thread_count;
    uint32_t unused_modes[2];
    ucs_memory_type_t send_mem_type;
    ucs_memory_type_t recv_mem_type;
    ucx_perf_accel_dev_t send_device;
    ucx_perf_accel_dev_t recv_device;
    char unused_sizes_and_limits[116];
    unsigned device_thread_count;
    uint32_t unused_kernel_shape[3];
    void *rte_group;
    ucx_perf_rte_t *rte;
    char unused_tail[376];
} ucx_perf_params_t;

typedef struct ucx_perf_context {
    ucx_perf_params_t params;
    char unused_measurements[16800];
    struct {
        char unused_async_and_component[88];
        uct_md_h md;
        char unused_rest;
    } uct;
    char unused_rest;
} ucx_perf_context_t;

typedef struct ucx_perf_allocator {
    ucs_memory_type_t mem_type;
    ucs_status_t (*init)(ucx_perf_context_t *);
    ucs_status_t (*uct_alloc)(const ucx_perf_context_t *, size_t length,
                              unsigned flags, uct_allocated_memory_t *);
    void (*uct_free)(const ucx_perf_context_t *, uct_allocated_memory_t *);
    void (*memcpy)(void *dst, ucs_memory_type_t, const void *src,
                   ucs_memory_type_t, size_t length);
    void *(*memset)(void *dst, int value, size_t length);
} ucx_perf_allocator_t;

/* By how much a UCX built with assertions moves `uct.md` back */
#define UCT_ZE_ABI_ASYNC_ASSERT_SIZE 24

/* The memory domain of a UCT test, wherever this UCX keeps it */
static inline uct_md_h uct_ze_abi_perf_md(const ucx_perf_context_t *perf,
                                          int has_assertions)
{
    size_t shift = has_assertions ? UCT_ZE_ABI_ASYNC_ASSERT_SIZE : 0;

    return *(const uct_md_h *)UCS_PTR_BYTE_OFFSET(&perf->uct.md, shift);
}

/* Nothing can check these layouts in a UCX that is only being tried. */
#define UCX_PERF_LAYOUT_IS_KNOWN (!uct_ze_abi.is_trial)

/* The executable exports its table of allocators, by memory type. */
#define UCX_PERF_ALLOCATORS_SYMBOL "ucx_perf_mem_type_allocators"

#endif
