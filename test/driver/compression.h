/*
 * Compressed device memory, as on Arc B. No byte is really compressed. The
 * memory knows whether it counts as compressed, each object knows whether it
 * shows its memory as such, and where the two differ, commands get wrong bytes.
 * Whoever passes an object holds the memory lock.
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
