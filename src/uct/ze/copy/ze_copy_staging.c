#include "ze_copy_staging.h"

static atomic_int uct_ze_copy_peer_lacks_ipc;

void uct_ze_copy_meet_peer(const uct_ze_iface_addr_t *peer)
{
    if (peer->flags & UCT_ZE_ADDRESS_LACKS_IPC) {
        uct_ze_copy_peer_lacks_ipc = 1;
    }
}

/*
 * Our own lack needs no peer, as a target sees only some of its initiator's
 * addresses.
 */
void uct_ze_copy_note_staging(uct_ze_ep_t *ep)
{
    static atomic_int has_warned;
    int is_our_lack = uct_ze_ipc_presence == UCT_ZE_IPC_LEFT_OUT;

    ep->sequence.counter = UCT_ZE_STATUS_STAGED;
    if (ucs_likely(!is_our_lack && !uct_ze_copy_peer_lacks_ipc) || has_warned ||
        !uct_ze_ep_iface(ep)->may_be_ucps || atomic_exchange(&has_warned, 1)) {
        return;
    }

    UCT_ZE_LOG_FALLBACK(
            UCS_LOG_LEVEL_WARN, "UCX_TLS lacks ze_ipc",
            "ze_copy: device data is staged through the host even within this "
            "machine, as UCX_TLS lacks ze_ipc in %s. Unset UCX_TLS there, or "
            "have it allow ze, as in UCX_TLS=sm,self,tcp,ze. UCX_SHM_DEVICES "
            "can leave ze_ipc out too.",
            is_our_lack ? "this process" : "a peer on this machine");
}
