/*
 * Where no lane reaches the memory, UCP emulates a peer's put, get or atomic by
 * active messages. Its handlers abort if a staging copy fails, and carry out an
 * atomic with the CPU, whatever the memory is. So we step in before them.
 *
 * No reply has a status. So for a request that fails we tell the peer that our
 * end is gone, at which its UCP fails the endpoint.
 *
 * Atomics of ze_ipc's own would not help. UCP chooses its atomic lanes for host
 * memory alone, so it would pass ours over for 'self', and with ours would drop
 * the lane that emulation needs for the host.
 */

#include "abi.h"
#include "library.h"
#include "ucp.h"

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

/* A peer drops a fragment with this id, as it has no such request. */
#define UCT_ZE_ABI_NO_REQUEST UINT64_MAX

/* No endpoint has that many, so this marks a failure that we have scheduled. */
#define UCT_ZE_ABI_OUR_LANES UINT64_MAX

/* One of UCP's handlers, with the argument for it and for the put's */
typedef struct {
    uct_am_callback_t handle;
    uct_am_callback_t put;
    void *arg;
} uct_ze_abi_receiver_t;

static struct {
    const uct_ze_abi_request_ops_t *_Atomic ops;

    /* UCP's own */
    ucp_am_handler_t put, get, atomic;
    void (*pack)(void *worker, void *to, const void *from, size_t length,
                 unsigned type);
    void (*confirm_put)(void *ep);
    void (*fail)(void *ep, uint64_t lanes, ucs_status_t status);
    void (*fail_later)(void *ep, uint64_t lanes, ucs_status_t status);
    void (*send)(void *ep, uint8_t type, uint64_t lanes, uint64_t more_lanes);
    void (*purge)(void *ep, ucs_status_t status);
    void (*end_flush)(ucp_request_t *flush);
    uct_am_callback_t handle_rtr;
    ucs_status_t (*handle_rts)(void *worker, const ucp_rma_rndv_rts_hdr_t *,
                               size_t length);
    ucs_status_t (*start_send)(long, long, long, long, long, long, long, long);
} uct_ze_abi_requests;

/* Of the request that this thread is serving, or NULL */
static _Thread_local ucs_status_t *uct_ze_abi_outcome;

/* Within a transport's send, which must not start another */
static _Thread_local int uct_ze_abi_is_packing;

/* Of the get by rendezvous whose send this thread is about to start */
static _Thread_local ucs_status_t uct_ze_abi_start_status;

/* Of the failed endpoint whose requests this thread is ending */
static _Thread_local ucs_status_t uct_ze_abi_purge_status;

int uct_ze_abi_blame_request(ucs_status_t status)
{
    if (uct_ze_abi_outcome == NULL) {
        return 0;
    }
    *uct_ze_abi_outcome = status;
    return 1;
}

static void uct_ze_abi_fail(void *ep, uint64_t lanes, ucs_status_t status)
{
    if (lanes == UCT_ZE_ABI_OUR_LANES) {
        uct_ze_abi_requests.send(ep, UCP_WIREUP_MSG_EP_REMOVED, 0, 0);
    } else {
        uct_ze_abi_requests.fail(ep, lanes, status);
    }
}

/* UCP counts a failed endpoint's puts as confirmed, and its flush as good. */
static void uct_ze_abi_purge(void *ep, ucs_status_t status)
{
    ucs_status_t outer = uct_ze_abi_purge_status;

    uct_ze_abi_purge_status = status;
    uct_ze_abi_requests.purge(ep, status);
    uct_ze_abi_purge_status = outer;
}

static void uct_ze_abi_end_flush(ucp_request_t *flush)
{
    if (flush->status == UCS_OK) {
        flush->status = uct_ze_abi_purge_status;
    }
    uct_ze_abi_requests.end_flush(flush);
}

