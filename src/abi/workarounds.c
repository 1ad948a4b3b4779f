/* Keeps clear of the faults of UCX that the plugin would otherwise meet. */

#include "abi.h"
#include "ucm.h"

#include <ucs/datastruct/pgtable.h>

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

typedef struct {
    const ucs_pgtable_t *table;
    ucs_pgt_addr_t from;
    ucs_pgt_addr_t to;
    ucs_pgt_search_callback_t callback;
    void *arg;
    const ucs_pgt_region_t *previous; /* a region may fill many entries */
} uct_ze_abi_walk_t;

/* Visits the entry that covers `start` to `last`, in the order of addresses. */
/* NOLINTNEXTLINE(misc-no-recursion): at most 16 levels */
static void uct_ze_abi_walk(uct_ze_abi_walk_t *walk, ucs_pgt_entry_t entry,
                            ucs_pgt_addr_t start, ucs_pgt_addr_t last)
{
    void *target        = (void *)(entry.value & UCS_PGT_ENTRY_PTR_MASK);
    ucs_pgt_addr_t step = ((last - start) / UCS_PGT_ENTRIES_PER_DIR) + 1;

    if ((last < walk->from) || (start > walk->to)) {
        return;
    }

    if (entry.value & UCS_PGT_ENTRY_FLAG_DIR) {
        for (size_t i = 0; i < UCS_PGT_ENTRIES_PER_DIR; ++i, start += step) {
            uct_ze_abi_walk(walk, ((ucs_pgt_dir_t *)target)->entries[i], start,
                            start + (step - 1));
        }
    } else if ((entry.value & UCS_PGT_ENTRY_FLAG_REGION) &&
               (target != walk->previous)) {
        walk->previous = target;
        walk->callback(walk->table, target, walk->arg);
    }
}

static void uct_ze_abi_search_range(const ucs_pgtable_t *table,
                                    ucs_pgt_addr_t from, ucs_pgt_addr_t to,
                                    ucs_pgt_search_callback_t callback,
                                    void *arg)
{
    uct_ze_abi_walk_t walk = {table, from, to, callback, arg, NULL};

    if (!(to & UCS_BIT(63))) {
        ucs_pgtable_search_range(table, from, to, callback, arg);
    } else if (from <= to) {
        uct_ze_abi_walk(&walk, table->root, table->base,
                        table->base + UCS_MASK(table->shift));
    }
}

/*
 * Intel's driver puts small allocations at the very top of the address space.
 * ucs_pgtable_search_range() steps through addresses, and there a step can wrap
 * around to 0, after which it never ends. Every registration cache searches on
 * a miss and on a free, so ucp_mem_map() of such a buffer would hang.
 */
static void uct_ze_abi_patch_search(void)
{
    static ucm_reloc_patch_t patch = {.symbol = "ucs_pgtable_search_range",
                                      .value  = uct_ze_abi_search_range};

    if (ucm_reloc_modify(&patch) != UCS_OK) {
        ucs_warn("ze: cannot mend UCX's search of GPU addresses. Set "
                 "UCX_RCACHE_ENABLE=n, or registering a small GPU buffer may "
                 "hang.");
    }
}

void uct_ze_abi_allow_top_addresses(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, uct_ze_abi_patch_search);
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
