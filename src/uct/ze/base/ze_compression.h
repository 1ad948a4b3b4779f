/*
 * When Intel's driver compresses device memory. Whoever maps such memory as
 * plain reads and writes wrong bytes, with no error. Any thread may call these
 * functions.
 */

#ifndef UCT_ZE_COMPRESSION_H
#define UCT_ZE_COMPRESSION_H

#include "ze_base.h"

/* Whether no allocation that this process makes on the GPU is compressed */
int uct_ze_compression_is_off(const uct_ze_device_t *device);

/*
 * Whether the GPU can map a peer's compressed memory on that card. Linux lets
 * only the owning card bind it.
 */
int uct_ze_compression_can_import(const uct_ze_device_t *device, uint64_t card);

/* Whether this driver, where its handles name a process, flags compression */
int uct_ze_compression_is_flagged(const uct_ze_driver_t *driver);

/* Whether the GPU's memory is plain, or made so, for a peer in this process */
int uct_ze_compression_spares_peers(const uct_ze_device_t *device);

#endif
