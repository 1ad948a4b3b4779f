/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What UCP needs beside a NIC, whose registration keeps GPU memory allocated.
 *
 * UCP's cache drops the registration of freed memory only at its next lookup,
 * which may never come, and no other thread may change that cache. So we step
 * in between the cache and UCP, and end such a registration ahead of the cache.
 */

#include "abi.h"
#include "library.h"
#include "ucm.h"

#include <ucp/api/ucp.h>
#include <ucs/memory/rcache.h>

#include <pthread.h>
#include <search.h>

/* A region of GPU memory in one of UCP's caches */
typedef struct {
    ucs_rcache_region_t *region; /* first, as the tree compares these */
    ucs_rcache_t *cache;
    void *context;
    ucs_list_link_t link;
    int is_released;
} uct_ze_abi_region_t;

typedef struct {
    pthread_mutex_t lock;
    void *tree;
    ucs_list_link_t valid;
    ucs_list_link_t forgotten; /* no lookup finds these any more */
} uct_ze_abi_regions_t;

/* The vector or the scatter list of the operation that UCP is setting up */
typedef struct {
    const ucp_dt_iov_t *entries;
    const ucp_dt_local_sgl_t *list;
    size_t count;
    size_t num_asked;
    int is_refused;
} uct_ze_abi_vector_t;

static uct_ze_abi_regions_t uct_ze_abi_regions;
static _Thread_local uct_ze_abi_vector_t *uct_ze_abi_vector;

static struct {
    _Atomic int is_present;
    int (*_Atomic is_gpu_memory)(uintptr_t address);
    ucs_rcache_ops_t our_ops;

    /* UCX's own */
    const ucs_rcache_ops_t *ops;
    ucs_typeof(ucs_rcache_create) * create;
    ucs_status_t (*query)(uct_md_h, uct_md_attr_v2_t *);
    ucs_status_t (*query_memory)(uct_md_h, const void *address, size_t length,
                                 uct_md_mem_attr_v2_t *);
    ucs_status_t (*start_vector)(ucp_context_h, void *entries, size_t count,
                                 size_t length, void *iterator,
                                 const ucp_request_param_t *);
    ucs_status_t (*start_list)(ucp_context_h, void *iterator,
                               const ucp_dt_local_sgl_t *,
                               const ucp_dt_remote_sgl_t *, size_t count,
                               const ucp_request_param_t *);
} uct_ze_abi_nic;

int uct_ze_abi_has_nic(void)
{
    return uct_ze_abi_nic.is_present;
}

static int uct_ze_abi_vector_is_refused(uct_ze_abi_vector_t *vector,
                                        uct_md_h md)
{
    while (!vector->is_refused && (vector->num_asked < vector->count)) {
        size_t i           = vector->num_asked++;
        ucp_dt_iov_t entry = (vector->list == NULL) ?
                                     vector->entries[i] :
                                     (ucp_dt_iov_t){vector->list->buffers[i],
                                                    vector->list->lengths[i]};
        uct_md_mem_attr_v2_t attr = {
                .field_mask = UCT_MD_MEM_ATTR_V2_FIELD_MEM_FLAGS};

        vector->is_refused =
                (entry.length > 0) &&
                (uct_ze_abi_nic.query_memory(md, entry.buffer, entry.length,
                                             &attr) == UCS_OK) &&
                !(attr.mem_flags & UCS_MEM_FLAG_REGISTRABLE);
    }
    return vector->is_refused;
}

/*
 * UCP chooses a vector's lanes by its first entry. It would give a NIC a later
 * one that has no registration, or that of a freed buffer. A build that asks
 * about each entry wants one answer for all.
 */
static ucs_status_t uct_ze_abi_query_memory(uct_md_h md, const void *address,
                                            size_t length,
                                            uct_md_mem_attr_v2_t *attr)
{
    ucs_status_t status =
            uct_ze_abi_nic.query_memory(md, address, length, attr);

    if ((status == UCS_OK) && (uct_ze_abi_vector != NULL) &&
        ((attr->mem_type == UCS_MEMORY_TYPE_ZE_DEVICE) ||
         (attr->mem_type == UCS_MEMORY_TYPE_ZE_HOST)) &&
        uct_ze_abi_vector_is_refused(uct_ze_abi_vector, md)) {
        attr->mem_flags &= ~UCS_MEM_FLAG_REGISTRABLE;
    }
    return status;
}

static ucs_status_t uct_ze_abi_start_vector(ucp_context_h context,
                                            void *entries, size_t count,
                                            size_t length, void *iterator,
                                            const ucp_request_param_t *params)
{
    uct_ze_abi_vector_t vector = {.entries = entries, .count = count};
    ucs_status_t status;

    uct_ze_abi_vector = (count > 1) ? &vector : NULL;
    status = uct_ze_abi_nic.start_vector(context, entries, count, length,
                                         iterator, params);
    uct_ze_abi_vector = NULL;
    return status;
}

