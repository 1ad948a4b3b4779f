/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The ranges that have a handle of ucp_mem_map(), by which we judge a staged
 * request, as that has no key. Any thread may call these functions.
 */

#ifndef UCT_ZE_ABI_MAPPED_H
#define UCT_ZE_ABI_MAPPED_H

#include "abi.h"

/* Says that each handle will be added. Until then, all counts as mapped. */
void uct_ze_abi_mapped_start(void);

void uct_ze_abi_mapped_add(uint64_t start, uint64_t length,
                           ucs_memory_type_t type);

/* Ignores a range that was never added. */
void uct_ze_abi_mapped_remove(uint64_t start, uint64_t length);

#endif