static void uct_ze_abi_end_put(void *ep)
{
    const ucs_status_t *outcome = uct_ze_abi_outcome;

    uct_ze_abi_outcome = NULL;
    if ((outcome == NULL) || (*outcome == UCS_OK)) {
        uct_ze_abi_requests.confirm_put(ep);
    } else if (uct_ze_abi_is_packing) {
        uct_ze_abi_requests.fail_later(ep, UCT_ZE_ABI_OUR_LANES, *outcome);
    } else {
        uct_ze_abi_fail(ep, UCT_ZE_ABI_OUR_LANES, *outcome);
    }
}

/* Only UCP can look an endpoint up, which it does for a put of no bytes too. */
static ucs_status_t uct_ze_abi_refuse(uct_ze_abi_receiver_t receiver,
                                      uint64_t ep_id, ucs_status_t status)
{
    ucp_put_hdr_t empty = {(uintptr_t)&empty, ep_id, UCS_MEMORY_TYPE_HOST};

    uct_ze_abi_outcome = &status;
    receiver.put(receiver.arg, &empty, sizeof(empty), 0);
    uct_ze_abi_outcome = NULL;
    return UCS_OK;
}

static int uct_ze_abi_is_ours(ucs_memory_type_t type)
{
    return (type == UCS_MEMORY_TYPE_ZE_DEVICE) ||
           (type == UCS_MEMORY_TYPE_ZE_HOST) ||
           (type == UCS_MEMORY_TYPE_ZE_MANAGED);
}

static ucs_status_t uct_ze_abi_put(uct_ze_abi_receiver_t receiver, void *data,
                                   size_t length, unsigned flags)
{
    const ucp_put_hdr_t *header = data;
    ucs_status_t status, result;

    if (!uct_ze_abi_is_ours(header->mem_type)) {
        return receiver.handle(receiver.arg, data, length, flags);
    }

    status = uct_ze_abi_requests.ops->check(
            header->address, length - sizeof(*header), header->mem_type);
    if (status != UCS_OK) {
        return uct_ze_abi_refuse(receiver, header->ep_id, status);
    }

    uct_ze_abi_outcome = &status;
    result             = receiver.handle(receiver.arg, data, length, flags);
    uct_ze_abi_outcome = NULL;
    return result;
}

static ucs_status_t uct_ze_abi_get(uct_ze_abi_receiver_t receiver, void *data,
                                   size_t length, unsigned flags)
{
    ucp_get_req_hdr_t header = *(const ucp_get_req_hdr_t *)data;
    ucs_status_t status;

    if (!uct_ze_abi_is_ours(header.mem_type)) {
        return receiver.handle(receiver.arg, data, length, flags);
    }

    status = uct_ze_abi_requests.ops->check(header.address, header.length,
                                            header.mem_type);
    if (status != UCS_OK) {
        return uct_ze_abi_refuse(receiver, header.req.ep_id, status);
    }

    /* Both ids are small numbers in peer error mode, and else addresses. */
    header.mem_type |= UCT_ZE_ABI_TYPE_OF_GET;
    if (((header.req.req_id >> UCT_ZE_ABI_REQUEST_BITS) == 0) &&
        ((header.req.ep_id >> (64 - UCT_ZE_ABI_REQUEST_BITS)) == 0)) {
        header.mem_type |= UCT_ZE_ABI_TYPE_HAS_EP;
        header.req.req_id |= header.req.ep_id << UCT_ZE_ABI_REQUEST_BITS;
    }
    return receiver.handle(receiver.arg, &header, sizeof(header),
                           flags & ~UCT_CB_PARAM_FLAG_DESC);
}

static ucs_status_t uct_ze_abi_read(void *worker, void *to, const void *from,
                                    size_t length, ucs_memory_type_t type)
{
    ucs_status_t status =
            uct_ze_abi_requests.ops->check((uintptr_t)from, length, type);

    if (status != UCS_OK) {
        return status;
    }
    if (type != UCS_MEMORY_TYPE_ZE_DEVICE) {
        memcpy(to, from, length);
        return UCS_OK;
    }

    uct_ze_abi_outcome = &status;
    uct_ze_abi_requests.pack(worker, to, from, length, type);
    uct_ze_abi_outcome = NULL;
    return status;
}

