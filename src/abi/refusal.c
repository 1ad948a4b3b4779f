/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "refusal.h"
#include "library.h"
#include "ucp.h"

#include <pthread.h>

/* No endpoint has that many, so this marks a failure that we have scheduled. */
#define UCT_ZE_ABI_OUR_LANES UINT64_MAX

typedef struct {
    ucs_list_link_t link;
    const void *ep;
    int was_told;
} uct_ze_abi_refusal_t;

static struct {
    pthread_mutex_t lock;
    ucs_list_link_t list;
    _Atomic unsigned count; /* of those, for a look without the lock */

    int (*is_busy)(const void *ep);

    /* UCP's own */
    void (*confirm_put)(void *ep);
    void (*fail)(void *ep, uint64_t lanes, ucs_status_t status);
    void (*fail_later)(void *ep, uint64_t lanes, ucs_status_t status);
    void (*send)(void *ep, uint8_t type, uint64_t lanes, uint64_t more_lanes);
    void (*purge)(void *ep, ucs_status_t status);
    void (*end_flush)(ucp_request_t *flush);
} uct_ze_abi_refusals = {
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .list = UCS_LIST_INITIALIZER(&uct_ze_abi_refusals.list,
                                     &uct_ze_abi_refusals.list)};

const uct_ze_abi_request_ops_t *_Atomic uct_ze_abi_request_ops;
_Thread_local ucs_status_t *uct_ze_abi_outcome;

/* Where this thread wants the endpoint that UCP is looking up, or NULL */
static _Thread_local void **uct_ze_abi_wanted_ep;

/* Of the failed endpoint whose requests this thread is ending */
static _Thread_local ucs_status_t uct_ze_abi_purge_status;

static uct_ze_abi_refusal_t *uct_ze_abi_refusal_find(const void *ep)
{
    uct_ze_abi_refusal_t *refusal, *found = NULL;

    if (uct_ze_abi_refusals.count == 0) {
        return NULL;
    }

    pthread_mutex_lock(&uct_ze_abi_refusals.lock);
    ucs_list_for_each (refusal, &uct_ze_abi_refusals.list, link) {
        if (refusal->ep == ep) {
            found = refusal;
        }
    }
    pthread_mutex_unlock(&uct_ze_abi_refusals.lock);
    return found;
}

int uct_ze_abi_is_refused(const void *ep)
{
    return uct_ze_abi_refusal_find(ep) != NULL;
}

/* We may be inside a transport's send, which must not start another. */
static void uct_ze_abi_tell_later(void *ep)
{
    uct_ze_abi_refusals.fail_later(ep, UCT_ZE_ABI_OUR_LANES,
                                   UCS_ERR_CONNECTION_RESET);
}

void uct_ze_abi_refuse(void *ep)
{
    uct_ze_abi_refusal_t *refusal;

    if ((ep == NULL) || uct_ze_abi_is_refused(ep)) {
        return;
    }

    refusal = ucs_calloc(1, sizeof(*refusal), "ze_refusal");
    if (refusal != NULL) {
        refusal->ep = ep;
        pthread_mutex_lock(&uct_ze_abi_refusals.lock);
        ucs_list_add_tail(&uct_ze_abi_refusals.list, &refusal->link);
        ++uct_ze_abi_refusals.count;
        pthread_mutex_unlock(&uct_ze_abi_refusals.lock);
    }
    uct_ze_abi_tell_later(ep);
}

void uct_ze_abi_refusal_resume(void *ep)
{
    if (uct_ze_abi_is_refused(ep)) {
        uct_ze_abi_tell_later(ep);
    }
}

void uct_ze_abi_refusal_forget(const void *ep)
{
    uct_ze_abi_refusal_t *refusal = uct_ze_abi_refusal_find(ep);

    if (refusal != NULL) {
        pthread_mutex_lock(&uct_ze_abi_refusals.lock);
        ucs_list_del(&refusal->link);
        --uct_ze_abi_refusals.count;
        pthread_mutex_unlock(&uct_ze_abi_refusals.lock);
        ucs_free(refusal);
    }
}

