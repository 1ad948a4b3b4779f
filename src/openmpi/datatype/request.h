/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The request of a message that is packed on a GPU. It stands in front of
 * pml/ucx's, and completes once Open MPI's progress has closed the message. A
 * callback would not do: collectives set their own, and MPI_Request_free() ends
 * those of pml/ucx. Any thread may call these functions.
 */

#ifndef MCA_ZE_REQUEST_H
#define MCA_ZE_REQUEST_H

#include "message.h"

/* Where a message goes, or whence it comes */
typedef struct {
    int peer;
    int tag;
    int mode; /* of a send */
    void *comm;
} mca_ze_envelope_t;

/*
 * Takes an open message, and the result of posting it to pml/ucx, which it
 * returns. If the message is packed, it puts a request of ours in front.
 */
int mca_ze_request_follow(mca_ze_message_t *message, int result,
                          ompi_request_t **request_p);

/* Makes a persistent request, which opens its message anew at each start. */
int mca_ze_request_init(uct_ze_job_kind_t direction, mca_ze_typed_t user,
                        mca_ze_envelope_t envelope, ompi_request_t **request_p);

/* Starts persistent requests, ours and those of pml/ucx alike. */
int mca_ze_request_start(size_t count, ompi_request_t **requests);

#endif
