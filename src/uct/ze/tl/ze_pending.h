/*
 * Requests that wait for room in the engine. They are posted in the order they
 * came, and fences and flushes keep their places among them. See ze_tl.h for
 * who may call these functions.
 */

#ifndef UCT_ZE_PENDING_H
#define UCT_ZE_PENDING_H

#include "ze_tl.h"

ucs_status_t uct_ze_ep_pending_add(uct_ep_h tl_ep, uct_pending_req_t *req,
                                   unsigned flags);
void uct_ze_ep_pending_purge(uct_ep_h tl_ep,
                             uct_pending_purge_callback_t callback, void *arg);
ucs_status_t uct_ze_iface_fence(uct_iface_h tl_iface, unsigned flags);

/* Covers the engine's operations, and those of the requests that wait now. */
ucs_status_t uct_ze_pending_flush(uct_ze_iface_t *iface,
                                  uct_completion_t *comp);

/* Posts as many as there is room for, and returns how many. */
unsigned uct_ze_pending_dispatch(uct_ze_iface_t *iface);

/* Drops the flushes that still wait, as the engine drops its own. */
void uct_ze_pending_cleanup(uct_ze_iface_t *iface);

#endif
