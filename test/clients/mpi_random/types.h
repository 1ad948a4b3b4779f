/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Random datatypes. Equal seeds give equal types on every rank and run. */

#ifndef MPI_RANDOM_TYPES_H
#define MPI_RANDOM_TYPES_H

#include <mpi.h>

void seed_random(unsigned seed);

/* A number from 0 to limit - 1 */
int below(int limit);

/*
 * A committed type, nested up to that depth. No two of its elements overlap,
 * also if it is repeated.
 */
MPI_Datatype random_type(MPI_Datatype basic, int depth);

#endif
