/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The gather kernel, which copies each row of its table. */

#ifndef UCT_ZE_GATHER_H
#define UCT_ZE_GATHER_H

#include "ze_kernel.h"

extern const uct_ze_program_t uct_ze_gather_program;

#endif
