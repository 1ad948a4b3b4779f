/*
 * What the components use of pml/ucx and osc/ucx in Open MPI 5.0. No package
 * has those headers, so the one layout here is checked as a window is created.
 */

#ifndef MCA_ZE_ABI_UCX_H
#define MCA_ZE_ABI_UCX_H

#include "abi.h"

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

uint64_t mca_pml_ucx_init_datatype(opal_datatype_t *type);

int ompi_osc_ucx_dynamic_lock(ompi_osc_base_module_t *module, int target);
int ompi_osc_ucx_dynamic_unlock(ompi_osc_base_module_t *module, int target);
int ompi_osc_find_attached_region_position(ompi_osc_dynamic_win_info_t *regions,
                                           int first, int last,
                                           uint64_t address, size_t length,
                                           int *place_p);

#endif
