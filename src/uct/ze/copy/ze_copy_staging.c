/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_copy_staging.h"

#include <ucs/sys/uid.h>

#include <ze_version.h>

#include <string.h>

/*
 * Where a process has other reasons to stage too, a message is short below it.
 */
#define UCT_ZE_COPY_SHORT_SIZE 1024

/* TCP's default segment, of which UCP's header takes a little */
#define UCT_ZE_COPY_TCP_SEGMENT 8192
#define UCT_ZE_COPY_MAX_HEADER  64

/* A process that stages fewer full segments would gain nothing to speak of. */
#define UCT_ZE_COPY_MANY_SEGMENTS 512

/* The kinds of peer that this process has met */
enum {
    UCT_ZE_COPY_FAR           = UCS_BIT(0),
    UCT_ZE_COPY_LACKS_IPC     = UCS_BIT(1),
    UCT_ZE_COPY_OTHER_RELEASE = UCS_BIT(2)
};

static atomic_uint uct_ze_copy_met;

/* It is written before its bit is set, and never again. */
static char uct_ze_copy_other_release[ucs_field_sizeof(uct_ze_iface_addr_t,
                                                       release) +
                                      1];

static _Thread_local int uct_ze_copy_is_for_request;

void uct_ze_copy_meet_peer(const uct_ze_iface_addr_t *peer)
{
    if (peer->flags & UCT_ZE_ADDRESS_LACKS_IPC) {
        uct_ze_copy_met |= UCT_ZE_COPY_LACKS_IPC;
    }
}

static void uct_ze_copy_meet_release(const uct_ze_iface_addr_t *peer,
                                     size_t length)
{
    static atomic_int is_known;

    if ((peer->version == UCT_ZE_ADDRESS_VERSION) ||
        atomic_exchange(&is_known, 1)) {
        return;
    }

    if (length >= offsetof(uct_ze_iface_addr_t, flags)) {
        memcpy(uct_ze_copy_other_release, peer->release, sizeof(peer->release));
    }
    uct_ze_copy_met |= UCT_ZE_COPY_OTHER_RELEASE;
}

/* UCP states both lengths, and only its staging is counted. */
void uct_ze_copy_meet_other(const uct_iface_is_reachable_params_t *params)
{
    const uint64_t needed = UCT_IFACE_IS_REACHABLE_FIELD_DEVICE_ADDR |
                            UCT_IFACE_IS_REACHABLE_FIELD_DEVICE_ADDR_LENGTH |
                            UCT_IFACE_IS_REACHABLE_FIELD_IFACE_ADDR |
                            UCT_IFACE_IS_REACHABLE_FIELD_IFACE_ADDR_LENGTH;
    uint64_t machine      = ucs_get_system_id();

    if (!ucs_test_all_flags(params->field_mask, needed) ||
        (params->device_addr == NULL) || (params->iface_addr == NULL) ||
        (params->device_addr_length != sizeof(machine)) ||
        (params->iface_addr_length == 0)) {
        return;
    }

    if (memcmp(params->device_addr, &machine, sizeof(machine)) != 0) {
        uct_ze_copy_met |= UCT_ZE_COPY_FAR;
    } else {
        uct_ze_copy_meet_release((const void *)params->iface_addr,
                                 params->iface_addr_length);
    }
}

void uct_ze_copy_note_request(void)
{
    uct_ze_copy_is_for_request = 1;
}

static int uct_ze_copy_is_first(atomic_int *was_told)
{
    return !*was_told && !atomic_exchange(was_told, 1);
}

/*
 * Says once what keeps a peer on this machine from ze_ipc, if anything does.
 * Our own lack needs no peer, as a target sees only some of its initiator's
 * addresses.
 */
