/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "peers.h"
#include "settings.h"

#include <stdio.h>
#include <stdlib.h>

/* The number changes with the messages of our collectives. */
#define MCA_ZE_PEERS_KEY "ucx_ze.collectives.1"

/* Without the barrier in MPI_Init(), a peer might ask before we have told. */
void mca_ze_peers_announce(void)
{
    if (mca_ze_setting_is_default(mca_ze_setting_find("async_mpi_init"))) {
        mca_ze_ompi.PMIx_Put(PMIX_LOCAL, MCA_ZE_PEERS_KEY,
                             &(pmix_value_t){PMIX_BOOL, {.flag = true}});
    }
}

static bool mca_ze_peers_include(const char *job, int world_rank)
{
    static const pmix_info_t at_once = {.key   = "pmix.immediate",
                                        .value = {PMIX_BOOL, {.flag = true}}};
    pmix_proc_t process              = {.rank = world_rank};
    pmix_value_t *value;

    snprintf(process.nspace, sizeof(process.nspace), "%s", job);
    if ((world_rank < 0) ||
        (mca_ze_ompi.PMIx_Get(&process, MCA_ZE_PEERS_KEY, &at_once, 1,
                              &value) != PMIX_SUCCESS)) {
        return false;
    }

    free(value);
    return true;
}

bool mca_ze_peers_fill(void *comm)
{
    const char *job = getenv("PMIX_NAMESPACE");
    bool are_all    = true;
    void *group, *world;
    int size, world_rank;

    /* A program of sessions has no MPI_COMM_WORLD. */
    if ((job == NULL) ||
        (*mca_ze_ompi.ompi_mpi_state < OMPI_MPI_STATE_INIT_COMPLETED) ||
        (*mca_ze_ompi.ompi_mpi_state > OMPI_MPI_STATE_FINALIZE_STARTED)) {
        return false;
    }

    mca_ze_ompi.PMPI_Comm_group(comm, &group);
    mca_ze_ompi.PMPI_Comm_group(mca_ze_ompi.ompi_mpi_comm_world, &world);
    mca_ze_ompi.PMPI_Group_size(group, &size);
    for (int rank = 0; are_all && (rank < size); ++rank) {
        mca_ze_ompi.PMPI_Group_translate_ranks(group, 1, &rank, world,
                                               &world_rank);
        are_all = mca_ze_peers_include(job, world_rank);
    }
    mca_ze_ompi.PMPI_Group_free(&world);
    mca_ze_ompi.PMPI_Group_free(&group);
    return are_all;
}
