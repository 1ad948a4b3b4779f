/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ends.h"
#include "fail.h"

#include <ucs/config/global_opts.h>

#include <stdlib.h>

#define BENCH_HOST_TRANSPORTS "tcp,sm,self,"

static void bench_set_environment(bench_path_t path)
{
    /* NIXL's own defaults; and both ends are on this machine. */
    setenv("UCX_RNDV_THRESH", "inf", 0);
    setenv("UCX_MAX_RMA_RAILS", "2", 0);
    setenv("UCX_NET_DEVICES", "lo", 0);

    if (path == BENCH_STAGING) {
        setenv("UCX_TLS", BENCH_HOST_TRANSPORTS "ze_copy", 1);

        /* The plugin would warn of what this path is for. */
        if (getenv("UCX_LOG_LEVEL") == NULL) {
            ucs_global_opts_set_value("LOG_LEVEL", "error");
        }
    } else if (path == BENCH_CUDA_IPC) {
        /* Stock UCX, at its best: otherwise it emulates gets. */
        ucs_global_opts_set_value("MODULES", "^ze");
        setenv("UCX_TLS", BENCH_HOST_TRANSPORTS "cuda_copy,cuda_ipc", 1);
        setenv("UCX_CUDA_IPC_ENABLE_GET_ZCOPY", "on", 1);
    } else {
        setenv("UCX_TLS", BENCH_HOST_TRANSPORTS "ze_copy,ze_ipc", 0);
    }
    if (path == BENCH_NO_GATHER) {
        setenv("UCX_ZE_IPC_GATHER", "n", 1);
    } else if (path == BENCH_RELAYED) {
        setenv("UCX_ZE_STAGE_PAIRS", "all", 1);
    }
}

static void bench_ends_connect(bench_ends_t *ends, const int *socks)
{
    bench_set_environment(ends->path);
    bench_require("connecting",
                  ze_tool_link_open(&ends->links[0], socks[0],
                                    UCP_FEATURE_RMA | UCP_FEATURE_AM |
                                            UCP_FEATURE_WAKEUP,
                                    UCP_ERR_HANDLING_MODE_PEER));
    for (unsigned i = 1; i < ends->num_links; ++i) {
        bench_require("connecting",
                      ze_tool_link_open_sibling(&ends->links[i],
                                                &ends->links[0], socks[i],
                                                UCP_ERR_HANDLING_MODE_PEER));
    }

    /* A target that has nothing to do must not take the initiator's CPU. */
    ends->links[0].sleeps = (ends->rank > 0) && (ends->path != BENCH_STAGING);
}

void bench_ends_open(bench_ends_t *ends, const bench_t *bench,
                     bench_path_t path, unsigned rank, const int *socks)
{
    const long *gpus = bench->options.gpus;
    bool is_cuda     = path == BENCH_CUDA_IPC;

    *ends = (bench_ends_t){.path = path, .rank = rank};
    if (path == BENCH_CPU) {
        bench_cpu_set_environment();
    }

    /* With UCP, the initiator's second pool is for its own host memory. */
    if (rank == 0) {
        bench_pool_open(&ends->pools[0], is_cuda, gpus[0]);
    }
    if ((rank == 0) && !bench_path_is_bare(path)) {
        bench_pool_open(&ends->pools[1], is_cuda, gpus[0]);
    } else {
        bench_pool_open(&ends->pools[1], is_cuda, gpus[1]);
    }

    if (bench_path_is_bare(path)) {
        bench_bare_open(&ends->bare, &ends->pools[0].gpu);
    } else if (path == BENCH_CPU) {
        bench_cpu_open(&ends->cpu);
    } else {
        ends->num_links = (rank == 0) ? bench->num_peers : 1;
        bench_ends_connect(ends, socks);
    }
}

void bench_ends_close(bench_ends_t *ends)
{
    if (bench_path_is_bare(ends->path)) {
        bench_bare_close(&ends->bare);
    } else if (ends->path == BENCH_CPU) {
        bench_cpu_close(&ends->cpu);
    }
    while (ends->num_links > 0) {
        ze_tool_link_close(&ends->links[--ends->num_links]);
    }
    if (ends->rank == 0) {
        bench_pool_close(&ends->pools[0]);
    }
    bench_pool_close(&ends->pools[1]);
}

void bench_ends_barrier(const bench_ends_t *ends)
{
    for (unsigned i = 0; i < ends->num_links; ++i) {
        bench_require("waiting for another process",
                      ze_tool_link_barrier(&ends->links[i]));
    }
}

static void bench_ends_share(bench_ends_t *ends, const bench_plan_t *plan,
                             size_t region)
{
    const ze_tool_link_t *link = bench_ends_link(ends, &plan->row, region);
    ucs_status_t status        = UCS_OK;

    for (unsigned end = 0; end < 2; ++end) {
        if (ends->plays[end] && (ends->pools[end].regions[region] != NULL)) {
            bench_require(
                    "registering a buffer",
                    ze_tool_link_register(&ends->links[0],
                                          ends->pools[end].regions[region],
                                          ze_tool_blocks_span(&plan->blocks),
                                          &ends->memhs[end][region]));
        }
    }

    if (ends->plays[0] && ends->plays[1]) {
        status = ze_tool_link_accept_own(link, ends->pools[1].regions[region],
                                         ends->memhs[1][region],
                                         &ends->remotes[region]);
    } else if (ends->plays[0]) {
        status = ze_tool_link_accept(link, &ends->remotes[region]);
    } else if (ends->memhs[1][region] != NULL) {
        status = ze_tool_link_offer(&ends->links[0],
                                    ends->pools[1].regions[region],
                                    ends->memhs[1][region]);
    }
    bench_require("exchanging a key", status);
}

