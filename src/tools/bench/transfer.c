/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "transfer.h"
#include "fail.h"

#include <tools/common/counters.h>

#include <stdio.h>
#include <string.h>

bench_lack_t bench_foresee_lack(const bench_machine_t *machine,
                                bench_path_t path, bench_op_t op,
                                const bench_row_t *row)
{
    unsigned major, minor, release;

    if (row->is_busy && !machine->runs_model) {
        return BENCH_LACKS_COMPUTE;
    }
    if (!row->is_sgl) {
        return BENCH_LACKS_NOTHING;
    }

    /* UCT 1.23 has one, but ucp_get_nbx() refuses the datatype, or crashes. */
    if (op == BENCH_GET) {
        return BENCH_LACKS_SGL_GET;
    }

    /* Where UCP finds no protocol for a put, it fails the endpoint. */
    if (path == BENCH_STAGING) {
        return BENCH_LACKS_SGL_STAGING;
    }
    ucp_get_version(&major, &minor, &release);
    if ((path == BENCH_CUDA_IPC) &&
        (UCP_VERSION(major, minor) < UCP_VERSION(1, 23))) {
        return BENCH_LACKS_SGL_TRANSPORT;
    }
    return BENCH_LACKS_NOTHING;
}

static void bench_post(const bench_ends_t *ends, bench_op_t op,
                       const bench_row_t *row, const ze_tool_blocks_t *blocks,
                       size_t region, ucs_status_ptr_t *requests)
{
    bench_require(
            "posting a block",
            ze_tool_blocks_post(blocks, bench_ends_link(ends, row, region)->ep,
                                op == BENCH_PUT, ends->pools[0].regions[region],
                                ends->memhs[0][region], &ends->remotes[region],
                                requests));
}

static void bench_let_go(ucs_status_ptr_t request)
{
    if (UCS_PTR_IS_PTR(request)) {
        ucp_request_free(request);
    } else {
        bench_require("posting a block", UCS_PTR_STATUS(request));
    }
}

static void bench_post_without_ucp(bench_ends_t *ends, bench_op_t op,
                                   const bench_plan_t *plan, size_t region)
{
    unsigned destination = (op == BENCH_PUT);
    size_t size          = plan->row.block_size;

    for (size_t block = 0; block < plan->blocks.count; ++block) {
        const char *src =
                ends->pools[!destination].regions[region] +
                ze_tool_blocks_offset(&plan->blocks, !destination, block);
        char *dst = ends->pools[destination].regions[region] +
                    ze_tool_blocks_offset(&plan->blocks, destination, block);

        if (ends->path != BENCH_CPU) {
            bench_bare_post(&ends->bare, dst, src, size);
        } else if (op == BENCH_GET) {
            bench_cpu_write(&ends->cpu, dst, src, size);
        } else {
            bench_cpu_read(&ends->cpu, dst, src, size);
        }
    }
}

void bench_post_all(bench_ends_t *ends, bench_op_t op, const bench_plan_t *plan)
{
    if (plan->row.is_sgl && bench_path_uses_ucp(ends->path)) {
        for (size_t i = 0; i < plan->row.peers; ++i) {
            bench_let_go(bench_sgl_put(
                    &ends->sgls[i], bench_ends_link(ends, &plan->row, i)->ep));
        }
        return;
    }

    for (size_t region = 0; region < plan->row.regions; ++region) {
        if (bench_path_uses_ucp(ends->path)) {
            bench_post(ends, op, &plan->row, &plan->blocks, region, NULL);
        } else {
            bench_post_without_ucp(ends, op, plan, region);
        }
    }
}

void bench_finish(bench_ends_t *ends, const bench_plan_t *plan)
{
    const ucp_request_param_t param = {.op_attr_mask = 0};
    ucs_status_ptr_t flushes[BENCH_MAX_PEERS];

    if (bench_path_is_bare(ends->path)) {
        bench_bare_wait(&ends->bare);
    }
    if (!bench_path_uses_ucp(ends->path)) {
        return;
    }

    for (size_t i = 0; i < plan->row.peers; ++i) {
        flushes[i] = ucp_ep_flush_nbx(bench_ends_link(ends, &plan->row, i)->ep,
                                      &param);
    }
    for (size_t i = 0; i < plan->row.peers; ++i) {
        bench_require("the flush",
                      ze_tool_link_wait(bench_ends_link(ends, &plan->row, i),
                                        flushes[i]));
    }
}

/* Where the CPU cannot reach the memory, ze_copy has the driver copy. */
static bench_lack_t bench_try_cpu(bench_ends_t *ends, bench_op_t op,
                                  const bench_plan_t *plan)
{
    unsigned long before = ze_tool_counter("ze_copy", "cpu_bytes");

    bench_post_all(ends, op, plan);
    if (ze_tool_counter("ze_copy", "cpu_bytes") == before) {
        return BENCH_LACKS_MAPPING;
    }
    return BENCH_LACKS_NOTHING;
}

bench_lack_t bench_name_transport(bench_ends_t *ends, bench_op_t op,
                                  const bench_plan_t *plan, char *name,
                                  size_t size)
{
    static const char *const transports[] = {"ze_ipc", "cuda_ipc"};
    char protocol[512]                    = "";
    ucp_request_attr_t attr = {.field_mask =
                                       UCP_REQUEST_ATTR_FIELD_INFO_STRING |
                                       UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE,
                               .debug_string      = protocol,
                               .debug_string_size = sizeof(protocol)};
    ucp_ep_h ep             = bench_ends_link(ends, &plan->row, 0)->ep;
    ucs_status_ptr_t request;

    if (bench_path_is_bare(ends->path)) {
        snprintf(name, size, "driver");
        return BENCH_LACKS_NOTHING;
    }

    if (ends->path == BENCH_CPU) {
        snprintf(name, size, "cpu");
        return bench_try_cpu(ends, op, plan);
    }

    if (plan->row.is_sgl) {
        request = bench_sgl_put(&ends->sgls[0], ep);
    } else {
        ze_tool_blocks_t first = plan->blocks;

        first.count = 1;
        bench_post(ends, op, &plan->row, &first, 0, &request);
    }
    if (UCS_PTR_IS_PTR(request)) {
        ucp_request_query(request, &attr);
    }
    bench_let_go(request);
    bench_finish(ends, plan);

    /* Otherwise UCP stages the bytes, in messages from host memory. */
    snprintf(name, size, "host");
    for (size_t i = 0; i < ucs_static_array_size(transports); ++i) {
        if (strstr(protocol, transports[i]) != NULL) {
            snprintf(name, size, "%s", transports[i]);
        }
    }

    if (bench_is_own(&plan->row) && (strstr(protocol, "ze_copy") != NULL)) {
        snprintf(name, size, "ze_copy");
    }

    /*
     * Built with a CUDA before 13, cuda_ipc has no lists, and UCP gives it one
     * block at a time. ze_ipc has them, so there this is a fallback.
     */
    if (plan->row.is_sgl && (strstr(protocol, "emulation") != NULL)) {
        if (ends->path == BENCH_CUDA_IPC) {
            return BENCH_LACKS_SGL_TRANSPORT;
        }
        snprintf(name, size, "mixed");
    }
    return BENCH_LACKS_NOTHING;
}
