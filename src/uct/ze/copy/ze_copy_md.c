/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_copy.h"
#include "ze_copy_atomic.h"
#include "ze_copy_nic.h"

#include <uct/ze/base/ze_usage.h>
#include <uct/ze/handle/ze_compression.h>
#include <uct/ze/tl/ze_drain.h>
#include <uct/ze/tl/ze_md.h>
#include <uct/ze/tl/ze_settings.h>
#include <uct/ze/tl/ze_start.h>

#include <stdio.h>

/* Of registered memory */
typedef struct {
    uintptr_t address;
    size_t length; /* that its deregistration drains */
} uct_ze_copy_memh_t;

static ucs_config_field_t uct_ze_md_config_table[] = {
        UCT_ZE_MD_CONFIG_FIELD,

        {"DEVICE_ORDINAL", "auto",
         "GPU on which to allocate when UCX names none. 'auto' is the GPU of "
         "the\n"
         "buffer that UCX saw last, or else the first.",
         offsetof(uct_ze_md_config_t, device_ordinal), UCT_ZE_TYPE_ORDINAL},

        {.name = NULL}};

static ucs_status_t uct_ze_copy_md_query(uct_md_h md, uct_md_attr_v2_t *attr)
{
    /*
     * The key is empty, and only tells an application's copy from UCP's
     * staging. Registering is free, and where UCP does not cache it, each
     * ucp_mem_unmap() reaches us.
     */
    uct_md_base_md_query(attr);
    attr->flags = UCT_MD_FLAG_REG | UCT_MD_FLAG_NEED_RKEY;
    attr->access_mem_types =
            UCT_ZE_MEMORY_TYPES | UCS_BIT(UCS_MEMORY_TYPE_HOST);
    attr->reg_mem_types   = attr->access_mem_types;
    attr->cache_mem_types = uct_ze_abi_cacheable_types(attr->access_mem_types);

    /* Without a GPU, UCP needs us only to weigh a peer's device memory. */
    if (uct_ze_may_have_devices()) {
        attr->flags |= UCT_MD_FLAG_ALLOC;
        attr->max_alloc        = SIZE_MAX;
        attr->alloc_mem_types  = uct_ze_abi_safe_types(UCT_ZE_MEMORY_TYPES);
        attr->detect_mem_types = attr->alloc_mem_types;
        attr->dmabuf_mem_types =
                attr->alloc_mem_types & ~UCS_BIT(UCS_MEMORY_TYPE_ZE_MANAGED);
    }
    return UCS_OK;
}

static const uct_ze_device_t *uct_ze_copy_alloc_device(const uct_ze_md_t *md,
                                                       ucs_sys_device_t sys_dev)
{
    const uct_ze_device_t *device = md->device;

    if (sys_dev != UCS_SYS_DEVICE_ID_UNKNOWN) {
        return uct_ze_device_by_sys_dev(sys_dev);
    }
    if (device == NULL) {
        device = uct_ze_memory_recent_device();
    }
    return (device != NULL) ? device : uct_ze_device_at(0);
}

static ucs_status_t uct_ze_copy_allocate(const uct_ze_device_t *device,
                                         ucs_memory_type_t type, size_t size,
                                         void **address_p)
{
    ze_relaxed_allocation_limits_exp_desc_t any_size = {
            .stype = ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC,
            .flags = ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE};
    /* Also keeps it out of the driver's pools, which peers would map whole. */
    ze_external_memory_export_desc_t exportable = {
            .stype = ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC,
            .pNext = &any_size,
            .flags = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF};
    ze_device_mem_alloc_desc_t on_device = {
            .stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC,
            .pNext = &any_size};
    ze_host_mem_alloc_desc_t on_host = {
            .stype = ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC};
    ze_context_handle_t context = device->driver->context;

    switch (type) {
    case UCS_MEMORY_TYPE_ZE_HOST:
        on_host.pNext = &any_size;
        return UCT_ZE_TRY(zeMemAllocHost, context, &on_host, size, 0,
                          address_p);
    case UCS_MEMORY_TYPE_ZE_DEVICE:
        on_device.pNext = &exportable;
        return UCT_ZE_TRY(zeMemAllocDevice, context, &on_device, size, 0,
                          device->handle, address_p);
    case UCS_MEMORY_TYPE_ZE_MANAGED:
        return UCT_ZE_TRY(zeMemAllocShared, context, &on_device, &on_host, size,
                          0, device->handle, address_p);
    default:
        return UCS_ERR_UNSUPPORTED;
    }
}

static const char *uct_ze_copy_bytes_text(uint64_t bytes, char *text,
                                          size_t max)
{
    snprintf(text, max, "%lu", bytes);
    return (bytes == UCT_ZE_USAGE_UNKNOWN) ? "unknown" : text;
}

