/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The memory domain, and the module's entry point. */

#include "nic.h"

#include <ucs/vfs/base/vfs_cb.h>
#include <ucs/vfs/base/vfs_obj.h>

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

nic_counters_t nic_counters;

bool nic_is(const char *word)
{
    const char *words = getenv("NIC_STAND_IN");

    return (words != NULL) && (strstr(words, word) != NULL);
}

static bool nic_access_dmabuf(const nic_region_t *region, off_t at, void *data,
                              size_t length, bool writes)
{
    ssize_t done = -1;
    struct stat file;
    char path[48];
    int fd;

    snprintf(path, sizeof(path), "/proc/%d/fd/%d", region->pid, region->fd);
    fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0) {
        return false;
    }

    if ((fstat(fd, &file) == 0) && (file.st_ino == region->inode)) {
        done = writes ? pwrite(fd, data, length, at) :
                        pread(fd, data, length, at);
    }
    close(fd);
    return done == (ssize_t)length;
}

bool nic_access(const nic_region_t *region, uint64_t address, void *data,
                size_t length, bool writes)
{
    const struct iovec here = {data, length}, there = {(void *)address, length};
    uint64_t skipped = address - region->address;

    if ((skipped > region->length) || (length > region->length - skipped)) {
        return false;
    }
    if (region->fd >= 0) {
        return nic_access_dmabuf(region, (off_t)(region->offset + skipped),
                                 data, length, writes);
    }
    return (writes ? process_vm_writev : process_vm_readv)(
                   region->pid, &here, 1, &there, 1, 0) == (ssize_t)length;
}

static ucs_status_t nic_query(uct_md_h md, uct_md_attr_v2_t *attr)
{
    uct_md_base_md_query(attr);
    attr->flags            = UCT_MD_FLAG_REG | UCT_MD_FLAG_NEED_MEMH |
                             UCT_MD_FLAG_NEED_RKEY | UCT_MD_FLAG_INVALIDATE_RMA;
    attr->access_mem_types = UCS_BIT(UCS_MEMORY_TYPE_HOST);
    attr->reg_mem_types =
            attr->access_mem_types | UCS_BIT(UCS_MEMORY_TYPE_ZE_DEVICE);
    attr->cache_mem_types    = UCS_MASK(UCS_MEMORY_TYPE_LAST);
    attr->required_mem_flags = UCS_MEM_FLAG_REGISTRABLE;
    attr->rkey_packed_size   = sizeof(nic_region_t);
    if (!nic_is("no-dmabuf")) {
        attr->flags |= UCT_MD_FLAG_REG_DMABUF;
    }
    if (nic_is("claims-all")) {
        attr->detect_mem_types = UCS_BIT(UCS_MEMORY_TYPE_ROCM);
    }
    return UCS_OK;
}

static ucs_status_t nic_mem_query(uct_md_h md, const void *address,
                                  size_t length, uct_md_mem_attr_v2_t *attr)
{
    attr->mem_type     = UCS_MEMORY_TYPE_HOST;
    attr->sys_dev      = UCS_SYS_DEVICE_ID_UNKNOWN;
    attr->base_address = (void *)address;
    attr->alloc_length = length;
    return UCS_OK;
}

/* Linux wants the address and the offset alike within a page. */
static bool nic_hold_dmabuf(nic_region_t *region, int fd, uint64_t offset)
{
    struct stat file;

    if (((region->address - offset) % getpagesize() != 0) ||
        (fstat(fd, &file) != 0) ||
        (offset + region->length > (uint64_t)lseek(fd, 0, SEEK_END))) {
        return false;
    }

    region->offset = offset;
    region->inode  = file.st_ino;
    region->fd     = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    nic_counters.dmabufs += region->fd >= 0;
    return region->fd >= 0;
}

