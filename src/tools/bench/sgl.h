/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The blocks of a row that go to one peer, as one of UCP's scatter lists */

#ifndef BENCH_SGL_H
#define BENCH_SGL_H

#include <ucp/api/ucp.h>

typedef struct {
    size_t count;
    void **buffers;
    size_t *lengths;
    ucp_mem_h *memhs;
    uint64_t *remote_addrs;
    ucp_rkey_h *rkeys;
} bench_sgl_t;

/* Makes an empty list with room for this many blocks, or ends the process. */
void bench_sgl_create(bench_sgl_t *sgl, size_t room);
void bench_sgl_destroy(bench_sgl_t *sgl);

void bench_sgl_add(bench_sgl_t *sgl, void *buffer, size_t length,
                   ucp_mem_h memh, uint64_t remote_addr, ucp_rkey_h rkey);

/* The list must stay until the put is complete. */
ucs_status_ptr_t bench_sgl_put(const bench_sgl_t *sgl, ucp_ep_h ep);

#endif
