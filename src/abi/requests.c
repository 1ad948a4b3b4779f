/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Where no lane reaches the memory, UCP emulates a peer's put, get or atomic by
 * active messages. Its handlers abort if a staging copy fails, and carry out an
 * atomic with the CPU, whatever the memory is. So we step in before them.
 *
 * Atomics of ze_ipc's own would not help. UCP chooses its atomic lanes for host
 * memory alone, so it would pass ours over for 'self', and with ours would drop
 * the lane that emulation needs for the host.
 */

#include "library.h"
#include "refusal.h"
#include "rendezvous.h"
#include "wireup.h"

#include <pthread.h>
#include <string.h>

/*
 * UCP may pack the fragments of a get long after the request. It keeps the type
 * and the id that we give it until then, so those carry all that we need.
 */
#define UCT_ZE_ABI_TYPE_MASK    0x0f
#define UCT_ZE_ABI_TYPE_OF_GET  0x20
#define UCT_ZE_ABI_TYPE_HAS_EP  0x10 /* above the request's id */
#define UCT_ZE_ABI_REQUEST_BITS 40

/* In the ids of requests that UCP ends by itself as their endpoint fails */
#define UCT_ZE_ABI_ID_IS_NO_ADDRESS 1

static struct {
    /* UCP's own */
    ucp_am_handler_t put, get, atomic, reply;
    void (*pack)(void *worker, void *to, const void *from, size_t length,
                 unsigned type);
    void (*unpack)(void *worker, void *to, const void *from, size_t length,
                   ucs_memory_type_t type);
    void (*destroy_ep)(void *ep);
    void (*abort)(void *request, ucs_status_t status);
} uct_ze_abi_requests;

/* UCP's own side of the staging copy that this thread is making, or NULL */
static _Thread_local const void *uct_ze_abi_bounce;

int uct_ze_abi_is_bounce_buffer(uintptr_t address)
{
    return (address != 0) && (address == (uintptr_t)uct_ze_abi_bounce);
}

int uct_ze_abi_blame_request(ucs_status_t status)
{
    if (uct_ze_abi_outcome == NULL) {
        return 0;
    }
    *uct_ze_abi_outcome = status;
    return 1;
}

static ucs_status_t uct_ze_abi_refuse_id(uct_ze_abi_receiver_t receiver,
                                         uint64_t ep_id)
{
    uct_ze_abi_refuse(uct_ze_abi_find_ep(receiver, ep_id));
    return UCS_OK;
}

/* Each of the handlers gets UCP's own, and the receiver that goes with that. */
static ucs_status_t uct_ze_abi_put(uct_am_callback_t handle,
                                   uct_ze_abi_receiver_t receiver, void *data,
                                   size_t length, unsigned flags)
{
    const ucp_put_hdr_t *header = data;
    ucs_status_t status, result;

    if (uct_ze_abi_id_is_refused(receiver, header->ep_id)) {
        return UCS_OK;
    }
    if (!uct_ze_abi_is_ours(header->mem_type)) {
        return handle(receiver.arg, data, length, flags);
    }

    status = uct_ze_abi_check(header->address, length - sizeof(*header),
                              header->mem_type);
    if (status != UCS_OK) {
        return uct_ze_abi_refuse_id(receiver, header->ep_id);
    }

    uct_ze_abi_outcome = &status;
    result             = handle(receiver.arg, data, length, flags);
    uct_ze_abi_outcome = NULL;
    return result;
}

static ucs_status_t uct_ze_abi_get(uct_am_callback_t handle,
                                   uct_ze_abi_receiver_t receiver, void *data,
                                   size_t length, unsigned flags)
{
    ucp_get_req_hdr_t header = *(const ucp_get_req_hdr_t *)data;

    if (uct_ze_abi_id_is_refused(receiver, header.req.ep_id)) {
        return UCS_OK;
    }
    if (!uct_ze_abi_is_ours(header.mem_type)) {
        return handle(receiver.arg, data, length, flags);
    }
    if (uct_ze_abi_check(header.address, header.length, header.mem_type) !=
        UCS_OK) {
        return uct_ze_abi_refuse_id(receiver, header.req.ep_id);
    }

    /* Both ids are small numbers in peer error mode, and else addresses. */
    header.mem_type |= UCT_ZE_ABI_TYPE_OF_GET;
    if (((header.req.req_id >> UCT_ZE_ABI_REQUEST_BITS) == 0) &&
        ((header.req.ep_id >> (64 - UCT_ZE_ABI_REQUEST_BITS)) == 0)) {
        header.mem_type |= UCT_ZE_ABI_TYPE_HAS_EP;
        header.req.req_id |= header.req.ep_id << UCT_ZE_ABI_REQUEST_BITS;
    }
    return handle(receiver.arg, &header, sizeof(header),
                  flags & ~UCT_CB_PARAM_FLAG_DESC);
}

