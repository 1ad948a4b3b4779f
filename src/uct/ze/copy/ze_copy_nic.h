/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Which memory a NIC may register, and the dma-bufs for that. Any thread may
 * call these functions while a memory domain of ze_copy is open.
 */

#ifndef UCT_ZE_COPY_NIC_H
#define UCT_ZE_COPY_NIC_H

#include <uct/ze/base/ze_memory.h>

/* It must come before UCP opens a NIC's memory domain. */
void uct_ze_copy_nic_open(void);

/*
 * Whether a NIC may register this range, which starts in `memory`. UCP asks
 * before it looks in its registration cache, which this brings up to date.
 */
int uct_ze_copy_nic_takes(const uct_ze_memory_t *memory, uintptr_t address,
                          size_t length);

/* Leaves the descriptor invalid where a NIC could not use one. */
void uct_ze_copy_nic_query_dmabuf(const uct_ze_memory_t *memory,
                                  uintptr_t address, size_t length,
                                  uct_md_mem_attr_v2_t *attr);

#endif
