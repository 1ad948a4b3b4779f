/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What the components use of Open MPI's requests, and of the inside of its
 * datatypes, on the terms of abi_mpi.h.
 */

#ifndef MCA_ZE_ABI_MESSAGE_H
#define MCA_ZE_ABI_MESSAGE_H

#include "abi_mpi.h"

enum {
    OPAL_DATATYPE_LOOP     = 0,
    OPAL_DATATYPE_END_LOOP = 1,

    MCA_PML_BASE_SEND_STANDARD  = 4,
    MCA_COLL_BASE_TAG_ALLREDUCE = -12,

    OMPI_REQUEST_PML      = 0,
    OMPI_REQUEST_INACTIVE = 1,
    OMPI_REQUEST_ACTIVE   = 2
};

/* The entries of a description are all of one size. */

typedef struct ddt_elem_id_description {
    uint16_t unused_flags;
    uint16_t type; /* a basic one, or the start or the end of a loop */
} ddt_elem_id_description;

typedef struct {
    ddt_elem_id_description common;
    uint32_t count;
    size_t blocklen;
    ptrdiff_t extent;
    ptrdiff_t disp; /* from the buffer, in the first round of all loops */
} ddt_elem_desc_t;

typedef struct {
    ddt_elem_id_description common;
    uint32_t items; /* how far on its end lies */
    uint32_t loops;
    size_t unused_size;
    ptrdiff_t extent;
} ddt_loop_desc_t;

union dt_elem_desc {
    ddt_elem_desc_t elem;
    ddt_loop_desc_t loop;
};

typedef struct ompi_request_t ompi_request_t;

struct ompi_request_t {
    char unused_item[56]; /* which starts with an object */
    int req_type;
    ompi_status_public_t req_status;
    void *_Atomic req_complete;
    int req_state;
    bool req_persistent;
    int req_f_to_c_index;
    int (*req_start)(size_t, ompi_request_t **);
    int (*req_free)(ompi_request_t **);
    int (*req_cancel)(ompi_request_t *, int);
    void *unused_callback[2];
    union {
        void *comm;
    } req_mpi_object;
};

/* Completes a request of any kind, and drops a reference to it. */
int ompi_grequest_complete(ompi_request_t *request);

int opal_pointer_array_set_item(void *array, int index, void *value);
int opal_progress_register(int (*callback)(void));

#endif
