/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Keeps clear of the faults of UCX that the plugin would otherwise meet. A
 * workaround that did not take effect says so, with what the user can do.
 */

#include "abi.h"
#include "ucm.h"

#include <ucs/datastruct/pgtable.h>

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static ucs_pgt_dir_t *uct_ze_abi_no_directory(const ucs_pgtable_t *table)
{
    return NULL;
}

/* Emptying a table searches it, and one of one entry needs no directory. */
static int uct_ze_abi_search_is_ours(void)
{
    ucs_pgt_region_t region = {UCS_PGT_ADDR_ALIGN, 2 * UCS_PGT_ADDR_ALIGN};
    UCT_ZE_ABI_PADDED(ucs_pgtable_t) table;

    ucs_pgtable_init(&table.known, uct_ze_abi_no_directory, NULL);
    if (ucs_pgtable_insert(&table.known, &region) == UCS_OK) {
        ucs_pgtable_purge(&table.known,
                          (ucs_pgt_search_callback_t)ucs_empty_function, NULL);
    }
    return uct_ze_abi_has_searched();
}

static void uct_ze_abi_mend_search(void)
{
    uct_ze_abi_patch_search();
    if (!uct_ze_abi_search_is_ours()) {
        ucs_warn("ze: cannot mend UCX's search of GPU addresses. Set "
                 "UCX_RCACHE_ENABLE=n, or registering a small GPU buffer may "
                 "hang.");
    }
}

void uct_ze_abi_allow_top_addresses(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, uct_ze_abi_mend_search);
}

/*
 * UCX holds its topology lock while it looks a device up in sysfs, and takes it
 * again for the debug line that reports a miss.
 */
int uct_ze_abi_topology_takes(const ucs_sys_bus_id_t *bus_id)
{
    char path[64];

    snprintf(path, sizeof(path), "/sys/bus/pci/devices/%04x:%02x:%02x.%x",
             bus_id->domain, bus_id->bus, bus_id->slot, bus_id->function);
    return !ucs_log_is_enabled(UCS_LOG_LEVEL_DEBUG) ||
           (access(path, F_OK) == 0);
}

/*
 * UCX takes any address that its memory type cache lacks for host memory, and
 * only hooks fill that cache. Level Zero cannot list what was allocated before
 * them, so with the cache on UCX would read GPU addresses with the CPU.
 */
void uct_ze_abi_bypass_memtype_cache(void)
{
    static const char nothing;
    const ucs_memtype_cache_t *cache;
    ucs_memory_info_t info;

    if (ucs_global_opts.enable_memtype_cache != UCS_NO) {
        ucs_log((ucs_global_opts.enable_memtype_cache == UCS_YES) ?
                        UCS_LOG_LEVEL_DIAG :
                        UCS_LOG_LEVEL_DEBUG,
                "ze_copy: turning the memory type cache off, as it cannot see "
                "all "
                "Level Zero allocations");
        ucs_global_opts_set_value("MEMTYPE_CACHE", "n");
    }

    /* UCP's fast paths trust an existing cache that is empty, even when off. */
    ucs_memtype_cache_update(&nothing, 1, UCS_MEMORY_TYPE_UNKNOWN,
                             UCS_SYS_DEVICE_ID_UNKNOWN, 0);

    cache = ucs_memtype_cache_global_instance;
    if ((ucs_memtype_cache_lookup(&info, 1, &info) != UCS_ERR_UNSUPPORTED) ||
        ((cache != NULL) && (cache->pgtable.num_regions == 0))) {
        ucs_warn("ze_copy: cannot turn UCX's memory type cache off. Set "
                 "UCX_MEMTYPE_CACHE=n, or UCX may take GPU memory for host "
                 "memory.");
    }
}

void uct_ze_abi_ask_first(uct_component_t *component)
{
    ucs_list_link_t *head = component->list.next;

    ucs_list_del(&component->list);
    ucs_list_add_head(head, &component->list);
}

static void uct_ze_abi_ignore_event(ucm_event_type_t type, ucm_event_t *event,
                                    void *arg)
{
}

/*
 * With a registration cache, UCP asserts that whatever it registers is
 * cacheable. But if that cache failed to start, for lack of memory hooks, UCP
 * crashes as it stages cacheable memory. So try the hooks as the cache will.
 */
uint64_t uct_ze_abi_cacheable_types(uint64_t types)
{
    const int events = UCM_EVENT_VM_UNMAPPED | UCM_EVENT_MEM_TYPE_FREE;

    if (!UCT_ZE_ABI_HAS_ASSERTIONS ||
        (ucm_set_event_handler(events, 1000, uct_ze_abi_ignore_event, NULL) !=
         UCS_OK)) {
        return 0;
    }
    ucm_unset_event_handler(events, uct_ze_abi_ignore_event, NULL);
    return types;
}
