/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "peers.h"
#include "bind.h"

#include <ucs/algorithm/crc.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The number changes with the messages of our collectives. */
#define MCA_ZE_PEERS_KEY "ucx_ze.collectives.2"

/* Each rank on pml/ucx puts this key, and does so after ours. */
#define MCA_ZE_PML_KEY "pml.ucx.5.0"

/* Each rank asks about each, which a larger job would feel. */
#define MCA_ZE_MAX_PEERS 1024

/* Two nodes whose names have the same sum cost only time. */
void mca_ze_peers_announce(void)
{
    const char *host  = getenv("PMIX_HOSTNAME");
    pmix_value_t node = {.type = PMIX_UINT32};

    if (host != NULL) {
        node.data.uint32 = ucs_crc32(0, host, strlen(host));
    }
    mca_ze_ompi.PMIx_Put((host != NULL) ? PMIX_GLOBAL : PMIX_LOCAL,
                         MCA_ZE_PEERS_KEY, &node);
}

static bool mca_ze_peers_look(const pmix_proc_t *process, uint32_t *node_p)
{
    static const pmix_info_t at_once = {.key   = "pmix.immediate",
                                        .value = {PMIX_BOOL, {.flag = true}}};
    pmix_value_t *value;

    if (mca_ze_ompi.PMIx_Get(process, MCA_ZE_PEERS_KEY, &at_once, 1, &value) !=
        PMIX_SUCCESS) {
        return false;
    }

    *node_p = value->data.uint32;
    free(value);
    return true;
}

/*
 * PMIx may not have a peer's keys yet, and would wait for one that never comes.
 * Waiting for one that does come brings them all.
 */
static bool mca_ze_peers_find(const char *job, int world_rank, uint32_t *node_p)
{
    pmix_proc_t process = {.rank = world_rank};
    pmix_value_t *value;

    snprintf(process.nspace, sizeof(process.nspace), "%s", job);
    if (mca_ze_peers_look(&process, node_p)) {
        return true;
    }

    if (mca_ze_ompi.PMIx_Get(&process, MCA_ZE_PML_KEY, NULL, 0, &value) ==
        PMIX_SUCCESS) {
        mca_ze_ompi.PMIx_Value_destruct(value);
        free(value);
    }
    return mca_ze_peers_look(&process, node_p);
}

static bool mca_ze_peers_find_all(void *comm, int size, uint32_t *nodes)
{
    const char *job = getenv("PMIX_NAMESPACE");
    bool are_all    = true;
    void *group, *world;
    int world_rank;

    /* A program of sessions has no MPI_COMM_WORLD. */
    if ((job == NULL) ||
        (*mca_ze_ompi.ompi_mpi_state < OMPI_MPI_STATE_INIT_COMPLETED) ||
        (*mca_ze_ompi.ompi_mpi_state > OMPI_MPI_STATE_FINALIZE_STARTED)) {
        return false;
    }

    mca_ze_ompi.PMPI_Comm_group(comm, &group);
    mca_ze_ompi.PMPI_Comm_group(mca_ze_ompi.ompi_mpi_comm_world, &world);
    for (int rank = 0; are_all && (rank < size); ++rank) {
        mca_ze_ompi.PMPI_Group_translate_ranks(group, 1, &rank, world,
                                               &world_rank);
        are_all = (world_rank >= 0) &&
                  mca_ze_peers_find(job, world_rank, &nodes[rank]);
    }
    mca_ze_ompi.PMPI_Group_free(&world);
    mca_ze_ompi.PMPI_Group_free(&group);
    return are_all;
}

static int mca_ze_compare_nodes(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(uint32_t));
}

static mca_ze_spread_t mca_ze_spread_of(uint32_t *nodes, int size)
{
    int num_nodes = 1;

    qsort(nodes, size, sizeof(*nodes), mca_ze_compare_nodes);
    for (int i = 1; i < size; ++i) {
        num_nodes += nodes[i] != nodes[i - 1];
    }
    if (num_nodes == 1) {
        return MCA_ZE_ONE_NODE;
    }
    return (num_nodes < size) ? MCA_ZE_SHARED_NODES : MCA_ZE_APART;
}

mca_ze_spread_t mca_ze_peers_spread(void *comm)
{
    uint32_t nodes[MCA_ZE_MAX_PEERS];
    int size;

    mca_ze_ompi.PMPI_Comm_size(comm, &size);
    if (!mca_ze_uses_pml_ucx() || (size > MCA_ZE_MAX_PEERS) ||
        !mca_ze_peers_find_all(comm, size, nodes)) {
        return MCA_ZE_APART;
    }
    return mca_ze_spread_of(nodes, size);
}