static int uct_ze_copy_tell_fault(unsigned met, int is_for_request)
{
    static atomic_int of_lack, of_release, of_unreached;
    int is_our_lack = uct_ze_ipc_presence == UCT_ZE_IPC_LEFT_OUT;
    int has_lack    = is_our_lack || (met & UCT_ZE_COPY_LACKS_IPC);
    uct_ze_status_peer_counts_t peers = uct_ze_status_peer_counts();
    int has_unreached                 = is_for_request && (peers.unreached > 0);

    if (has_lack && uct_ze_copy_is_first(&of_lack)) {
        UCT_ZE_LOG_FALLBACK(
                UCS_LOG_LEVEL_WARN, "UCX_TLS lacks ze_ipc",
                "ze_copy: device data is staged through the host even within "
                "this machine, as UCX_TLS lacks ze_ipc in %s. Unset UCX_TLS "
                "there, or have it allow ze, as in UCX_TLS=sm,self,tcp,ze. "
                "UCX_SHM_DEVICES can leave ze_ipc out too.",
                is_our_lack ? "this process" : "a peer on this machine");
    }
    if ((met & UCT_ZE_COPY_OTHER_RELEASE) &&
        uct_ze_copy_is_first(&of_release)) {
        UCT_ZE_LOG_FALLBACK(
                UCS_LOG_LEVEL_WARN, "the peer has another plugin",
                "ze_copy: device data is staged through the host, as a peer on "
                "this machine has ucx-ze %s and this process " UCT_ZE_VERSION
                ". Give both the same release.",
                *uct_ze_copy_other_release ? uct_ze_copy_other_release :
                                             "of another release");
    }

    /* That peer knows the causes, and has warned. */
    if (has_unreached && uct_ze_copy_is_first(&of_unreached)) {
        UCT_ZE_LOG_FALLBACK(
                UCS_LOG_LEVEL_DIAG, "a peer cannot reach this process",
                "ze_copy: a process in another container has our memory staged "
                "through the host. Its log says why. Both need one "
                "UCX_ZE_IPC_SOCKET_DIR, and one user or "
                "UCX_ZE_IPC_ANY_USER=y.");
    }
    return has_lack || has_unreached || (met & UCT_ZE_COPY_OTHER_RELEASE) ||
           (peers.staged > 0);
}

static void uct_ze_copy_count_segment(size_t length)
{
    static atomic_uint count;

    if ((UCT_ZE_COPY_TCP_SEGMENT - length > UCT_ZE_COPY_MAX_HEADER) ||
        (count >= UCT_ZE_COPY_MANY_SEGMENTS) ||
        (atomic_fetch_add(&count, 1) != UCT_ZE_COPY_MANY_SEGMENTS - 1)) {
        return;
    }

    UCT_ZE_LOG_FALLBACK(
            UCS_LOG_LEVEL_WARN, "TCP's segments are short",
            "ze_copy: device data goes to or from another node over TCP, with "
            "a blocking copy for each 8 KiB. Set UCX_TCP_TX_SEG_SIZE=64k on "
            "both nodes; a peer that lacks it still works.");
}

static uct_ze_status_counter_t uct_ze_copy_find_reason(size_t length,
                                                       int is_for_request)
{
    unsigned met = uct_ze_copy_met;
    int is_fault = uct_ze_copy_tell_fault(met, is_for_request);

    if (!is_for_request && ((length < UCT_ZE_COPY_SHORT_SIZE) ||
                            (!is_fault && !(met & UCT_ZE_COPY_FAR)))) {
        return UCT_ZE_STATUS_STAGED_SHORT;
    }
    if (is_fault) {
        return UCT_ZE_STATUS_STAGED;
    }
    uct_ze_copy_count_segment(length);
    return UCT_ZE_STATUS_STAGED_FAR;
}

void uct_ze_copy_note_staging(uct_ze_ep_t *ep, size_t length)
{
    ep->sequence.counter = UCT_ZE_STATUS_STAGED_SHORT;
    if (uct_ze_ep_iface(ep)->may_be_ucps) {
        ep->sequence.counter =
                uct_ze_copy_find_reason(length, uct_ze_copy_is_for_request);
    }
    uct_ze_copy_is_for_request = 0;

    /* UCP cannot report a staging copy that fails. */
    ep->sequence.retries = uct_ze_ep_iface(ep)->may_be_ucps;
}
