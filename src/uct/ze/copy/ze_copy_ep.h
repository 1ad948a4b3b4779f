/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The operations of ze_copy, whose "remote" addresses are local too. */

#ifndef UCT_ZE_COPY_EP_H
#define UCT_ZE_COPY_EP_H

#include <uct/ze/tl/ze_ep.h>

/* These two take any length, and have finished when they return. */
ucs_status_t uct_ze_copy_ep_put_short(uct_ep_h ep, const void *buffer,
                                      unsigned length, uint64_t remote_addr,
                                      uct_rkey_t rkey);
ucs_status_t uct_ze_copy_ep_get_short(uct_ep_h ep, void *buffer,
                                      unsigned length, uint64_t remote_addr,
                                      uct_rkey_t rkey);

ucs_status_t uct_ze_copy_ep_put_zcopy(uct_ep_h ep, const uct_iov_t *iov,
                                      size_t iovcnt, uint64_t remote_addr,
                                      uct_rkey_t rkey, uct_completion_t *comp);
ucs_status_t uct_ze_copy_ep_get_zcopy(uct_ep_h ep, const uct_iov_t *iov,
                                      size_t iovcnt, uint64_t remote_addr,
                                      uct_rkey_t rkey, uct_completion_t *comp);

#endif
