/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The parameter structures of UCT's second API, whose header UCX does not
 * install. Members named unused_* only hold a place.
 */

#ifndef UCT_ZE_ABI_UCT_V2_H
#define UCT_ZE_ABI_UCT_V2_H

#include <uct/api/uct.h>

enum {
    UCT_MD_FLAG_INVALIDATE_RMA = 1 << 11,
    UCT_MD_FLAG_MEMTYPE_COPY   = 1 << 13
};

typedef struct {
    uint64_t unused_mask;
    uint64_t max_alloc;
    uint64_t unused_registration_limit;
    uint64_t flags;
    uint64_t reg_mem_types;
    uint64_t unused_nonblocking_types;
    uint64_t cache_mem_types;
    uint64_t unused_gva_types;
    uint64_t detect_mem_types;
    uint64_t alloc_mem_types;
    uint64_t access_mem_types;
    uint64_t dmabuf_mem_types;
    char unused_cost_and_name[32];
    size_t rkey_packed_size;
    char unused_tail[400];
    uint8_t required_mem_flags;
} uct_md_attr_v2_t;

enum {
    UCT_MD_MEM_ATTR_V2_FIELD_MEM_TYPE      = 1 << 0,
    UCT_MD_MEM_ATTR_V2_FIELD_SYS_DEV       = 1 << 1,
    UCT_MD_MEM_ATTR_V2_FIELD_BASE_ADDRESS  = 1 << 2,
    UCT_MD_MEM_ATTR_V2_FIELD_ALLOC_LENGTH  = 1 << 3,
    UCT_MD_MEM_ATTR_V2_FIELD_DMABUF_FD     = 1 << 4,
    UCT_MD_MEM_ATTR_V2_FIELD_DMABUF_OFFSET = 1 << 5,
    UCT_MD_MEM_ATTR_V2_FIELD_MEM_FLAGS     = 1 << 6
};

typedef struct {
    uint64_t field_mask;
    ucs_memory_type_t mem_type;
    uint8_t sys_dev;
    void *base_address;
    size_t alloc_length;
    int32_t dmabuf_fd;
    size_t dmabuf_offset;
    uint8_t mem_flags;
} uct_md_mem_attr_v2_t;

enum {
    UCT_MD_MEM_REG_FIELD_FLAGS     = 1 << 0,
    UCT_MD_MEM_REG_FIELD_DMABUF_FD = 1 << 1,
    UCT_MD_MEM_REG_FIELD_MEM_TYPE  = 1 << 3
};

typedef struct {
    uint64_t field_mask;
    uint64_t flags;
    int32_t dmabuf_fd;
    size_t dmabuf_offset;
    ucs_memory_type_t mem_type;
} uct_md_mem_reg_params_t;

enum {
    UCT_MD_MEM_DEREG_FIELD_MEMH       = 1 << 0,
    UCT_MD_MEM_DEREG_FIELD_FLAGS      = 1 << 1,
    UCT_MD_MEM_DEREG_FIELD_COMPLETION = 1 << 2
};

enum {
    UCT_MD_MEM_DEREG_FLAG_INVALIDATE = 1 << 0
};

typedef struct {
    uint64_t field_mask;
    uint32_t flags;
    uct_mem_h memh;
    uct_completion_t *comp;
} uct_md_mem_dereg_params_t;

enum {
    UCT_MD_MKEY_PACK_FIELD_FLAGS = 1 << 0
};

enum {
    UCT_MD_MKEY_PACK_FLAG_INVALIDATE_RMA = 1 << 0,
    UCT_MD_MKEY_PACK_FLAG_EXPORT         = 1 << 2
};

typedef struct {
    uint64_t field_mask;
    uint32_t flags;
} uct_md_mkey_pack_params_t;

enum {
    UCT_RKEY_UNPACK_FIELD_SYS_DEVICE = 1 << 0
};

typedef struct {
    uint64_t field_mask;
    uint8_t sys_device;
} uct_rkey_unpack_params_t;

typedef struct {
    uint64_t field_mask;
} uct_rkey_compare_params_t;

