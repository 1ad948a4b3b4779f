#include "transfer.h"

#include <ucs/config/global_opts.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BENCH_HOST_TRANSPORTS "tcp,sm,self,"

static void bench_require(const char *action, ucs_status_t status)
{
    if (status != UCS_OK) {
        bench_fail("%s failed: %s", action, ucs_status_string(status));
    }
}

static void bench_set_environment(bench_path_t path)
{
    /* NIXL's own defaults; and both ends are on this machine. */
    setenv("UCX_RNDV_THRESH", "inf", 0);
    setenv("UCX_MAX_RMA_RAILS", "2", 0);
    setenv("UCX_NET_DEVICES", "lo", 0);

    if (path == BENCH_STAGING) {
        setenv("UCX_TLS", BENCH_HOST_TRANSPORTS "ze_copy", 1);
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
    }
}

static void bench_ends_connect(bench_ends_t *ends, unsigned rank, int sock)
{
    const bench_pool_t *pool = &ends->pools[rank];

    bench_set_environment(ends->path);
    bench_require("connecting",
                  ze_tool_link_open(&ends->link, sock,
                                    UCP_FEATURE_RMA | UCP_FEATURE_AM |
                                            UCP_FEATURE_WAKEUP,
                                    UCP_ERR_HANDLING_MODE_PEER));
    bench_require("registering the pool",
                  ze_tool_link_register(&ends->link, pool->base, pool->size,
                                        &ends->memh));
    bench_require(
            "exchanging the key",
            (rank == 0) ?
                    ze_tool_link_accept(&ends->link, &ends->remote) :
                    ze_tool_link_offer(&ends->link, pool->base, ends->memh));
}

void bench_ends_open(bench_ends_t *ends, bench_path_t path, unsigned rank,
                     int sock, const long gpus[2], size_t pool_size)
{
    *ends = (bench_ends_t){.path = path};
    for (unsigned end = 0; end < 2; ++end) {
        ends->plays[end] = (path == BENCH_BARE) || (end == rank);
        if (ends->plays[end]) {
            bench_pool_create(&ends->pools[end], path == BENCH_CUDA_IPC,
                              gpus[end], pool_size);
        }
    }
    if (path != BENCH_BARE) {
        bench_ends_connect(ends, rank, sock);
    }
}

void bench_ends_close(bench_ends_t *ends)
{
    if (ends->path != BENCH_BARE) {
        if (ends->plays[0]) {
            ucp_rkey_destroy(ends->remote.rkey);
        }
        ucp_mem_unmap(ends->link.context, ends->memh);
        ze_tool_link_close(&ends->link);
    }
    for (unsigned end = 0; end < 2; ++end) {
        if (ends->plays[end]) {
            bench_pool_destroy(&ends->pools[end]);
        }
    }
}

void bench_ends_barrier(const bench_ends_t *ends)
{
    if (ends->path != BENCH_BARE) {
        bench_require("waiting for the other process",
                      ze_tool_link_barrier(&ends->link));
    }
}

static ucs_status_ptr_t bench_post(const bench_ends_t *ends, bench_op_t op,
                                   const bench_plan_t *plan, size_t block)
{
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH,
                                 .memh         = ends->memh};
    size_t size               = plan->row.block_size;
    size_t from = plan->from[block] * size, to = plan->to[block] * size;
    char *local = ends->pools[0].base;

    if (op == BENCH_GET) {
        return ucp_get_nbx(ends->link.ep, local + to, size,
                           ends->remote.address + from, ends->remote.rkey,
                           &param);
    }
    return ucp_put_nbx(ends->link.ep, local + from, size,
                       ends->remote.address + to, ends->remote.rkey, &param);
}

/* As in NIXL, nobody waits for a single block: errors show in the flush. */
static void bench_let_go(ucs_status_ptr_t request)
{
    if (UCS_PTR_IS_PTR(request)) {
        ucp_request_free(request);
    } else {
        bench_require("posting a block", UCS_PTR_STATUS(request));
    }
}

static void bench_transfer_bare(bench_ends_t *ends, bench_op_t op,
                                const bench_plan_t *plan)
{
    size_t size = plan->row.block_size;
    char *dst   = ends->pools[op == BENCH_PUT].base + (plan->to[0] * size);
    const char *src =
            ends->pools[op == BENCH_GET].base + (plan->from[0] * size);

    if (ze_tool_gpu_copy(&ends->pools[0].gpu, dst, src, size) !=
        ZE_RESULT_SUCCESS) {
        bench_fail("the driver cannot copy between these GPUs");
    }
}

void bench_transfer(bench_ends_t *ends, bench_op_t op, const bench_plan_t *plan)
{
    if (ends->path == BENCH_BARE) {
        bench_transfer_bare(ends, op, plan);
        return;
    }

    for (size_t block = 0; block < plan->row.blocks; ++block) {
        bench_let_go(bench_post(ends, op, plan, block));
    }
    bench_require("the flush", ze_tool_link_flush(&ends->link));
}

void bench_name_transport(bench_ends_t *ends, bench_op_t op,
                          const bench_plan_t *plan, char *name, size_t size)
{
    static const char *const transports[] = {"ze_ipc", "cuda_ipc"};
    char protocol[512]                    = "";
    ucp_request_attr_t attr               = {.field_mask =
                                                     UCP_REQUEST_ATTR_FIELD_INFO_STRING |
                                                     UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE,
                                             .debug_string      = protocol,
                                             .debug_string_size = sizeof(protocol)};
    ucs_status_ptr_t request;

    if (ends->path == BENCH_BARE) {
        snprintf(name, size, "driver");
        return;
    }

    request = bench_post(ends, op, plan, 0);
    if (UCS_PTR_IS_PTR(request)) {
        ucp_request_query(request, &attr);
    }
    bench_let_go(request);
    bench_require("the flush", ze_tool_link_flush(&ends->link));

    /* Anything else sends the bytes in messages, from host memory. */
    snprintf(name, size, "host");
    for (size_t i = 0; i < ucs_static_array_size(transports); ++i) {
        if (strstr(protocol, transports[i]) != NULL) {
            snprintf(name, size, "%s", transports[i]);
        }
    }
}