static void uct_ze_copy_report_full(const uct_ze_device_t *device, size_t size,
                                    ucs_log_level_t level)
{
    uct_ze_usage_t usage =
            uct_ze_usage_query(device->driver->handle, device->handle);
    char texts[2][24];

    ucs_log(level,
            "ze_copy: %s has no room for %zu bytes (free: %s; total: %s)",
            device->name, size,
            uct_ze_copy_bytes_text(usage.free_bytes, texts[0],
                                   sizeof(texts[0])),
            uct_ze_copy_bytes_text(usage.total_bytes, texts[1],
                                   sizeof(texts[1])));
}

/* The memory handle is the address. */
static ucs_status_t
uct_ze_copy_mem_alloc(uct_md_h md, size_t *length_p, void **address_p,
                      ucs_memory_type_t type, ucs_sys_device_t sys_dev,
                      unsigned flags, const char *purpose, uct_mem_h *memh_p)
{
    const uct_ze_device_t *device;
    uct_ze_memory_t memory;
    ucs_status_t status;

    if (!ucs_derived_of(md, uct_ze_md_t)->has_base) {
        return UCS_ERR_NO_DEVICE;
    }

    uct_ze_start();
    device = uct_ze_copy_alloc_device(ucs_derived_of(md, uct_ze_md_t), sys_dev);
    if (device == NULL) {
        ucs_diag("ze_copy: system device %u is not a Level Zero GPU", sys_dev);
        return UCS_ERR_NO_DEVICE;
    }

    status = uct_ze_copy_allocate(device, type, *length_p, address_p);
    if ((status == UCS_ERR_NO_MEMORY) && (type != UCS_MEMORY_TYPE_ZE_HOST)) {
        uct_ze_copy_report_full(device, *length_p,
                                (flags & UCT_MD_MEM_FLAG_HIDE_ERRORS) ?
                                        UCS_LOG_LEVEL_DIAG :
                                        UCS_LOG_LEVEL_ERROR);
    }
    if ((status == UCS_OK) && (type == UCS_MEMORY_TYPE_ZE_DEVICE) &&
        (uct_ze_memory_query((uintptr_t)*address_p, &memory) == UCS_OK) &&
        (memory.type == type)) {
        uct_ze_compression_note_plain(&memory);
    }
    *memh_p = *address_p;
    return status;
}

static ucs_status_t uct_ze_copy_mem_free(uct_md_h md, uct_mem_h memh)
{
    uct_ze_memory_t memory;

    if ((uct_ze_memory_query((uintptr_t)memh, &memory) != UCS_OK) ||
        (memory.driver == NULL)) {
        ucs_error("ze_copy: no buffer is allocated at %p", memh);
        return UCS_ERR_INVALID_ADDR;
    }

    uct_ze_drain(memory.base, memory.size);
    uct_ze_compression_forget(&memory);
    return UCT_ZE_CALL(zeMemFree, memory.driver->context, memh);
}