/* Returns whether it could. UCP sends the fragment whatever we do. */
static int uct_ze_abi_pack_reply(ucs_status_t status, void *worker, void *to,
                                 const void *from, size_t length,
                                 ucs_memory_type_t type)
{
    if ((status == UCS_OK) && (type != UCS_MEMORY_TYPE_ZE_DEVICE)) {
        memcpy(to, from, length);
    } else if (status == UCS_OK) {
        uct_ze_abi_outcome = &status;
        uct_ze_abi_requests.pack(worker, to, from, length, type);
        uct_ze_abi_outcome = NULL;
    }

    if (status != UCS_OK) {
        memset(to, 0, length);
        ((ucp_request_data_hdr_t *)to - 1)->req_id = UCT_ZE_ABI_NO_REQUEST;
    }
    return status == UCS_OK;
}

static void uct_ze_abi_pack_get(void *worker, void *to, const void *from,
                                size_t length, unsigned marks)
{
    ucp_request_data_hdr_t *header = (ucp_request_data_hdr_t *)to - 1;
    ucs_memory_type_t type         = marks & UCT_ZE_ABI_TYPE_MASK;
    uint64_t ep_id                 = header->req_id >> UCT_ZE_ABI_REQUEST_BITS;

    if (marks & UCT_ZE_ABI_TYPE_HAS_EP) {
        header->req_id &= UCS_MASK(UCT_ZE_ABI_REQUEST_BITS);
    }
    if (!uct_ze_abi_pack_reply(uct_ze_abi_check((uintptr_t)from, length, type),
                               worker, to, from, length, type) &&
        (marks & UCT_ZE_ABI_TYPE_HAS_EP)) {
        uct_ze_abi_refuse_id(
                (uct_ze_abi_receiver_t){uct_ze_abi_requests.put.cb, worker},
                ep_id);
    }
}

static void uct_ze_abi_pack(void *worker, void *to, const void *from,
                            size_t length, unsigned type)
{
    struct uct_ze_abi_rendezvous *get;
    ucp_request_data_hdr_t header;
    ucs_status_t status;

    if (type & UCT_ZE_ABI_TYPE_OF_GET) {
        uct_ze_abi_pack_get(worker, to, from, length, type);
        return;
    }

    get = uct_ze_abi_rendezvous_of_reply(worker, (uintptr_t)from,
                                         (ucp_request_data_hdr_t *)to - 1);
    if (get == NULL) {
        uct_ze_abi_bounce = to;
        uct_ze_abi_requests.pack(worker, to, from, length, type);
        uct_ze_abi_bounce = NULL;
        return;
    }

    header = ((ucp_request_data_hdr_t *)to)[-1];
    status = uct_ze_abi_rendezvous_check(get, (uintptr_t)from, length);
    if (uct_ze_abi_pack_reply(status, worker, to, from, length, type)) {
        return;
    }

    /* Peers' gets may have the same id, and it is lost to any of them. */
    while ((get != NULL) && (header.req_id != UCT_ZE_ABI_NO_REQUEST)) {
        uct_ze_abi_rendezvous_fail(get);
        get = uct_ze_abi_rendezvous_of_reply(worker, (uintptr_t)from, &header);
    }
}

static void uct_ze_abi_unpack(void *worker, void *to, const void *from,
                              size_t length, ucs_memory_type_t type)
{
    struct uct_ze_abi_rendezvous *put = NULL;
    ucs_status_t status;
    int is_sure;

    if (uct_ze_abi_outcome == NULL) {
        put = uct_ze_abi_rendezvous_of_data(
                worker, (uintptr_t)to, (const ucp_request_data_hdr_t *)from - 1,
                &is_sure);
    }
    if (put == NULL) {
        uct_ze_abi_bounce = from;
        uct_ze_abi_requests.unpack(worker, to, from, length, type);
        uct_ze_abi_bounce = NULL;
        return;
    }

    status = uct_ze_abi_rendezvous_check(put, (uintptr_t)to, length);
    if ((status == UCS_OK) || !is_sure) {
        uct_ze_abi_outcome = &status;
        uct_ze_abi_requests.unpack(worker, to, from, length, type);
        uct_ze_abi_outcome = NULL;
    }
    if (status != UCS_OK) {
        uct_ze_abi_rendezvous_fail(put);
    }
}