static bool bench_ends_post_with_ucp(const bench_ends_t *ends)
{
    return ends->plays[0] && bench_path_uses_ucp(ends->path);
}

static size_t bench_ends_num_sgls(const bench_ends_t *ends,
                                  const bench_row_t *row)
{
    return (row->is_sgl && bench_ends_post_with_ucp(ends)) ? row->peers : 0;
}

/* Before the clock starts, as NIXL does when it prepares a transfer */
static void bench_ends_list(bench_ends_t *ends, const bench_plan_t *plan,
                            size_t peer)
{
    const bench_row_t *row = &plan->row;

    bench_sgl_create(&ends->sgls[peer], row->blocks / row->peers);
    for (size_t region = peer; region < row->regions; region += row->peers) {
        const ze_tool_remote_t *remote = &ends->remotes[region];
        char *local                    = ends->pools[0].regions[region];

        for (size_t i = 0; i < plan->blocks.count; ++i) {
            bench_sgl_add(&ends->sgls[peer],
                          local + ze_tool_blocks_offset(&plan->blocks, 0, i),
                          row->block_size, ends->memhs[0][region],
                          remote->address +
                                  ze_tool_blocks_offset(&plan->blocks, 1, i),
                          remote->rkey);
        }
    }
}

static ucs_memory_type_t bench_remote_type(bench_path_t path,
                                           bench_remote_t remote)
{
    if (remote == BENCH_DEVICE) {
        return UCS_MEMORY_TYPE_ZE_DEVICE;
    }

    /* A bare copy is the limit, so it gets pinned memory. */
    if (bench_path_is_bare(path) || (remote == BENCH_ZE_HOST) ||
        (remote == BENCH_OWN_ZE_HOST)) {
        return UCS_MEMORY_TYPE_ZE_HOST;
    }
    return UCS_MEMORY_TYPE_HOST;
}

void bench_ends_begin_row(bench_ends_t *ends, const bench_plan_t *plan)
{
    size_t regions = plan->row.regions;

    ends->plays[0] = ends->rank == 0;
    if (bench_is_own(&plan->row) || !bench_path_uses_ucp(ends->path)) {
        ends->plays[1] = ends->rank == 0;
    } else {
        ends->plays[1] = ends->rank > 0;
    }

    ends->pools[0].type = UCS_MEMORY_TYPE_ZE_DEVICE;
    ends->pools[1].type = bench_remote_type(ends->path, plan->row.remote);
    ends->remotes       = bench_calloc(regions, sizeof(*ends->remotes));
    for (unsigned end = 0; end < 2; ++end) {
        ends->memhs[end] =
                (ucp_mem_h *)bench_calloc(regions, sizeof(ucp_mem_h));
        if (ends->plays[end] && (ends->rank == 0)) {
            bench_pool_allocate(&ends->pools[end], plan, 0, 1);
        } else if (ends->plays[end]) {
            bench_pool_allocate(&ends->pools[end], plan, ends->rank - 1,
                                plan->row.peers);
        }
    }

    if (bench_is_own(&plan->row) && bench_ends_post_with_ucp(ends)) {
        bench_require("connecting",
                      ze_tool_link_open_own(&ends->own_link, &ends->links[0],
                                            UCP_ERR_HANDLING_MODE_PEER));
    }
    for (size_t i = 0; (ends->num_links > 0) && (i < regions); ++i) {
        bench_ends_share(ends, plan, i);
    }
    for (size_t i = 0; i < bench_ends_num_sgls(ends, &plan->row); ++i) {
        bench_ends_list(ends, plan, i);
    }
}

void bench_ends_end_row(bench_ends_t *ends, const bench_plan_t *plan)
{
    for (size_t i = 0; i < bench_ends_num_sgls(ends, &plan->row); ++i) {
        bench_sgl_destroy(&ends->sgls[i]);
    }
    for (size_t i = 0; i < plan->row.regions; ++i) {
        if (ends->remotes[i].rkey != NULL) {
            ucp_rkey_destroy(ends->remotes[i].rkey);
        }
        for (unsigned end = 0; end < 2; ++end) {
            if (ends->memhs[end][i] != NULL) {
                ucp_mem_unmap(ends->links[0].context, ends->memhs[end][i]);
            }
        }
    }
    if (bench_is_own(&plan->row) && bench_ends_post_with_ucp(ends)) {
        ze_tool_link_close(&ends->own_link);
    }
    for (unsigned end = 0; end < 2; ++end) {
        if (ends->plays[end]) {
            bench_pool_free(&ends->pools[end]);
        }
        free((void *)ends->memhs[end]);
    }
    free(ends->remotes);
}
