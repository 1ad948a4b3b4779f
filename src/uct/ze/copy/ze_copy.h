/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * ze_copy: detects and allocates Level Zero memory, and copies it within one
 * process. UCP stages through it wherever a transport cannot reach a GPU. Any
 * thread may call the memory domain.
 */

#ifndef UCT_ZE_COPY_H
#define UCT_ZE_COPY_H

#include <abi/abi.h>

#define UCT_ZE_COPY_PREFIX "ZE_COPY_"

extern uct_component_t uct_ze_copy_component;
extern uct_tl_t uct_ze_copy_tl;

#endif
