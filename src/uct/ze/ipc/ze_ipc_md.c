/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_ipc.h"

#include <uct/ze/ipc/export/ze_ipc_memh.h>
#include <uct/ze/ipc/import/ze_ipc_rkey.h>
#include <uct/ze/ipc/relay/ze_ipc_server.h>
#include <uct/ze/status/ze_file.h>
#include <uct/ze/tl/pin/ze_host.h>
#include <uct/ze/tl/ze_drain.h>
#include <uct/ze/tl/ze_iface.h>
#include <uct/ze/tl/ze_md.h>

typedef struct {
    uct_ze_md_config_t super;
    uct_ze_ipc_config_t process;
    size_t pin_max_size;
} uct_ze_ipc_md_config_t;

static const char *uct_ze_ipc_route_names[] = {
        [UCT_ZE_IPC_ROUTE_AUTO]   = "auto",
        [UCT_ZE_IPC_ROUTE_SOCKET] = "socket",
        [UCT_ZE_IPC_ROUTE_PIDFD]  = "pidfd",
        [UCT_ZE_IPC_ROUTE_LAST]   = NULL};

/* These hold for the whole process, as the first memory domain found them. */
static ucs_config_field_t uct_ze_ipc_md_config_table[] = {
        UCT_ZE_MD_CONFIG_FIELD,

        {"ENABLE_CACHE", "y",
         "Keep peers' memory mapped after its last key is destroyed.",
         offsetof(uct_ze_ipc_md_config_t, process.enable_cache),
         UCT_ZE_TYPE_BOOL},

        {"CACHE_MAX_REGIONS", "4096", "Most mappings kept that no key uses.",
         offsetof(uct_ze_ipc_md_config_t, process.max_regions),
         UCT_ZE_TYPE_COUNT_FROM(0)},

        {"CACHE_MAX_SIZE", "8g",
         "Most bytes kept mapped that no key uses. Unless this is 0, the\n"
         "mapping used last is kept whatever its size.",
         offsetof(uct_ze_ipc_md_config_t, process.max_size),
         UCT_ZE_TYPE_SIZE(0, INFINITY, "such as 8g, or inf")},

        {"FD_ROUTE", "auto",
         "How to reach the socket that gives out a peer's buffers: by its\n"
         "name, by pidfd_getfd, or by the first of these that works.",
         offsetof(uct_ze_ipc_md_config_t, process.route),
         UCT_ZE_TYPE_ENUM(uct_ze_ipc_route_names, "auto, socket or pidfd")},

        {"SOCKET_DIR", "",
         "Directory for a second socket, by which peers in other network\n"
         "namespaces get descriptors. All containers must mount it.",
         offsetof(uct_ze_ipc_md_config_t, process.socket_dir),
         UCS_CONFIG_TYPE_STRING},

        {"ANY_USER", "n",
         "Give descriptors to any user's process that presents a key.",
         offsetof(uct_ze_ipc_md_config_t, process.any_user), UCT_ZE_TYPE_BOOL},

        {"PEER_TIMEOUT", "2s",
         "Time to wait for a sign of life from a peer, or 'inf'. An operation\n"
         "that waits in vain fails its endpoint.",
         offsetof(uct_ze_ipc_md_config_t, process.peer_timeout),
         UCT_ZE_TYPE_TIME(0.01, INFINITY, "of 10ms or more, or inf")},

        {"RELAY_SIZE", "32m",
         "Size of the buffer through which this process relays for one\n"
         "worker of a peer: a power of two from 1m to 1g.",
         offsetof(uct_ze_ipc_md_config_t, process.relay_size),
         UCT_ZE_TYPE_SIZE(0x1p20, 0x1p30,
                          "that is a power of two from 1m to 1g")},

        {"RELAY_MAX_SIZE", "1g",
         "Most bytes in all those buffers. New ones get smaller as it fills.\n"
         "With 0, the process neither relays for peers nor asks them to.",
         offsetof(uct_ze_ipc_md_config_t, process.relay_max_size),
         UCT_ZE_TYPE_SIZE(0, INFINITY, "of 1m or more, inf or 0")},

        {"PIN_MAX_SIZE", "auto",
         "Most bytes of registered host memory that are pinned for the GPUs.\n"
         "'auto' is a quarter of the machine's RAM, or 0 while Linux's NUMA\n"
         "balancing is on.",
         offsetof(uct_ze_ipc_md_config_t, pin_max_size),
         UCT_ZE_TYPE_SIZE_OR_AUTO},

        {"DEVICE_ORDINAL", "auto",
         "GPU on which a key is mapped when it is unpacked, and which copies\n"
         "for local host buffers. 'auto' is the GPU of the buffer that UCX\n"
         "saw last. A local device buffer is always copied by its own GPU.",
         offsetof(uct_ze_ipc_md_config_t, super.device_ordinal),
         UCT_ZE_TYPE_ORDINAL},

        {.name = NULL}};

