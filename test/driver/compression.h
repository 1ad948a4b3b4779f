/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Compressed device memory, as on Arc B. No byte is really compressed. The
 * memory knows whether it counts as compressed, each object knows whether it
 * shows its memory as such, and where the two differ, commands get wrong bytes.
 * Whoever passes an object holds the memory lock.
 *
 * From release 25.18, zeMemAllocDevice compresses unless the allocation has an
 * export descriptor, the driver's debug keys turn compression off, or, from
 * opaque-0 on, the process sees another card with peer access. Only the layouts
 * after 26.31 heed the uncompressed hint. Virtual memory is never compressed.
 *
 * Only zeMemOpenIpcHandle with the handle's flag, on the owning card, gives the
 * right bytes. On another card that open succeeds, and the bind then gives
 * OUT_OF_DEVICE_MEMORY. Every other way in succeeds, with wrong bytes.
 */

#ifndef SIM_COMPRESSION_H
#define SIM_COMPRESSION_H

#include "memory.h"

/* Whether zeMemAllocDevice would compress, given these extensions */
bool sim_compresses(const sim_device_t *device, const void *extensions);

/* What the driver tells the application about the object */
bool sim_object_claims_compression(const sim_object_t *object);

/* Linux binds no compressed view of another card's memory. */
bool sim_compression_allows_bind(const sim_object_t *object,
                                 const sim_device_t *device);

/* Whether the device reads and writes wrong bytes through the object */
bool sim_compression_garbles(const sim_object_t *object,
                             const sim_device_t *device);

#endif
