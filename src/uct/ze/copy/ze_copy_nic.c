/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_copy_nic.h"

#include <uct/ze/handle/ze_handle.h>
#include <uct/ze/record/ze_record.h>

#include <ucs/memory/rcache.h>

#include <sys/param.h>

/* What the record keeps of an allocation */
enum {
    UCT_ZE_NIC_TAKES   = UCS_BIT(0),
    UCT_ZE_NIC_REFUSES = UCS_BIT(1),
    UCT_ZE_NIC_SPANNED = UCS_BIT(2) /* by a range that has a neighbour too */
};

static void uct_ze_copy_nic_forget(const uct_ze_memory_t *memory)
{
    uct_ze_abi_forget_registrations(memory->base, memory->size);
}

static int uct_ze_copy_nic_is_gpu_memory(uintptr_t address)
{
    uct_ze_memory_t memory;

    return (uct_ze_memory_query(address, &memory) == UCS_OK) &&
           (memory.type != UCS_MEMORY_TYPE_HOST);
}

void uct_ze_copy_nic_open(void)
{
    static const uct_ze_record_listener_t listener = {
            .on_free  = uct_ze_copy_nic_forget,
            .on_watch = uct_ze_abi_release_forgotten};

    uct_ze_abi_watch_nics(uct_ze_copy_nic_is_gpu_memory);
    uct_ze_record_listen(UCT_ZE_RECORD_NIC, &listener);
}

/* On success the caller closes the one descriptor. */
static uct_ze_error_t uct_ze_copy_nic_export(const uct_ze_memory_t *memory,
                                             uct_ze_object_t *object)
{
    uct_ze_error_t error = uct_ze_handle_export(memory, object);

    if (error != UCT_ZE_OK) {
        return error;
    }

    if (object->compressed) {
        error = UCT_ZE_ERR_COMPRESSED;
    } else if (object->fds.count > 1) {
        error = UCT_ZE_ERR_NO_ONE_DMABUF;
    } else if ((object->offset - memory->base) % getpagesize() != 0) {
        error = UCT_ZE_ERR_LAYOUT; /* Linux would refuse it */
    }
    if (error != UCT_ZE_OK) {
        uct_ze_fds_close(&object->fds);
    }
    return error;
}

static uct_ze_error_t uct_ze_copy_nic_examine(const uct_ze_memory_t *memory)
{
    uct_ze_object_t object;
    uct_ze_error_t error;

    /*
     * A registration outlives a change of mapping, as in vLLM's sleep. The NIC
     * would keep the old memory, and serve its bytes.
     */
    if (uct_ze_memory_ask_virtual(memory) != ZE_RESULT_ERROR_INVALID_ARGUMENT) {
        return UCT_ZE_ERR_REMAPPABLE;
    }

    error = uct_ze_copy_nic_export(memory, &object);
    if (error == UCT_ZE_OK) {
        uct_ze_fds_close(&object.fds);
    }

    /* A NIC pins ordinary pages by their address. */
    if ((memory->type == UCS_MEMORY_TYPE_ZE_HOST) &&
        uct_ze_memory_is_pinnable(memory->base)) {
        return UCT_ZE_OK;
    }
    return error;
}

static int uct_ze_copy_nic_takes_whole(const uct_ze_memory_t *memory)
{
    uct_ze_error_t error;
    uint8_t marks;

    if (uct_ze_record_mark(UCT_ZE_RECORD_NIC, memory, 0, 0, &marks) != UCS_OK) {
        return 0;
    }
    if ((marks == UCT_ZE_NIC_TAKES) || (marks & UCT_ZE_NIC_REFUSES)) {
        return marks == UCT_ZE_NIC_TAKES;
    }

    /* UCP would be served from a cached range that no NIC has registered. */
    uct_ze_copy_nic_forget(memory);

    error = UCT_ZE_OK;
    if (!(marks & UCT_ZE_NIC_TAKES)) {
        error = uct_ze_copy_nic_examine(memory);
    }
    if (error != UCT_ZE_OK) {
        ucs_info("ze_copy: no NIC gets the buffer at 0x%lx, so between nodes "
                 "it is staged, as %s. %s",
                 memory->base, uct_ze_errors[error].cause,
                 uct_ze_errors[error].remedy);
    }
    return (uct_ze_record_mark(UCT_ZE_RECORD_NIC, memory,
                               (error == UCT_ZE_OK) ? UCT_ZE_NIC_TAKES :
                                                      UCT_ZE_NIC_REFUSES,
                               UCT_ZE_NIC_SPANNED, &marks) == UCS_OK) &&
           (error == UCT_ZE_OK) && !(marks & UCT_ZE_NIC_REFUSES);
}

int uct_ze_copy_nic_takes(const uct_ze_memory_t *memory, uintptr_t address,
                          size_t length)
{
    uct_ze_memory_t piece = *memory;
    uint8_t marks;

    if ((memory->driver == NULL) ||
        (memory->type == UCS_MEMORY_TYPE_ZE_MANAGED)) {
        return 0;
    }
    if (uct_ze_range_contains(memory->base, memory->size, address, length)) {
        return uct_ze_copy_nic_takes_whole(memory);
    }

    /* No one dma-buf holds the range. */
    do {
        uct_ze_record_mark(UCT_ZE_RECORD_NIC, &piece, UCT_ZE_NIC_SPANNED, 0,
                           &marks);
    } while ((piece.base + piece.size - address < length) &&
             (uct_ze_memory_query(piece.base + piece.size, &piece) == UCS_OK) &&
             (piece.driver != NULL));
    return 0;
}

void uct_ze_copy_nic_query_dmabuf(const uct_ze_memory_t *memory,
                                  uintptr_t address, size_t length,
                                  uct_md_mem_attr_v2_t *attr)
{
    /* UCP's cache rounds both ends of a range. */
    size_t size          = roundup(memory->size, UCS_RCACHE_MIN_ALIGNMENT);
    uct_ze_error_t error = UCT_ZE_ERR_NO_ONE_DMABUF;
    uct_ze_object_t object;

    attr->dmabuf_fd     = UCT_DMABUF_FD_INVALID;
    attr->dmabuf_offset = 0;
    if ((memory->driver == NULL) ||
        (memory->type == UCS_MEMORY_TYPE_ZE_MANAGED)) {
        return;
    }

    if (uct_ze_range_contains(memory->base, size, address, length)) {
        error = uct_ze_copy_nic_export(memory, &object);
    }
    if (error != UCT_ZE_OK) {
        ucs_diag("ze_copy: the buffer at 0x%lx has no dma-buf, as %s", address,
                 uct_ze_errors[error].cause);
        return;
    }

    attr->dmabuf_offset = object.offset + (address - memory->base);
    if (attr->field_mask & UCT_MD_MEM_ATTR_V2_FIELD_DMABUF_FD) {
        attr->dmabuf_fd = object.fds.at[0];
    } else {
        uct_ze_fds_close(&object.fds);
    }
}
