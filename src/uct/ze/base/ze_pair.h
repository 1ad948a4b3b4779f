/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Whether one GPU may touch the memory of another card, and what to tell the
 * user where it may not. Any thread may call these functions.
 */

#ifndef UCT_ZE_PAIR_H
#define UCT_ZE_PAIR_H

#include "ze_base.h"

/* Adds a value of UCX_ZE_STAGE_PAIRS, which holds for the process's life. */
ucs_status_t uct_ze_pair_stage(const char *setting);

/* `owner` is a device on that card, or NULL where a mask hides it. */
uct_ze_error_t uct_ze_pair_check(const uct_ze_device_t *device, uint64_t card,
                                 const uct_ze_device_t *owner);

/* From now on, the check says that the pair is corrupt, in either direction. */
void uct_ze_pair_ban(const uct_ze_device_t *device, uint64_t card);

/* The PCI address, for messages */
const char *uct_ze_card_name(uint64_t card, char *text, size_t max);

/* Says once for each pair and cause why its data goes through the host. */
void uct_ze_pair_report(const uct_ze_device_t *device, uint64_t card,
                        uct_ze_error_t error);

/* Nominal bytes a second to another card, by the slowest link that shows */
double uct_ze_pair_bandwidth(void);

#endif
