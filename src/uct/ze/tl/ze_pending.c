#include "ze_pending.h"

/* Lives in the request's private bytes, which its callback may overwrite. */
typedef struct {
    ucs_list_link_t link;
    uct_ze_ep_t *ep; /* NULL in a uct_ze_pending_flush_t */
    int fence_after;
} UCS_S_MAY_ALIAS uct_ze_pending_t;

/* A flush of the interface, which waits for the requests before it */
typedef struct {
    uct_ze_pending_t super;
    uct_completion_t *comp;
} uct_ze_pending_flush_t;

_Static_assert(sizeof(uct_ze_pending_t) <= UCT_PENDING_REQ_PRIV_LEN,
               "fits a request");

static uct_pending_req_t *uct_ze_pending_request(uct_ze_pending_t *pending)
{
    return ucs_container_of(pending, uct_pending_req_t, priv);
}

/* Puts a fence behind `link`, which is a request or the head of the list. */
static void uct_ze_pending_fence_after(uct_ze_iface_t *iface,
                                       ucs_list_link_t *link)
{
    if (link == &iface->pending) {
        uct_ze_engine_fence(&iface->engine);
    } else {
        ucs_container_of(link, uct_ze_pending_t, link)->fence_after = 1;
    }
}

ucs_status_t uct_ze_iface_fence(uct_iface_h tl_iface, unsigned flags)
{
    uct_ze_iface_t *iface = ucs_derived_of(tl_iface, uct_ze_iface_t);
    UCT_ZE_GATE_SCOPE(&iface->engine);

    /* The operations around it may go to the engine, or wait for room. */
    uct_ze_engine_fence(&iface->engine);
    if (!ucs_list_is_empty(&iface->pending)) {
        uct_ze_pending_fence_after(iface, iface->pending.prev);
    }
    return UCS_OK;
}

ucs_status_t uct_ze_ep_pending_add(uct_ep_h tl_ep, uct_pending_req_t *req,
                                   unsigned flags)
{
    uct_ze_ep_t *ep           = ucs_derived_of(tl_ep, uct_ze_ep_t);
    uct_ze_pending_t *pending = (uct_ze_pending_t *)req->priv;
    UCT_ZE_GATE_SCOPE(&uct_ze_ep_iface(ep)->engine);

    /* Never busy after a refusal, or the caller would retry for ever. */
    if ((ep->num_pending == 0) &&
        (uct_ze_ep_can_post(ep) != UCS_ERR_NO_RESOURCE)) {
        return UCS_ERR_BUSY;
    }

    pending->ep          = ep;
    pending->fence_after = 0;
    ucs_list_add_tail(&uct_ze_ep_iface(ep)->pending, &pending->link);
    ++ep->num_pending;
    return UCS_OK;
}

ucs_status_t uct_ze_pending_flush(uct_ze_iface_t *iface, uct_completion_t *comp)
{
    uct_ze_pending_flush_t *flush;

    if (ucs_list_is_empty(&iface->pending)) {
        return uct_ze_engine_flush(&iface->engine, NULL, comp);
    }
    if (comp == NULL) {
        return UCS_INPROGRESS;
    }

    flush = ucs_calloc(1, sizeof(*flush), "ze_pending_flush");
    if (flush == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    flush->comp = comp;
    ucs_list_add_tail(&iface->pending, &flush->super.link);
    return UCS_INPROGRESS;
}

void uct_ze_ep_pending_purge(uct_ep_h tl_ep,
                             uct_pending_purge_callback_t callback, void *arg)
{
    uct_ze_ep_t *ep       = ucs_derived_of(tl_ep, uct_ze_ep_t);
    uct_ze_iface_t *iface = uct_ze_ep_iface(ep);
    uct_ze_pending_t *pending, *next;
    UCS_LIST_HEAD(purged);
    UCT_ZE_GATE_SCOPE(&iface->engine);

    if (ep->num_pending == 0) {
        return;
    }

    ucs_list_for_each_safe (pending, next, &iface->pending, link) {
        if (pending->ep != ep) {
            continue;
        }
        if (pending->fence_after) {
            uct_ze_pending_fence_after(iface, pending->link.prev);
        }
        ucs_list_del(&pending->link);
        ucs_list_add_tail(&purged, &pending->link);
    }
    ep->num_pending = 0;

    if (callback == NULL) {
        ucs_warn("ze: dropping the pending requests of endpoint %p", ep);
        return;
    }
    ucs_list_for_each_safe (pending, next, &purged, link) {
        UCT_ZE_GATE_CALL_OUT(&iface->engine,
                             callback(uct_ze_pending_request(pending), arg));
    }
}

static void uct_ze_pending_start_flush(uct_ze_iface_t *iface,
                                       uct_ze_pending_flush_t *flush)
{
    uct_completion_t *comp = flush->comp;
    ucs_status_t status    = uct_ze_engine_flush(&iface->engine, NULL, comp);

    ucs_free(flush);
    if (status == UCS_INPROGRESS) {
        return;
    }

    uct_completion_update_status(comp, status);
    if (--comp->count == 0) {
        UCT_ZE_GATE_CALL_OUT(&iface->engine, comp->func(comp));
    }
}

/* Puts a request that does not finish back at the head of the list. */
static ucs_status_t uct_ze_pending_post(uct_ze_iface_t *iface,
                                        uct_ze_pending_t *pending)
{
    uct_pending_req_t *req = uct_ze_pending_request(pending);
    uct_ze_pending_t saved = *pending;
    ucs_status_t status;

    /* A request that finishes may destroy its endpoint. */
    --saved.ep->num_pending;
    iface->dispatching = saved.ep;
    do {
        UCT_ZE_GATE_CALL_OUT(&iface->engine, status = req->func(req));
    } while (status == UCS_INPROGRESS);
    iface->dispatching = NULL;

    if (status != UCS_OK) {
        *pending = saved;
        ucs_list_add_head(&iface->pending, &pending->link);
        ++saved.ep->num_pending;
    }
    return status;
}

unsigned uct_ze_pending_dispatch(uct_ze_iface_t *iface)
{
    unsigned count = 0;

    while (!ucs_list_is_empty(&iface->pending) &&
           !uct_ze_engine_is_full(&iface->engine)) {
        uct_ze_pending_t *pending =
                ucs_list_extract_head(&iface->pending, uct_ze_pending_t, link);
        int fence_after = pending->fence_after;

        if (pending->ep == NULL) {
            uct_ze_pending_start_flush(iface,
                                       (uct_ze_pending_flush_t *)pending);
        } else if (uct_ze_pending_post(iface, pending) != UCS_OK) {
            break;
        }

        if (fence_after) {
            uct_ze_engine_fence(&iface->engine);
        }
        ++count;
    }
    return count;
}

void uct_ze_pending_cleanup(uct_ze_iface_t *iface)
{
    uct_ze_pending_t *pending, *next;

    ucs_list_for_each_safe (pending, next, &iface->pending, link) {
        if (pending->ep == NULL) {
            ucs_free(pending);
        }
    }
}