static ucs_status_t nic_reg(uct_md_h md, void *address, size_t length,
                            const uct_md_mem_reg_params_t *params,
                            uct_mem_h *memh_p)
{
    nic_region_t *region = malloc(sizeof(*region));
    bool is_held;
    char byte;

    if (region == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    *region = (nic_region_t){.address = (uintptr_t)address,
                             .length  = length,
                             .pid     = getpid(),
                             .fd      = -1};
    if ((params->field_mask & UCT_MD_MEM_REG_FIELD_DMABUF_FD) &&
        (params->dmabuf_fd != UCT_DMABUF_FD_INVALID)) {
        is_held = nic_hold_dmabuf(region, params->dmabuf_fd,
                                  params->dmabuf_offset);
    } else {
        is_held = nic_access(region, region->address, &byte, 1, false);
    }
    if (!is_held) {
        free(region);
        return UCS_ERR_IO_ERROR;
    }

    *memh_p = region;
    return UCS_OK;
}

static ucs_status_t nic_dereg(uct_md_h md,
                              const uct_md_mem_dereg_params_t *params)
{
    nic_region_t *region = params->memh;

    if (region->fd >= 0) {
        close(region->fd);
        --nic_counters.dmabufs;
    }
    free(region);

    if ((params->field_mask & UCT_MD_MEM_DEREG_FIELD_FLAGS) &&
        (params->flags & UCT_MD_MEM_DEREG_FLAG_INVALIDATE) &&
        (--params->comp->count == 0)) {
        params->comp->func(params->comp);
    }
    return UCS_OK;
}

static ucs_status_t
nic_pack(uct_md_h md, uct_mem_h memh, void *address, size_t length,
         const uct_md_mkey_pack_params_t *params, void *packed)
{
    memcpy(packed, memh, sizeof(nic_region_t));
    return UCS_OK;
}

static ucs_status_t nic_unpack(uct_component_h component, const void *packed,
                               const uct_rkey_unpack_params_t *params,
                               uct_rkey_t *rkey_p, void **handle_p)
{
    void *region = malloc(sizeof(nic_region_t));

    if (region == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    *rkey_p   = (uct_rkey_t)memcpy(region, packed, sizeof(nic_region_t));
    *handle_p = NULL;
    return UCS_OK;
}

static ucs_status_t nic_release(uct_component_h component, uct_rkey_t rkey,
                                void *handle)
{
    free((void *)rkey);
    return UCS_OK;
}

#define NIC_LACKS(_slot) \
    UCT_ZE_ABI_STUB(uct_md_ops_t, _slot, ucs_empty_function_return_unsupported)

static ucs_status_t nic_open(uct_component_h component, const char *name,
                             const uct_md_config_t *config, uct_md_h *md_p)
{
    static uct_md_ops_t ops = {
            UCT_ZE_ABI_STUB(uct_md_ops_t, close, ucs_empty_function),
            .query     = nic_query,
            .mem_reg   = nic_reg,
            .mem_dereg = nic_dereg,
            .mem_query = nic_mem_query,
            .mkey_pack = nic_pack,
            NIC_LACKS(mem_alloc),
            NIC_LACKS(mem_free),
            NIC_LACKS(detect_memory_type),
            UCT_ZE_ABI_MD_STUBS};
    static uct_md_t md = {&ops, &nic_component};

    *md_p = &md;
    return UCS_OK;
}

static ucs_config_field_t nic_no_settings[] = {{.name = NULL}};

uct_component_t nic_component = {
        .name               = "nic",
        .query_md_resources = uct_md_query_single_md_resource,
        .md_open            = nic_open,
        .rkey_unpack        = nic_unpack,
        UCT_ZE_ABI_STUB(uct_component_t, rkey_ptr,
                        ucs_empty_function_return_unsupported),
        .rkey_release = nic_release,
        .rkey_compare = uct_base_rkey_compare,
        .md_config    = {.name   = "a NIC's stand-in",
                         .prefix = "NIC_",
                         .table  = nic_no_settings}};

ucs_status_t ucs_module_global_init(void)
{
    if (uct_ze_abi_bind(__builtin_return_address(0), 1) != NULL) {
        return UCS_ERR_UNSUPPORTED;
    }

    /* Peers read its pages, as they do for UCX's cma. */
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);

    ucs_vfs_obj_add_dir(NULL, &nic_counters, "uct/ze/nic/0");
    ucs_vfs_obj_add_ro_file(&nic_counters, ucs_vfs_show_primitive,
                            (void *)&nic_counters.bytes, UCS_VFS_TYPE_ULONG,
                            "bytes");
    ucs_vfs_obj_add_ro_file(&nic_counters, ucs_vfs_show_primitive,
                            (void *)&nic_counters.dmabufs, UCS_VFS_TYPE_ULONG,
                            "dmabufs");
    uct_ze_abi_register(&nic_component, &nic_tl);
    return UCS_OK;
}
