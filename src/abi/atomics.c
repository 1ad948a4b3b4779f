/*
 * UCP carries out an emulated atomic operation with the target's CPU, whatever
 * the memory is, and so crashes on a GPU's. Atomics of ze_ipc's own would not
 * prevent that. UCP chooses its atomic lanes for host memory alone, so it would
 * pass ours over for 'self', and with ours would drop the lane that emulation
 * needs for the host. So we step in before UCP's handler.
 */

#include "abi.h"
#include "library.h"
#include "ucp.h"

#include <pthread.h>
#include <string.h>

static ucp_am_handler_t uct_ze_abi_original;
static uct_ze_abi_atomic_func_t uct_ze_abi_apply;

/* UCP still sends the reply, as it repeats the operation on the old value. */
static ucs_status_t uct_ze_abi_atomic(uct_am_callback_t original, void *arg,
                                      void *data, size_t length, unsigned flags)
{
    uct_ze_abi_atomic_t atomic = {0};
    struct {
        ucp_atomic_req_hdr_t header;
        char operands[sizeof(atomic.operands)];
    } request    = {0};
    uint64_t old = 0;

    memcpy(&request, data,
           (length < sizeof(request)) ? length : sizeof(request));
    atomic.address = request.header.address;
    atomic.size    = request.header.length;
    atomic.op      = (uct_atomic_op_t)request.header.opcode;
    if ((atomic.size != sizeof(uint32_t)) &&
        (atomic.size != sizeof(uint64_t))) {
        return original(arg, data, length, flags);
    }

    memcpy(&atomic.operands[0], request.operands, atomic.size);
    memcpy(&atomic.operands[1], request.operands + atomic.size, atomic.size);
    if (!uct_ze_abi_apply(&atomic, &old)) {
        return original(arg, data, length, flags);
    }

    request.header.address = (uintptr_t)&old;
    return original(arg, &request, length, flags & ~UCT_CB_PARAM_FLAG_DESC);
}

static ucs_status_t uct_ze_abi_atomic_cb(void *arg, void *data, size_t length,
                                         unsigned flags)
{
    return uct_ze_abi_atomic(uct_ze_abi_original.cb, arg, data, length, flags);
}

static ucs_status_t uct_ze_abi_atomic_proxy_cb(void *arg, void *data,
                                               size_t length, unsigned flags)
{
    return uct_ze_abi_atomic(uct_ze_abi_original.proxy_cb, arg, data, length,
                             flags);
}

void uct_ze_abi_intercept_atomics(uct_ze_abi_atomic_func_t apply)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    ucp_am_handler_t *handler;

    pthread_mutex_lock(&lock);
    handler = (uct_ze_abi_apply == NULL) ?
                      uct_ze_abi_symbol("libucp",
                                        "ucp_am_handler_UCP_AM_ID_ATOMIC_REQ") :
                      NULL;
    if (handler != NULL) {
        uct_ze_abi_apply    = apply;
        uct_ze_abi_original = *handler;
        handler->cb         = uct_ze_abi_atomic_cb;
        handler->proxy_cb   = uct_ze_abi_atomic_proxy_cb;
    }
    pthread_mutex_unlock(&lock);
}
