/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Tells why UCP stages device data: in the counters, and where a setting would
 * help, in the log. UCP does not say for whom it makes a staging copy, so this
 * goes by the peers that the process has met. It never asks a transport that is
 * missing either, so an address says whether its process has ze_ipc.
 * Any thread may call these functions.
 */

#ifndef UCT_ZE_COPY_STAGING_H
#define UCT_ZE_COPY_STAGING_H

#include <uct/ze/tl/ze_iface.h>

/* For the address of another worker on this machine */
void uct_ze_copy_meet_peer(const uct_ze_iface_addr_t *peer);

/* For any address that uct_ze_iface_local_peer() has refused */
void uct_ze_copy_meet_other(const uct_iface_is_reachable_params_t *params);

/* This thread's next staging copy is for a peer's put or get. */
void uct_ze_copy_note_request(void);

/* For each of UCP's staging copies, from inside the engine's gate */
void uct_ze_copy_note_staging(uct_ze_ep_t *ep, size_t length);

#endif