static void uct_ze_abi_pack(void *worker, void *to, const void *from,
                            size_t length, unsigned type)
{
    ucp_request_data_hdr_t *header;
    ucs_status_t status;
    uint64_t ep_id;

    if (!(type & UCT_ZE_ABI_TYPE_OF_GET)) {
        uct_ze_abi_requests.pack(worker, to, from, length, type);
        return;
    }

    header = (ucp_request_data_hdr_t *)to - 1;
    ep_id  = header->req_id >> UCT_ZE_ABI_REQUEST_BITS;
    if (type & UCT_ZE_ABI_TYPE_HAS_EP) {
        header->req_id &= UCS_MASK(UCT_ZE_ABI_REQUEST_BITS);
    }

    status = uct_ze_abi_read(worker, to, from, length,
                             type & UCT_ZE_ABI_TYPE_MASK);
    if (status == UCS_OK) {
        return;
    }

    /* UCP sends the fragment whatever we do. */
    memset(to, 0, length);
    header->req_id = UCT_ZE_ABI_NO_REQUEST;
    if (type & UCT_ZE_ABI_TYPE_HAS_EP) {
        uct_ze_abi_is_packing = 1;
        uct_ze_abi_refuse((uct_ze_abi_receiver_t){NULL,
                                                  uct_ze_abi_requests.put.cb,
                                                  worker},
                          ep_id, status);
        uct_ze_abi_is_packing = 0;
    }
}

/* A put by rendezvous */
static ucs_status_t uct_ze_abi_rts(void *worker,
                                   const ucp_rma_rndv_rts_hdr_t *header,
                                   size_t length)
{
    ucs_status_t status = UCS_OK;

    if ((length >= sizeof(*header)) && uct_ze_abi_is_ours(header->mem_type)) {
        status = uct_ze_abi_requests.ops->check(
                header->address, header->super.size, header->mem_type);
    }
    if (status == UCS_OK) {
        return uct_ze_abi_requests.handle_rts(worker, header, length);
    }
    return uct_ze_abi_refuse(
            (uct_ze_abi_receiver_t){NULL, uct_ze_abi_requests.put.cb, worker},
            header->super.sreq.ep_id, status);
}

/* A get by rendezvous. If its send does not start, UCP tells the peer. */
static ucs_status_t uct_ze_abi_rtr(void *worker, void *data, size_t length,
                                   unsigned flags)
{
    const ucp_rndv_rtr_req_hdr_t *header = data;
    ucs_status_t result;

    if ((length >= sizeof(*header)) && (header->super.sreq_id == 0) &&
        uct_ze_abi_is_ours(header->mem_type)) {
        uct_ze_abi_start_status = uct_ze_abi_requests.ops->check(
                header->address, header->super.size, header->mem_type);
    }
    result = uct_ze_abi_requests.handle_rtr(worker, data, length, flags);
    uct_ze_abi_start_status = UCS_OK;
    return result;
}

/* It only passes the arguments on, of which UCX has eight at most. */
static ucs_status_t uct_ze_abi_start_send(long a, long b, long c, long d,
                                          long e, long f, long g, long h)
{
    ucs_status_t status = uct_ze_abi_start_status;

    uct_ze_abi_start_status = UCS_OK;
    if (status != UCS_OK) {
        return status;
    }
    return uct_ze_abi_requests.start_send(a, b, c, d, e, f, g, h);
}

/* UCP still sends the reply, as it repeats the operation on the old value. */
static ucs_status_t uct_ze_abi_atomic(uct_ze_abi_receiver_t receiver,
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
    if ((atomic.size != sizeof(uint32_t)) &&
        (atomic.size != sizeof(uint64_t))) {
        return uct_ze_abi_refuse(receiver, request.header.req.ep_id,
                                 UCS_ERR_INVALID_PARAM);
    }

    memcpy(&atomic.operands[0], request.operands, atomic.size);
    memcpy(&atomic.operands[1], request.operands + atomic.size, atomic.size);
    status = uct_ze_abi_requests.ops->apply(&atomic, &old);
    if (status == UCS_ERR_UNSUPPORTED) {
        return receiver.handle(receiver.arg, data, length, flags);
    }
    if (status != UCS_OK) {
        return uct_ze_abi_refuse(receiver, request.header.req.ep_id, status);
    }

    request.header.address = (uintptr_t)&old;
    return receiver.handle(receiver.arg, &request, length,
                           flags & ~UCT_CB_PARAM_FLAG_DESC);
}

