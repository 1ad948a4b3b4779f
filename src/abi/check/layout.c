/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Lists each size, offset and constant of UCX that the plugin relies on, as
 * comments in the compiler's assembly output. compare.sh compiles it against
 * our declarations and against a UCX source tree, and compares the two lists.
 *
 * CHECK_TREE is defined for the tree. The other CHECK_* describe the tree on
 * both sides.
 */

#ifdef CHECK_TREE
#include <config.h>

#include <tools/perf/lib/libperf_int.h>
#include <ucm/bistro/bistro.h>
#include <ucm/bistro/bistro_int.h>
#include <ucm/event/event.h>
#include <ucm/util/reloc.h>
#include <ucp/core/ucp_context.h>
#include <ucp/core/ucp_mm.h>
#include <ucp/core/ucp_request.h>
#include <ucp/proto/proto_am.h>
#include <ucp/rma/rma.h>
#include <ucp/rma/rma_rndv.h>
#include <ucp/wireup/wireup.h>
#include <ucs/sys/sys.h>
#include <uct/base/uct_iface.h>
#include <uct/base/uct_md.h>
#define EITHER(_ours, _theirs) _theirs
#else
#include <abi/perftest.h>
#include <abi/ucm.h>
#include <abi/ucp.h>
#include <abi/ucs.h>
#include <abi/uct.h>
#define EITHER(_ours, _theirs) _ours
#endif

#include <ucs/config/global_opts.h>
#include <ucs/datastruct/mpool.h>
#include <ucs/datastruct/pgtable.h>
#include <ucs/memory/rcache.h>

/* clang-format off */
#define FACT(_name, _value) \
    __asm__ volatile("# fact " _name " = %c0" : : "i"((long)(_value)));

#define VALUE(_name) FACT(#_name, _name)
#define SIZE(_type)  FACT("size of " #_type, sizeof(_type))
#define PLACE(_name, _type, _member) \
    FACT("offset of " _name, offsetof(_type, _member)) \
    FACT("size of " _name, sizeof(((_type *)0)->_member))
