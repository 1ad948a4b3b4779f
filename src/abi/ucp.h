/* How UCP receives an atomic operation that it emulates by active messages. */

#ifndef UCT_ZE_ABI_UCP_H
#define UCT_ZE_ABI_UCP_H

#include <uct/api/uct.h>

typedef struct ucp_am_handler {
    uint64_t unused_features;
    uct_am_callback_t cb;
    void *unused_tracer;
    uint32_t unused_flags;
    uct_am_callback_t proxy_cb; /* for an interface that is not yet polled */
} ucp_am_handler_t;

/* The operand follows it, and for a compare-and-swap then the new value. */
typedef struct {
    uint64_t address;
    uint64_t unused_request[2];
    uint8_t length;
    uint8_t opcode;
} UCS_S_PACKED ucp_atomic_req_hdr_t;

#endif
