/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Sends Open MPI's calls of a function to ours, for the life of the process.
 * That is for what no framework offers.
 * Redirecting happens as Open MPI starts, on one thread.
 */

#ifndef MCA_ZE_REDIRECT_H
#define MCA_ZE_REDIRECT_H

#include "bind.h"

#include <abi/ucm.h>

/*
 * If Open MPI's calls do not come to the function afterwards, that is an
 * objection; see bind.h. It does nothing the second time, as MPI sessions start
 * Open MPI anew.
 */
#define MCA_ZE_REDIRECT(_name, _function) \
    do { \
        static ucm_reloc_patch_t _patch = {.symbol = #_name}; \
        mca_ze_redirect(&_patch, _function); \
    } while (0)

/* For a function that only some builds of Open MPI have */
#define MCA_ZE_REDIRECT_IF_FOUND(_name, _original, _function) \
    do { \
        (_original) = mca_ze_lookup(#_name); \
        if ((_original) != NULL) { \
            MCA_ZE_REDIRECT(_name, _function); \
        } \
    } while (0)

/*
 * For a function that Open MPI both calls and keeps in one of its tables. UCX
 * changes only one of a library's references to a symbol.
 */
#define MCA_ZE_REDIRECT_WITH_TABLE(_name, _function, _table, _size) \
    do { \
        MCA_ZE_REDIRECT(_name, _function); \
        mca_ze_redirect_slot((void **)(_table), (_size) / sizeof(void *), \
                             #_name, _function); \
    } while (0)

void mca_ze_redirect_slot(void **table, size_t count, const char *name,
                          void *function);
void mca_ze_redirect(ucm_reloc_patch_t *patch, void *function);

/*
 * A function of another library is redirected for the application too, which
 * its return address tells. Any thread may ask.
 */
int mca_ze_is_in_libmpi(const void *address);

#endif
