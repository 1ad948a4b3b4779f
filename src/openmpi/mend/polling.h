/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Without a NIC, a peer's operation on a window waits for the owner's progress.
 * osc/ucx makes none in the calls by which a rank polls its own window, or only
 * while it holds the lock that the peer wants. While it waits for a lock of its
 * own, it ignores the messages that the holder may be waiting on. Any thread
 * may make these calls.
 */

#ifndef MCA_ZE_POLLING_H
#define MCA_ZE_POLLING_H

#include <openmpi/base/abi.h>

void mca_ze_polling_redirect(void);

/* Serves the peers now and then. Comes before osc/ucx takes its lock. */
void mca_ze_polling_pause(const ompi_win_t *window, int target);

/* Takes the table of a new window of osc/ucx. */
void mca_ze_polling_mend(ompi_osc_base_module_t *module);

#endif
