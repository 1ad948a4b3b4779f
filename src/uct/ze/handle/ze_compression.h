/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * When Intel's driver compresses device memory. Whoever maps such memory as
 * plain reads and writes wrong bytes, with no error. Any thread may call these
 * functions while the base is open.
 */

#ifndef UCT_ZE_COMPRESSION_H
#define UCT_ZE_COMPRESSION_H

#include <uct/ze/base/ze_memory.h>

/* What a device allocation may be */
typedef enum {
    UCT_ZE_PLAIN,
    UCT_ZE_COMPRESSED, /* and an export leaves it so */

    /*
     * An export, or another card's access, makes it plain. But the driver's
     * next bind compresses it again, while the driver goes on calling it plain.
     * That endangers the owner's own copies, and all else in the same pool.
     */
    UCT_ZE_COMPRESSED_AGAIN,
    UCT_ZE_COMPRESSION_UNKNOWN /* for now, as on a full GPU */
} uct_ze_compression_t;

uct_ze_compression_t uct_ze_compression_of(const uct_ze_memory_t *memory);

/*
 * A guess for the GPU's allocations that costs no call, and serves only advice
 */
int uct_ze_compression_is_likely(const uct_ze_device_t *device);

/*
 * For what we allocate as exportable and hand to the application. Nothing tells
 * that from an allocation which an export has made plain for a while.
 */
void uct_ze_compression_note_plain(const uct_ze_memory_t *memory);
void uct_ze_compression_forget(const uct_ze_memory_t *memory);

/*
 * Whether the GPU can map a peer's compressed memory on that card. Linux lets
 * only the owning card bind it.
 */
int uct_ze_compression_can_import(const uct_ze_device_t *device, uint64_t card);

/* Whether this driver, where its handles name a process, flags compression */
int uct_ze_compression_is_flagged(const uct_ze_driver_t *driver);

#endif
