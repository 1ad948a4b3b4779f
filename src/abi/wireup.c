/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "wireup.h"
#include "library.h"
#include "ucp.h"

#include <stdatomic.h>

/* Among the words of a protocol, at the earliest */
#define UCT_ZE_ABI_FIRST_STAGE_SLOT 5

static struct {
    _Atomic uintptr_t deferred; /* the last get, mixed with its endpoint */

    /* UCP's own */
    uct_pending_callback_t start_get;
    ucs_status_t (*connect)(void *ep, uint8_t lane);
} uct_ze_abi_wireup;

/* The get that this thread is starting, or NULL */
static _Thread_local uct_pending_req_t *uct_ze_abi_starting;

static ucs_status_t uct_ze_abi_wireup_start_get(uct_pending_req_t *get)
{
    ucs_status_t status;

    uct_ze_abi_starting = get;
    status              = uct_ze_abi_wireup.start_get(get);
    uct_ze_abi_starting = NULL;
    return status;
}

/*
 * UCP calls this only while it lacks the id. The lane now queues requests until
 * the answer, unless the endpoint has failed: then the get comes back at once,
 * and must pass.
 */
static ucs_status_t uct_ze_abi_wireup_connect(void *ep, uint8_t lane)
{
    uintptr_t get  = (uintptr_t)uct_ze_abi_starting;
    uintptr_t mark = get ^ (uintptr_t)ep;
    ucs_status_t status;

    uct_ze_abi_starting = NULL;
    status              = uct_ze_abi_wireup.connect(ep, lane);
    if ((status != UCS_OK) || (get == 0) ||
        (atomic_exchange(&uct_ze_abi_wireup.deferred, mark) == mark)) {
        return status;
    }
    return UCS_ERR_NO_RESOURCE;
}

void uct_ze_abi_wireup_forget(void)
{
    uct_ze_abi_wireup.deferred = 0;
}

/*
 * The head of a protocol differs between builds of 1.23. Its functions follow,
 * and that of the first stage comes right before the stages that it lacks.
 */
int uct_ze_abi_wireup_start(void)
{
    uct_pending_callback_t *slot = (uct_pending_callback_t *)uct_ze_abi_symbol(
            "libucp", "ucp_get_rndv_proto");

    if ((slot == NULL) || !UCT_ZE_ABI_REDIRECT(ucp_wireup_connect_remote,
                                               uct_ze_abi_wireup_connect,
                                               uct_ze_abi_wireup.connect)) {
        return 0;
    }

    for (slot += UCT_ZE_ABI_FIRST_STAGE_SLOT; slot[1] != NULL; ++slot) {
    }
    uct_ze_abi_wireup.start_get = *slot;
    *slot                       = uct_ze_abi_wireup_start_get;
    return 1;
}
