/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Keeps one value of ours with an object of Open MPI, for as long as that
 * lives. Any thread that has a reference to the object may ask for it.
 */

#ifndef MCA_ZE_CACHE_H
#define MCA_ZE_CACHE_H

#include "bind.h"

/*
 * The first call for an object has `make` compute the value, which may be NULL.
 * So is the result for lack of memory. `release` may be NULL.
 */
void *mca_ze_cache_get(opal_object_t *object, void *(*make)(void *arg),
                       void *arg, void (*release)(void *value));

/* Releases all values, as Open MPI ends. */
void mca_ze_cache_clear(void);

#endif