static void uct_ze_abi_destroy_ep(void *ep)
{
    uct_ze_abi_rendezvous_forget(ep);
    uct_ze_abi_refusal_forget(ep);
    uct_ze_abi_wireup_forget();
    uct_ze_abi_requests.destroy_ep(ep);
}

/*
 * Without error handling, which atomics rule out, UCP completes nothing as an
 * endpoint fails. So a fetch gets a reply to no request, whose value is the
 * request's id. Only a peer with the plugin makes anything of that.
 */
static ucs_status_t uct_ze_abi_refuse_atomic(uct_am_callback_t handle,
                                             uct_ze_abi_receiver_t receiver,
                                             ucp_request_hdr_t from)
{
    uint64_t id = from.req_id;
    struct {
        ucp_atomic_req_hdr_t header;
        char operand[sizeof(id)];
    } fetch = {{(uintptr_t)&id,
                {from.ep_id, UCT_ZE_ABI_NO_REQUEST},
                sizeof(id),
                UCT_ATOMIC_OP_ADD},
               {0}};

    if ((id != 0) && !(id & UCT_ZE_ABI_ID_IS_NO_ADDRESS)) {
        handle(receiver.arg, &fetch, sizeof(fetch), 0);
    }
    return uct_ze_abi_refuse_id(receiver, from.ep_id);
}

static ucs_status_t uct_ze_abi_reply(uct_am_callback_t handle,
                                     uct_ze_abi_receiver_t receiver, void *data,
                                     size_t length, unsigned flags)
{
    uint64_t id_and_value[2] = {0};

    if (length == sizeof(id_and_value)) {
        memcpy(id_and_value, data, length);
    }
    if (id_and_value[0] != UCT_ZE_ABI_NO_REQUEST) {
        return handle(receiver.arg, data, length, flags);
    }
    uct_ze_abi_requests.abort((void *)id_and_value[1],
                              UCS_ERR_CONNECTION_RESET);
    return UCS_OK;
}

/* UCP still sends the reply, as it repeats the operation on the old value. */
static ucs_status_t uct_ze_abi_atomic(uct_am_callback_t handle,
                                      uct_ze_abi_receiver_t receiver,
                                      void *data, size_t length, unsigned flags)
{
    uct_ze_abi_atomic_t atomic = {0};
    struct {
        ucp_atomic_req_hdr_t header;
        char operands[sizeof(atomic.operands)];
    } request    = {0};
    uint64_t old = 0;
    ucs_status_t status;

    memcpy(&request, data,
           (length < sizeof(request)) ? length : sizeof(request));
    atomic.address = request.header.address;
    atomic.size    = request.header.length;
    atomic.op      = (uct_atomic_op_t)request.header.opcode;
    if (uct_ze_abi_id_is_refused(receiver, request.header.req.ep_id) ||
        ((atomic.size != sizeof(uint32_t)) &&
         (atomic.size != sizeof(uint64_t)))) {
        return uct_ze_abi_refuse_atomic(handle, receiver, request.header.req);
    }

    memcpy(&atomic.operands[0], request.operands, atomic.size);
    memcpy(&atomic.operands[1], request.operands + atomic.size, atomic.size);
    status = uct_ze_abi_request_ops->apply(&atomic, &old);
    if (status == UCS_ERR_UNSUPPORTED) {
        return handle(receiver.arg, data, length, flags);
    }
    if (status != UCS_OK) {
        return uct_ze_abi_refuse_atomic(handle, receiver, request.header.req);
    }

    request.header.address = (uintptr_t)&old;
    return handle(receiver.arg, &request, length,
                  flags & ~UCT_CB_PARAM_FLAG_DESC);
}

