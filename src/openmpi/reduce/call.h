/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* One blocking reduction among ranks, as coll/tuned gets it. */

#ifndef MCA_ZE_CALL_H
#define MCA_ZE_CALL_H

#include <openmpi/base/datatype.h>

typedef enum {
    MCA_ZE_TO_ALL,
    MCA_ZE_TO_ROOT,
    MCA_ZE_SCATTERED
} mca_ze_result_place_t;

typedef struct {
    mca_ze_result_place_t place;
    const void *input; /* the output, if the call is in place */
    void *output;
    bool is_in_place;
    size_t count;        /* of the input */
    size_t output_count; /* 0 if this rank gets nothing */
    const int *shares;   /* of a scattered result; NULL if they are equal */
    int root;
    opal_datatype_t *type;
    ompi_op_t *op;
    void *comm;
    opal_object_t *module; /* coll/tuned's for that communicator */
} mca_ze_collective_t;

#endif
