/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "sgl.h"
#include "fail.h"

#include <stdlib.h>

void bench_sgl_create(bench_sgl_t *sgl, size_t room)
{
    sgl->count        = 0;
    sgl->buffers      = (void **)bench_calloc(room, sizeof(void *));
    sgl->lengths      = bench_calloc(room, sizeof(size_t));
    sgl->memhs        = (ucp_mem_h *)bench_calloc(room, sizeof(ucp_mem_h));
    sgl->remote_addrs = bench_calloc(room, sizeof(uint64_t));
    sgl->rkeys        = (ucp_rkey_h *)bench_calloc(room, sizeof(ucp_rkey_h));
}

void bench_sgl_destroy(bench_sgl_t *sgl)
{
    free((void *)sgl->buffers);
    free(sgl->lengths);
    free((void *)sgl->memhs);
    free(sgl->remote_addrs);
    free((void *)sgl->rkeys);
}

void bench_sgl_add(bench_sgl_t *sgl, void *buffer, size_t length,
                   ucp_mem_h memh, uint64_t remote_addr, ucp_rkey_h rkey)
{
    size_t i = sgl->count++;

    sgl->buffers[i]      = buffer;
    sgl->lengths[i]      = length;
    sgl->memhs[i]        = memh;
    sgl->remote_addrs[i] = remote_addr;
    sgl->rkeys[i]        = rkey;
}

ucs_status_ptr_t bench_sgl_put(const bench_sgl_t *sgl, ucp_ep_h ep)
{
    ucp_dt_local_sgl_t local   = {.buffers = sgl->buffers,
                                  .lengths = sgl->lengths,
                                  .memhs   = sgl->memhs};
    ucp_dt_remote_sgl_t remote = {.remote_addrs = sgl->remote_addrs,
                                  .lengths      = sgl->lengths,
                                  .rkeys        = sgl->rkeys};
    ucp_request_param_t param  = {.datatype        = ucp_dt_make_sgl(),
                                  .remote_datatype = ucp_dt_make_sgl(),
                                  .remote          = &remote};

    local.field_mask   = UCP_DT_LOCAL_SGL_FIELD_BUFFERS |
                         UCP_DT_LOCAL_SGL_FIELD_LENGTHS |
                         UCP_DT_LOCAL_SGL_FIELD_MEMHS;
    remote.field_mask  = UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS |
                         UCP_DT_REMOTE_SGL_FIELD_LENGTHS |
                         UCP_DT_REMOTE_SGL_FIELD_RKEYS;
    param.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REMOTE |
                         UCP_OP_ATTR_FIELD_REMOTE_DATATYPE;
    return ucp_put_nbx(ep, &local, sgl->count, UCP_REMOTE_ADDR_INVALID,
                       UCP_RKEY_INVALID, &param);
}
