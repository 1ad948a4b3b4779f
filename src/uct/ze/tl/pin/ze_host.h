/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The application's registrations of ordinary host memory, which are pinned
 * piece by piece as GPUs copy them. Any thread may call these functions, from
 * outside its engine's gate unless it says otherwise.
 */

#ifndef UCT_ZE_HOST_H
#define UCT_ZE_HOST_H

#include <uct/ze/base/ze_base.h>

typedef struct uct_ze_host uct_ze_host_t;

/*
 * For each memory domain. The last to close ends the registrations that are
 * left, as their pins could not be released without the driver's context.
 */
void uct_ze_host_open(void);
void uct_ze_host_close(void);

/* The most bytes that are pinned at once, or UCS_MEMUNITS_AUTO */
void uct_ze_host_set_limit(size_t max_size);

/* Returns NULL if there is nothing to pin, as another registration has it. */
uct_ze_host_t *uct_ze_host_add(uintptr_t address, size_t length);

/* Releases its pins. It takes NULL too. */
void uct_ze_host_remove(uct_ze_host_t *host);

/* Counts a copy there, and says if a pin is due. Within the gate too. */
int uct_ze_host_note_copy(uintptr_t address);

/* Pins the piece around the address for that GPU, or stops trying. */
void uct_ze_host_pin(uintptr_t address, const uct_ze_device_t *device);

#endif
