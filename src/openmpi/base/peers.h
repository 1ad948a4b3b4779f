/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Which other ranks of this node have the components. A job may have ranks that
 * lack them, and those know only Open MPI's own collectives.
 */

#ifndef MCA_ZE_PEERS_H
#define MCA_ZE_PEERS_H

#include <stdbool.h>

/* Runs as Open MPI starts, before its processes exchange their addresses. */
void mca_ze_peers_announce(void);

/*
 * Whether all ranks are on this node, and have announced themselves. Each of
 * them gets the same answer, with no message. Any thread may ask.
 */
bool mca_ze_peers_fill(void *comm);

#endif
