/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * How a transport plugs into libuct. Members named unused_* only hold a place;
 * a void pointer in an operation stands for parameters that we never read.
 * Members named v23_* came with UCX 1.23. The 1.22 branch later got
 * mem_elem_release, and does not look at the others.
 */

#ifndef UCT_ZE_ABI_UCT_H
#define UCT_ZE_ABI_UCT_H

#include "uct_v2.h"

#include <ucs/config/parser.h>
#include <ucs/type/class.h>

typedef struct uct_component {
    char name[UCT_COMPONENT_NAME_MAX];
    ucs_status_t (*query_md_resources)(uct_component_h,
                                       uct_md_resource_desc_t **, unsigned *);
    ucs_status_t (*md_open)(uct_component_h, const char *name,
                            const uct_md_config_t *, uct_md_h *);
    ucs_status_t (*cm_open)(void);
    ucs_status_t (*rkey_unpack)(uct_component_h, const void *packed,
                                const uct_rkey_unpack_params_t *, uct_rkey_t *,
                                void **handle_p);
    ucs_status_t (*rkey_ptr)(uct_component_h, uct_rkey_t, void *handle,
                             uint64_t address, void **pointer_p);
    ucs_status_t (*rkey_release)(uct_component_h, uct_rkey_t, void *handle);
    ucs_status_t (*rkey_compare)(uct_component_h, uct_rkey_t, uct_rkey_t,
                                 const uct_rkey_compare_params_t *, int *order);
    ucs_config_global_list_entry_t md_config;
    ucs_config_global_list_entry_t cm_config;
    ucs_list_link_t tl_list;
    ucs_list_link_t list;
    uint64_t unused_flags;
    void (*md_vfs_init)(void);
} uct_component_t;

/* Here and below, a slot without parameters takes one of UCX's stubs. */
typedef struct uct_md_ops {
    void (*close)(uct_md_h);
    ucs_status_t (*query)(uct_md_h, uct_md_attr_v2_t *);
    ucs_status_t (*mem_alloc)(uct_md_h, size_t *length_p, void **address_p,
                              ucs_memory_type_t, ucs_sys_device_t,
                              unsigned flags, const char *purpose, uct_mem_h *);
    ucs_status_t (*mem_free)(uct_md_h, uct_mem_h);
    ucs_status_t (*mem_advise)(void);
    ucs_status_t (*mem_reg)(uct_md_h, void *address, size_t length,
                            const uct_md_mem_reg_params_t *, uct_mem_h *);
    ucs_status_t (*mem_dereg)(uct_md_h, const uct_md_mem_dereg_params_t *);
    ucs_status_t (*mem_query)(uct_md_h, const void *address, size_t length,
                              uct_md_mem_attr_v2_t *);
    ucs_status_t (*mkey_pack)(uct_md_h, uct_mem_h, void *address, size_t length,
                              const uct_md_mkey_pack_params_t *, void *packed);
    ucs_status_t (*mem_attach)(void);
    ucs_status_t (*detect_memory_type)(uct_md_h, const void *address,
                                       size_t length, ucs_memory_type_t *);
    ucs_status_t (*mem_elem_pack)(void);
    void (*v23_mem_elem_release)(void);
} uct_md_ops_t;

typedef struct uct_md {
    uct_md_ops_t *ops;
    uct_component_t *component;
} uct_md_t;

typedef struct uct_tl_device_resource uct_tl_device_resource_t;

typedef struct uct_tl {
    char name[UCT_TL_NAME_MAX];
    ucs_status_t (*query_devices)(uct_md_h, uct_tl_device_resource_t **,
                                  unsigned *);
    ucs_status_t (*iface_open)(uct_md_h, uct_worker_h,
                               const uct_iface_params_t *,
                               const uct_iface_config_t *, uct_iface_h *);
    ucs_config_global_list_entry_t config;
    ucs_list_link_t unused_link;
} uct_tl_t;

struct uct_iface_config {
    uint64_t unused_settings[4];
};

