#include "ze_copy_staging.h"

static atomic_int uct_ze_copy_peer_lacks_ipc;

ucs_status_t uct_ze_copy_get_address(uct_iface_h iface, uct_iface_addr_t *addr)
{
    ((uint8_t *)addr)[sizeof(uct_ze_iface_addr_t)] =
            uct_ze_ipc_presence != UCT_ZE_IPC_LEFT_OUT;
    return uct_ze_iface_get_address(iface, addr);
}

/* The address of an earlier release lacks the byte. */
void uct_ze_copy_meet_peer(const uct_iface_is_reachable_params_t *params)
{
    const uint8_t *addr = (const uint8_t *)params->iface_addr;

    if ((params->field_mask & UCT_IFACE_IS_REACHABLE_FIELD_IFACE_ADDR_LENGTH) &&
        (params->iface_addr_length >= UCT_ZE_COPY_ADDRESS_LENGTH) &&
        !addr[sizeof(uct_ze_iface_addr_t)]) {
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
