/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * A large reduction among several nodes. coll/han reduces within each node, and
 * then among the nodes, but in segments that are too short for the GPUs. If all
 * inputs are in device memory, we have it take each step on the whole. Any
 * thread may run one. Both ways are for all ranks, and return Open MPI's
 * status.
 */

#ifndef MCA_ZE_NODES_H
#define MCA_ZE_NODES_H

#include "call.h"

/* Runs as Open MPI starts. */
void mca_ze_nodes_bind(void);

/* Whether Open MPI has coll/han, and the user lets it go by nodes */
bool mca_ze_nodes_can_run(void);

/* For a call to coll/han */
int mca_ze_nodes_run_whole(const mca_ze_collective_t *call);

/*
 * For what coll/han leaves to coll/tuned: a scattered result, or a root's where
 * the nodes have unequal numbers of ranks.
 */
int mca_ze_nodes_run_as_allreduce(const mca_ze_collective_t *call);

#endif