enum {
    UCT_IFACE_IS_REACHABLE_FIELD_DEVICE_ADDR        = 1 << 0,
    UCT_IFACE_IS_REACHABLE_FIELD_IFACE_ADDR         = 1 << 1,
    UCT_IFACE_IS_REACHABLE_FIELD_DEVICE_ADDR_LENGTH = 1 << 5,
    UCT_IFACE_IS_REACHABLE_FIELD_IFACE_ADDR_LENGTH  = 1 << 6
};

typedef struct {
    uint64_t field_mask;
    const uct_device_addr_t *device_addr;
    const uct_iface_addr_t *iface_addr;
    uint64_t unused_reason_and_scope[3];
    size_t device_addr_length;
    size_t iface_addr_length;
} uct_iface_is_reachable_params_t;

enum {
    UCT_EP_IS_CONNECTED_FIELD_IFACE_ADDR = 1 << 1
};

typedef struct {
    uint64_t field_mask;
    const void *unused_device_address;
    const uct_iface_addr_t *iface_addr;
    const void *unused_ep_address;
} uct_ep_is_connected_params_t;

enum {
    UCT_IFACE_ATTR_FIELD_MAX_PUT_SGL_ZCOPY_COUNT = 1 << 0,
    UCT_IFACE_ATTR_FIELD_CAP_FLAGS               = 1 << 1
};

/* A macro in UCX too, so only a working scatter-list put can confirm it. */
#define UCT_IFACE_FLAG_V2_PUT_SGL_ZCOPY 1

typedef struct {
    uint64_t field_mask;
    size_t max_put_sgl_zcopy_count;
    struct {
        uint64_t flags;
    } cap;
    uint64_t unused_tokens[4];
} uct_iface_attr_v2_t;

/* UCX 1.23 inserted a member, and a bit for it. */
#define UCT_ZE_ABI_V23_IFACE_ATTR_FIELD_MAX_GET_SGL_ZCOPY_COUNT (1 << 1)
#define UCT_ZE_ABI_V23_IFACE_ATTR_FIELD_CAP_FLAGS               (1 << 2)
#define UCT_ZE_ABI_V23_IFACE_FLAG_GET_SGL_ZCOPY                 (1 << 1)

typedef struct {
    uint64_t field_mask;
    size_t max_put_sgl_zcopy_count;
    size_t max_get_sgl_zcopy_count;
    struct {
        uint64_t flags;
    } cap;
    uint64_t unused_tokens[4];
} uct_ze_abi_v23_iface_attr_t;

enum {
    UCT_EP_OP_PUT_SHORT = 3,
    UCT_EP_OP_GET_SHORT = 6
};

enum {
    UCT_PERF_ATTR_FIELD_OPERATION          = 1 << 0,
    UCT_PERF_ATTR_FIELD_LOCAL_MEMORY_TYPE  = 1 << 1,
    UCT_PERF_ATTR_FIELD_REMOTE_MEMORY_TYPE = 1 << 2,
    UCT_PERF_ATTR_FIELD_SEND_PRE_OVERHEAD  = 1 << 5,
    UCT_PERF_ATTR_FIELD_RECV_OVERHEAD      = 1 << 7,
    UCT_PERF_ATTR_FIELD_BANDWIDTH          = 1 << 8,
    UCT_PERF_ATTR_FIELD_PATH_BANDWIDTH     = 1 << 9,
    UCT_PERF_ATTR_FIELD_LATENCY            = 1 << 10
};

typedef struct {
    uint64_t field_mask;
    uint32_t operation;
    ucs_memory_type_t local_memory_type;
    ucs_memory_type_t remote_memory_type;
    uint32_t unused_devices;
    double send_pre_overhead;
    double unused_later_overhead;
    double recv_overhead;
    uct_ppn_bandwidth_t bandwidth;
    uct_ppn_bandwidth_t path_bandwidth;
    ucs_linear_func_t latency;
    uint64_t unused_tail[2];
} uct_perf_attr_t;

#endif
