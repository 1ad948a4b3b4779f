/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Registration and base classes, whose calling rules are private to UCX. */

#include "abi.h"

/* The last two parameters are read only by a UCX built with statistics. */
ucs_status_t uct_base_iface_t_init(uct_base_iface_t *iface, ucs_class_t *cls,
                                   int *depth, const uct_iface_ops_t *ops,
                                   const uct_iface_internal_ops_t *internal_ops,
                                   uct_md_h md, uct_worker_h worker,
                                   const uct_iface_params_t *params,
                                   const uct_iface_config_t *config,
                                   ucs_stats_node_t *spare_stats_parent,
                                   const char *spare_name);

ucs_status_t uct_base_ep_t_init(uct_base_ep_t *ep, ucs_class_t *cls, int *depth,
                                uct_base_iface_t *iface);

extern void *uct_ze_abi_ucs_config_sscanf_table;

/*
 * UCX recognizes a nested table by the address of its parser, so that must be
 * the real function and not our jump to it.
 */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as our own tables nest */
static void uct_ze_abi_link_table(ucs_config_field_t *field)
{
    for (; field->name != NULL; ++field) {
        if (field->parser.read != ucs_config_sscanf_table) {
            continue;
        }

        field->parser.read = uct_ze_abi_ucs_config_sscanf_table;
        if (field->parser.arg == NULL) {
            field->parser.arg = uct_ze_abi.iface_config_table;
        } else {
            uct_ze_abi_link_table((ucs_config_field_t *)field->parser.arg);
        }
    }
}

void uct_ze_abi_register(uct_component_t *component, uct_tl_t *tl)
{
    static const ucs_config_global_list_entry_t no_settings =
            UCS_CONFIG_EMPTY_GLOBAL_LIST_ENTRY;

    component->cm_open     = ucs_empty_function_return_unsupported;
    component->md_vfs_init = ucs_empty_function;
    component->cm_config   = no_settings;
    ucs_list_head_init(&component->tl_list);

    uct_ze_abi_link_table(component->md_config.table);
    uct_ze_abi_link_table(tl->config.table);
    uct_component_register(component);
    uct_tl_register(component, tl);
}

ucs_status_t
uct_ze_abi_iface_init(uct_base_iface_t *iface, const uct_iface_ops_t *ops,
                      uct_iface_internal_ops_t *internal_ops, uct_md_h md,
                      uct_worker_h worker, const uct_iface_params_t *params,
                      const uct_iface_config_t *config)
{
    ucs_status_t (*unsupported)(void) = ucs_empty_function_return_unsupported;
    ucs_stats_node_t *stats           = ucs_stats_get_root();
    int depth                         = 1;

    internal_ops->iface_vfs_refresh        = ucs_empty_function;
    internal_ops->ep_query                 = unsupported;
    internal_ops->ep_invalidate            = unsupported;
    internal_ops->ep_connect_to_ep_v2      = unsupported;
    internal_ops->ep_get_device_ep         = unsupported;
    internal_ops->v23_ep_outstanding_purge = unsupported;
    if (internal_ops->v23_ep_get_sgl_zcopy == NULL) {
        /* A transport without it has the put's stub, which fits. */
        internal_ops->v23_ep_get_sgl_zcopy = internal_ops->ep_put_sgl_zcopy;
    }

    if ((params->field_mask & UCT_IFACE_PARAM_FIELD_STATS_ROOT) &&
        (params->stats_root != NULL)) {
        stats = params->stats_root;
    }
    return uct_base_iface_t_init(iface, uct_ze_abi.iface_class, &depth, ops,
                                 internal_ops, md, worker, params, config,
                                 stats, md->component->name);
}

void uct_ze_abi_iface_cleanup(uct_base_iface_t *iface)
{
    ucs_class_call_cleanup_chain(uct_ze_abi.iface_class, iface, -1);
}

void uct_ze_abi_set_get_sgl(uct_iface_internal_ops_t *ops,
                            uct_ep_put_sgl_zcopy_func_t get)
{
    ops->v23_ep_get_sgl_zcopy = get;
}

static void uct_ze_abi_v23_query_sgl(uct_ze_abi_v23_iface_attr_t *attr,
                                     size_t max_sgl_count)
{
    if (attr->field_mask &
        UCT_ZE_ABI_V23_IFACE_ATTR_FIELD_MAX_GET_SGL_ZCOPY_COUNT) {
        attr->max_get_sgl_zcopy_count = max_sgl_count;
    }
    if (attr->field_mask & UCT_ZE_ABI_V23_IFACE_ATTR_FIELD_CAP_FLAGS) {
        attr->cap.flags = UCT_IFACE_FLAG_V2_PUT_SGL_ZCOPY |
                          UCT_ZE_ABI_V23_IFACE_FLAG_GET_SGL_ZCOPY;
    }
}

ucs_status_t uct_ze_abi_iface_query_v2(uct_iface_h iface,
                                       uct_iface_attr_v2_t *attr,
                                       size_t max_sgl_count)
{
    ucs_status_t status = uct_iface_base_query_v2(iface, attr);

    if (attr->field_mask & UCT_IFACE_ATTR_FIELD_MAX_PUT_SGL_ZCOPY_COUNT) {
        attr->max_put_sgl_zcopy_count = max_sgl_count;
    }

    if (uct_ze_abi.minor != 22) {
        uct_ze_abi_v23_query_sgl((uct_ze_abi_v23_iface_attr_t *)attr,
                                 max_sgl_count);
    } else if (attr->field_mask & UCT_IFACE_ATTR_FIELD_CAP_FLAGS) {
        attr->cap.flags = UCT_IFACE_FLAG_V2_PUT_SGL_ZCOPY;
    }
    return status;
}

ucs_status_t uct_ze_abi_ep_init(uct_base_ep_t *ep, uct_base_iface_t *iface)
{
    int depth = 1;

    return uct_base_ep_t_init(ep, uct_ze_abi.ep_class, &depth, iface);
}

void uct_ze_abi_ep_cleanup(uct_base_ep_t *ep)
{
    ucs_class_call_cleanup_chain(uct_ze_abi.ep_class, ep, -1);
}
