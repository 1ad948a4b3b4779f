/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Which other ranks have the components, and on which nodes. A job may have
 * ranks that lack them, and those know only Open MPI's own collectives.
 */

#ifndef MCA_ZE_PEERS_H
#define MCA_ZE_PEERS_H

/* How the ranks of a communicator lie */
typedef enum {
    MCA_ZE_APART, /* each on its own node, or not all are known to be ours */
    MCA_ZE_ONE_NODE,
    MCA_ZE_SHARED_NODES
} mca_ze_spread_t;

/* Runs as Open MPI starts, before its processes exchange their addresses. */
void mca_ze_peers_announce(void);

/* Each rank gets the same answer, with no message. Any thread may ask. */
mca_ze_spread_t mca_ze_peers_spread(void *comm);

#endif
