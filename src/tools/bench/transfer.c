#include "transfer.h"

#include <stdio.h>
#include <string.h>

static ucs_status_ptr_t bench_post(const bench_ends_t *ends, ucp_ep_h ep,
                                   bench_op_t op, const bench_plan_t *plan,
                                   size_t region, size_t block)
{
    const ze_tool_remote_t *remote = &ends->remotes[region];
    char *local                    = ends->pools[0].regions[region];
    size_t size                    = plan->row.block_size;
    size_t from = plan->from[block] * size, to = plan->to[block] * size;
    ucp_request_param_t param;

    /* UCP reads only what the mask names. */
    param.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH;
    param.memh         = ends->memhs[region];
    if (op == BENCH_GET) {
        return ucp_get_nbx(ep, local + to, size, remote->address + from,
                           remote->rkey, &param);
    }
    return ucp_put_nbx(ep, local + from, size, remote->address + to,
                       remote->rkey, &param);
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

static void bench_post_bare(bench_ends_t *ends, bench_op_t op,
                            const bench_plan_t *plan, size_t region)
{
    const char *src = ends->pools[op == BENCH_GET].regions[region];
    char *dst       = ends->pools[op == BENCH_PUT].regions[region];
    size_t size     = plan->row.block_size;

    for (size_t block = 0; block < plan->blocks; ++block) {
        bench_bare_post(&ends->bare, dst + (plan->to[block] * size),
                        src + (plan->from[block] * size), size);
    }
}

void bench_post_all(bench_ends_t *ends, bench_op_t op, const bench_plan_t *plan)
{
    for (size_t region = 0; region < plan->row.regions; ++region) {
        ucp_ep_h ep = ends->links[region % plan->row.peers].ep;

        if (bench_path_is_bare(ends->path)) {
            bench_post_bare(ends, op, plan, region);
            continue;
        }
        for (size_t block = 0; block < plan->blocks; ++block) {
            bench_let_go(bench_post(ends, ep, op, plan, region, block));
        }
    }
}

void bench_finish(bench_ends_t *ends, const bench_plan_t *plan)
{
    const ucp_request_param_t param = {.op_attr_mask = 0};
    ucs_status_ptr_t flushes[BENCH_MAX_PEERS];

    if (bench_path_is_bare(ends->path)) {
        bench_bare_wait(&ends->bare);
        return;
    }

    for (size_t i = 0; i < plan->row.peers; ++i) {
        flushes[i] = ucp_ep_flush_nbx(ends->links[i].ep, &param);
    }
    for (size_t i = 0; i < plan->row.peers; ++i) {
        bench_require("the flush",
                      ze_tool_link_wait(&ends->links[i], flushes[i]));
    }
}

void bench_name_transport(bench_ends_t *ends, bench_op_t op,
                          const bench_plan_t *plan, char *name, size_t size)
{
    static const char *const transports[] = {"ze_ipc", "cuda_ipc"};
    char protocol[512]                    = "";
    ucp_request_attr_t attr = {.field_mask =
                                       UCP_REQUEST_ATTR_FIELD_INFO_STRING |
                                       UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE,
                               .debug_string      = protocol,
                               .debug_string_size = sizeof(protocol)};
    ucs_status_ptr_t request;

    if (bench_path_is_bare(ends->path)) {
        snprintf(name, size, "driver");
        return;
    }

    request = bench_post(ends, ends->links[0].ep, op, plan, 0, 0);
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
}
