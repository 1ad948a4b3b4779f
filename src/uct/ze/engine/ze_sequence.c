/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_sequence.h"

void uct_ze_sequence_init(uct_ze_sequence_t *sequence,
                          uct_ze_failures_t *failures)
{
    *sequence = (uct_ze_sequence_t){.status = UCS_OK, .failures = failures};
    ucs_list_head_init(&sequence->link);
}

void uct_ze_sequence_fail(uct_ze_sequence_t *sequence, ucs_status_t status)
{
    ucs_assert(UCS_STATUS_IS_ERR(status));
    uct_ze_sequence_announce(sequence, status);
    if (sequence->status == UCS_OK) {
        sequence->status               = status;
        sequence->failures->unreported = status;
        ucs_list_add_tail(&sequence->failures->sequences, &sequence->link);
    }
}

void uct_ze_sequence_revive(uct_ze_sequence_t *sequence)
{
    sequence->status               = UCS_OK;
    sequence->failures->unreported = UCS_OK;
    ucs_list_del(&sequence->link);
    ucs_list_head_init(&sequence->link);
}

uct_ze_sequence_t *uct_ze_failures_next(uct_ze_failures_t *failures)
{
    uct_ze_sequence_t *sequence;

    if (ucs_list_is_empty(&failures->sequences)) {
        return NULL;
    }

    sequence = ucs_list_extract_head(&failures->sequences, uct_ze_sequence_t,
                                     link);
    ucs_list_head_init(&sequence->link);
    return sequence;
}
