/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * A stand-in for an RDMA NIC, as a UCT module with the attributes of UCX's IB
 * domain. It has puts and gets alone, and opens no socket.
 *
 * NIC_STAND_IN holds words that change it:
 *   no-dmabuf   it takes no dma-buf, yet lists device memory, as beside xe
 *   claims-all  it calls every address host memory, as ROCm's domain does
 *   slow, fast  it has 100 or 800 Gb/s, in place of 200
 */

#ifndef NIC_H
#define NIC_H

#include <abi/abi.h>

#include <stdbool.h>

/* A registration, and also its key */
typedef struct {
    uint64_t address;
    uint64_t length;
    uint64_t offset; /* of the address in the dma-buf */
    uint64_t inode;  /* of the dma-buf */
    int32_t pid;
    int32_t fd; /* or -1, for ordinary pages */
} nic_region_t;

/* Under uct/ze/nic/0 in UCX's file system */
typedef struct {
    _Atomic unsigned long bytes;
    _Atomic unsigned long dmabufs; /* that it holds now */
} nic_counters_t;

extern nic_counters_t nic_counters;
extern uct_component_t nic_component;
extern uct_tl_t nic_tl;

bool nic_is(const char *word);

/* Fails, as a NIC does, once the region's dma-buf is deregistered. */
bool nic_access(const nic_region_t *region, uint64_t address, void *data,
                size_t length, bool writes);

#endif
