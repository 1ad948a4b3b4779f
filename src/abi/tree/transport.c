/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Registration and base classes, by UCX's own macros. */

#include "abi.h"

#include <uct/api/version.h>

#define UCT_ZE_ABI_HAS_GET_SGL (UCT_API >= UCT_VERSION(1, 23))

#define UCT_ZE_ABI_SET(_slot, _stub) \
    ((_slot) = (ucs_typeof(_slot))(void (*)(void))(_stub))

#define UCT_ZE_ABI_LACK(_slot) \
    UCT_ZE_ABI_SET(_slot, ucs_empty_function_return_unsupported)

void uct_ze_abi_register(uct_component_t *component, uct_tl_t *tl)
{
    static const ucs_config_global_list_entry_t no_settings =
            UCS_CONFIG_EMPTY_GLOBAL_LIST_ENTRY;

    UCT_ZE_ABI_LACK(component->cm_open);
    UCT_ZE_ABI_SET(component->md_vfs_init, ucs_empty_function);
    component->cm_config = no_settings;
    ucs_list_head_init(&component->tl_list);

    uct_component_register(component);
    uct_tl_register(component, tl);
}

ucs_status_t
uct_ze_abi_iface_init(uct_base_iface_t *iface, const uct_iface_ops_t *ops,
                      uct_iface_internal_ops_t *internal_ops, uct_md_h md,
                      uct_worker_h worker, const uct_iface_params_t *params,
                      const uct_iface_config_t *config)
{
    UCS_V_UNUSED const char *name = md->component->name;
    UCS_V_UNUSED ucs_stats_node_t *stats =
            UCT_IFACE_PARAM_VALUE(params, stats_root, STATS_ROOT, NULL);

    UCT_ZE_ABI_SET(internal_ops->iface_vfs_refresh, ucs_empty_function);
    UCT_ZE_ABI_LACK(internal_ops->ep_query);
    UCT_ZE_ABI_LACK(internal_ops->ep_invalidate);
    UCT_ZE_ABI_LACK(internal_ops->ep_connect_to_ep_v2);
    UCT_ZE_ABI_LACK(internal_ops->ep_get_device_ep);
#if UCT_ZE_ABI_HAS_GET_SGL
    UCT_ZE_ABI_LACK(internal_ops->ep_outstanding_purge);
    if (internal_ops->ep_get_sgl_zcopy == NULL) {
        UCT_ZE_ABI_LACK(internal_ops->ep_get_sgl_zcopy);
    }
#endif

    if (stats == NULL) {
        stats = ucs_stats_get_root();
    }
    return UCS_CLASS_INIT(uct_base_iface_t, iface, (uct_iface_ops_t *)ops,
                          internal_ops, md, worker, params,
                          config UCS_STATS_ARG(stats) UCS_STATS_ARG(name));
}

void uct_ze_abi_iface_cleanup(uct_base_iface_t *iface)
{
    UCS_CLASS_CLEANUP(uct_base_iface_t, iface);
}

void uct_ze_abi_set_get_sgl(uct_iface_internal_ops_t *ops,
                            uct_ep_put_sgl_zcopy_func_t get)
{
#if UCT_ZE_ABI_HAS_GET_SGL
    ops->ep_get_sgl_zcopy = get;
#endif
}

ucs_status_t uct_ze_abi_iface_query_v2(uct_iface_h iface,
                                       uct_iface_attr_v2_t *attr,
                                       size_t max_sgl_count)
{
    uint64_t flags      = UCT_IFACE_FLAG_V2_PUT_SGL_ZCOPY;
    ucs_status_t status = uct_iface_base_query_v2(iface, attr);

#if UCT_ZE_ABI_HAS_GET_SGL
    flags |= UCT_IFACE_FLAG_V2_GET_SGL_ZCOPY;
    if (attr->field_mask & UCT_IFACE_ATTR_FIELD_MAX_GET_SGL_ZCOPY_COUNT) {
        attr->max_get_sgl_zcopy_count = max_sgl_count;
    }
#endif
    if (attr->field_mask & UCT_IFACE_ATTR_FIELD_MAX_PUT_SGL_ZCOPY_COUNT) {
        attr->max_put_sgl_zcopy_count = max_sgl_count;
    }
    if (attr->field_mask & UCT_IFACE_ATTR_FIELD_CAP_FLAGS) {
        attr->cap.flags = flags;
    }
    return status;
}

ucs_status_t uct_ze_abi_ep_init(uct_base_ep_t *ep, uct_base_iface_t *iface)
{
    return UCS_CLASS_INIT(uct_base_ep_t, ep, iface);
}

void uct_ze_abi_ep_cleanup(uct_base_ep_t *ep)
{
    UCS_CLASS_CLEANUP(uct_base_ep_t, ep);
}
