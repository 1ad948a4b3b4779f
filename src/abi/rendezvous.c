/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "rendezvous.h"
#include "library.h"
#include "refusal.h"

#include <ucs/datastruct/mpool.h>

#include <pthread.h>

/* What a peer's message asks for */
typedef struct {
    uint64_t address;
    size_t length;
    ucs_memory_type_t type;
    int is_get;
    ucs_status_t status;           /* if that is an error, it does not start */
    ucp_rndv_rtr_req_hdr_t header; /* of a get */
} uct_ze_abi_asked_t;

typedef struct uct_ze_abi_rendezvous {
    ucs_list_link_t link;
    uct_ze_abi_asked_t asked;
    void *worker;
    void *ep;
    ucp_request_t *request; /* that moves the data, or has fragments that do */

    /* UCP's callback for the end of a get */
    void (*end_get)(void *request, ucs_status_t status, void *user_data);

    /* The request that lasts as long as a put, and how it was at the start */
    const ucp_request_t *receive;
    uint32_t flags;
    const ucs_mpool_t *pool;
} uct_ze_abi_rendezvous_t;

static struct {
    pthread_mutex_t lock;
    ucs_list_link_t list; /* the oldest first, which is the likeliest to copy */
    _Atomic unsigned count; /* of those, for a look without the lock */

    /* UCP's own. Of the nine arguments at most of the last, we read two. */
    uct_am_callback_t put, handle_rtr;
    ucs_status_t (*handle_rts)(void *worker, const ucp_rma_rndv_rts_hdr_t *,
                               size_t length);
    ucs_status_t (*choose)(void *worker, ucp_request_t *, long, long, long,
                           long, long, long, long);
} uct_ze_abi_all = {.lock = PTHREAD_MUTEX_INITIALIZER,
                    .list = UCS_LIST_INITIALIZER(&uct_ze_abi_all.list,
                                                 &uct_ze_abi_all.list)};

/* By the message that this thread is handling, or NULL */
static _Thread_local const uct_ze_abi_asked_t *uct_ze_abi_asked;

/* Once it is released, that word leads to the pool's next free element. */
static const ucs_mpool_t *uct_ze_abi_pool_of(const ucp_request_t *request)
{
    return ((const ucs_mpool_elem_t *)request - 1)->mpool;
}

/*
 * A get leaves the list as it ends. Where a put has its callback depends on how
 * UCX was built. But the request's memory lasts as long as the worker, and any
 * other use of it has other flags or takes our mark away.
 */
static int uct_ze_abi_is_running(const uct_ze_abi_rendezvous_t *rendezvous)
{
    const ucp_request_t *receive = rendezvous->receive;

    return rendezvous->asked.is_get ||
           ((uct_ze_abi_pool_of(receive) == rendezvous->pool) &&
            (receive->user_data == rendezvous) &&
            (receive->flags == rendezvous->flags));
}

/* The caller of this and the next holds the lock. */
static void uct_ze_abi_rendezvous_remove(uct_ze_abi_rendezvous_t *rendezvous)
{
    ucs_list_del(&rendezvous->link);
    --uct_ze_abi_all.count;
    ucs_free(rendezvous);
}

/* Stops at the worker's first put that runs, as puts end roughly in order. */
static void uct_ze_abi_rendezvous_trim(const void *worker)
{
    uct_ze_abi_rendezvous_t *rendezvous, *next;

    ucs_list_for_each_safe (rendezvous, next, &uct_ze_abi_all.list, link) {
        if ((rendezvous->worker != worker) || rendezvous->asked.is_get) {
            continue;
        }
        if (uct_ze_abi_is_running(rendezvous)) {
            return;
        }
        uct_ze_abi_rendezvous_remove(rendezvous);
    }
}

/*
 * If a get's send does not start, UCP tells the peer with that status. It first
 * asserts that the memory has the stated type, so we show it other memory.
 */