typedef ucs_status_t (*uct_ep_put_sgl_zcopy_func_t)(
        uct_ep_h, void *const *buffers, const size_t *lengths,
        const uct_mem_h *, const uint64_t *remote_addrs, const uct_rkey_t *,
        const size_t *counts, const size_t *strides, size_t count,
        uct_completion_t *);

typedef struct uct_iface_internal_ops {
    ucs_status_t (*iface_query_v2)(uct_iface_h, uct_iface_attr_v2_t *);
    ucs_status_t (*iface_estimate_perf)(uct_iface_h, uct_perf_attr_t *);
    void (*iface_vfs_refresh)(void);
    ucs_status_t (*ep_query)(void);
    ucs_status_t (*ep_invalidate)(void);
    ucs_status_t (*ep_connect_to_ep_v2)(void);
    int (*iface_is_reachable_v2)(uct_iface_h,
                                 const uct_iface_is_reachable_params_t *);
    int (*ep_is_connected)(uct_ep_h, const uct_ep_is_connected_params_t *);
    ucs_status_t (*ep_get_device_ep)(void);
    uct_ep_put_sgl_zcopy_func_t ep_put_sgl_zcopy;
    uct_ep_put_sgl_zcopy_func_t v23_ep_get_sgl_zcopy;
    ucs_status_t (*v23_ep_outstanding_purge)(void);
} uct_iface_internal_ops_t;

/* Members named spare_* exist only where UCX was built with statistics. */
typedef struct uct_base_iface {
    uct_iface_t super;
    uint64_t unused_state[110];
    void *spare_stats;
} uct_base_iface_t;

typedef struct uct_base_ep {
    uct_ep_t super;
    void *spare_stats;
} uct_base_ep_t;

void uct_component_register(uct_component_t *component);
void uct_tl_register(uct_component_t *component, uct_tl_t *tl);

ucs_status_t uct_md_query_single_md_resource(uct_component_t *component,
                                             uct_md_resource_desc_t **list_p,
                                             unsigned *count_p);
ucs_status_t uct_md_query_empty_md_resource(uct_md_resource_desc_t **list_p,
                                            unsigned *count_p);
void uct_md_base_md_query(uct_md_attr_v2_t *attr);
ucs_status_t uct_md_stub_rkey_unpack(uct_component_h component,
                                     const void *packed,
                                     const uct_rkey_unpack_params_t *params,
                                     uct_rkey_t *rkey_p, void **handle_p);
ucs_status_t uct_base_rkey_compare(uct_component_h component, uct_rkey_t first,
                                   uct_rkey_t second,
                                   const uct_rkey_compare_params_t *params,
                                   int *order);

ucs_status_t uct_single_device_resource(uct_md_h md, const char *name,
                                        uct_device_type_t type,
                                        ucs_sys_device_t sys_dev,
                                        uct_tl_device_resource_t **list_p,
                                        unsigned *count_p);
void uct_base_iface_query(uct_base_iface_t *iface, uct_iface_attr_t *attr);
ucs_status_t uct_iface_base_query_v2(uct_iface_h iface,
                                     uct_iface_attr_v2_t *attr);
ucs_status_t uct_base_iface_estimate_perf(uct_iface_h iface,
                                          uct_perf_attr_t *attr);
void uct_base_iface_progress_enable(uct_iface_h iface, unsigned flags);
void uct_base_iface_progress_disable(uct_iface_h iface, unsigned flags);
int uct_base_iface_is_reachable(uct_iface_h iface,
                                const uct_device_addr_t *device_addr,
                                const uct_iface_addr_t *iface_addr);
int uct_iface_scope_is_reachable(uct_iface_h iface,
                                 const uct_iface_is_reachable_params_t *params);
void uct_iface_fill_info_str_buf(const uct_iface_is_reachable_params_t *params,
                                 const char *format, ...) UCS_F_PRINTF(2, 3);
ucs_status_t uct_iface_handle_ep_err(uct_iface_h iface, uct_ep_h ep,
                                     ucs_status_t status);

#endif
