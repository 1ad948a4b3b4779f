/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What the components use of pml/ucx and osc/ucx in Open MPI 5.0. No package
 * has those headers, so the one layout here is checked as a window is created.
 */

#ifndef MCA_ZE_ABI_UCX_H
#define MCA_ZE_ABI_UCX_H

#include "abi_message.h"

enum {
    OMPI_OSC_UCX_ATTACH_MAX = 48
};

/* Some memory of a dynamic window, with its packed key */
typedef struct {
    uint64_t base;
    size_t size;
    char key[1024];
} ompi_osc_dynamic_win_info_t;

/* The part of a window that its peers read and lock */
typedef struct {
    uint64_t unused_locks_and_posts[38];
    uint64_t num_regions;
    ompi_osc_dynamic_win_info_t regions[OMPI_OSC_UCX_ATTACH_MAX];
} ompi_osc_ucx_state_t;

typedef struct {
    void *unused_functions[20];
} mca_pml_ucx_module_t; /* which goes on */

int mca_pml_ucx_send(const void *buffer, size_t count,
                     const opal_datatype_t *type, int peer, int tag, int mode,
                     void *comm);
int mca_pml_ucx_isend(const void *buffer, size_t count,
                      const opal_datatype_t *type, int peer, int tag, int mode,
                      void *comm, ompi_request_t **request_p);
int mca_pml_ucx_recv(void *buffer, size_t count, const opal_datatype_t *type,
                     int peer, int tag, void *comm,
                     ompi_status_public_t *status);
int mca_pml_ucx_irecv(void *buffer, size_t count, const opal_datatype_t *type,
                      int peer, int tag, void *comm,
                      ompi_request_t **request_p);
int mca_pml_ucx_mrecv(void *buffer, size_t count, const opal_datatype_t *type,
                      void **match_p, ompi_status_public_t *status);
int mca_pml_ucx_imrecv(void *buffer, size_t count, const opal_datatype_t *type,
                       void **match_p, ompi_request_t **request_p);
__typeof__(mca_pml_ucx_isend) mca_pml_ucx_isend_init;
__typeof__(mca_pml_ucx_irecv) mca_pml_ucx_irecv_init;
int mca_pml_ucx_start(size_t count, ompi_request_t **requests);

int ompi_osc_ucx_get(void *origin, int origin_count,
                     const opal_datatype_t *origin_type, int target,
                     ptrdiff_t displacement, int count, opal_datatype_t *type,
                     ompi_win_t *window);
__typeof__(ompi_osc_ucx_get) ompi_osc_ucx_put;

int ompi_osc_ucx_dynamic_lock(ompi_osc_base_module_t *module, int target);
int ompi_osc_ucx_dynamic_unlock(ompi_osc_base_module_t *module, int target);
int ompi_osc_find_attached_region_position(ompi_osc_dynamic_win_info_t *regions,
                                           int first, int last,
                                           uint64_t address, size_t length,
                                           int *place_p);

#endif
