/*
 * Tells the user when UCP stages device data for a peer on this machine because
 * one of the two has no ze_ipc. UCP never asks a transport that is missing, so
 * ze_copy finds that out: an address says whether its process has ze_ipc.
 * Any thread may call these functions.
 */

#ifndef UCT_ZE_COPY_STAGING_H
#define UCT_ZE_COPY_STAGING_H

#include <uct/ze/tl/ze_iface.h>

/* For the address of another worker on this machine */
void uct_ze_copy_meet_peer(const uct_ze_iface_addr_t *peer);

/* For each of UCP's staging copies, from inside the engine's gate */
void uct_ze_copy_note_staging(uct_ze_ep_t *ep);

#endif