#define FIELD(_type, _member) PLACE(#_type "." #_member, _type, _member)
#define FIELD_V23(_type, _member) \
    PLACE(#_type "." #_member, _type, EITHER(v23_##_member, _member))

/* These compile only if it is declared, with that number of arguments. */
#define CALL(_name, ...) \
    FACT("result of " #_name, sizeof((_name)(__VA_ARGS__)))
#define SLOT(_type, _member, ...) \
    FIELD(_type, _member) \
    FACT("result of " #_type "." #_member, \
         sizeof(((_type *)0)->_member(__VA_ARGS__)))

/* NOLINTBEGIN(bugprone-sizeof-expression,readability-function-size) */
void ucp(void)
{
    SIZE(ucp_am_handler_t)
    FIELD(ucp_am_handler_t, cb)
    FIELD(ucp_am_handler_t, proxy_cb)
    SIZE(ucp_atomic_req_hdr_t)
    FIELD(ucp_atomic_req_hdr_t, address)
    FIELD(ucp_atomic_req_hdr_t, length)
    FIELD(ucp_atomic_req_hdr_t, opcode)
    FIELD(ucp_atomic_req_hdr_t, req.ep_id)
    FIELD(ucp_request_t, status)
    FIELD(ucp_request_t, flags)
    FIELD(ucp_request_t, id)
    FIELD(ucp_request_t, user_data)
    FIELD(ucp_request_t, super_req)
    FIELD(ucp_request_t, send.ep)
    FIELD(ucp_request_t, send.cb)
    FIELD(ucp_request_t, send.state.dt_iter.mem_info.type)
    FIELD(ucp_request_t, send.state.uct_comp)
    FIELD(ucp_request_t, send.rndv.remote_req_id)
    SIZE(ucp_put_hdr_t)
    FIELD(ucp_put_hdr_t, address)
    FIELD(ucp_put_hdr_t, ep_id)
    FIELD(ucp_put_hdr_t, mem_type)
    SIZE(ucp_get_req_hdr_t)
    FIELD(ucp_get_req_hdr_t, address)
    FIELD(ucp_get_req_hdr_t, length)
    FIELD(ucp_get_req_hdr_t, req.ep_id)
    FIELD(ucp_get_req_hdr_t, req.req_id)
    FIELD(ucp_get_req_hdr_t, mem_type)
    SIZE(ucp_request_data_hdr_t)
    FIELD(ucp_request_data_hdr_t, req_id)
    VALUE(UCP_WIREUP_MSG_EP_REMOVED)
    SIZE(ucp_rma_rndv_rts_hdr_t)
    FIELD(ucp_rma_rndv_rts_hdr_t, super.sreq.ep_id)
    FIELD(ucp_rma_rndv_rts_hdr_t, super.size)
    FIELD(ucp_rma_rndv_rts_hdr_t, address)
    FIELD(ucp_rma_rndv_rts_hdr_t, mem_type)
    SIZE(ucp_rndv_rtr_req_hdr_t)
    FIELD(ucp_rndv_rtr_req_hdr_t, super.sreq_id)
    FIELD(ucp_rndv_rtr_req_hdr_t, super.address)
    FIELD(ucp_rndv_rtr_req_hdr_t, super.size)
    FIELD(ucp_rndv_rtr_req_hdr_t, req.ep_id)
    FIELD(ucp_rndv_rtr_req_hdr_t, address)
    FIELD(ucp_rndv_rtr_req_hdr_t, mem_type)
    SIZE(ucp_mem_t)
    FIELD(ucp_mem_t, context)
    FIELD(ucp_mem_t, alloc_method)
    FIELD(ucp_mem_t, mem_type)
    FIELD(ucp_mem_t, alloc_md_index)
    FIELD(ucp_mem_t, md_map)
    FIELD(ucp_mem_t, parent)
}

void components(void)
{
    SIZE(uct_component_t)
    FIELD(uct_component_t, name)
    SLOT(uct_component_t, query_md_resources, 0, 0, 0)
    SLOT(uct_component_t, md_open, 0, 0, 0, 0)
    FIELD(uct_component_t, cm_open)
    SLOT(uct_component_t, rkey_unpack, 0, 0, 0, 0, 0)
    SLOT(uct_component_t, rkey_ptr, 0, 0, 0, 0, 0)
    SLOT(uct_component_t, rkey_release, 0, 0, 0)
    SLOT(uct_component_t, rkey_compare, 0, 0, 0, 0, 0)
    FIELD(uct_component_t, md_config)
    FIELD(uct_component_t, cm_config)
    FIELD(uct_component_t, tl_list)
    FIELD(uct_component_t, list)
    FIELD(uct_component_t, md_vfs_init)

    SIZE(uct_tl_t)
    FIELD(uct_tl_t, name)
    SLOT(uct_tl_t, query_devices, 0, 0, 0)
    SLOT(uct_tl_t, iface_open, 0, 0, 0, 0, 0)
    FIELD(uct_tl_t, config)

    CALL(uct_component_register, 0)
    CALL(uct_tl_register, 0, 0)
    CALL(uct_single_device_resource, 0, 0, 0, 0, 0, 0)
}

void memory_domains(void)
{
    SIZE(uct_md_t)
    FIELD(uct_md_t, ops)
    FIELD(uct_md_t, component)

    SLOT(uct_md_ops_t, close, 0)
    SLOT(uct_md_ops_t, query, 0, 0)
    SLOT(uct_md_ops_t, mem_alloc, 0, 0, 0, 0, 0, 0, 0, 0)
    SLOT(uct_md_ops_t, mem_free, 0, 0)
    FIELD(uct_md_ops_t, mem_advise)
    SLOT(uct_md_ops_t, mem_reg, 0, 0, 0, 0, 0)
    SLOT(uct_md_ops_t, mem_dereg, 0, 0)
    SLOT(uct_md_ops_t, mem_query, 0, 0, 0, 0)
    SLOT(uct_md_ops_t, mkey_pack, 0, 0, 0, 0, 0, 0)
    FIELD(uct_md_ops_t, mem_attach)
    SLOT(uct_md_ops_t, detect_memory_type, 0, 0, 0, 0)
    FIELD(uct_md_ops_t, mem_elem_pack)

    SIZE(uct_md_attr_v2_t)
    FIELD(uct_md_attr_v2_t, max_alloc)
    FIELD(uct_md_attr_v2_t, flags)
    FIELD(uct_md_attr_v2_t, reg_mem_types)
    FIELD(uct_md_attr_v2_t, cache_mem_types)
    FIELD(uct_md_attr_v2_t, detect_mem_types)
    FIELD(uct_md_attr_v2_t, alloc_mem_types)
    FIELD(uct_md_attr_v2_t, access_mem_types)
    FIELD(uct_md_attr_v2_t, dmabuf_mem_types)
    FIELD(uct_md_attr_v2_t, rkey_packed_size)
    FIELD(uct_md_attr_v2_t, required_mem_flags)
    VALUE(UCT_MD_FLAG_INVALIDATE_RMA)
    VALUE(UCT_MD_FLAG_MEMTYPE_COPY)

    CALL(uct_md_query_single_md_resource, 0, 0, 0)
    CALL(uct_md_query_empty_md_resource, 0, 0)
    CALL(uct_md_base_md_query, 0)
    CALL(uct_md_stub_rkey_unpack, 0, 0, 0, 0, 0)
    CALL(uct_base_rkey_compare, 0, 0, 0, 0, 0)
}

void memory_parameters(void)
{
    SIZE(uct_md_mem_attr_v2_t)
    FIELD(uct_md_mem_attr_v2_t, field_mask)
    FIELD(uct_md_mem_attr_v2_t, mem_type)
    FIELD(uct_md_mem_attr_v2_t, sys_dev)
    FIELD(uct_md_mem_attr_v2_t, base_address)
    FIELD(uct_md_mem_attr_v2_t, alloc_length)
    FIELD(uct_md_mem_attr_v2_t, dmabuf_fd)
    FIELD(uct_md_mem_attr_v2_t, dmabuf_offset)
    FIELD(uct_md_mem_attr_v2_t, mem_flags)
    VALUE(UCT_MD_MEM_ATTR_V2_FIELD_MEM_TYPE)
    VALUE(UCT_MD_MEM_ATTR_V2_FIELD_SYS_DEV)
    VALUE(UCT_MD_MEM_ATTR_V2_FIELD_BASE_ADDRESS)
    VALUE(UCT_MD_MEM_ATTR_V2_FIELD_ALLOC_LENGTH)
    VALUE(UCT_MD_MEM_ATTR_V2_FIELD_DMABUF_FD)
    VALUE(UCT_MD_MEM_ATTR_V2_FIELD_DMABUF_OFFSET)
    VALUE(UCT_MD_MEM_ATTR_V2_FIELD_MEM_FLAGS)

    FIELD(uct_md_mem_reg_params_t, field_mask)
    FIELD(uct_md_mem_reg_params_t, flags)
    FIELD(uct_md_mem_reg_params_t, dmabuf_fd)
    FIELD(uct_md_mem_reg_params_t, dmabuf_offset)
    FIELD(uct_md_mem_reg_params_t, mem_type)
    VALUE(UCT_MD_MEM_REG_FIELD_DMABUF_FD)
    VALUE(UCT_MD_MEM_REG_FIELD_FLAGS)
    VALUE(UCT_MD_MEM_REG_FIELD_MEM_TYPE)

    FIELD(uct_md_mem_dereg_params_t, field_mask)
    FIELD(uct_md_mem_dereg_params_t, flags)
    FIELD(uct_md_mem_dereg_params_t, memh)
    FIELD(uct_md_mem_dereg_params_t, comp)
    VALUE(UCT_MD_MEM_DEREG_FIELD_MEMH)
    VALUE(UCT_MD_MEM_DEREG_FIELD_FLAGS)
    VALUE(UCT_MD_MEM_DEREG_FIELD_COMPLETION)
    VALUE(UCT_MD_MEM_DEREG_FLAG_INVALIDATE)

    FIELD(uct_md_mkey_pack_params_t, field_mask)
    FIELD(uct_md_mkey_pack_params_t, flags)
    VALUE(UCT_MD_MKEY_PACK_FIELD_FLAGS)
    VALUE(UCT_MD_MKEY_PACK_FLAG_INVALIDATE_RMA)
    VALUE(UCT_MD_MKEY_PACK_FLAG_EXPORT)

    FIELD(uct_rkey_unpack_params_t, field_mask)
    FIELD(uct_rkey_unpack_params_t, sys_device)
    VALUE(UCT_RKEY_UNPACK_FIELD_SYS_DEVICE)
    FIELD(uct_rkey_compare_params_t, field_mask)
}

void interfaces(void)
{
    SIZE(uct_iface_config_t)
    FIELD(uct_base_iface_t, super)
    FIELD(uct_base_ep_t, super)
#if CHECK_STATS
    SIZE(uct_base_iface_t)
    SIZE(uct_base_ep_t)
#else
    FACT("size of uct_base_iface_t",
         EITHER(offsetof(uct_base_iface_t, spare_stats),
                sizeof(uct_base_iface_t)))
    FACT("size of uct_base_ep_t",
         EITHER(offsetof(uct_base_ep_t, spare_stats), sizeof(uct_base_ep_t)))
#endif

    SLOT(uct_iface_internal_ops_t, iface_query_v2, 0, 0)
    SLOT(uct_iface_internal_ops_t, iface_estimate_perf, 0, 0)
    FIELD(uct_iface_internal_ops_t, iface_vfs_refresh)
    FIELD(uct_iface_internal_ops_t, ep_query)
    FIELD(uct_iface_internal_ops_t, ep_invalidate)
    FIELD(uct_iface_internal_ops_t, ep_connect_to_ep_v2)
    SLOT(uct_iface_internal_ops_t, iface_is_reachable_v2, 0, 0)
    SLOT(uct_iface_internal_ops_t, ep_is_connected, 0, 0)
    FIELD(uct_iface_internal_ops_t, ep_get_device_ep)
    SLOT(uct_iface_internal_ops_t, ep_put_sgl_zcopy, 0, 0, 0, 0, 0, 0, 0, 0, 0,
         0)

    CALL(uct_base_iface_query, 0, 0)
    CALL(uct_iface_base_query_v2, 0, 0)
    CALL(uct_base_iface_estimate_perf, 0, 0)
    CALL(uct_base_iface_progress_enable, 0, 0)
    CALL(uct_base_iface_progress_disable, 0, 0)
    CALL(uct_base_iface_is_reachable, 0, 0, 0)
    CALL(uct_iface_scope_is_reachable, 0, 0)
    CALL(uct_iface_fill_info_str_buf, 0, " ")
    CALL(uct_iface_handle_ep_err, 0, 0, 0)
}

void interface_parameters(void)
{
    FIELD(uct_iface_is_reachable_params_t, field_mask)
    FIELD(uct_iface_is_reachable_params_t, device_addr)
    FIELD(uct_iface_is_reachable_params_t, iface_addr)
    FIELD(uct_iface_is_reachable_params_t, device_addr_length)
    FIELD(uct_iface_is_reachable_params_t, iface_addr_length)
    VALUE(UCT_IFACE_IS_REACHABLE_FIELD_DEVICE_ADDR)
    VALUE(UCT_IFACE_IS_REACHABLE_FIELD_IFACE_ADDR)
    VALUE(UCT_IFACE_IS_REACHABLE_FIELD_DEVICE_ADDR_LENGTH)
    VALUE(UCT_IFACE_IS_REACHABLE_FIELD_IFACE_ADDR_LENGTH)

    FIELD(uct_ep_is_connected_params_t, field_mask)
    FIELD(uct_ep_is_connected_params_t, iface_addr)
    VALUE(UCT_EP_IS_CONNECTED_FIELD_IFACE_ADDR)

    FIELD(uct_iface_attr_v2_t, field_mask)
    FIELD(uct_iface_attr_v2_t, max_put_sgl_zcopy_count)
    VALUE(UCT_IFACE_ATTR_FIELD_MAX_PUT_SGL_ZCOPY_COUNT)
    VALUE(UCT_IFACE_FLAG_V2_PUT_SGL_ZCOPY)

    FIELD(uct_perf_attr_t, field_mask)
    FIELD(uct_perf_attr_t, local_memory_type)
    FIELD(uct_perf_attr_t, remote_memory_type)
    FIELD(uct_perf_attr_t, operation)
    FIELD(uct_perf_attr_t, send_pre_overhead)
    FIELD(uct_perf_attr_t, recv_overhead)
    FIELD(uct_perf_attr_t, bandwidth)
    FIELD(uct_perf_attr_t, path_bandwidth)
    FIELD(uct_perf_attr_t, latency)
    VALUE(UCT_PERF_ATTR_FIELD_LATENCY)
    VALUE(UCT_EP_OP_PUT_SHORT)
    VALUE(UCT_EP_OP_GET_SHORT)
    VALUE(UCT_PERF_ATTR_FIELD_OPERATION)
    VALUE(UCT_PERF_ATTR_FIELD_SEND_PRE_OVERHEAD)
    VALUE(UCT_PERF_ATTR_FIELD_BANDWIDTH)
    VALUE(UCT_PERF_ATTR_FIELD_PATH_BANDWIDTH)
    VALUE(UCT_PERF_ATTR_FIELD_LOCAL_MEMORY_TYPE)
    VALUE(UCT_PERF_ATTR_FIELD_REMOTE_MEMORY_TYPE)
    VALUE(UCT_PERF_ATTR_FIELD_RECV_OVERHEAD)
}

void what_differs_by_release(void)
{
#if CHECK_ELEM_RELEASE
    SIZE(uct_md_ops_t)
    FIELD_V23(uct_md_ops_t, mem_elem_release)
#else
    FACT("size of uct_md_ops_t",
         EITHER(offsetof(uct_md_ops_t, v23_mem_elem_release),
                sizeof(uct_md_ops_t)))
#endif

#if CHECK_MINOR == 22
    FACT("size of uct_iface_internal_ops_t",
         EITHER(offsetof(uct_iface_internal_ops_t, v23_ep_get_sgl_zcopy),
                sizeof(uct_iface_internal_ops_t)))
    FIELD(uct_iface_attr_v2_t, cap.flags)
    VALUE(UCT_IFACE_ATTR_FIELD_CAP_FLAGS)
#else
    SIZE(uct_iface_internal_ops_t)
    FIELD_V23(uct_iface_internal_ops_t, ep_get_sgl_zcopy)
    FIELD_V23(uct_iface_internal_ops_t, ep_outstanding_purge)
    PLACE("uct_iface_attr_v2_t.max_get_sgl_zcopy_count",
          EITHER(uct_ze_abi_v23_iface_attr_t, uct_iface_attr_v2_t),
          max_get_sgl_zcopy_count)
    FACT("UCT_IFACE_ATTR_FIELD_MAX_GET_SGL_ZCOPY_COUNT",
         EITHER(UCT_ZE_ABI_V23_IFACE_ATTR_FIELD_MAX_GET_SGL_ZCOPY_COUNT,
                UCT_IFACE_ATTR_FIELD_MAX_GET_SGL_ZCOPY_COUNT))
    PLACE("uct_iface_attr_v2_t.cap.flags",
          EITHER(uct_ze_abi_v23_iface_attr_t, uct_iface_attr_v2_t), cap.flags)
    FACT("UCT_IFACE_ATTR_FIELD_CAP_FLAGS",
         EITHER(UCT_ZE_ABI_V23_IFACE_ATTR_FIELD_CAP_FLAGS,
                UCT_IFACE_ATTR_FIELD_CAP_FLAGS))
#endif
}

void services_and_events(void)
{
    VALUE(UCS_SYS_NS_TYPE_NET)
    VALUE(UCS_SYS_NS_TYPE_PID)
    CALL(ucs_sys_get_ns, 0)
    CALL(ucs_pthread_create, 0, 0, 0, "%d", 0)
    CALL(ucs_read_file_number, 0, 0, "%d", 0)
    CALL(ucs_async_context_init, 0, 0)
    CALL(ucs_async_context_cleanup, 0)
    CALL(ucs_fatal_error_format, 0, 0, 0, "%d", 0)
    CALL(ucs_calloc, 0, 0, 0)
    CALL(ucs_malloc, 0, 0)
    CALL(ucs_free, 0)

    SIZE(ucm_event_installer_t)
    SLOT(ucm_event_installer_t, install, 0)
    FIELD(ucm_event_installer_t, get_existing_alloc)
    FIELD(ucm_event_installer_t, list)
    SIZE(ucm_reloc_patch_t)
    FIELD(ucm_reloc_patch_t, symbol)
    FIELD(ucm_reloc_patch_t, value)
    CALL(ucm_reloc_modify, 0)
    CALL(ucm_bistro_patch, 0, 0, 0, 0, 0)
    CALL(ucm_bistro_apply_patch_atomic, 0, 0, 0)
    CALL(ucm_event_enter)
    CALL(ucm_event_dispatch, 0, 0)
    CALL(ucm_event_leave)
}

/* Installed headers, but the plugin may be built with another release's. */
void public_structures(void)
{
    SIZE(uct_iface_ops_t)
    SIZE(uct_iface_attr_t)
    SIZE(ucm_event_t)
    SIZE(ucs_config_field_t)
    SIZE(ucs_mpool_t)
    SIZE(ucs_mpool_params_t)
    SIZE(ucs_pgtable_t)
    SIZE(ucs_rcache_params_t)
    SIZE(ucs_rcache_region_t)
    FIELD(ucs_global_opts_t, log_component)
    FIELD(ucs_global_opts_t, enable_memtype_cache)
}

void perftest(void)
{
    VALUE(UCX_PERF_API_UCP)
    VALUE(UCX_PERF_CMD_ADD)
    VALUE(UCX_PERF_CMD_CSWAP)
    FIELD(ucx_perf_accel_dev_t, mem_type)
    FIELD(ucx_perf_accel_dev_t, device_id)
    SLOT(ucx_perf_rte_t, group_index, 0)

    FIELD(ucx_perf_params_t, api)
    FIELD(ucx_perf_params_t, command)
    FIELD(ucx_perf_params_t, thread_count)
    FIELD(ucx_perf_params_t, send_mem_type)
    FIELD(ucx_perf_params_t, recv_mem_type)
    FIELD(ucx_perf_params_t, send_device)
    FIELD(ucx_perf_params_t, recv_device)
    FIELD(ucx_perf_params_t, device_thread_count)
    FIELD(ucx_perf_params_t, rte_group)
    FIELD(ucx_perf_params_t, rte)
    FIELD(ucx_perf_context_t, params)
    FACT("offset of ucx_perf_context_t.uct.md",
         offsetof(ucx_perf_context_t, uct.md) +
         EITHER((size_t)CHECK_ASSERT * UCT_ZE_ABI_ASYNC_ASSERT_SIZE, 0))

    SIZE(ucx_perf_allocator_t)
    FIELD(ucx_perf_allocator_t, mem_type)
    SLOT(ucx_perf_allocator_t, init, 0)
    SLOT(ucx_perf_allocator_t, uct_alloc, 0, 0, 0, 0)
    SLOT(ucx_perf_allocator_t, uct_free, 0, 0)
    SLOT(ucx_perf_allocator_t, memcpy, 0, 0, 0, 0, 0)
    SLOT(ucx_perf_allocator_t, memset, 0, 0, 0)
}
/* NOLINTEND(bugprone-sizeof-expression,readability-function-size) */
/* clang-format on */
