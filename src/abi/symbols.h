/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Every UCX function that the modules call. The modules link with no undefined
 * symbols, so a call to one that is missing here fails the build.
 */

#ifndef UCT_ZE_ABI_SYMBOLS_H
#define UCT_ZE_ABI_SYMBOLS_H

/* clang-format off */

/* In libucs, and in libucm which it depends on */
#define UCT_ZE_ABI_UCS_FUNCTIONS(_) \
    _(ucm_bistro_apply_patch_atomic) \
    _(ucm_bistro_patch) \
    _(ucm_event_dispatch) \
    _(ucm_event_enter) \
    _(ucm_event_leave) \
    _(ucm_reloc_modify) \
    _(ucm_set_event_handler) \
    _(ucm_unset_event_handler) \
    _(ucs_async_add_timer) \
    _(ucs_async_context_cleanup) \
    _(ucs_async_context_init) \
    _(ucs_async_remove_handler) \
    _(ucs_async_set_event_handler) \
    _(ucs_calloc) \
    _(ucs_class_call_cleanup_chain) \
    _(ucs_config_clone_string) \
    _(ucs_config_clone_table) \
    _(ucs_config_doc_nop) \
    _(ucs_config_help_generic) \
    _(ucs_config_help_table) \
    _(ucs_config_release_nop) \
    _(ucs_config_release_string) \
    _(ucs_config_release_table) \
    _(ucs_config_sprintf_bool) \
    _(ucs_config_sprintf_bw) \
    _(ucs_config_sprintf_enum) \
    _(ucs_config_sprintf_memunits) \
    _(ucs_config_sprintf_string) \
    _(ucs_config_sprintf_ternary_auto) \
    _(ucs_config_sprintf_time) \
    _(ucs_config_sprintf_ulunits) \
    _(ucs_config_sscanf_bw) \
    _(ucs_config_sscanf_enum) \
    _(ucs_config_sscanf_string) \
    _(ucs_config_sscanf_table) \
    _(ucs_config_sscanf_time_units) \
    _(ucs_crc32) \
    _(ucs_empty_function) \
    _(ucs_empty_function_return_success) \
    _(ucs_empty_function_return_unsupported) \
    _(ucs_fatal_error_format) \
    _(ucs_free) \
    _(ucs_get_system_id) \
    _(ucs_global_opts_set_value) \
    _(ucs_log_dispatch) \
    _(ucs_log_flush) \
    _(ucs_malloc) \
    _(ucs_memtype_cache_lookup) \
    _(ucs_memtype_cache_update) \
    _(ucs_mpool_chunk_free) \
    _(ucs_mpool_chunk_malloc) \
    _(ucs_mpool_cleanup) \
    _(ucs_mpool_get) \
    _(ucs_mpool_init) \
    _(ucs_mpool_params_reset) \
    _(ucs_mpool_put) \
    _(ucs_pgtable_init) \
    _(ucs_pgtable_insert) \
    _(ucs_pgtable_purge) \
    _(ucs_pthread_create) \
    _(ucs_rcache_create) \
    _(ucs_rcache_destroy) \
    _(ucs_rcache_get) \
    _(ucs_rcache_region_invalidate) \
    _(ucs_rcache_region_put) \
    _(ucs_rcache_set_default_params) \
    _(ucs_read_file_number) \
    _(ucs_stats_get_root) \
    _(ucs_status_string) \
    _(ucs_sys_get_ns) \
    _(ucs_topo_find_device_by_bus_id_and_user_value) \
    _(ucs_topo_sys_device_set_name) \
    _(ucs_vfs_obj_add_dir) \
    _(ucs_vfs_obj_add_ro_file) \
    _(ucs_vfs_obj_remove) \
    _(ucs_vfs_show_primitive)

#define UCT_ZE_ABI_UCT_FUNCTIONS(_) \
    _(uct_base_ep_t_init) \
    _(uct_base_iface_estimate_perf) \
    _(uct_base_iface_is_reachable) \
    _(uct_base_iface_progress_disable) \
    _(uct_base_iface_progress_enable) \
    _(uct_base_iface_query) \
    _(uct_base_iface_t_init) \
    _(uct_base_rkey_compare) \
    _(uct_component_register) \
    _(uct_iface_base_query_v2) \
    _(uct_iface_fill_info_str_buf) \
    _(uct_iface_handle_ep_err) \
    _(uct_iface_scope_is_reachable) \
    _(uct_md_base_md_query) \
    _(uct_md_mem_dereg) \
    _(uct_md_mem_reg) \
    _(uct_md_query_single_md_resource) \
    _(uct_md_stub_rkey_unpack) \
    _(uct_single_device_resource) \
    _(uct_tl_register)

/* clang-format on */

#endif