static ucs_status_t uct_ze_ipc_md_query(uct_md_h md, uct_md_attr_v2_t *attr)
{
    uint64_t all = UCT_ZE_MEMORY_TYPES | UCS_BIT(UCS_MEMORY_TYPE_HOST);

    /*
     * Without NEED_MEMH, a local buffer may be of any type that we access. A
     * remote one needs a key, which host memory has only through the relay.
     */
    uct_md_base_md_query(attr);
    attr->flags            = UCT_MD_FLAG_REG | UCT_MD_FLAG_NEED_RKEY |
                             UCT_MD_FLAG_INVALIDATE_RMA | UCT_MD_FLAG_RKEY_PTR |
                             UCT_MD_FLAG_MEMTYPE_COPY;
    attr->access_mem_types = all;
    attr->reg_mem_types    = uct_ze_ipc_config_relays() ?
                                     all :
                                     UCS_BIT(UCS_MEMORY_TYPE_ZE_DEVICE);
    attr->cache_mem_types  = attr->reg_mem_types;
    attr->rkey_packed_size = sizeof(uct_ze_ipc_key_t);
    return UCS_OK;
}

/* UCP states the type, and its cached range may start in freed memory. */
static ucs_memory_type_t uct_ze_ipc_reg_type(uintptr_t address,
                                             ucs_memory_type_t stated)
{
    uct_ze_memory_t memory;

    if ((uct_ze_memory_query(address, &memory) != UCS_OK) &&
        ((address == 0) || uct_ze_memory_is_gpu_address(address))) {
        memory.type = UCS_MEMORY_TYPE_UNKNOWN;
    }
    if (memory.type == UCS_MEMORY_TYPE_ZE_DEVICE) {
        uct_ze_memory_note_use(&memory);
    }
    if ((stated == UCS_MEMORY_TYPE_ZE_DEVICE) ||
        ((memory.driver == NULL) && uct_ze_memory_is_virtual(address))) {
        return UCS_MEMORY_TYPE_ZE_DEVICE;
    }
    return memory.type;
}

