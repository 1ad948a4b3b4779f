/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Where the CPU finds device memory, through the card's PCI BAR, once a test
 * has shown that it may. Any thread may call these functions while the base is
 * open.
 *
 * The mappings are the driver's, which it removes as it frees the memory. One
 * of our own, made from the dma-buf, would keep freed memory alive.
 */

#ifndef UCT_ZE_COPY_BAR_H
#define UCT_ZE_COPY_BAR_H

#include <uct/ze/base/ze_memory.h>

/*
 * Returns the CPU's address of the allocation's base, which is write-combined,
 * or NULL unless the CPU is known to see the right bytes. `memory` must be the
 * driver's present answer, as only its id tells a new buffer from a freed one.
 */
char *uct_ze_copy_bar_find(const uct_ze_memory_t *memory);

void uct_ze_copy_bar_read(char *dst, const char *src, size_t length);

#endif
