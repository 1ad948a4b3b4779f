/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Intel's driver puts small allocations at the very top of the address space.
 * ucs_pgtable_search_range() steps through addresses, and there a step can wrap
 * around to 0, after which it never ends. Every registration cache searches on
 * a miss and on a free, so ucp_mem_map() of such a buffer would hang.
 */

#include "abi.h"
#include "library.h"
#include "ucm.h"

#include <ucs/datastruct/pgtable.h>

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

static _Thread_local int uct_ze_abi_searched;

/* In UCX's tree, a call by name would be redirected like any other. */
static ucs_typeof(ucs_pgtable_search_range) * uct_ze_abi_ucx_search;

static void uct_ze_abi_search_range(const ucs_pgtable_t *table,
                                    ucs_pgt_addr_t from, ucs_pgt_addr_t to,
                                    ucs_pgt_search_callback_t callback,
                                    void *arg)
{
    uct_ze_abi_walk_t walk = {table, from, to, callback, arg, NULL};

    uct_ze_abi_searched = 1;
    if (!(to & UCS_BIT(63))) {
        uct_ze_abi_ucx_search(table, from, to, callback, arg);
    } else if (from <= to) {
        uct_ze_abi_walk(&walk, table->root, table->base,
                        table->base + UCS_MASK(table->shift));
    }
}

int uct_ze_abi_has_searched(void)
{
    return uct_ze_abi_searched;
}

void uct_ze_abi_patch_search(void)
{
    static ucm_reloc_patch_t patch = {.symbol = "ucs_pgtable_search_range",
                                      .value  = uct_ze_abi_search_range};

    uct_ze_abi_ucx_search = uct_ze_abi_symbol("libucs", patch.symbol);
    if (uct_ze_abi_ucx_search != NULL) {
        ucm_reloc_modify(&patch);
    }
}
