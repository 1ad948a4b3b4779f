/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * A copy on the host of some elements of any datatype. It has the same basic
 * elements in the same order, without the gaps, so it serves any
 * representation of a file. One thread at a time may use a copy.
 */

#ifndef MCA_ZE_HOST_COPY_H
#define MCA_ZE_HOST_COPY_H

#include <openmpi/base/abi.h>

typedef struct {
    void *bytes;
    opal_datatype_t *type;
    int count;
    void *original;
    opal_datatype_t *original_type;
} mca_ze_host_copy_t;

/* Returns a status of Open MPI. The caller may free its datatype afterwards. */
int mca_ze_host_copy_make(mca_ze_host_copy_t *copy, void *buffer, int count,
                          opal_datatype_t *type);

void mca_ze_host_copy_end(mca_ze_host_copy_t *copy, bool writes_back);

#endif