#define UCT_ZE_ABI_CALLBACK(_request, _member) \
    static ucs_status_t uct_ze_abi_##_request##_##_member( \
            void *arg, void *data, size_t length, unsigned flags) \
    { \
        return uct_ze_abi_##_request( \
                uct_ze_abi_requests._request._member, \
                (uct_ze_abi_receiver_t){uct_ze_abi_requests.put._member, arg}, \
                data, length, flags); \
    }

UCT_ZE_ABI_CALLBACK(put, cb)
UCT_ZE_ABI_CALLBACK(put, proxy_cb)
UCT_ZE_ABI_CALLBACK(get, cb)
UCT_ZE_ABI_CALLBACK(get, proxy_cb)
UCT_ZE_ABI_CALLBACK(atomic, cb)
UCT_ZE_ABI_CALLBACK(atomic, proxy_cb)
UCT_ZE_ABI_CALLBACK(reply, cb)
UCT_ZE_ABI_CALLBACK(reply, proxy_cb)

static void uct_ze_abi_replace(const char *name, ucp_am_handler_t *original,
                               uct_am_callback_t cb, uct_am_callback_t proxy_cb)
{
    ucp_am_handler_t *handler = uct_ze_abi_symbol("libucp", name);

    if (handler != NULL) {
        *original         = *handler;
        handler->cb       = cb;
        handler->proxy_cb = proxy_cb;
    }
}

/* Without the hook that fails an endpoint, a refusal must not confirm a put. */
static ucs_status_t uct_ze_abi_drop(void *arg, void *data, size_t length,
                                    unsigned flags)
{
    return UCS_OK;
}

/* Each hook needs only those before it. */
static int uct_ze_abi_guard_rma(void)
{
    if (!UCT_ZE_ABI_REDIRECT(ucp_ep_destroy_base, uct_ze_abi_destroy_ep,
                             uct_ze_abi_requests.destroy_ep) ||
        !uct_ze_abi_refusal_start(uct_ze_abi_rendezvous_is_busy) ||
        !UCT_ZE_ABI_REDIRECT(ucp_mem_type_pack, uct_ze_abi_pack,
                             uct_ze_abi_requests.pack)) {
        return 0;
    }

    uct_ze_abi_replace("ucp_am_handler_UCP_AM_ID_PUT", &uct_ze_abi_requests.put,
                       uct_ze_abi_put_cb, uct_ze_abi_put_proxy_cb);
    uct_ze_abi_replace("ucp_am_handler_UCP_AM_ID_GET_REQ",
                       &uct_ze_abi_requests.get, uct_ze_abi_get_cb,
                       uct_ze_abi_get_proxy_cb);
    return UCT_ZE_ABI_REDIRECT(ucp_mem_type_unpack, uct_ze_abi_unpack,
                               uct_ze_abi_requests.unpack) &&
           uct_ze_abi_rendezvous_start(uct_ze_abi_requests.put.cb) &&
           uct_ze_abi_wireup_start();
}

static void uct_ze_abi_hook_requests(void)
{
    uct_ze_abi_requests.put.cb       = uct_ze_abi_drop;
    uct_ze_abi_requests.put.proxy_cb = uct_ze_abi_drop;
    if (!uct_ze_abi_guard_rma()) {
        ucs_warn("ze_copy: cannot guard staged puts and gets in this build of "
                 "UCX. Let peers finish before you free a buffer, or the "
                 "process may stop.");
    }

    uct_ze_abi_replace("ucp_am_handler_UCP_AM_ID_ATOMIC_REQ",
                       &uct_ze_abi_requests.atomic, uct_ze_abi_atomic_cb,
                       uct_ze_abi_atomic_proxy_cb);
    uct_ze_abi_requests.abort =
            uct_ze_abi_symbol("libucp", "ucp_proto_request_bcopy_id_abort");
    if (uct_ze_abi_requests.abort != NULL) {
        uct_ze_abi_replace("ucp_am_handler_UCP_AM_ID_ATOMIC_REP",
                           &uct_ze_abi_requests.reply, uct_ze_abi_reply_cb,
                           uct_ze_abi_reply_proxy_cb);
    }
}

void uct_ze_abi_intercept_requests(const uct_ze_abi_request_ops_t *ops)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    uct_ze_abi_request_ops = ops;
    if (uct_ze_abi_symbol("libucp", "ucp_mem_map") != NULL) {
        pthread_once(&once, uct_ze_abi_hook_requests);
    }
}
