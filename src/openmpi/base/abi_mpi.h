/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What the components use of Open MPI's mpi.h, on the terms of abi.h. A file
 * cannot include both this and mpi.h.
 */

#ifndef MCA_ZE_ABI_MPI_H
#define MCA_ZE_ABI_MPI_H

#include "abi.h"

typedef struct {
    int unused_envelope[2];
    int MPI_ERROR;
    int _cancelled;
    size_t _ucount;
} ompi_status_public_t;

enum {
    MPI_MAX_LIBRARY_VERSION_STRING  = 256,
    MPI_MAX_DATAREP_STRING          = 128,
    MPI_COMBINER_STRUCT             = 11,
    MPI_WIN_FLAVOR_DYNAMIC          = 3,
    OMPI_MPI_STATE_NOT_INITIALIZED  = 0,
    OMPI_MPI_STATE_INIT_COMPLETED   = 2,
    OMPI_MPI_STATE_FINALIZE_STARTED = 3
};

int PMPI_Allreduce(const void *input, void *output, int count,
                   opal_datatype_t *type, ompi_op_t *op, void *comm);
int PMPI_Comm_free(void **comm_p);
int PMPI_Comm_group(void *comm, void **group_p);
int PMPI_Comm_rank(void *comm, int *rank_p);
int PMPI_Comm_size(void *comm, int *size_p);
int PMPI_File_get_view(ompi_file_t *file, long long *start_p,
                       opal_datatype_t **unit_p, opal_datatype_t **type_p,
                       char *representation);
int PMPI_Get_library_version(char *text, int *length_p);
int PMPI_Grequest_complete(void *request);
int PMPI_Grequest_start(int (*query)(void *, ompi_status_public_t *),
                        int (*release)(void *), int (*cancel)(void *, int),
                        void *state, void **request_p);
int PMPI_Group_difference(void *group, void *other, void **rest_p);
int PMPI_Group_free(void **group_p);
int PMPI_Group_rank(void *group, int *rank_p);
int PMPI_Group_size(void *group, int *size_p);
int PMPI_Group_translate_ranks(void *group, int count, const int *ranks,
                               void *other, int *other_ranks);
int PMPI_Group_incl(void *group, int count, const int *ranks, void **part_p);
int PMPI_Intercomm_create(void *comm, int leader, void *bridge,
                          int remote_leader, int tag, void **intercomm_p);
int PMPI_Type_commit(opal_datatype_t **type_p);
int PMPI_Type_contiguous(int count, opal_datatype_t *element,
                         opal_datatype_t **type_p);
int PMPI_Type_create_struct(int count, const int *lengths,
                            const ptrdiff_t *offsets,
                            opal_datatype_t *const *members,
                            opal_datatype_t **type_p);
opal_datatype_t *PMPI_Type_f2c(int handle);
int PMPI_Type_free(opal_datatype_t **type_p);
int PMPI_Type_get_contents(opal_datatype_t *type, int num_integers,
                           int num_addresses, int num_types, int *integers,
                           ptrdiff_t *addresses, opal_datatype_t **types);
int PMPI_Type_get_envelope(opal_datatype_t *type, int *num_integers_p,
                           int *num_addresses_p, int *num_types_p,
                           int *combiner_p);
int PMPI_Wait(void **request_p, ompi_status_public_t *status);
int PMPI_Waitall(int count, void **requests, ompi_status_public_t *statuses);

#endif