/* Only what the application registers is pinned: the cache's has no end. */
static ucs_status_t uct_ze_ipc_register(void *address, size_t length,
                                        ucs_memory_type_t type, int is_cached,
                                        uct_mem_h *memh_p)
{
    int is_host             = type == UCS_MEMORY_TYPE_HOST;
    uct_ze_ipc_memh_t *memh = uct_ze_ipc_memh_create((uintptr_t)address, length,
                                                     is_host, is_cached);

    if (memh == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    if (is_host && !is_cached) {
        memh->pages = uct_ze_host_add((uintptr_t)address, length);
    }
    *memh_p = memh;
    return UCS_OK;
}

static ucs_status_t
uct_ze_ipc_mem_reg(uct_md_h md, void *address, size_t length,
                   const uct_md_mem_reg_params_t *params, uct_mem_h *memh_p)
{
    int is_quiet = (params->field_mask & UCT_MD_MEM_REG_FIELD_FLAGS) &&
                   (params->flags & UCT_MD_MEM_FLAG_HIDE_ERRORS);
    ucs_memory_type_t type = UCS_MEMORY_TYPE_UNKNOWN;

    if (params->field_mask & UCT_MD_MEM_REG_FIELD_MEM_TYPE) {
        type = params->mem_type;
    }

    type = uct_ze_ipc_reg_type((uintptr_t)address, type);
    if ((type == UCS_MEMORY_TYPE_UNKNOWN) ||
        ((type != UCS_MEMORY_TYPE_ZE_DEVICE) && !uct_ze_ipc_config_relays())) {
        ucs_log(is_quiet ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_ERROR,
                "ze_ipc: %p is not device memory", address);
        return UCS_ERR_INVALID_ADDR;
    }

    return uct_ze_ipc_register(address, length, type, uct_ze_abi_is_for_cache(),
                               memh_p);
}

static ucs_status_t uct_ze_ipc_unshare(uct_mem_h *memh_p, void *address,
                                       size_t length, ucs_memory_type_t type)
{
    if (!uct_ze_ipc_memh_is_cached(*memh_p)) {
        return UCS_ERR_NO_ELEM;
    }

    return uct_ze_ipc_register(address, length,
                               uct_ze_ipc_reg_type((uintptr_t)address, type), 0,
                               memh_p);
}

static ucs_status_t uct_ze_ipc_end(uct_ze_ipc_memh_t *memh)
{
    if (!memh->is_cached) {
        uct_ze_drain(memh->address, memh->length);
        uct_ze_host_remove(memh->pages);
    }
    return uct_ze_ipc_memh_destroy(memh);
}

/* We allocate nothing; see uct_ze_abi_unshare_handles(). */
static ucs_status_t uct_ze_ipc_mem_free(uct_md_h md, uct_mem_h memh)
{
    uct_ze_ipc_end(memh);
    return UCS_OK;
}

/* UCP keeps the completion on its stack, so that cannot be called later. */
static ucs_status_t
uct_ze_ipc_mem_dereg(uct_md_h md, const uct_md_mem_dereg_params_t *params)
{
    int notify = (params->field_mask & UCT_MD_MEM_DEREG_FIELD_FLAGS) &&
                 (params->flags & UCT_MD_MEM_DEREG_FLAG_INVALIDATE);
    ucs_status_t status;

    if (!(params->field_mask & UCT_MD_MEM_DEREG_FIELD_MEMH) ||
        (params->memh == NULL) ||
        (notify && (!(params->field_mask & UCT_MD_MEM_DEREG_FIELD_COMPLETION) ||
                    (params->comp == NULL)))) {
        return UCS_ERR_INVALID_PARAM;
    }

    status = uct_ze_ipc_end(params->memh);
    if (!notify) {
        return UCS_OK;
    }

    uct_completion_update_status(params->comp, status);
    if (--params->comp->count == 0) {
        params->comp->func(params->comp);
    }
    return UCS_OK;
}

static int uct_ze_ipc_can_serve(const uct_ze_ipc_memh_t *memh)
{
    uct_ze_error_t error;

    /* A later exit handler's transfers are staged, by its own thread. */
    if (uct_ze_is_inherited || (uct_ze_ipc_is_exiting && !memh->is_host)) {
        return 0;
    }
    if (uct_ze_ipc_server_start()) {
        return 1;
    }
    if (!memh->is_host) {
        error = uct_ze_file_may_have(UCT_ZE_IPC_TABLE_SIZE) ?
                        UCT_ZE_ERR_NO_FDS :
                        UCT_ZE_ERR_FILE_SIZE;
        UCT_ZE_WARN_ERROR(error,
                          "ze_ipc: cannot open a socket for peers, so they "
                          "stage the buffer at 0x%lx through the host",
                          memh->address);
    }
    return 0;
}

static ucs_status_t
uct_ze_ipc_mkey_pack(uct_md_h md, uct_mem_h tl_memh, void *address,
                     size_t length, const uct_md_mkey_pack_params_t *params,
                     void *packed)
{
    uct_ze_ipc_memh_t *memh = tl_memh;
    uct_ze_ipc_key_t key; /* as each unlock would wait for a shared `packed` */

    /* We state a size of 0 for such a key, so the caller has no room. */
    if (uct_ze_md_pack_flags(params) & UCT_MD_MKEY_PACK_FLAG_EXPORT) {
        return UCS_ERR_UNSUPPORTED;
    }

    /* UCT's first API passes no range. */
    if (address == NULL) {
        address = (void *)memh->address;
        length  = memh->length;
    }

    if (!uct_ze_ipc_can_serve(memh) ||
        (uct_ze_ipc_memh_pack(memh, (uintptr_t)address, ucs_max(length, 1),
                              &key) != UCT_ZE_OK)) {
        key = (uct_ze_ipc_key_t){.version = UCT_ZE_IPC_VERSION};
    }
    key.checksum = uct_ze_ipc_key_checksum(&key);
    memcpy(packed, &key, sizeof(key));
    return UCS_OK;
}

static ucs_status_t uct_ze_ipc_unpack(uct_component_h component,
                                      const void *packed,
                                      const uct_rkey_unpack_params_t *params,
                                      uct_rkey_t *rkey_p, void **handle_p)
{
    ucs_sys_device_t sys_dev = UCS_SYS_DEVICE_ID_UNKNOWN;

    if (params->field_mask & UCT_RKEY_UNPACK_FIELD_SYS_DEVICE) {
        sys_dev = params->sys_device;
    }
    *handle_p = NULL;
    return uct_ze_ipc_rkey_unpack(packed, sys_dev, &uct_ze_ipc_grant_table,
                                  rkey_p);
}

static void uct_ze_ipc_md_close(uct_md_h md)
{
    uct_ze_ipc_process_close();
    uct_ze_md_close(md);
}

static const uct_md_ops_t uct_ze_ipc_md_ops = {
        .close = uct_ze_ipc_md_close,
        .query = uct_ze_ipc_md_query,
        UCT_ZE_ABI_STUB(uct_md_ops_t, mem_alloc,
                        ucs_empty_function_return_unsupported),
        .mem_free  = uct_ze_ipc_mem_free,
        .mem_reg   = uct_ze_ipc_mem_reg,
        .mem_dereg = uct_ze_ipc_mem_dereg,
        UCT_ZE_ABI_STUB(uct_md_ops_t, mem_query,
                        ucs_empty_function_return_unsupported),
        .mkey_pack = uct_ze_ipc_mkey_pack,
        UCT_ZE_ABI_STUB(uct_md_ops_t, detect_memory_type,
                        ucs_empty_function_return_unsupported),
        UCT_ZE_ABI_MD_STUBS,
};

static ucs_status_t
uct_ze_ipc_md_open(uct_component_h component, const char *name,
                   const uct_md_config_t *md_config, uct_md_h *md_p)
{
    const uct_ze_ipc_md_config_t *config = (const void *)md_config;
    ucs_status_t status =
            uct_ze_md_open(component, &uct_ze_ipc_md_ops, &config->super, md_p);
    uct_ze_ipc_config_t process = config->process;
    uct_ze_md_t *md;

    if (status != UCS_OK) {
        return status;
    }

    uct_ze_abi_unshare_handles(uct_ze_ipc_unshare, uct_ze_ipc_mem_free);
    uct_ze_ipc_presence |= UCT_ZE_IPC_LEFT_OUT;
    uct_ze_host_set_limit(config->pin_max_size);
    md             = ucs_derived_of(*md_p, uct_ze_md_t);
    process.device = md->device;
    if (md->config_status == UCS_OK) {
        md->config_status = uct_ze_ipc_config_check(&process);
    }
    uct_ze_ipc_process_open((md->config_status == UCS_OK) ? &process : NULL);
    return UCS_OK;
}

/* UCT_COMPONENT_FLAG_RKEY_PTR would have UCP read imports with the CPU. */
uct_component_t uct_ze_ipc_component = {
        .name               = "ze_ipc",
        .query_md_resources = uct_ze_query_md_resources,
        .md_open            = uct_ze_ipc_md_open,
        .rkey_unpack        = uct_ze_ipc_unpack,
        .rkey_ptr           = uct_ze_ipc_rkey_ptr,
        .rkey_release       = uct_ze_ipc_rkey_release,
        .rkey_compare       = uct_ze_ipc_rkey_compare,
        .md_config          = {.name   = "ze_ipc memory domain",
                               .prefix = UCT_ZE_IPC_PREFIX,
                               .table  = uct_ze_ipc_md_config_table,
                               .size   = sizeof(uct_ze_ipc_md_config_t)},
};
