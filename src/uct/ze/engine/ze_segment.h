/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* One contiguous copy, as both the host and the gather kernel see it. */

#ifndef UCT_ZE_SEGMENT_H
#define UCT_ZE_SEGMENT_H

#define UCT_ZE_GATHER_KERNEL "uct_ze_gather"

/* A long has 64 bits in OpenCL C, as it has on the host. */
typedef struct {
    unsigned long dst;
    unsigned long src;
    unsigned long length;
} uct_ze_segment_t;

#endif
