/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The handle that ucp_mem_map() returns shares its registrations with UCP's
 * cache, which keeps them after ucp_mem_unmap(). A domain that calls its memory
 * uncacheable shares them all the same once a send has cached them, and fails
 * an assertion. So we step in as UCP completes such a handle, and put a
 * registration of its own in the place of ze_ipc's. A NIC's stays cached.
 *
 * ucp_mem_unmap() ends no registration that the cache has too, but it does free
 * what it allocated. So ours passes for the allocation, or goes with the real
 * one.
 *
 * We also list each handle's range. For us to learn of its end, one that has no
 * allocation pretends to.
 */

#include "abi.h"
#include "library.h"
#include "mapped.h"
#include "ucp.h"

#include <pthread.h>
#include <string.h>

/* What ucp_mem_map() calls its registrations in the log */
#define UCT_ZE_ABI_MAP_PURPOSE "user memory"

/* No method of UCT's. UCP only passes it on to uct_mem_free(). */
#define UCT_ZE_ABI_PRETENDED ((uct_alloc_method_t)(UCT_ALLOC_METHOD_LAST + 1))

/* The registration of memory that UCP has allocated */
typedef struct {
    ucs_list_link_t link;
    void *address;
    uct_mem_h memh;
} uct_ze_abi_allocated_t;

static struct {
    pthread_mutex_t lock;
    ucs_list_link_t allocated;
    _Atomic uct_ze_abi_unshare_func_t unshare;
    ucs_status_t (*_Atomic end)(uct_md_h, uct_mem_h);

    /* UCX's own functions */
    ucs_status_t (*reg)(void *context, ucp_mem_t *, uint64_t md_map,
                        unsigned flags, const char *purpose);
    ucs_status_t (*free)(const uct_allocated_memory_t *);
} uct_ze_abi_handles = {
        .lock      = PTHREAD_MUTEX_INITIALIZER,
        .allocated = UCS_LIST_INITIALIZER(&uct_ze_abi_handles.allocated,
                                          &uct_ze_abi_handles.allocated)};

static _Thread_local int uct_ze_abi_is_caching;

int uct_ze_abi_is_for_cache(void)
{
    return uct_ze_abi_is_caching;
}

static ucs_status_t uct_ze_abi_tie(ucp_mem_t *handle, unsigned md_index)
{
    uct_ze_abi_allocated_t *allocated;

    if (handle->alloc_method == UCT_ALLOC_METHOD_LAST) {
        handle->alloc_method   = UCT_ALLOC_METHOD_MD;
        handle->alloc_md_index = md_index;
        return UCS_OK;
    }

    allocated = ucs_malloc(sizeof(*allocated), "ze_allocated");
    if (allocated == NULL) {
        uct_ze_abi_handles.end(NULL, handle->uct[md_index]);
        return UCS_ERR_NO_MEMORY;
    }

    allocated->address = (void *)handle->super.super.start;
    allocated->memh    = handle->uct[md_index];
    pthread_mutex_lock(&uct_ze_abi_handles.lock);
    ucs_list_add_head(&uct_ze_abi_handles.allocated, &allocated->link);
    pthread_mutex_unlock(&uct_ze_abi_handles.lock);
    return UCS_OK;
}

static ucs_status_t uct_ze_abi_unshare(ucp_mem_t *handle)
{
    const ucs_pgt_region_t *range = &handle->super.super;

    for (uint64_t left = handle->md_map; left != 0; left &= left - 1) {
        unsigned index      = __builtin_ctzl(left);
        ucs_status_t status = uct_ze_abi_handles.unshare(
                &handle->uct[index], (void *)range->start,
                range->end - range->start, handle->mem_type);

        if (status == UCS_OK) {
            return uct_ze_abi_tie(handle, index);
        }
        if (status != UCS_ERR_NO_ELEM) {
            return status;
        }
    }
    return UCS_OK;
}

/* UCP may come again to add a domain. It leaves `prot` of such a handle 0. */
static void uct_ze_abi_list(ucp_mem_t *handle)
{
    const ucs_pgt_region_t *range = &handle->super.super;

    if (handle->super.prot != 0) {
        return;
    }

    handle->super.prot = 1;
    uct_ze_abi_mapped_add(range->start, range->end - range->start,
                          handle->mem_type);
    if (handle->alloc_method == UCT_ALLOC_METHOD_LAST) {
        handle->alloc_method = UCT_ZE_ABI_PRETENDED;
    }
}

/*
 * UCP chooses a NIC for what the application calls host memory, and skips the
 * registration if it is not. The operation would then use a null handle.
 */
