/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The operations of ze_ipc. See ze_tl.h for who may call them. */

#ifndef UCT_ZE_IPC_EP_H
#define UCT_ZE_IPC_EP_H

#include <uct/ze/tl/ze_ep.h>

void uct_ze_ipc_ep_destroy(uct_ep_h ep);

ucs_status_t uct_ze_ipc_ep_put_zcopy(uct_ep_h ep, const uct_iov_t *iov,
                                     size_t iovcnt, uint64_t remote_addr,
                                     uct_rkey_t rkey, uct_completion_t *comp);
ucs_status_t uct_ze_ipc_ep_get_zcopy(uct_ep_h ep, const uct_iov_t *iov,
                                     size_t iovcnt, uint64_t remote_addr,
                                     uct_rkey_t rkey, uct_completion_t *comp);
ucs_status_t uct_ze_ipc_ep_put_sgl_zcopy(
        uct_ep_h tl_ep, void *const *buffers, const size_t *lengths,
        const uct_mem_h *memhs, const uint64_t *remote_addrs,
        const uct_rkey_t *rkeys, const size_t *counts, const size_t *strides,
        size_t count, uct_completion_t *comp);
ucs_status_t uct_ze_ipc_ep_get_sgl_zcopy(
        uct_ep_h tl_ep, void *const *buffers, const size_t *lengths,
        const uct_mem_h *memhs, const uint64_t *remote_addrs,
        const uct_rkey_t *rkeys, const size_t *counts, const size_t *strides,
        size_t count, uct_completion_t *comp);

#endif
