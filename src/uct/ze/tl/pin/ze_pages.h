/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* What Linux says about the process's pages. Any thread may ask. */

#ifndef UCT_ZE_PAGES_H
#define UCT_ZE_PAGES_H

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

/*
 * Whether the range is all writable memory that no file on a disk is behind.
 * The driver would fail on other pages, or Linux would stop the process's work
 * on the GPU each time that it wrote one back.
 */
int uct_ze_pages_suit_a_pin(uintptr_t base, size_t size);

/* The same, by a text in the form of /proc/self/maps */
int uct_ze_pages_read_maps(FILE *maps, uintptr_t base, size_t size);

/* Whether Linux moves pages between NUMA nodes, with the same effect */
int uct_ze_pages_wander(void);

#endif
