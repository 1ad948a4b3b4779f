/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* UCP's memory handle, and the active messages by which it emulates RMA. */

#ifndef UCT_ZE_ABI_UCP_H
#define UCT_ZE_ABI_UCP_H

#include <ucs/memory/rcache.h>
#include <uct/api/uct.h>

typedef struct ucp_mem {
    ucs_rcache_region_t super;
    uint32_t unused_flags[2];
    void *context;
    uct_alloc_method_t alloc_method;
    uint8_t unused_device;
    ucs_memory_type_t mem_type;
    uint8_t unused_mem_flags;
    uint8_t alloc_md_index;
    uint64_t unused_uuid;
    uint64_t md_map;
    uint64_t unused_invalid_map;
    struct ucp_mem *parent; /* in the cache, if this is the application's */
    uint64_t unused_id;
    uct_mem_h uct[0];
} ucp_mem_t;

typedef struct ucp_request {
    ucs_status_t status;
    uint32_t flags;
    uint64_t id;
    union {
        void *user_data;
        struct ucp_request *super_req;
    };
    struct {
        void *ep;
        uint64_t unused_buffer[3];
        void (*cb)(void *request, ucs_status_t status, void *user_data);
        uint64_t unused_list[3];
        struct {
            struct {
                uint32_t unused_class;
                struct {
                    uint8_t type;
                    char unused_rest;
                } mem_info;
                uint64_t unused_rest[7];
            } dt_iter;
            uct_completion_t uct_comp;
        } state;
        struct {
            uint64_t remote_req_id;
            char unused_rest;
        } rndv;
        char unused_rest;
    } send;
    char unused_rest;
} ucp_request_t;

enum {
    UCP_WIREUP_MSG_EP_REMOVED = 5
};

typedef struct ucp_am_handler {
    uint64_t unused_features;
    uct_am_callback_t cb;
    void *unused_tracer;
    uint32_t unused_flags;
    uct_am_callback_t proxy_cb; /* for an interface that is not yet polled */
} ucp_am_handler_t;

typedef struct {
    uint64_t ep_id;
    uint64_t req_id;
} UCS_S_PACKED ucp_request_hdr_t;

/* The data follows it. */
typedef struct {
    uint64_t address;
    uint64_t ep_id;
    ucs_memory_type_t mem_type;
} UCS_S_PACKED ucp_put_hdr_t;

typedef struct {
    uint64_t address;
    uint64_t length;
    ucp_request_hdr_t req;
    ucs_memory_type_t mem_type;
} UCS_S_PACKED ucp_get_req_hdr_t;

/* A fragment of a get's data follows it. */
typedef struct {
    uint64_t req_id;
    uint64_t unused_offset;
} UCS_S_PACKED ucp_request_data_hdr_t;

typedef struct {
    uint64_t unused_hdr;
    ucp_request_hdr_t sreq;
    uint64_t unused_address;
    size_t size;
    uint8_t unused_opcode;
} UCS_S_PACKED ucp_rndv_rts_hdr_t;

/* Asks for a put by rendezvous */
typedef struct {
    ucp_rndv_rts_hdr_t super;
    uint64_t address;
    uint8_t unused_device;
    ucs_memory_type_t mem_type;
} UCS_S_PACKED ucp_rma_rndv_rts_hdr_t;

typedef struct {
    uint64_t sreq_id;
    uint64_t unused_rreq_id;
    uint64_t address;
    size_t size;
    size_t unused_offset;
} UCS_S_PACKED ucp_rndv_rtr_hdr_t;

/* Asks for a get by rendezvous, if the sender's id is 0 */
typedef struct {
    ucp_rndv_rtr_hdr_t super;
    ucp_request_hdr_t req;
    uint64_t address;
    uint8_t unused_device;
    ucs_memory_type_t mem_type;
} UCS_S_PACKED ucp_rndv_rtr_req_hdr_t;

/* The operand follows it, and for a compare-and-swap then the new value. */
typedef struct {
    uint64_t address;
    ucp_request_hdr_t req;
    uint8_t length;
    uint8_t opcode;
} UCS_S_PACKED ucp_atomic_req_hdr_t;

#endif
