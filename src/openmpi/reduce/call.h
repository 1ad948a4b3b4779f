/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* One blocking reduction among ranks, as a coll component gets it. */

#ifndef MCA_ZE_CALL_H
#define MCA_ZE_CALL_H

#include <openmpi/base/datatype.h>

#define MCA_ZE_IN_PLACE ((void *)1)

/* The most of each rank's input that one round takes */
#define MCA_ZE_ROUND_SIZE (32UL << 20)

/* NOLINTBEGIN(bugprone-macro-parentheses): lists of parameters */
#define MCA_ZE_BUFFERS const void *input, void *output
#define MCA_ZE_WHAT    opal_datatype_t *type, ompi_op_t *op
#define MCA_ZE_WHERE   void *comm, opal_object_t *module
/* NOLINTEND(bugprone-macro-parentheses) */

/* Open MPI's own functions of a component */
typedef struct {
    int (*allreduce)(MCA_ZE_BUFFERS, int count, MCA_ZE_WHAT, MCA_ZE_WHERE);
    int (*reduce)(MCA_ZE_BUFFERS, int count, MCA_ZE_WHAT, int root,
                  MCA_ZE_WHERE);
    int (*scatter)(MCA_ZE_BUFFERS, const int *counts, MCA_ZE_WHAT,
                   MCA_ZE_WHERE);
    int (*scatter_block)(MCA_ZE_BUFFERS, int count, MCA_ZE_WHAT, MCA_ZE_WHERE);
} mca_ze_coll_t;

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
    const mca_ze_coll_t *coll; /* that was called */
    opal_object_t *module;     /* its own for that communicator */
} mca_ze_collective_t;

/* Leaves the call to Open MPI, with these buffers. Returns its status. */
int mca_ze_call_pass(const mca_ze_collective_t *call, const mca_ze_coll_t *coll,
                     MCA_ZE_BUFFERS);

/* For all ranks. It clears the flag on each if one has it clear. */
int mca_ze_call_vote(const mca_ze_collective_t *call, int *flag_p);

#endif
