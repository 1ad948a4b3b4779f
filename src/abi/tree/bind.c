/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "abi.h"
#include "library.h"

/* By this ucx_ze_info tells our modules from those that UCX came with. */
__attribute__((visibility("default"))) const char uct_ze_in_tree = 1;

/* The linker has done the rest. */
const char *uct_ze_abi_bind(const void *caller, int need_uct)
{
    uct_ze_abi_find_ucs(caller);
    return NULL;
}
