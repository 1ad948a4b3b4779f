#include "ze_copy_staging.h"

#define UCT_ZE_COPY_ALLOW_IPC \
    "Unset UCX_TLS, or have it allow ze, as in UCX_TLS=sm,self,tcp,ze, in " \
    "both " \
    "processes. UCX_SHM_DEVICES can leave ze_ipc out too."

/* Whose lack of ze_ipc has yet to be reported */
enum {
    UCT_ZE_COPY_NOBODY,
    UCT_ZE_COPY_THIS_PROCESS,
    UCT_ZE_COPY_PEER,
    UCT_ZE_COPY_REPORTED
};

static atomic_int uct_ze_copy_lacker;

ucs_status_t uct_ze_copy_get_address(uct_iface_h iface, uct_iface_addr_t *addr)
{
    ((uint8_t *)addr)[sizeof(uct_ze_iface_addr_t)] = uct_ze_iface_has_ipc;
    return uct_ze_iface_get_address(iface, addr);
}

/* The address of an earlier release lacks the byte. */
void uct_ze_copy_meet_peer(const uct_iface_is_reachable_params_t *params)
{
    const uint8_t *addr = (const uint8_t *)params->iface_addr;
    int expected        = UCT_ZE_COPY_NOBODY;

    if ((params->field_mask & UCT_IFACE_IS_REACHABLE_FIELD_IFACE_ADDR_LENGTH) &&
        (params->iface_addr_length >= UCT_ZE_COPY_ADDRESS_LENGTH) &&
        !(uct_ze_iface_has_ipc && addr[sizeof(uct_ze_iface_addr_t)])) {
        atomic_compare_exchange_strong(&uct_ze_copy_lacker, &expected,
                                       uct_ze_iface_has_ipc ?
                                               UCT_ZE_COPY_PEER :
                                               UCT_ZE_COPY_THIS_PROCESS);
    }
}

void uct_ze_copy_note_staging(uct_ze_ep_t *ep)
{
    int lacker = uct_ze_copy_lacker;

    ep->sequence.counter = UCT_ZE_STATUS_STAGED;
    if (ucs_likely((lacker == UCT_ZE_COPY_NOBODY) ||
                   (lacker == UCT_ZE_COPY_REPORTED)) ||
        !atomic_compare_exchange_strong(&uct_ze_copy_lacker, &lacker,
                                        UCT_ZE_COPY_REPORTED)) {
        return;
    }

    UCT_ZE_LOG_FALLBACK(UCS_LOG_LEVEL_WARN, "UCX_TLS lacks ze_ipc",
                        "ze_copy: device data is staged through the host, as "
                        "UCX_TLS lacks ze_ipc in %s. " UCT_ZE_COPY_ALLOW_IPC,
                        (lacker == UCT_ZE_COPY_PEER) ?
                                "a peer on this machine" :
                                "this process");
}