static ucs_status_t
uct_ze_copy_mem_reg(uct_md_h md, void *address, size_t length,
                    const uct_md_mem_reg_params_t *params, uct_mem_h *memh_p)
{
    /* Each eager message comes here, and glibc's calloc() takes a lock. */
    uct_ze_copy_memh_t *memh = ucs_malloc(sizeof(*memh), "ze_copy_memh");

    if (memh == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    *memh   = (uct_ze_copy_memh_t){(uintptr_t)address,
                                   uct_ze_abi_is_for_cache() ? 0 : length};
    *memh_p = memh;
    return UCS_OK;
}

static ucs_status_t
uct_ze_copy_mem_dereg(uct_md_h md, const uct_md_mem_dereg_params_t *params)
{
    uct_ze_copy_memh_t *memh =
            (params->field_mask & UCT_MD_MEM_DEREG_FIELD_MEMH) ? params->memh :
                                                                 NULL;

    if (memh == NULL) {
        return UCS_ERR_INVALID_PARAM;
    }

    /* An empty key cannot be made to fail. The registration stays. */
    if ((params->field_mask & UCT_MD_MEM_DEREG_FIELD_FLAGS) &&
        (params->flags & UCT_MD_MEM_DEREG_FLAG_INVALIDATE)) {
        return UCS_ERR_UNSUPPORTED;
    }

    uct_ze_drain(memh->address, memh->length);
    ucs_free(memh);
    return UCS_OK;
}

/*
 * Host memory is an error, on which UCP asks the next memory domain. Although
 * uct.h forbids a length of 0, UCP asks so about a vector's empty first entry.
 */
static ucs_status_t uct_ze_copy_mem_query(uct_md_h md, const void *address,
                                          size_t length,
                                          uct_md_mem_attr_v2_t *attr)
{
    uct_ze_memory_t memory;

    if (address == NULL) {
        return UCS_ERR_INVALID_PARAM;
    }

    uct_ze_start_if_due();

    /* As host memory it would crash the CPU; this way its transfer fails. */
    if ((uct_ze_memory_query((uintptr_t)address, &memory) != UCS_OK) &&
        uct_ze_memory_is_gpu_address((uintptr_t)address)) {
        memory = (uct_ze_memory_t){.type = UCS_MEMORY_TYPE_ZE_DEVICE,
                                   .base = (uintptr_t)address,
                                   .size = length};
    }
    if (memory.type == UCS_MEMORY_TYPE_HOST) {
        return UCS_ERR_INVALID_ADDR;
    }

    /* UCX always passes the whole structure, whichever fields it asks for. */
    uct_ze_memory_note_use(&memory);
    attr->mem_type     = uct_ze_abi_safe_type(memory.type);
    attr->sys_dev      = (memory.device != NULL) ? memory.device->sys_dev :
                                                   UCS_SYS_DEVICE_ID_UNKNOWN;
    attr->base_address = (void *)memory.base;
    attr->alloc_length = memory.size;
    if ((attr->field_mask & UCT_MD_MEM_ATTR_V2_FIELD_MEM_FLAGS) &&
        uct_ze_abi_has_nic() &&
        !uct_ze_copy_nic_takes(&memory, (uintptr_t)address, length)) {
        attr->mem_flags &= ~UCS_MEM_FLAG_REGISTRABLE;
    }
    if (attr->field_mask & (UCT_MD_MEM_ATTR_V2_FIELD_DMABUF_FD |
                            UCT_MD_MEM_ATTR_V2_FIELD_DMABUF_OFFSET)) {
        uct_ze_copy_nic_query_dmabuf(&memory, (uintptr_t)address, length, attr);
    }
    return UCS_OK;
}

static ucs_status_t uct_ze_copy_detect(uct_md_h md, const void *address,
                                       size_t length, ucs_memory_type_t *type_p)
{
    uct_md_mem_attr_v2_t attr = {.mem_type = UCS_MEMORY_TYPE_HOST};
    ucs_status_t status = uct_ze_copy_mem_query(md, address, length, &attr);

    *type_p = attr.mem_type;
    return (status == UCS_OK) ? UCS_OK : UCS_ERR_INVALID_ADDR;
}

static ucs_status_t
uct_ze_copy_mkey_pack(uct_md_h md, uct_mem_h memh, void *address, size_t length,
                      const uct_md_mkey_pack_params_t *params, void *packed)
{
    if (uct_ze_md_pack_flags(params) & UCT_MD_MKEY_PACK_FLAG_EXPORT) {
        return UCS_ERR_UNSUPPORTED;
    }
    return UCS_OK;
}

static void uct_ze_copy_md_close(uct_md_h md)
{
    uct_ze_copy_atomic_close();
    uct_ze_md_close(md);
}

static const uct_md_ops_t uct_ze_copy_md_ops = {
        .close              = uct_ze_copy_md_close,
        .query              = uct_ze_copy_md_query,
        .mem_alloc          = uct_ze_copy_mem_alloc,
        .mem_free           = uct_ze_copy_mem_free,
        .mem_reg            = uct_ze_copy_mem_reg,
        .mem_dereg          = uct_ze_copy_mem_dereg,
        .mem_query          = uct_ze_copy_mem_query,
        .mkey_pack          = uct_ze_copy_mkey_pack,
        .detect_memory_type = uct_ze_copy_detect,
        UCT_ZE_ABI_MD_STUBS,
};

static ucs_status_t
uct_ze_copy_md_open(uct_component_h component, const char *name,
                    const uct_md_config_t *md_config, uct_md_h *md_p)
{
    ucs_status_t status = uct_ze_md_open(component, &uct_ze_copy_md_ops,
                                         (const void *)md_config, md_p);

    if ((status == UCS_OK) && (uct_ze_num_devices() > 0)) {
        uct_ze_abi_bypass_memtype_cache();
    }
    if ((status == UCS_OK) && uct_ze_may_have_devices()) {
        uct_ze_copy_nic_open();
    }
    if (status == UCS_OK) {
        uct_ze_copy_atomic_open();
    }
    return status;
}

uct_component_t uct_ze_copy_component = {
        .name               = "ze_cpy",
        .query_md_resources = uct_ze_query_md_resources,
        .md_open            = uct_ze_copy_md_open,
        .rkey_unpack        = uct_md_stub_rkey_unpack,
        UCT_ZE_ABI_STUB(uct_component_t, rkey_ptr,
                        ucs_empty_function_return_unsupported),
        UCT_ZE_ABI_STUB(uct_component_t, rkey_release,
                        ucs_empty_function_return_success),
        .rkey_compare = uct_base_rkey_compare,
        .md_config    = {.name   = "ze_copy memory domain",
                         .prefix = UCT_ZE_COPY_PREFIX,
                         .table  = uct_ze_md_config_table,
                         .size   = sizeof(uct_ze_md_config_t)},
};