static ucs_status_t uct_ze_abi_start_list(ucp_context_h context, void *iterator,
                                          const ucp_dt_local_sgl_t *local,
                                          const ucp_dt_remote_sgl_t *remote,
                                          size_t count,
                                          const ucp_request_param_t *params)
{
    uct_ze_abi_vector_t vector = {.list = local, .count = count};
    ucs_status_t status;

    uct_ze_abi_vector = (count > 1) ? &vector : NULL;
    status = uct_ze_abi_nic.start_list(context, iterator, local, remote, count,
                                       params);
    uct_ze_abi_vector = NULL;
    return status;
}

/* Each operation passes here, so this waits until there is a NIC. */
static void uct_ze_abi_hook_vectors(void)
{
    if (!uct_ze_abi_redirect("uct_md_mem_query_v2", uct_ze_abi_query_memory,
                             (void **)&uct_ze_abi_nic.query_memory) ||
        !uct_ze_abi_redirect("ucp_datatype_iov_iter_init",
                             uct_ze_abi_start_vector,
                             (void **)&uct_ze_abi_nic.start_vector) ||
        !uct_ze_abi_redirect("ucp_datatype_iter_sgl_init",
                             uct_ze_abi_start_list,
                             (void **)&uct_ze_abi_nic.start_list)) {
        ucs_diag("ze_copy: cannot step into this build of UCP, so a vector's "
                 "first entry decides whether a NIC gets all of it");
    }
}

/*
 * The IB domain lists device memory wherever Linux has the xe driver, even if
 * it takes no dma-buf. It would then fail each ucp_mem_map() of such memory.
 */
static ucs_status_t uct_ze_abi_query_domain(uct_md_h md, uct_md_attr_v2_t *attr)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    ucs_status_t status        = uct_ze_abi_nic.query(md, attr);

    if ((status != UCS_OK) ||
        !(attr->required_mem_flags & UCS_MEM_FLAG_REGISTRABLE)) {
        return status;
    }

    if (attr->flags & UCT_MD_FLAG_REG_DMABUF) {
        pthread_once(&once, uct_ze_abi_hook_vectors);
        uct_ze_abi_nic.is_present = 1;
    } else {
        attr->reg_mem_types &= ~UCS_BIT(UCS_MEMORY_TYPE_ZE_DEVICE);
    }
    return UCS_OK;
}

static int uct_ze_abi_compare_regions(const void *first, const void *second)
{
    uintptr_t left  = *(const uintptr_t *)first;
    uintptr_t right = *(const uintptr_t *)second;

    return (left > right) - (left < right);
}

/* If there is no room to note it, the cache ends it as late as it would. */
static ucs_status_t
uct_ze_abi_region_reg(void *context, ucs_rcache_t *cache, void *arg,
                      ucs_rcache_region_t *region, uint16_t flags)
{
    ucs_status_t status =
            uct_ze_abi_nic.ops->mem_reg(context, cache, arg, region, flags);
    uct_ze_abi_region_t *noted;

    if ((status != UCS_OK) ||
        !uct_ze_abi_nic.is_gpu_memory(region->super.start)) {
        return status;
    }

    noted = ucs_malloc(sizeof(*noted), "ze_region");
    if (noted == NULL) {
        return UCS_OK;
    }

    *noted = (uct_ze_abi_region_t){
            .region = region, .cache = cache, .context = context};
    pthread_mutex_lock(&uct_ze_abi_regions.lock);
    if (tsearch(noted, &uct_ze_abi_regions.tree, uct_ze_abi_compare_regions) !=
        NULL) {
        ucs_list_add_tail(&uct_ze_abi_regions.valid, &noted->link);
    } else {
        ucs_free(noted);
    }
    pthread_mutex_unlock(&uct_ze_abi_regions.lock);
    return UCS_OK;
}

static void uct_ze_abi_region_dereg(void *context, ucs_rcache_t *cache,
                                    ucs_rcache_region_t *region)
{
    uct_ze_abi_region_t **found, *noted = NULL;

    pthread_mutex_lock(&uct_ze_abi_regions.lock);
    found = (uct_ze_abi_region_t **)tfind((void *)&region,
                                          &uct_ze_abi_regions.tree,
                                          uct_ze_abi_compare_regions);
    if (found != NULL) {
        noted = *found;
        tdelete(noted, &uct_ze_abi_regions.tree, uct_ze_abi_compare_regions);
        ucs_list_del(&noted->link);
    }
    pthread_mutex_unlock(&uct_ze_abi_regions.lock);

    if ((noted == NULL) || !noted->is_released) {
        uct_ze_abi_nic.ops->mem_dereg(context, cache, region);
    }
    ucs_free(noted);
}