static ucs_status_t
uct_ze_abi_start_get(void *worker, const uct_ze_abi_asked_t *asked, void *data,
                     size_t length, unsigned flags)
{
    ucp_rndv_rtr_req_hdr_t refused = asked->header;
    ucs_status_t result;

    if (asked->status != UCS_OK) {
        refused.super.address = 0; /* so it has no key */
        refused.address       = (uintptr_t)&refused;
        refused.mem_type      = UCS_MEMORY_TYPE_HOST;
        data                  = &refused;
        length                = sizeof(refused);
        flags                 = 0;
    }

    uct_ze_abi_asked = asked;
    result           = uct_ze_abi_all.handle_rtr(worker, data, length, flags);
    uct_ze_abi_asked = NULL;
    return result;
}

/*
 * The peer learns of a failure only now that nothing more is sent to its
 * buffer. We have UCP take its message again, and refuse that.
 */
static void uct_ze_abi_end_get(void *request, ucs_status_t status, void *arg)
{
    const uct_ze_abi_rendezvous_t get = *(uct_ze_abi_rendezvous_t *)arg;

    pthread_mutex_lock(&uct_ze_abi_all.lock);
    uct_ze_abi_rendezvous_remove(arg);
    pthread_mutex_unlock(&uct_ze_abi_all.lock);
    get.end_get(request, status, NULL);
    if (status != UCS_OK) {
        return;
    }

    if (get.asked.status != UCS_OK) {
        uct_ze_abi_start_get(get.worker, &get.asked, NULL, 0, 0);
    }
    uct_ze_abi_refusal_resume(get.ep);
}

static uct_ze_abi_rendezvous_t *
uct_ze_abi_rendezvous_create(const uct_ze_abi_asked_t *asked, void *worker,
                             ucp_request_t *request)
{
    uct_ze_abi_rendezvous_t *rendezvous =
            ucs_malloc(sizeof(*rendezvous), "ze_rendezvous");

    if (rendezvous == NULL) {
        return NULL;
    }

    *rendezvous = (uct_ze_abi_rendezvous_t){.asked   = *asked,
                                            .worker  = worker,
                                            .ep      = request->send.ep,
                                            .request = request};
    if (asked->is_get) {
        rendezvous->end_get = request->send.cb;
        request->send.cb    = uct_ze_abi_end_get;
        request->user_data  = rendezvous;
    } else {
        rendezvous->receive           = request->super_req;
        rendezvous->flags             = request->super_req->flags;
        rendezvous->pool              = uct_ze_abi_pool_of(request->super_req);
        request->super_req->user_data = rendezvous;
    }
    return rendezvous;
}

