/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What a pointer is, and what the GPUs are, from the plugin's own tables. Most
 * of these are slots of the accelerator module. A device id is the index of a
 * GPU or tile across all drivers. Any thread may call them while the plugin is
 * open.
 */

#ifndef MCA_ZE_MEMORY_H
#define MCA_ZE_MEMORY_H

#include "plugin.h"

#include <openmpi/base/abi.h>

/* Comes first, on one thread. */
void mca_ze_memory_init(void);

/* Whether a GPU has to copy it, as for device and managed memory */
int mca_ze_is_on_gpu(const void *address);

/* The GPU in whose device memory a range starts and ends, or NULL */
const uct_ze_device_t *mca_ze_owner(const void *address, size_t length);

int mca_ze_check_addr(const void *address, int *device_p, uint64_t *flags_p);
int mca_ze_get_address_range(int device, const void *address, void **base_p,
                             size_t *size_p);
int mca_ze_get_buffer_id(int device, const void *address, uint64_t *id_p);

int mca_ze_mem_alloc(int device, void **address_p, size_t size);
int mca_ze_mem_release(int device, void *address);

/* The GPU of the buffer that Open MPI saw last, or else the first */
int mca_ze_get_device(int *device_p);
int mca_ze_get_device_pci_attr(int device, opal_accelerator_pci_attr_t *attr);
int mca_ze_device_can_access_peer(int *has_access_p, int device, int peer);

#endif