static int uct_ze_abi_lacks_nic(const ucp_mem_t *handle, uint64_t missing,
                                unsigned flags, const char *purpose)
{
    /* A cached region keeps the type with which it was first mapped. */
    int may_pass_for_host = (handle->mem_type == UCS_MEMORY_TYPE_HOST) ||
                            (handle->mem_type == UCS_MEMORY_TYPE_ZE_MANAGED);

    return uct_ze_abi_has_nic() && may_pass_for_host && (missing != 0) &&
           !(handle->md_map & missing) &&
           !(flags & UCT_MD_MEM_FLAG_HIDE_ERRORS) &&
           (strcmp(purpose, UCT_ZE_ABI_MAP_PURPOSE) != 0);
}

/* Of UCP's handles, only the cache's regions have a count of references. */
static ucs_status_t uct_ze_abi_register_handle(void *context, ucp_mem_t *handle,
                                               uint64_t md_map, unsigned flags,
                                               const char *purpose)
{
    uint64_t missing = md_map & ~handle->md_map;
    ucs_status_t status;

    ucs_assert(handle->context == context);
    uct_ze_abi_is_caching = handle->super.refcount > 0;
    status = uct_ze_abi_handles.reg(context, handle, md_map, flags, purpose);
    uct_ze_abi_is_caching = 0;

    if ((status == UCS_OK) &&
        uct_ze_abi_lacks_nic(handle, missing, flags, purpose)) {
        ucs_error(
                "ze: the buffer at 0x%lx was passed as host memory, but no NIC "
                "can reach it. Pass its real memory type, or none.",
                handle->super.super.start);
        return UCS_ERR_INVALID_PARAM;
    }
    if ((status != UCS_OK) || (handle->super.refcount > 0)) {
        return status;
    }

    /* Without the cache, only the purpose tells these from a send's handles. */
    if ((handle->parent == NULL) || (handle->parent == handle)) {
        if (strcmp(purpose, UCT_ZE_ABI_MAP_PURPOSE) == 0) {
            uct_ze_abi_list(handle);
        }
        return UCS_OK;
    }

    status = uct_ze_abi_unshare(handle);
    if (status == UCS_OK) {
        uct_ze_abi_list(handle);
    }
    return status;
}

static uct_mem_h uct_ze_abi_untie(const void *address)
{
    uct_ze_abi_allocated_t *allocated;
    uct_mem_h memh = NULL;

    pthread_mutex_lock(&uct_ze_abi_handles.lock);
    ucs_list_for_each (allocated, &uct_ze_abi_handles.allocated, link) {
        if (allocated->address == address) {
            memh = allocated->memh;
            ucs_list_del(&allocated->link);
            ucs_free(allocated);
            break;
        }
    }
    pthread_mutex_unlock(&uct_ze_abi_handles.lock);
    return memh;
}

/* The application may have mapped memory that UCP allocated a second time. */
static ucs_status_t uct_ze_abi_free_memory(const uct_allocated_memory_t *memory)
{
    uct_mem_h memh;

    uct_ze_abi_mapped_remove((uintptr_t)memory->address, memory->length);
    if (memory->method == UCT_ZE_ABI_PRETENDED) {
        return UCS_OK;
    }

    if ((memory->method == UCT_ALLOC_METHOD_MD) &&
        ((void *)memory->md->ops->mem_free == (void *)uct_ze_abi_handles.end)) {
        return uct_ze_abi_handles.free(memory);
    }

    memh = uct_ze_abi_untie(memory->address);
    if (memh != NULL) {
        uct_ze_abi_handles.end(NULL, memh);
    }
    return uct_ze_abi_handles.free(memory);
}

static void uct_ze_abi_handles_lock(void)
{
    pthread_mutex_lock(&uct_ze_abi_handles.lock);
}

static void uct_ze_abi_handles_unlock(void)
{
    pthread_mutex_unlock(&uct_ze_abi_handles.lock);
}

static void uct_ze_abi_hook_handles(void)
{
    if ((pthread_atfork(uct_ze_abi_handles_lock, uct_ze_abi_handles_unlock,
                        uct_ze_abi_handles_unlock) != 0) ||
        !uct_ze_abi_redirect("uct_mem_free", uct_ze_abi_free_memory,
                             (void **)&uct_ze_abi_handles.free) ||
        !uct_ze_abi_redirect("ucp_memh_register", uct_ze_abi_register_handle,
                             (void **)&uct_ze_abi_handles.reg)) {
        ucs_warn("ze_ipc: cannot learn of ucp_mem_unmap() in this build of "
                 "UCX. Set UCX_RCACHE_ENABLE=n, or a buffer's keys will work "
                 "until it is freed.");
        return;
    }
    uct_ze_abi_mapped_start();
}

void uct_ze_abi_unshare_handles(uct_ze_abi_unshare_func_t unshare,
                                ucs_status_t (*end)(uct_md_h, uct_mem_h))
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    uct_ze_abi_handles.unshare = unshare;
    uct_ze_abi_handles.end     = end;
    if (uct_ze_abi_symbol("libucp", "ucp_mem_map") != NULL) {
        pthread_once(&once, uct_ze_abi_hook_handles);
    }
}
