/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * A sequence is the operations of one endpoint, as the engine sees them. They
 * complete in order, and fail together and for good. Only the thread that holds
 * the worker may call these functions.
 */

#ifndef UCT_ZE_SEQUENCE_H
#define UCT_ZE_SEQUENCE_H

#include <uct/ze/status/ze_status.h>

/* What the sequences of one engine have yet to report */
typedef struct {
    ucs_list_link_t sequences;
    ucs_status_t unreported; /* a failure that no flush of all has shown */
} uct_ze_failures_t;

typedef struct {
    ucs_status_t status;
    uint64_t last_batch; /* number of the newest that holds any of them */
    uct_ze_failures_t *failures;
    ucs_list_link_t link; /* in the failures, until that is reported */
    void (*on_failure)(ucs_status_t status); /* may be NULL */
    int retries; /* a batch that fails to start gets a second try */
    uct_ze_status_counter_t counter; /* of its bytes that no relay carries */
} uct_ze_sequence_t;

void uct_ze_sequence_init(uct_ze_sequence_t *sequence,
                          uct_ze_failures_t *failures);

static inline void uct_ze_sequence_announce(const uct_ze_sequence_t *sequence,
                                            ucs_status_t status)
{
    if (sequence->on_failure != NULL) {
        sequence->on_failure(status);
    }
}

/* Its operations end with this error, and its queued copies never run. */
void uct_ze_sequence_fail(uct_ze_sequence_t *sequence, ucs_status_t status);

/* Takes a failure back that has been reported otherwise. */
void uct_ze_sequence_revive(uct_ze_sequence_t *sequence);

/* For a flush of all, which reports a failure once */
static inline ucs_status_t uct_ze_failures_report(uct_ze_failures_t *failures)
{
    ucs_status_t status = failures->unreported;

    failures->unreported = UCS_OK;
    return status;
}

/* Returns each failed sequence once, and then NULL. */
uct_ze_sequence_t *uct_ze_failures_next(uct_ze_failures_t *failures);

#endif