/* Only UCP can look an endpoint up, which it does for a put of no bytes too. */
void *uct_ze_abi_find_ep(uct_ze_abi_receiver_t receiver, uint64_t ep_id)
{
    ucp_put_hdr_t empty = {(uintptr_t)&empty, ep_id, UCS_MEMORY_TYPE_HOST};
    void *ep            = NULL;

    uct_ze_abi_wanted_ep = &ep;
    receiver.put(receiver.arg, &empty, sizeof(empty), 0);
    uct_ze_abi_wanted_ep = NULL;
    return ep;
}

int uct_ze_abi_id_is_refused(uct_ze_abi_receiver_t receiver, uint64_t ep_id)
{
    return (uct_ze_abi_refusals.count > 0) &&
           uct_ze_abi_is_refused(uct_ze_abi_find_ep(receiver, ep_id));
}

static void uct_ze_abi_end_put(void *ep)
{
    const ucs_status_t *outcome = uct_ze_abi_outcome;

    if (uct_ze_abi_wanted_ep != NULL) {
        *uct_ze_abi_wanted_ep = ep;
        return;
    }

    uct_ze_abi_outcome = NULL;
    if ((outcome != NULL) && (*outcome != UCS_OK)) {
        uct_ze_abi_refuse(ep);
    } else if (uct_ze_abi_is_refused(ep)) {
        uct_ze_abi_tell_later(ep);
    } else {
        uct_ze_abi_refusals.confirm_put(ep);
    }
}

static void uct_ze_abi_fail(void *ep, uint64_t lanes, ucs_status_t status)
{
    uct_ze_abi_refusal_t *refusal;

    if (lanes != UCT_ZE_ABI_OUR_LANES) {
        uct_ze_abi_refusals.fail(ep, lanes, status);
        return;
    }

    refusal = uct_ze_abi_refusal_find(ep);
    if (refusal != NULL) {
        if (refusal->was_told || uct_ze_abi_refusals.is_busy(ep)) {
            return;
        }
        refusal->was_told = 1;
    }
    uct_ze_abi_refusals.send(ep, UCP_WIREUP_MSG_EP_REMOVED, 0, 0);
}

/* UCP counts a failed endpoint's puts as confirmed, and its flush as good. */
static void uct_ze_abi_purge(void *ep, ucs_status_t status)
{
    ucs_status_t outer = uct_ze_abi_purge_status;

    uct_ze_abi_purge_status = status;
    uct_ze_abi_refusals.purge(ep, status);
    uct_ze_abi_purge_status = outer;
}

static void uct_ze_abi_end_flush(ucp_request_t *flush)
{
    if (flush->status == UCS_OK) {
        flush->status = uct_ze_abi_purge_status;
    }
    uct_ze_abi_refusals.end_flush(flush);
}

/* Each hook needs only those before it. */
int uct_ze_abi_refusal_start(int (*is_busy)(const void *ep))
{
    uct_ze_abi_refusals.is_busy = is_busy;
    uct_ze_abi_refusals.fail_later =
            uct_ze_abi_symbol("libucp", "ucp_ep_set_lanes_failed_schedule");
    uct_ze_abi_refusals.send =
            uct_ze_abi_symbol("libucp", "ucp_wireup_send_lanes_addr_msg");
    return (uct_ze_abi_refusals.fail_later != NULL) &&
           (uct_ze_abi_refusals.send != NULL) &&
           UCT_ZE_ABI_REDIRECT(ucp_ep_reqs_purge, uct_ze_abi_purge,
                               uct_ze_abi_refusals.purge) &&
           UCT_ZE_ABI_REDIRECT(ucp_ep_flush_remote_completed,
                               uct_ze_abi_end_flush,
                               uct_ze_abi_refusals.end_flush) &&
           UCT_ZE_ABI_REDIRECT(ucp_ep_set_lanes_failed, uct_ze_abi_fail,
                               uct_ze_abi_refusals.fail) &&
           UCT_ZE_ABI_REDIRECT(ucp_rma_sw_send_cmpl, uct_ze_abi_end_put,
                               uct_ze_abi_refusals.confirm_put);
}
