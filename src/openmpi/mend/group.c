/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * pml/ucx refuses MPI_Comm_create_from_group() and its form for two groups, as
 * it cannot number a communicator that has no parent. After MPI_Init() we lend
 * them MPI_COMM_WORLD. Any thread may make these calls.
 */

#include "parts.h"

#include <ucs/sys/math.h>

/*
 * No receive of the application matches a negative tag. Collectives count down
 * from near 0, and pml/ucx ends at twice this.
 */
#define MCA_ZE_FIRST_TAG (-(1 << 22))
#define MCA_ZE_NUM_TAGS  1000003

static _Thread_local int mca_ze_lends_world;

static int mca_ze_group_needs_world(void *group)
{
    void *world, *strangers;
    int count;

    if ((*mca_ze_ompi.ompi_mpi_state != OMPI_MPI_STATE_INIT_COMPLETED) ||
        !mca_ze_uses_pml_ucx()) {
        return 0;
    }

    mca_ze_ompi.PMPI_Comm_group(mca_ze_ompi.ompi_mpi_comm_world, &world);
    mca_ze_ompi.PMPI_Group_difference(group, world, &strangers);
    mca_ze_ompi.PMPI_Group_size(strangers, &count);
    mca_ze_ompi.PMPI_Group_free(&strangers);
    mca_ze_ompi.PMPI_Group_free(&world);
    return count == 0;
}

static int mca_ze_group_number(void *new_comm, void *comm, void *bridge,
                               const void *first, const void *second,
                               bool sends_first, int mode)
{
    unsigned hash = 0;

    if ((comm != NULL) || !mca_ze_lends_world) {
        return mca_ze_ompi.ompi_comm_nextcid(new_comm, comm, bridge, first,
                                             second, sends_first, mode);
    }

    for (const char *name = first; *name != '\0'; ++name) {
        hash = ((hash * 131) + (unsigned char)*name) % MCA_ZE_NUM_TAGS;
    }
    return mca_ze_ompi.ompi_comm_nextcid(new_comm,
                                         mca_ze_ompi.ompi_mpi_comm_world, NULL,
                                         &(int){MCA_ZE_FIRST_TAG - (int)hash},
                                         NULL, false, OMPI_COMM_CID_GROUP);
}

static int mca_ze_group_create(void *group, const char *name, void *info,
                               void *handler, void **comm_p)
{
    int status;

    mca_ze_lends_world = mca_ze_group_needs_world(group);
    status = mca_ze_ompi.ompi_comm_create_from_group(group, name, info, handler,
                                                     comm_p);
    mca_ze_lends_world = 0;
    return status;
}

/* Makes a communicator of the two leaders, and gives the other one's rank. */
static int mca_ze_group_bridge(void *group, int leader, void *remote_group,
                               int remote_leader, const char *name, void *info,
                               void *handler, void **bridge_p, int *other_p)
{
    int own, other, status;
    void *world, *leaders;

    mca_ze_ompi.PMPI_Comm_group(mca_ze_ompi.ompi_mpi_comm_world, &world);
    mca_ze_ompi.PMPI_Group_translate_ranks(group, 1, &leader, world, &own);
    mca_ze_ompi.PMPI_Group_translate_ranks(remote_group, 1, &remote_leader,
                                           world, &other);
    *other_p = other > own;
    status   = mca_ze_ompi.PMPI_Group_incl(
            world, 2, (int[]){ucs_min(own, other), ucs_max(own, other)},
            &leaders);
    mca_ze_ompi.PMPI_Group_free(&world);
    if (status != OPAL_SUCCESS) {
        return status;
    }

    status = mca_ze_group_create(leaders, name, info, handler, bridge_p);
    mca_ze_ompi.PMPI_Group_free(&leaders);
    return status;
}

static int mca_ze_group_create_between(void *group, int leader,
                                       void *remote_group, int remote_leader,
                                       const char *name, void *info,
                                       void *handler, void **comm_p)
{
    void *local, *bridge = NULL;
    int rank, status, other = 0;

    if (!mca_ze_group_needs_world(group)) {
        return mca_ze_ompi.ompi_intercomm_create_from_groups(
                group, leader, remote_group, remote_leader, name, info, handler,
                comm_p);
    }

    status = mca_ze_group_create(group, name, info, handler, &local);
    if (status != OPAL_SUCCESS) {
        return status;
    }

    mca_ze_ompi.PMPI_Group_rank(group, &rank);
    if (rank == leader) {
        status = mca_ze_group_bridge(group, leader, remote_group, remote_leader,
                                     name, info, handler, &bridge, &other);
    }
    if (status == OPAL_SUCCESS) {
        status = mca_ze_ompi.PMPI_Intercomm_create(
                local, leader, (bridge != NULL) ? bridge : local, other, 0,
                comm_p);
    }

    if (bridge != NULL) {
        mca_ze_ompi.PMPI_Comm_free(&bridge);
    }
    mca_ze_ompi.PMPI_Comm_free(&local);
    return status;
}

void mca_ze_group_redirect(void)
{
    MCA_ZE_REDIRECT(ompi_comm_nextcid, mca_ze_group_number);
    MCA_ZE_REDIRECT(ompi_comm_create_from_group, mca_ze_group_create);
    MCA_ZE_REDIRECT(ompi_intercomm_create_from_groups,
                    mca_ze_group_create_between);
}