/* All of UCP's caches have the same operations. */
static ucs_status_t
uct_ze_abi_create_cache(const ucs_rcache_params_t *params, const char *name,
                        ucs_stats_node_t *stats, ucs_rcache_t **cache_p)
{
    ucs_rcache_params_t *changed = (ucs_rcache_params_t *)params;

    pthread_mutex_lock(&uct_ze_abi_regions.lock);
    if (uct_ze_abi_nic.ops == NULL) {
        uct_ze_abi_nic.ops               = params->ops;
        uct_ze_abi_nic.our_ops           = *params->ops;
        uct_ze_abi_nic.our_ops.mem_reg   = uct_ze_abi_region_reg;
        uct_ze_abi_nic.our_ops.mem_dereg = uct_ze_abi_region_dereg;
    }
    pthread_mutex_unlock(&uct_ze_abi_regions.lock);

    /* In place, on UCP's stack, as a later UCX may have a longer structure. */
    if (uct_ze_abi_nic.is_present && (params->ops == uct_ze_abi_nic.ops) &&
        (params->ucm_events & UCM_EVENT_VM_UNMAPPED)) {
        changed->ops = &uct_ze_abi_nic.our_ops;
    }
    return uct_ze_abi_nic.create(params, name, stats, cache_p);
}

void uct_ze_abi_forget_registrations(uintptr_t address, size_t size)
{
    ucm_event_t event = {.vm_unmapped = {(void *)address, size}};
    uct_ze_abi_region_t *noted, *next;

    /* Under the lock, so that no later region passes for a forgotten one. A
     * hook's caller has entered already, so that comes first. */
    ucm_event_enter();
    pthread_mutex_lock(&uct_ze_abi_regions.lock);
    ucs_list_for_each_safe (noted, next, &uct_ze_abi_regions.valid, link) {
        const ucs_pgt_region_t *range = &noted->region->super;

        if ((range->start - address < size) ||
            (address - range->start < range->end - range->start)) {
            ucs_list_del(&noted->link);
            ucs_list_add_tail(&uct_ze_abi_regions.forgotten, &noted->link);
        }
    }

    ucm_event_dispatch(UCM_EVENT_VM_UNMAPPED, &event);
    pthread_mutex_unlock(&uct_ze_abi_regions.lock);
    ucm_event_leave();
}

/* The cache clears the flag before it gives up its own reference. */
static int uct_ze_abi_only_cache_holds(ucs_rcache_region_t *region)
{
    return (__atomic_load_n(&region->refcount, __ATOMIC_ACQUIRE) == 1) &&
           (__atomic_load_n(&region->flags, __ATOMIC_ACQUIRE) &
            UCS_RCACHE_REGION_FLAG_PGTABLE);
}

void uct_ze_abi_release_forgotten(void)
{
    uct_ze_abi_region_t *noted, *next;

    pthread_mutex_lock(&uct_ze_abi_regions.lock);
    ucs_list_for_each_safe (noted, next, &uct_ze_abi_regions.forgotten, link) {
        if (uct_ze_abi_only_cache_holds(noted->region)) {
            uct_ze_abi_nic.ops->mem_dereg(noted->context, noted->cache,
                                          noted->region);
            noted->is_released = 1;
            ucs_list_del(&noted->link);
            ucs_list_head_init(&noted->link);
        }
    }
    pthread_mutex_unlock(&uct_ze_abi_regions.lock);
}

/* Also in a forked child, where another thread may have had the lock */
static void uct_ze_abi_init_regions(void)
{
    uct_ze_abi_regions =
            (uct_ze_abi_regions_t){.lock = PTHREAD_MUTEX_INITIALIZER};
    ucs_list_head_init(&uct_ze_abi_regions.valid);
    ucs_list_head_init(&uct_ze_abi_regions.forgotten);
}

static void uct_ze_abi_hook_nics(void)
{
    if ((pthread_atfork(NULL, NULL, uct_ze_abi_init_regions) == 0) &&
        uct_ze_abi_redirect("uct_md_query_v2", uct_ze_abi_query_domain,
                            (void **)&uct_ze_abi_nic.query) &&
        uct_ze_abi_redirect("ucs_rcache_create", uct_ze_abi_create_cache,
                            (void **)&uct_ze_abi_nic.create)) {
        return;
    }

    ucs_diag("ze_copy: cannot step into this build of UCP, so a NIC may keep "
             "freed GPU memory until UCP next registers a buffer");
    uct_ze_abi_nic.is_present = 1;
}

void uct_ze_abi_watch_nics(int (*is_gpu_memory)(uintptr_t address))
{
    static pthread_once_t has_regions = PTHREAD_ONCE_INIT;
    static pthread_once_t has_hooks   = PTHREAD_ONCE_INIT;

    uct_ze_abi_nic.is_gpu_memory = is_gpu_memory;
    pthread_once(&has_regions, uct_ze_abi_init_regions);

    /* A user of UCT alone may have opened us before UCP was loaded. */
    if (uct_ze_abi_symbol("libucp", "ucp_mem_map") != NULL) {
        pthread_once(&has_hooks, uct_ze_abi_hook_nics);
    }
}
