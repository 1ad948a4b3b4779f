/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The parts of an allocation that spans tiles, from the second on.
 *
 * Intel's driver notes the number of each part's descriptor in the allocation.
 * A put closes that descriptor, but always forgets the first part's number, so
 * later exports and copies from another card use whatever file has the number
 * by then. Without a put, a deferred free leaves the driver a handle to memory
 * that is gone. So we put each such handle while its descriptor cannot be
 * closed, and close that ourselves once the allocation is freed.
 */

#ifndef UCT_ZE_PARTS_H
#define UCT_ZE_PARTS_H

#include <uct/ze/base/ze_memory.h>

typedef struct uct_ze_parts uct_ze_parts_t;

/* Gets the handles, and puts each. It runs on a thread that ends with it. */
typedef void (*uct_ze_parts_fetch_t)(const uct_ze_memory_t *memory,
                                     uint32_t count, uct_ze_parts_t *parts);

/* For that function. Returns whether it may now put the part's handle. */
int uct_ze_parts_take(uct_ze_parts_t *parts, unsigned index, int fd);

/* Appends a descriptor for each further part to the first one's, or none. */
uct_ze_error_t uct_ze_parts_export(const uct_ze_memory_t *memory,
                                   uint32_t count, uct_ze_parts_fetch_t fetch,
                                   uct_ze_fds_t *fds);

#endif
