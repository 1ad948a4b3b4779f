/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Follows a dispatcher's submission to its end. It has a copy engine race a
 * launch that waits, and notices when the GPU is lost or hangs. The thread that
 * uses the dispatcher may call it.
 */

#ifndef UCT_ZE_POLL_H
#define UCT_ZE_POLL_H

#include "ze_dispatcher.h"

/*
 * Any result but UCS_INPROGRESS ends the submission. After UCS_ERR_TIMED_OUT,
 * and no other error, the GPU may yet touch the memory.
 */
ucs_status_t uct_ze_poll(uct_ze_dispatcher_t *dispatcher, uct_ze_slot_t *slot);

#endif