#define UCT_ZE_ABI_CALLBACK(_request, _member) \
    static ucs_status_t uct_ze_abi_##_request##_##_member( \
            void *arg, void *data, size_t length, unsigned flags) \
    { \
        return uct_ze_abi_##_request( \
                (uct_ze_abi_receiver_t){uct_ze_abi_requests._request._member, \
                                        uct_ze_abi_requests.put._member, arg}, \
                data, length, flags); \
    }

UCT_ZE_ABI_CALLBACK(put, cb)
UCT_ZE_ABI_CALLBACK(put, proxy_cb)
UCT_ZE_ABI_CALLBACK(get, cb)
UCT_ZE_ABI_CALLBACK(get, proxy_cb)
UCT_ZE_ABI_CALLBACK(atomic, cb)
UCT_ZE_ABI_CALLBACK(atomic, proxy_cb)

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

#define UCT_ZE_ABI_REDIRECT(_name, _hook, _original) \
    uct_ze_abi_redirect(#_name, _hook, (void **)&uct_ze_abi_requests._original)

/* Each hook needs only those before it. */
static int uct_ze_abi_guard_rma(void)
{
    uct_ze_abi_requests.fail_later =
            uct_ze_abi_symbol("libucp", "ucp_ep_set_lanes_failed_schedule");
    uct_ze_abi_requests.send =
            uct_ze_abi_symbol("libucp", "ucp_wireup_send_lanes_addr_msg");
    if ((uct_ze_abi_requests.fail_later == NULL) ||
        (uct_ze_abi_requests.send == NULL) ||
        !UCT_ZE_ABI_REDIRECT(ucp_ep_reqs_purge, uct_ze_abi_purge, purge) ||
        !UCT_ZE_ABI_REDIRECT(ucp_ep_flush_remote_completed,
                             uct_ze_abi_end_flush, end_flush) ||
        !UCT_ZE_ABI_REDIRECT(ucp_ep_set_lanes_failed, uct_ze_abi_fail, fail) ||
        !UCT_ZE_ABI_REDIRECT(ucp_rma_sw_send_cmpl, uct_ze_abi_end_put,
                             confirm_put) ||
        !UCT_ZE_ABI_REDIRECT(ucp_mem_type_pack, uct_ze_abi_pack, pack)) {
        return 0;
    }

    uct_ze_abi_replace("ucp_am_handler_UCP_AM_ID_PUT", &uct_ze_abi_requests.put,
                       uct_ze_abi_put_cb, uct_ze_abi_put_proxy_cb);
    uct_ze_abi_replace("ucp_am_handler_UCP_AM_ID_GET_REQ",
                       &uct_ze_abi_requests.get, uct_ze_abi_get_cb,
                       uct_ze_abi_get_proxy_cb);
    return UCT_ZE_ABI_REDIRECT(ucp_rma_rndv_process_rts, uct_ze_abi_rts,
                               handle_rts) &&
           UCT_ZE_ABI_REDIRECT(ucp_proto_rndv_send_start, uct_ze_abi_start_send,
                               start_send) &&
           UCT_ZE_ABI_REDIRECT(ucp_proto_rndv_handle_rtr, uct_ze_abi_rtr,
                               handle_rtr);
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
}

void uct_ze_abi_intercept_requests(const uct_ze_abi_request_ops_t *ops)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    uct_ze_abi_requests.ops = ops;
    if (uct_ze_abi_symbol("libucp", "ucp_mem_map") != NULL) {
        pthread_once(&once, uct_ze_abi_hook_requests);
    }
}