/* Each side of any rendezvous comes here to choose its protocol. */
static ucs_status_t uct_ze_abi_choose(void *worker, ucp_request_t *request,
                                      long a, long b, long c, long d, long e,
                                      long f, long g)
{
    const uct_ze_abi_asked_t *asked = uct_ze_abi_asked;
    uct_ze_abi_rendezvous_t *rendezvous;
    ucs_status_t status;

    if (asked == NULL) {
        return uct_ze_abi_all.choose(worker, request, a, b, c, d, e, f, g);
    }

    uct_ze_abi_asked = NULL;
    if (asked->status != UCS_OK) {
        return asked->status;
    }

    rendezvous = uct_ze_abi_rendezvous_create(asked, worker, request);
    if (rendezvous == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    /* UCP would copy any other type with the CPU, and so past our checks. */
    request->send.state.dt_iter.mem_info.type = UCS_MEMORY_TYPE_ZE_DEVICE;
    status = uct_ze_abi_all.choose(worker, request, a, b, c, d, e, f, g);
    if (status != UCS_OK) {
        ucs_free(rendezvous);
        return status;
    }

    pthread_mutex_lock(&uct_ze_abi_all.lock);
    uct_ze_abi_rendezvous_trim(worker);
    ucs_list_add_tail(&uct_ze_abi_all.list, &rendezvous->link);
    ++uct_ze_abi_all.count;
    pthread_mutex_unlock(&uct_ze_abi_all.lock);
    return UCS_OK;
}

/* UCP would confirm a put that does not start, so we never hand it one. */
static ucs_status_t uct_ze_abi_rts(void *worker,
                                   const ucp_rma_rndv_rts_hdr_t *header,
                                   size_t length)
{
    const uct_ze_abi_receiver_t receiver = {uct_ze_abi_all.put, worker};
    uct_ze_abi_asked_t asked;
    ucs_status_t result;

    if (length < sizeof(*header)) {
        return UCS_ERR_MESSAGE_TRUNCATED;
    }
    if (uct_ze_abi_id_is_refused(receiver, header->super.sreq.ep_id)) {
        return UCS_OK;
    }
    if (!uct_ze_abi_is_ours(header->mem_type)) {
        return uct_ze_abi_all.handle_rts(worker, header, length);
    }

    asked = (uct_ze_abi_asked_t){.address = header->address,
                                 .length  = header->super.size,
                                 .type    = header->mem_type};
    if (uct_ze_abi_check(asked.address, asked.length, asked.type) != UCS_OK) {
        uct_ze_abi_refuse(
                uct_ze_abi_find_ep(receiver, header->super.sreq.ep_id));
        return UCS_OK;
    }

    uct_ze_abi_asked = &asked;
    result           = uct_ze_abi_all.handle_rts(worker, header, length);
    uct_ze_abi_asked = NULL;
    return result;
}

/* A get by rendezvous, or else the answer to a send of ours */
static ucs_status_t uct_ze_abi_rtr(void *worker, void *data, size_t length,
                                   unsigned flags)
{
    const uct_ze_abi_receiver_t receiver = {uct_ze_abi_all.put, worker};
    const ucp_rndv_rtr_req_hdr_t *header = data;
    uct_ze_abi_asked_t asked;

    if ((length < sizeof(*header)) || (header->super.sreq_id != 0)) {
        return uct_ze_abi_all.handle_rtr(worker, data, length, flags);
    }

    asked = (uct_ze_abi_asked_t){header->address,  header->super.size,
                                 header->mem_type, 1,
                                 UCS_OK,           *header};
    if (uct_ze_abi_id_is_refused(receiver, header->req.ep_id)) {
        asked.status = UCS_ERR_CONNECTION_RESET;
    } else if (uct_ze_abi_is_ours(asked.type)) {
        asked.status =
                uct_ze_abi_check(asked.address, asked.length, asked.type);
    } else {
        return uct_ze_abi_all.handle_rtr(worker, data, length, flags);
    }
    return uct_ze_abi_start_get(worker, &asked, data, length, flags);
}

/* What is known of a staging copy */
typedef struct {
    const void *worker; /* NULL where the request is known */
    uint64_t address;
    int is_get;
    const ucp_request_t *request;
    const ucp_request_data_hdr_t *header; /* NULL for any */
} uct_ze_abi_clues_t;

/* It reads requests only where the address fits, and only the caller's. */
static int uct_ze_abi_fits(const uct_ze_abi_rendezvous_t *rendezvous,
                           const uct_ze_abi_clues_t *clues)
{
    const ucp_request_t *request = rendezvous->request;

    if ((rendezvous->asked.is_get != clues->is_get) ||
        (clues->address - rendezvous->asked.address >=
         rendezvous->asked.length)) {
        return 0;
    }
    if (clues->worker == NULL) {
        return ((clues->request == request) ||
                (clues->request->super_req == request)) &&
               uct_ze_abi_is_running(rendezvous);
    }
    if ((clues->worker != rendezvous->worker) ||
        !uct_ze_abi_is_running(rendezvous)) {
        return 0;
    }
    if (clues->header == NULL) {
        return 1;
    }
    return clues->header->req_id ==
           (clues->is_get ? request->send.rndv.remote_req_id : request->id);
}

static uct_ze_abi_rendezvous_t *
uct_ze_abi_rendezvous_find(uct_ze_abi_clues_t clues)
{
    uct_ze_abi_rendezvous_t *rendezvous, *found = NULL;

    if (uct_ze_abi_all.count == 0) {
        return NULL;
    }

    pthread_mutex_lock(&uct_ze_abi_all.lock);
    uct_ze_abi_rendezvous_trim(clues.worker);
    ucs_list_for_each (rendezvous, &uct_ze_abi_all.list, link) {
        if (uct_ze_abi_fits(rendezvous, &clues)) {
            found = rendezvous;
            break;
        }
    }
    pthread_mutex_unlock(&uct_ze_abi_all.lock);
    return found;
}

uct_ze_abi_rendezvous_t *
uct_ze_abi_rendezvous_of_reply(const void *worker, uint64_t address,
                               const ucp_request_data_hdr_t *header)
{
    return uct_ze_abi_rendezvous_find(
            (uct_ze_abi_clues_t){worker, address, 1, NULL, header});
}

/* A fragment of a pipeline has an id of its own, which we do not learn. */
uct_ze_abi_rendezvous_t *
uct_ze_abi_rendezvous_of_data(const void *worker, uint64_t address,
                              const ucp_request_data_hdr_t *header,
                              int *is_sure_p)
{
    uct_ze_abi_clues_t clues       = {worker, address, 0, NULL, header};
    uct_ze_abi_rendezvous_t *found = uct_ze_abi_rendezvous_find(clues);

    *is_sure_p   = found != NULL;
    clues.header = NULL;
    return *is_sure_p ? found : uct_ze_abi_rendezvous_find(clues);
}

uct_ze_abi_rendezvous_t *
uct_ze_abi_rendezvous_of_copy(const uct_completion_t *comp, uint64_t address,
                              int is_get)
{
    if (comp == NULL) {
        return NULL;
    }
    return uct_ze_abi_rendezvous_find((uct_ze_abi_clues_t){
            NULL, address, is_get,
            ucs_container_of(comp, ucp_request_t, send.state.uct_comp), NULL});
}

ucs_status_t
uct_ze_abi_rendezvous_check(const uct_ze_abi_rendezvous_t *rendezvous,
                            uint64_t address, size_t length)
{
    if ((rendezvous->asked.status != UCS_OK) ||
        uct_ze_abi_is_refused(rendezvous->ep)) {
        return UCS_ERR_CONNECTION_RESET;
    }
    return uct_ze_abi_check(address, length, rendezvous->asked.type);
}

/* It goes on to its end, but the peer takes nothing more for part of a get. */
void uct_ze_abi_rendezvous_fail(uct_ze_abi_rendezvous_t *rendezvous)
{
    rendezvous->asked.status = UCS_ERR_INVALID_ADDR;
    if (rendezvous->asked.is_get) {
        rendezvous->request->send.rndv.remote_req_id = UCT_ZE_ABI_NO_REQUEST;
    } else {
        uct_ze_abi_refuse(rendezvous->ep);
    }
}

int uct_ze_abi_rendezvous_is_busy(const void *ep)
{
    const uct_ze_abi_rendezvous_t *rendezvous;
    int is_busy = 0;

    pthread_mutex_lock(&uct_ze_abi_all.lock);
    ucs_list_for_each (rendezvous, &uct_ze_abi_all.list, link) {
        is_busy |= (rendezvous->ep == ep) && uct_ze_abi_is_running(rendezvous);
    }
    pthread_mutex_unlock(&uct_ze_abi_all.lock);
    return is_busy;
}

/* A get that UCP has left unfinished ends without us, if it ever does. */
void uct_ze_abi_rendezvous_forget(const void *ep)
{
    uct_ze_abi_rendezvous_t *rendezvous, *next;

    if (uct_ze_abi_all.count == 0) {
        return;
    }

    pthread_mutex_lock(&uct_ze_abi_all.lock);
    ucs_list_for_each_safe (rendezvous, next, &uct_ze_abi_all.list, link) {
        if (rendezvous->ep != ep) {
            continue;
        }
        if (rendezvous->asked.is_get) {
            rendezvous->request->send.cb = rendezvous->end_get;
        }
        uct_ze_abi_rendezvous_remove(rendezvous);
    }
    pthread_mutex_unlock(&uct_ze_abi_all.lock);
}

/* Each hook needs only those before it. */
int uct_ze_abi_rendezvous_start(uct_am_callback_t put)
{
    uct_ze_abi_all.put = put;
    return UCT_ZE_ABI_REDIRECT(ucp_proto_rndv_send_reply, uct_ze_abi_choose,
                               uct_ze_abi_all.choose) &&
           UCT_ZE_ABI_REDIRECT(ucp_rma_rndv_process_rts, uct_ze_abi_rts,
                               uct_ze_abi_all.handle_rts) &&
           UCT_ZE_ABI_REDIRECT(ucp_proto_rndv_handle_rtr, uct_ze_abi_rtr,
                               uct_ze_abi_all.handle_rtr);
}
